"""Hands a run's models to the kind of job that made them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from hanse.core import storage
from hanse.core.errors import InputError
from hanse.data import sources
from hanse.data.exports import Export, ReadOptions
from hanse.events import Warned
from hanse.kind import Emit, Inputs, Monitoring, Service, StoredModel, Table
from hanse.runtime import kinds, succession
from hanse.runtime.backends import Backend
from hanse.runtime.folder import RunFolder
from hanse.training import reasons


def predict(run: Path, inputs: Inputs, emit: Emit, backend: Backend) -> Table:
    """Apply a run's model to the rows of `inputs`, and give the columns to print."""
    name, models = model_files(run)
    kind = kinds.named(name)
    if inputs.without and not kind.predicts_without_parties:
        raise InputError(f"--without is for vertical models, and this one is {name}.")
    check_reasons(name, inputs.reasons)
    if inputs.party in inputs.without:
        raise InputError(f"{inputs.party} cannot take part in predicting without itself.")
    inputs = _read_as_in_training(run, inputs, emit)
    return kind.predict(models, inputs, emit, partial(backend.predict, emit))


def monitor(
    runs: Sequence[Path], by: str | None, inputs: Inputs, emit: Emit, backend: Backend
) -> Monitoring:
    """Judge the first run's model on the rows of `inputs`, and set it against any second."""
    models = []
    for run in runs:
        name, files = model_files(run)
        judge = kinds.named(name).monitor
        if not judge:
            raise InputError(f"hanse monitor is for vertical models, and {run} has a {name} one.")
        models.append((files, _read_as_in_training(run, inputs, emit)))
    assert judge
    return judge(models, by, emit, partial(backend.predict, emit))


def service(run: Path, inputs: Inputs, emit: Emit) -> Service:
    """Load a run's model for serving."""
    name, models = model_files(run)
    serve = kinds.named(name).serve
    if not serve:
        raise InputError(f"A {name} cannot be served. Use hanse predict.")
    check_reasons(name, inputs.reasons)
    served = serve(models, _read_as_in_training(run, inputs, emit), emit)
    if served.predictor:
        _check_requests_need_no_query(run, inputs, served.parties[1:], emit)
    return served


def check_reasons(kind: str, count: int) -> None:
    """Refuse a number of reasons that this kind of job's model cannot give."""
    if reasons.check_count(count) and not kinds.named(kind).gives_reasons:
        raise InputError(
            f"--reasons is for vertical and linear models, and this one is of a {kind} job."
        )


def _check_requests_need_no_query(
    run: Path, inputs: Inputs, with_tables: Sequence[str], emit: Emit
) -> None:
    """A query can filter, join and group, so it cannot stand between a request and its answer."""
    rule = (
        "A request must have the job's own columns, units and spellings, as a query's result has."
    )
    for party, options in inputs.options.items():
        if options.query and party not in with_tables:
            raise InputError(
                f"parties.{party}.query cannot be applied to requests. {rule} Serve with a local "
                "file that lacks the query, or use hanse predict, which applies it."
            )
    started = RunFolder(run).started() if run.is_dir() else None
    for party in started.queried if started else ():
        if party not in with_tables:
            emit(Warned(f"{party} trained through a query, which no request goes through. {rule}"))


def _read_as_in_training(run: Path, inputs: Inputs, emit: Emit) -> Inputs:
    """Give each table its party's settings: those of the run, and over them the local file's."""
    started = RunFolder(run).started() if run.is_dir() else None
    parties = started.parties if started else []
    # A table with no name is the only party's, or one like the data set that was dealt out.
    owners = parties if len(parties) == 1 else sorted(inputs.options.keys() - set(parties))
    data = {}
    for name, source in inputs.data.items():
        party = name or (owners[0] if len(owners) == 1 else None)
        stored = started.options.get(party or "") if started else None
        options = ReadOptions.merged(stored, inputs.options.get(party or ""))
        if started and party in started.queried and not options.query:
            emit(Warned(f"{party} trained through a query. To apply it here too, give --local."))
        keys = inputs.option_keys.get(party or "", {})
        export = Export(source, party, options, inputs.local_folder, is_to_predict=True, keys=keys)
        data[name] = sources.export(export)
    return replace(inputs, data=data)


def model_files(run: Path) -> tuple[str, dict[str, Path]]:
    """Give the name of the kind of job, and each party's model file."""
    succession.recover(run)
    models = RunFolder(run).models()
    header, _ = storage.read_tensors(next(iter(models.values())), StoredModel)
    return header.kind, models
