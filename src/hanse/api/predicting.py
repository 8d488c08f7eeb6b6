"""Using a run's model: applying it, exporting it and serving it."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hanse.api import arguments
from hanse.api.arguments import Folder
from hanse.core import extras, workers
from hanse.core.arrays import Array
from hanse.core.errors import InputError
from hanse.data.sources import Source
from hanse.kind import Inputs
from hanse.reporting import progress
from hanse.runtime import (
    datasets,
    job_file,
    prediction,
)
from hanse.runtime.backends import Backend, Simulated
from hanse.runtime.job_file import Document

if TYPE_CHECKING:
    from hanse.serving.server import Server


def predict(
    run: Folder,
    data: Source | Mapping[str, Source] = None,
    *,
    local: Document | None = None,
    job: Document | None = None,
    party: str | None = None,
    key: Folder | None = None,
    overrides: Mapping[str, Any] | None = None,
    without: Collection[str] = (),
    reasons: int = 0,
) -> dict[str, Array]:
    """Apply a run's model to new rows, and give the columns that `hanse predict` prints, by name.

    With `job`, `party` and `key`, this is one party's side of a joint prediction over the network.
    Only the label holder, or the target, gets any columns. `without` names feature holders that
    a vertical model is to do without. `reasons` adds so many columns that say what lowered each
    row's score.
    """
    absent = [without] if isinstance(without, str) else sorted(set(without))
    inputs, backend = inputs_and_backend(data, local, job, party, key, overrides, absent)
    inputs = replace(inputs, reasons=reasons)
    with progress.shown(quiet=False) as listener, workers.on(job_file.machine(local)[0].cluster):
        return prediction.predict(Path(run), inputs, listener, backend)


def export(run: Folder, *, out: Folder) -> Path:
    """Write a run's model as ONNX, with its preprocessing, and give the file's path."""
    extras.require("onnx", "onnx", "Exporting a model")
    from hanse.exporting import export as exporting

    exporting.export(Path(run), Path(out))
    return Path(out)


@contextmanager
def serve(
    run: Folder,
    data: Source | Mapping[str, Source] = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    local: Document | None = None,
    job: Document | None = None,
    party: str | None = None,
    key: Folder | None = None,
    overrides: Mapping[str, Any] | None = None,
    reasons: int = 0,
) -> Iterator["Server"]:
    """Answer requests over HTTP for as long as a `with` block lasts.

    It gives a server, which has a `url`, and a `wait()` that raises if it fails. `data` is the
    table of each feature holder that is played here. Port 0 is any free one. The other arguments
    are those of `predict`.
    """
    for module in ("starlette", "uvicorn", "prometheus_client"):
        extras.require(module, "serve", "Serving")
    from hanse.serving.server import running

    inputs, backend = inputs_and_backend(data, local, job, party, key, overrides, serves=True)
    inputs = replace(inputs, reasons=reasons)
    with progress.shown(quiet=False) as listener:
        service = prediction.service(Path(run), inputs, listener)
        with running(service, inputs, backend, host, port, listener) as server:
            yield server


def inputs_and_backend(
    data: Source,
    local: Document | None,
    job: Document | None,
    party: str | None,
    key: Folder | None,
    overrides: Mapping[str, Any] | None,
    without: Collection[str] = (),
    serves: bool = False,
) -> tuple[Inputs, Backend]:
    """Give the inputs for using a model, and the backend that the arguments ask for.

    If the model `serves`, requests bring the leader's rows, whatever data set the job gives it.
    """
    if job is not None and party and key:
        # Without a job there is no network, whose code is slow to import.
        from hanse.api.joining import party_endpoint
        from hanse.runtime.networked.backend import Networked

        table, folder = job_file.read(job)
        # Every point of a sweep has the same network, and nothing else of the job counts here.
        settings = arguments.first_job(table, arguments.sweep_of(table, overrides)).predicting()
        own_rows: Mapping[str | None, Source] = {
            name or party: rows for name, rows in arguments.by_party(data).items()
        }
        is_registered = not own_rows and party in settings.datasets()
        inputs = job_file.inputs(folder, local, {}, {}, party, settings if is_registered else None)
        takes_requests = serves and party == next(iter(settings.contacts()))
        if not (own_rows or takes_requests):
            own_rows = datasets.to_predict(settings, inputs)
        inputs = replace(inputs, data=own_rows, without=without)
        return inputs, Networked(party_endpoint(settings, inputs, key), without)
    if job is not None or party or key or overrides:
        raise InputError("To predict over the network, give --job, the party with --as, and --key.")
    inputs = job_file.inputs(Path(), local, {}, {})
    return replace(inputs, data=arguments.by_party(data), without=without), Simulated()
