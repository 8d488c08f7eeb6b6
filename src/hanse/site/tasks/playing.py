"""Plays a site's part of a job as `hanse join` would, with the site's sockets for a network."""

import fcntl
import io
import os
import re
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from hanse import events
from hanse.api import joining, monitoring, predicting
from hanse.api.arguments import NamedJob
from hanse.core import storage
from hanse.core.documents import Table, copied, override
from hanse.core.errors import HanseError, RunError, as_toml
from hanse.data import spreadsheet
from hanse.net.channel import Absent, Lost
from hanse.net.remote.link import Stopped
from hanse.net.settings import UNIX, key_of
from hanse.runtime import job_file
from hanse.runtime.networked import endpoint
from hanse.runtime.sweeps.folder import SweepFolder
from hanse.site.approval import JobRefused, reviewing
from hanse.site.approval.review import Withdrawn
from hanse.site.folder import SiteFolder
from hanse.site.tasks import messages
from hanse.site.views import Progress

PREDICTIONS = "predictions.csv"
_ANY_ADDRESS = "site.invalid:1"
"""Every party is given this address, so that each can be dialled. The relay takes its place."""
_REPORT_SECONDS = 0.25
"""Steps that follow each other faster than this are not all reported."""


class _PointsFailed(RunError):
    """A sweep has ended with some of its points failed. The message only counts them."""


def play(task: messages.Play, advanced: Callable[[Progress], None]) -> None:
    """Check that the job is still the one that was approved, charge it, and play it to its end."""
    request = task.request
    site = SiteFolder(Path(task.folder))
    out = site.run(request.id)
    local = Path(task.local) if task.local else None
    _take_over(site.output(request.id))
    os.chdir(local.parent if local else site.path)
    reviewing.admit(request, local, site.path)
    steps = _Steps(advanced)
    relay = endpoint.Relay(
        listen=UNIX + task.listen,
        dial={peer: UNIX + path for peer, path in task.dial.items()},
        submission=task.fingerprint,
        watch=steps.watch,
        reach=steps.reach,
    )
    certified = _with(request.job, "certificate", task.certificates)
    if not out.exists():
        _write_job(certified, site.job(request.id))
    job = _with(certified, "address", dict.fromkeys(task.certificates, _ANY_ADDRESS))
    party = request.party
    with endpoint.relayed(relay):
        if request.model:
            model = _trained(site.run(request.model), job)
            joint = {"job": job, "party": party, "key": task.key, "local": local}
            if task.asks.monitor:
                _monitor(model, joint, out)
            else:
                _predict(model, joint, task.asks.reasons, out)
        else:
            job = NamedJob(job, re.sub(r"[^\w-]", "_", task.name) or "job")
            run = joining.join(
                job, party=party, key=task.key, out=out, local=local, resume=out.exists()
            )
            if run.summary["status"] == "failed":
                raise _PointsFailed(f"{run.summary['reason']} hanse compare shows the others.")


def failure(error: Exception, party: str) -> messages.Failed:
    """Sort an error into what stays at a party's site, and what the others may be told."""
    text = str(error) if isinstance(error, HanseError) else f"{type(error).__name__}: {error}"
    match error:
        case Stopped(farewell=farewell):
            if farewell.reason in ("absence", "finished"):
                return messages.Failed(text, is_passing=True)
            return messages.Failed(text, farewell.sentence().replace("own output", "own site"))
        case Withdrawn():
            return messages.Failed(text, is_passing=True)
        case JobRefused(advice=advice):
            return messages.Failed(f"{text} {advice or ''}".strip(), f"Refused by {party}. {text}")
        case _PointsFailed():
            return messages.Failed(text, text)
    return messages.Failed(text, is_passing=isinstance(error, Absent | Lost))


def _take_over(output: Path) -> None:
    """Send all that is printed to the job's file, once no earlier process of the job holds it."""
    output.parent.mkdir(exist_ok=True)
    descriptor = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND, storage.FILE_MODE)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptor, stream.fileno())


def _with(job: Table, key: str, values: dict[str, str]) -> Table:
    """Give the job with one more key in the table of each party that `values` names."""
    table: Table = copied(job)
    override(table, {key_of(name, key): value for name, value in values.items()})
    return table


def _write_job(job: Table, path: Path) -> None:
    """Keep the job with the certificates that it starts under, for `hanse verify --job`."""
    path.parent.mkdir(storage.FOLDER_MODE, exist_ok=True)
    lines = (f"{key} = {as_toml(value)}\n" for key, value in _as_written(job).items())
    storage.write(path, "".join(lines).encode())


def _as_written(value: Any) -> Any:
    """Give a value as TOML can hold it. A job from Python may have `None` for a key not set."""
    if isinstance(value, dict):
        return {key: _as_written(item) for key, item in value.items() if item is not None}
    return msgspec.to_builtins(value)


def _trained(folder: Path, job: Table) -> Path:
    """Give the run that a prediction is to use. Of a sweep, that is the point with its settings."""
    sweep = SweepFolder(folder)
    if not sweep.record():
        return folder
    point = sweep.finished_with(job_file.agreed(job_file.parse(copied(job), {})))
    if not point:
        raise JobRefused("No point of that sweep has finished here with these settings.")
    return point.path


def _monitor(model: Path, joint: dict[str, Any], out: Path) -> None:
    if out.exists():  # An earlier attempt at this very job was cut short.
        shutil.rmtree(out)
    print(monitoring.monitor(model, out=out, **joint))


def _predict(model: Path, joint: dict[str, Any], reasons: int, out: Path) -> None:
    columns = predicting.predict(model, reasons=reasons, **joint)
    if columns:
        text = io.StringIO()
        spreadsheet.write(columns, text)
        out.mkdir(storage.FOLDER_MODE, parents=True, exist_ok=True)
        storage.write(out / PREDICTIONS, text.getvalue().encode())


class _Steps:
    """Picks the count of steps out of a party's events. No other figure leaves the process."""

    def __init__(self, advanced: Callable[[Progress], None]) -> None:
        self._advanced = advanced
        self._activity = events.Began("")
        self._point: tuple[int, int] | None = None
        self._reported_at = -_REPORT_SECONDS

    def reach(self, point: int, points: int) -> None:
        self._point = point, points

    def watch(self, event: events.Event) -> None:
        match event:
            case events.Began():
                self._activity = event
            case events.Stepped(step) | events.Trained(step):
                now = time.monotonic()
                steps = self._activity.steps
                if step == steps or now - self._reported_at >= _REPORT_SECONDS:
                    self._reported_at = now
                    self._advanced(
                        Progress(step, steps, self._point, self._activity.may_end_sooner)
                    )
