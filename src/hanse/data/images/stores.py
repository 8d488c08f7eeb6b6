"""Where image files lie: in a folder, or in a zip archive, which is never unpacked."""

import os
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hanse.core.errors import InputError
from hanse.data import limits
from hanse.data.images import Undecodable

_OF_THE_SYSTEM = "__MACOSX", "Thumbs.db", "desktop.ini", "lost+found"


@dataclass(frozen=True)
class Folder:
    path: Path

    def names(self) -> Iterator[str]:
        """Yield the path of each file from the folder, but for hidden ones. Links are followed."""
        return _walk(self.path, "", frozenset())

    def read(self, name: str) -> bytes:
        path = self.path / name
        try:
            if not path.is_file():
                raise Undecodable("does not exist")
            _check_size(path.stat().st_size)
            return path.read_bytes()
        except OSError as error:
            raise Undecodable(f"cannot be read ({error.strerror})") from None


@dataclass(frozen=True)
class Archive:
    path: Path

    def names(self) -> Iterator[str]:
        """Yield the path of each file in the archive, but for hidden ones."""
        return (name for name in self._entries if not any(map(_is_hidden, name.split("/"))))

    def read(self, name: str) -> bytes:
        try:
            entry = self._entries[unicodedata.normalize("NFC", name)]
            _check_size(entry.file_size)
            with self._zip.open(entry) as file:
                return file.read(entry.file_size)
        except KeyError:
            raise Undecodable("does not exist") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
            raise Undecodable(f"is damaged ({error})") from None
        except RuntimeError:
            raise InputError(
                f"{self.path} is locked with a password, or packed in an unknown way. Unpack it."
            ) from None

    @cached_property
    def _entries(self) -> dict[str, zipfile.ZipInfo]:
        """A Mac writes an accent as a letter of its own, where a table of paths would not."""
        files = (entry for entry in self._zip.infolist() if not entry.is_dir())
        return {unicodedata.normalize("NFC", entry.filename): entry for entry in files}

    @cached_property
    def _zip(self) -> zipfile.ZipFile:
        try:
            return zipfile.ZipFile(self.path, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            raise InputError(f"{self.path} has names that are not UTF-8. Unpack it.") from None
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise InputError(f"{self.path} is not a readable zip archive: {error}") from None

    def __reduce__(self) -> tuple[object, ...]:
        """Let another process open the archive for itself."""
        return Archive, (self.path,)


Store = Folder | Archive


def at(path: Path) -> Store | None:
    """Give the store at a path, if that is a folder or a zip archive."""
    if path.is_dir():
        return Folder(path.absolute())
    is_archive = path.suffix.lower() == ".zip" and zipfile.is_zipfile(path)
    return Archive(path.absolute()) if is_archive else None


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in above:  # A link leads back to a folder that is being read.
        return
    with os.scandir(folder) as entries:
        for entry in (entry for entry in entries if not _is_hidden(entry.name)):
            if entry.is_dir():
                yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real})
            else:
                yield prefix + entry.name


def _is_hidden(name: str) -> bool:
    """A leading underscore hides nothing here, because cameras name photographs `_DSC0001.JPG`."""
    return (name.startswith(".") and name != ".") or name in _OF_THE_SYSTEM


def _check_size(size: int) -> None:
    if size > limits.FILE_BYTES:
        raise Undecodable(f"holds more than the limit of {limits.FILE_BYTES / 2**30:g} GiB")
