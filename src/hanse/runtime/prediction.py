"""Hand a run's models to the kind of job that made them."""

from functools import partial
from pathlib import Path

from hanse.core import storage
from hanse.core.errors import InputError
from hanse.kind import Emit, Inputs, Service, StoredModel, Table
from hanse.runtime import kinds, succession
from hanse.runtime.backends import Backend
from hanse.runtime.folder import RunFolder


def predict(run: Path, inputs: Inputs, emit: Emit, venue: Backend) -> Table:
    name, models = _models(run)
    if inputs.without and name != "vertical":
        raise InputError(f"--without is for vertical models, and this one is {name}.")
    if inputs.party in inputs.without:
        raise InputError(f"{inputs.party} cannot take part in predicting without itself.")
    return kinds.named(name).predict(models, inputs, emit, partial(venue.stage, emit))


def service(run: Path, inputs: Inputs, emit: Emit) -> Service:
    name, models = _models(run)
    if not (serve := kinds.named(name).serve):
        raise InputError(f"A {name} cannot be served. Use hanse predict.")
    return serve(models, inputs, emit)


def _models(run: Path) -> tuple[str, dict[str, Path]]:
    succession.recover(run)
    models = RunFolder(run).models()
    return storage.read_tensors(next(iter(models.values())), StoredModel)[0].kind, models
