"""Writes and reads all the files that Hanse keeps. They survive a crash, and none is a pickle.

A file is replaced in one step, or only grows. Each record says which format it is in, and has a
checksum. Files hold ids, shares and keys, so only their owner may read them.
"""

import errno
import hashlib
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from hanse.core.arrays import dtype_named
from hanse.core.errors import InputError, RunError

FORMAT = 1
LATEST = 5
"""This is the latest format. A record takes a later one than `FORMAT` only where a reader of the
first would get it wrong."""
FILE_MODE = 0o600
FOLDER_MODE = 0o700
DRAFTS = f".*.{'[0-9a-f]' * 8}.draft", f".tmp{'[0-9A-Za-z]' * 6}"
"""These patterns match what a kill can leave of a file that we or safetensors were writing."""

# A JSON record begins with a checksum of the rest. Those of version 0.1 have none, and begin with
# their format. The two beginnings differ in many bits, so no flip turns the one into the other.
_CHECKED = b'{"checksum":"'
_UNCHECKED = b'{"format":'
_DIGITS = 16  # A JSON record's checksum is this many hexadecimal digits of SHA-256.
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class Stored(msgspec.Struct, frozen=True, kw_only=True):
    """Every record on disk derives from this class."""

    format: int = FORMAT


class Damaged(InputError):
    """A stored file is cut short, altered or lost."""


class Unwritable(RunError, OSError):
    """The disk is full, or refuses a write."""


R = TypeVar("R", bound=Stored)
Tensors = dict[str, np.ndarray]


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write into a message with the path and the way forward."""
    try:
        yield
    except Unwritable:
        raise
    except OSError as error:
        raise unwritable(path, error) from None


def unwritable(path: Path, error: OSError) -> Unwritable:
    """Return the error for a failed write, with advice on what to do."""
    mend = "Make room on that disk" if error.errno in _NO_ROOM else "Mend that"
    return Unwritable(
        f"Cannot write {path}: {error.strerror or error}. {mend} and give the command again, "
        "with --resume for a run that has begun."
    )


def make_folder(path: Path) -> None:
    """Make a folder of Hanse's own, or close an existing one to other users."""
    with writing(path):
        path.mkdir(FOLDER_MODE, exist_ok=True)
        path.chmod(FOLDER_MODE)


def write(path: Path, content: bytes) -> None:
    """Replace a file's content atomically."""
    with _replacing(path) as draft:
        draft.write_bytes(content)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Replace a file in one step: a reader finds the old content or the new, never a mix.

    Each writer has a draft of its own, as `hanse report` may write beside a run.
    """
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    with writing(path):
        draft.touch(FILE_MODE)
        try:
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    """Replace a file with indented JSON, which is for people and has no checksum."""
    write(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def plain(value: object) -> dict[str, Any]:
    """Give a struct or a table as its JSON would be read back, with lists for its tuples."""
    return msgspec.json.decode(msgspec.json.encode(value), type=dict)


def write_record(path: Path, record: Stored) -> None:
    """Replace a file with a record, as JSON with a checksum."""
    write(path, _with_checksum(record))


def read_record(path: Path, record: type[R]) -> R | None:
    """Return the record that `write_record` wrote, or `None` if there is no such file."""
    return _checked(path.read_bytes(), record, path) if path.exists() else None


def _with_checksum(record: Stored) -> bytes:
    return _prefixed(msgspec.json.encode(record).removeprefix(b"{"))


def _prefixed(fields: bytes) -> bytes:
    return _CHECKED + hashlib.sha256(fields).hexdigest()[:_DIGITS].encode() + b'",' + fields


def _has_its_checksum(text: bytes) -> bool:
    return text == _prefixed(text[len(_prefixed(b"")) :])


def _checked(text: bytes, record: type[R], path: Path) -> R:
    if not (text.startswith(_UNCHECKED) or _has_its_checksum(text)):
        raise Damaged(f"{path} is damaged: its checksum does not match.")
    return decode(text, record, path)


def decode(text: bytes | str, record: type[R], path: Path) -> R:
    """Read JSON that has no checksum of its own, or whose checksum has been checked."""
    try:
        found = msgspec.json.decode(text, type=Stored).format
        if found > LATEST:
            raise InputError(
                f"{path} is in format {found}, and this Hanse reads up to {LATEST}. Upgrade Hanse."
            )
        return msgspec.json.decode(text, type=record)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(f"{path} is damaged: {error}") from None


def write_tensors(path: Path, record: Stored, tensors: Tensors) -> None:
    """Write a plain safetensors file, with the record as JSON under the metadata key `hanse`."""
    text = msgspec.json.encode(record).decode()
    tensors = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    metadata = {"hanse": text, "sha256": _checksum(text, tensors, tensors.__getitem__)}
    with _replacing(path) as draft:
        try:
            safetensors.numpy.save_file(tensors, draft, metadata)
            draft.chmod(FILE_MODE)  # safetensors puts a file of its own in the draft's place.
        except safetensors.SafetensorError as error:
            if code := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(code[1]), os.strerror(int(code[1]))) from None
            raise OSError(str(error)) from None


def read_tensors(path: Path, record: type[R]) -> tuple[R, Tensors]:
    """Return the record and tensors that `write_tensors` wrote, once their checksum holds."""
    with _opening(path) as (metadata, names, read):
        tensors = {name: read(name) for name in names}
    _verify(path, metadata, names, tensors.__getitem__)
    return decode(metadata["hanse"], record, path), tensors


def checksum(path: Path) -> str | None:
    """Return the checksum of a file that `write_tensors` wrote, or `None` if it is not there.

    Files with equal content have the same checksum. Only one tensor is in memory at a time.
    """
    if not path.exists():
        return None
    with _opening(path) as (metadata, names, read):
        _verify(path, metadata, names, read)
    return metadata["sha256"]


_ReadTensor = Callable[[str], np.ndarray]


@contextmanager
def _opening(path: Path) -> Iterator[tuple[dict[str, str], list[str], _ReadTensor]]:
    """Give a safetensors file's metadata, its tensors' names, and a function that reads one."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            names = list(file.keys())
            if any(file.get_slice(name).get_dtype() == "BF16" for name in names):
                dtype_named("bfloat16")
            yield file.metadata() or {}, names, file.get_tensor
    except (safetensors.SafetensorError, TypeError) as error:
        raise Damaged(f"{path} is damaged: {error}") from None


def _verify(path: Path, metadata: dict[str, str], names: list[str], read: _ReadTensor) -> None:
    """Raise unless the file is whole, and of a format that this version knows."""
    if "hanse" not in metadata:
        raise Damaged(f"{path} was not written by Hanse.")
    text = metadata["hanse"]
    expected = metadata.get("sha256")
    if expected == _checksum(text, names, read):
        decode(text, Stored, path)
        return
    # A later format may have another kind of checksum, and then `decode` says to upgrade. But if
    # the checksum fits with a known number for the format, it is that number that is damaged.
    known = (re.sub(r"\d+", str(number), text, count=1) for number in range(1, LATEST + 1))
    if all(expected != _checksum(one, names, read) for one in known):
        decode(text, Stored, path)
    raise Damaged(f"{path} is damaged: its checksum does not match.")


def _checksum(text: str, names: Iterable[str], read: _ReadTensor) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(names):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(read(name)).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


class Journal(Generic[R]):
    """Keeps a file of JSON lines that only grows. A last line that a crash cut short is ignored.

    A durable journal is one that safety rests on. Each line is on the disk before `append` returns,
    and a damaged line is an error where it would otherwise be passed over. Signed lines get no
    checksum, since their reader checks every byte against the signatures.
    """

    def __init__(
        self, path: Path, record: type[R], *, durable: bool = False, signed: bool = False
    ) -> None:
        self.path = path
        self._record = record
        self._durable = durable
        self._encode = msgspec.json.encode if signed else _with_checksum
        self.damaged: list[int] = []
        """These are the numbers of the damaged lines that the last `read` skipped."""

    def append(self, *records: R) -> None:
        """Add records to the end, after removing any last line that a crash cut short."""
        text = b"".join(self._encode(record) + b"\n" for record in records)
        opener = partial(os.open, mode=FILE_MODE)
        with writing(self.path), open(self.path, "a+b", opener=opener) as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                content = self.path.read_bytes()
                tail = content.rpartition(b"\n")[2]
                if _is_torn(tail):
                    file.truncate(len(content) - len(tail))
                else:
                    text = b"\n" + text
            file.write(text)
            if self._durable:
                file.flush()
                os.fsync(file.fileno())

    def is_blank(self) -> bool:
        """Say whether the file is absent, or has no more than a first line that a crash cut
        short."""
        content = self.path.read_bytes() if self.path.exists() else b""
        ours = _CHECKED.startswith(content[: len(_CHECKED)])
        return ours and b"\n" not in content and _is_torn(content)

    def read(self) -> list[R]:
        lines = self.path.read_bytes().split(b"\n") if self.path.exists() else [b""]
        if _is_torn(lines[-1]):
            lines.pop()
        records = []
        self.damaged = []
        for number, line in enumerate(lines, 1):
            try:
                records.append(_checked(line, self._record, self.path))
            except Damaged:
                if self._durable:
                    raise Damaged(f"{self.path} is damaged in line {number}.") from None
                self.damaged.append(number)
        return records


def _is_torn(tail: bytes) -> bool:
    """Say whether the bytes after the last newline are a line that a crash cut short.

    If they are not, they are a whole line of which only the newline is damaged.
    """
    return not _has_its_checksum(tail[:-1])
