"""Sets up what a run, an audit and a sweep all need: a folder, progress, trackers and workers."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from hanse.api.arguments import Folder
from hanse.api.result import Result
from hanse.core import workers
from hanse.kind import Emit, Inputs
from hanse.machine import Local
from hanse.reporting import page, progress, tracking
from hanse.results.figures import Summary
from hanse.runtime import job_file
from hanse.runtime.job_file import Document
from hanse.runtime.play import Options
from hanse.runtime.sweeps.grid import Grid


def carry_out(
    work: Callable[..., Summary],
    out: Folder | None,
    local: Document | None,
    quiet: bool,
    options: Options,
) -> Result:
    """Do a run or an audit in its folder, with progress, trackers and workers set up for it."""
    with (
        _set_up(out, local, quiet) as setup,
        setup.tracked(options.name) as listener,
        workers.on(setup.machine.cluster),
    ):
        options = replace(options, listener=listener)
        setup.result.summary = work(setup.folder, options=options)
    return setup.result


def carry_out_sweep(
    grid: Grid,
    inputs: Inputs,
    out: Folder | None,
    local: Document | None,
    quiet: bool,
    options: Options,
) -> Result:
    """Do a sweep in its folder. A tracker takes each point for a run of its own."""
    from hanse.runtime.sweeps.playing import play_sweep  # It brings in the networked backend.

    with _set_up(out, local, quiet) as setup, workers.on(setup.machine.cluster):
        listen = partial(setup.tracked, options.name)
        options = replace(options, listener=setup.progress)
        setup.result.summary = play_sweep(
            grid, inputs, setup.folder, options, listen, page.write_comparison
        )
    return setup.result


@dataclass(frozen=True)
class _Setup:
    """Holds where a run's output goes: its folder, the terminal and the local file's trackers."""

    result: Result
    folder: Path
    progress: Emit
    machine: Local
    home: Path
    """The paths in `machine` start from this folder."""

    def tracked(self, name: str, point: str | None = None) -> AbstractContextManager[Emit]:
        """Pass the events of a run, or of one point of a sweep, on to the trackers."""
        track = self.machine.track
        if point is not None:
            name = f"{name}/{point}"
            board = track.tensorboard and str(Path(track.tensorboard, point))
            track = msgspec.structs.replace(track, tensorboard=board)
        return tracking.passed_on(track, self.home, name, self.progress)


@contextmanager
def _set_up(out: Folder | None, local: Document | None, quiet: bool) -> Iterator[_Setup]:
    """Choose the folder, and keep the progress display going."""
    result = _blank_result(out, local)
    own, home = job_file.machine(local)
    with progress.shown(quiet) as shown:
        yield _Setup(result, Path(out or result.folder), shown, own, home)


def _blank_result(out: Folder | None, local: Document | None) -> Result:
    """Give a result that has its folder. A temporary one lasts as long as the result."""
    folder = Path(tempfile.mkdtemp(prefix="hanse-") if out is None else out).absolute()
    result = Result(folder, {}, local)
    if out is None:
        weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
    return result
