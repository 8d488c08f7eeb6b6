"""What a member carries from one of its rounds to the next. It is on disk, like all that lasts."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hanse import storage
from hanse.horizontal.parts import State
from hanse.net.channel import BrokenOff

_KEPT = 4  # more than the rounds that a resume goes back


def before(folder: Path, step: int) -> State:
    earlier = [path for path in _files(folder) if path < _path(folder, step)]
    return storage.read_tensors(earlier[-1], storage.Stored)[1] if earlier else {}


@contextmanager
def kept(folder: Path, step: int, memory: State) -> Iterator[None]:
    """From before its change is sent, unless that then turns out not to count."""
    if memory:
        storage.write_tensors(_path(folder, step), storage.Stored(), memory)
        for path in _files(folder)[:-_KEPT]:
            path.unlink()
    try:
        yield
    except BrokenOff:
        _path(folder, step).unlink(missing_ok=True)
        raise


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("memory-*.safetensors"))


def _path(folder: Path, step: int) -> Path:
    return folder / f"memory-{step:010}.safetensors"
