"""Hands a run's models to the kind of job that made them."""

from functools import partial
from pathlib import Path

from hanse.core import storage
from hanse.core.errors import InputError
from hanse.kind import Emit, Inputs, Service, StoredModel, Table
from hanse.runtime import kinds, succession
from hanse.runtime.backends import Backend
from hanse.runtime.folder import RunFolder


def predict(run: Path, inputs: Inputs, emit: Emit, backend: Backend) -> Table:
    """Apply a run's model to the rows of `inputs`, and give the columns to print."""
    name, models = _models(run)
    kind = kinds.named(name)
    if inputs.without and not kind.predicts_without_parties:
        raise InputError(f"--without is for vertical models, and this one is {name}.")
    if inputs.party in inputs.without:
        raise InputError(f"{inputs.party} cannot take part in predicting without itself.")
    return kind.predict(models, inputs, emit, partial(backend.predict, emit))


def service(run: Path, inputs: Inputs, emit: Emit) -> Service:
    """Load a run's model for serving."""
    name, models = _models(run)
    serve = kinds.named(name).serve
    if not serve:
        raise InputError(f"A {name} cannot be served. Use hanse predict.")
    return serve(models, inputs, emit)


def _models(run: Path) -> tuple[str, dict[str, Path]]:
    """Give the name of the kind of job, and each party's model file."""
    succession.recover(run)
    models = RunFolder(run).models()
    header, _ = storage.read_tensors(next(iter(models.values())), StoredModel)
    return header.kind, models
