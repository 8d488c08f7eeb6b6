"""Files that survive a crash and say which format they are in. None is a pickle.

They hold ids, shares and keys, so only their owner may read them.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from hanse.errors import InputError

FORMAT = 1
LATEST = 3
"""A record takes a later format only where a reader of the first would get it wrong."""
FILE_MODE, FOLDER_MODE = 0o600, 0o700


class Stored(msgspec.Struct, frozen=True, kw_only=True):
    """The base of every record on disk."""

    format: int = FORMAT


class Damaged(InputError):
    """A stored file is cut short or altered."""


R = TypeVar("R", bound=Stored)
Tensors = dict[str, np.ndarray]


def make_folder(path: Path) -> None:
    """Make a folder of Hanse's own, or close an existing one to other users."""
    path.mkdir(FOLDER_MODE, exist_ok=True)
    path.chmod(FOLDER_MODE)


def write(path: Path, content: bytes) -> None:
    with _replacing(path) as draft:
        draft.write_bytes(content)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Replace a file in one step: a reader finds the old content or the new, never a mix."""
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    draft.touch(FILE_MODE)
    yield draft
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    draft.replace(path)


def decode(text: bytes | str, record: type[R], path: Path) -> R:
    try:
        if (found := msgspec.json.decode(text, type=Stored).format) > LATEST:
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
    metadata = {"hanse": text, "sha256": _checksum(text, tensors)}
    with _replacing(path) as draft:
        try:
            safetensors.numpy.save_file(tensors, draft, metadata)
            draft.chmod(FILE_MODE)  # safetensors puts a file of its own in the draft's place
        except safetensors.SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None


def read_tensors(path: Path, record: type[R]) -> tuple[R, Tensors]:
    metadata, tensors = _read_tensors(path)
    return decode(metadata["hanse"], record, path), tensors


def _read_tensors(path: Path) -> tuple[dict[str, str], Tensors]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
    except (safetensors.SafetensorError, TypeError) as error:
        raise Damaged(f"{path} is damaged: {error}") from None
    if "hanse" not in metadata:
        raise Damaged(f"{path} was not written by Hanse.")
    decode(metadata["hanse"], Stored, path)  # a later format may sum otherwise
    if metadata.get("sha256") != _checksum(metadata["hanse"], tensors):
        raise Damaged(f"{path} is damaged: its checksum does not match.")
    return metadata, tensors


def checksum(path: Path) -> str | None:
    """Of a file that `write_tensors` wrote, if it is there. Equal content gives the same."""
    return _read_tensors(path)[0]["sha256"] if path.exists() else None


def _checksum(text: str, tensors: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(tensors[name]).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


class Journal(Generic[R]):
    """A file of JSON lines that only grows. A last line that a crash cut short was never written.

    A durable journal is one that safety rests on. Each line is on the disk before `append` returns,
    and a damaged line is an error where it would otherwise be passed over.
    """

    def __init__(self, path: Path, record: type[R], *, durable: bool = False) -> None:
        self._path, self._record, self._durable = path, record, durable

    def append(self, *records: R) -> None:
        with open(self._path, "a+b", opener=partial(os.open, mode=FILE_MODE)) as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.truncate(self._path.read_bytes().rfind(b"\n") + 1)
            file.write(msgspec.json.Encoder().encode_lines(records))
            if self._durable:
                file.flush()
                os.fsync(file.fileno())

    def read(self) -> list[R]:
        records = []
        for line in self._path.read_bytes().split(b"\n")[:-1] if self._path.exists() else []:
            try:
                records.append(decode(line, self._record, self._path))
            except Damaged:
                if self._durable:
                    raise
        return records
