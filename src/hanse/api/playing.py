"""Sets up what a run, an audit and a sweep all need: a folder, progress, trackers and workers."""

import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import msgspec

from hanse.api.arguments import Folder
from hanse.api.result import Result
from hanse.core import workers
from hanse.kind import Emit, Inputs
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
    result = _blank_result(out, local)
    own, home = job_file.machine(local)
    with (
        progress.shown(quiet) as shown,
        tracking.passed_on(own.track, home, options.name, shown) as listener,
        workers.on(own.cluster),
    ):
        options = replace(options, listener=listener)
        result.summary = work(Path(out or result.folder), options=options)
    return result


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

    result = _blank_result(out, local)
    own, home = job_file.machine(local)
    with progress.shown(quiet) as shown, workers.on(own.cluster):

        def listen(point: str) -> AbstractContextManager[Emit]:
            board = own.track.tensorboard and str(Path(own.track.tensorboard, point))
            track = msgspec.structs.replace(own.track, tensorboard=board)
            return tracking.passed_on(track, home, f"{options.name}/{point}", shown)

        folder = Path(out or result.folder)
        shown_options = replace(options, listener=shown)
        result.summary = play_sweep(
            grid, inputs, folder, shown_options, listen, page.write_comparison
        )
    return result


def _blank_result(out: Folder | None, local: Document | None) -> Result:
    """Give a result that has its folder. A temporary one lasts as long as the result."""
    folder = Path(tempfile.mkdtemp(prefix="hanse-") if out is None else out).absolute()
    result = Result(folder, {}, local)
    if out is None:
        weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
    return result
