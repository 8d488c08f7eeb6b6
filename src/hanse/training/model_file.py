"""Saves a model as a PyTorch state dict with its preprocessing, and predicts from that file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol, cast

import numpy as np
from msgspec import structs

from hanse.core import storage
from hanse.core.arrays import Array
from hanse.core.errors import InputError
from hanse.data import ids, sources, spreadsheet
from hanse.data.images import folders
from hanse.data.images.files import ImageFiles
from hanse.data.reading import Reading
from hanse.data.rows import Rows
from hanse.data.schema import Category, Image, Number, Schema
from hanse.events import Warned
from hanse.kind import (
    MODEL_FILE,
    Emit,
    Inputs,
    JointPrediction,
    Predictor,
    Service,
    StoredModel,
    Table,
    unheard,
)
from hanse.models import building, catalogue
from hanse.models.learner import Learner, Problem, Weights, WordPredictor
from hanse.outputs import Outputs
from hanse.preparation import cautions
from hanse.results.figures import Row
from hanse.tasks.next_word import SUGGESTIONS
from hanse.training import answers, forest_file, reasons
from hanse.training.exact import coefficients

_LATER_FORMAT = 3
"""This format marks an "other" category or a start token, which earlier readers would ignore."""


class Header(StoredModel, frozen=True, kw_only=True):
    """What a model file holds beside its tensors."""

    model: catalogue.Model
    preprocessing: Schema
    reading: Reading
    rounds: int
    protection: str
    salt: str = ""
    """This keeps a coordinator that may not have the model from testing guesses on its hash."""


def problem(schema: Schema) -> Problem:
    """Return what a learner must know of the schema."""
    return Problem(
        schema.task, schema.shape, schema.outputs, tuple(schema.words), schema.start_token
    )


class TrainingJob(Protocol):
    """The parts of a job that its model file records."""

    @property
    def kind(self) -> str: ...
    @property
    def model(self) -> catalogue.Model | None: ...
    @property
    def protected_by(self) -> str: ...
    def reading(self) -> Reading: ...


def save(
    folder: Path,
    job: TrainingJob,
    schema: Schema,
    rounds: int,
    tensors: storage.Tensors,
    name: str = MODEL_FILE,
    salt: str = "",
    table: Sequence[Row] = (),
) -> None:
    """Write a model. A linear one gets its `table` of coefficients, or one from its weights."""
    assert job.model
    header = Header(
        format=_LATER_FORMAT if schema.has_other or schema.start_token else storage.FORMAT,
        kind=job.kind,
        model=job.model.bare(),
        preprocessing=schema,
        reading=replace(job.reading(), needs=()),
        rounds=rounds,
        protection=job.protected_by,
        salt=salt,
    )
    with Outputs(folder).writing() as staging:
        storage.write_tensors(staging / name, header, tensors)
        if isinstance(job.model, catalogue.Linear) and name == MODEL_FILE and not schema.image:
            table = table or coefficients.of_weights(schema, tensors)
            storage.write(staging / coefficients.FILE, spreadsheet.of_rows(table))
        if isinstance(job.model, catalogue.Lora):
            from hanse.models.pytorch import adapters  # This needs an extra.

            adapters.write(staging / f"{Path(name).stem}_adapter", job.model, tensors)


def predict(
    models: Mapping[str, Path], inputs: Inputs, emit: Emit, predict_jointly: JointPrediction
) -> Table:
    """Predict for one party's rows. That party holds the whole model, and needs nobody else."""
    if len(inputs.data) != 1:
        raise InputError(
            "This model predicts for one table at a time. Give one file as --data, "
            "or in Python a data frame."
        )
    ((party, source),) = inputs.data.items()
    if party is not None and party not in models:
        raise InputError(f"This run has no model of a party called {party!r}.")
    header, apply = _open(models[party or next(iter(models))], inputs)
    schema = header.preprocessing
    text = header.reading.text
    needs = [text] if text else [column.name for column in schema.columns]
    needs += filter(None, [schema.exposure])
    reading = replace(header.reading, needs=needs)
    rows, _ = sources.read(source, reading, party or "this call")
    for caution in cautions.of_new_rows(schema, rows):
        emit(Warned(caution))
    return apply(rows, emit)


def service(models: Mapping[str, Path], inputs: Inputs, emit: Emit) -> Service:
    if inputs.party or inputs.data:
        raise InputError("This model is whole, and is served with no --job and no --data.")
    party, path = next(iter(models.items()))
    header, apply = _open(path, inputs)
    predictor = Predictor(
        header.preprocessing,
        header.reading,
        header.protection,
        lambda rows, _: apply(rows, unheard),
        reasons=inputs.reasons,
    )
    return Service("", [party], predictor)


def open_outputs(path: Path, permit: catalogue.Permit) -> tuple[Header, Callable[[Rows], Array]]:
    """Read the file of a model with a label, and give the function from rows to its outputs."""
    header, tensors = storage.read_tensors(path, Header)
    schema = header.preprocessing
    if isinstance(header.model, catalogue.JointTrees):
        return header, partial(forest_file.outputs, schema, forest_file.read(path).forest)
    learner, weights = _restored(path, header, tensors, permit)
    return header, lambda rows: learner.predict(weights, schema.inputs(rows))


def _restored(
    path: Path, header: Header, tensors: storage.Tensors, permit: catalogue.Permit
) -> tuple[Learner, Weights]:
    learner = building.build(header.model, problem(header.preprocessing), 0, permit)
    try:
        return learner, learner.restore(tensors)
    except ValueError as error:
        raise InputError(f"{path} does not fit the model that it names: {error}") from None


def _open(path: Path, inputs: Inputs) -> tuple[Header, Callable[[Rows, Emit], Table]]:
    header, tensors = storage.read_tensors(path, Header)
    is_linear = isinstance(header.model, catalogue.Linear) and header.preprocessing.columns
    if inputs.reasons and not is_linear:
        raise InputError(
            "--reasons is for vertical models, and for linear models of columns. This one is "
            f"{header.kind}, with model.kind {header.model.kind!r}."
        )
    if isinstance(header.model, catalogue.JointTrees):
        return header, forest_file.read(path).predict
    schema = header.preprocessing
    learner, weights = _restored(path, header, tensors, inputs.permit)
    if isinstance(header.model, catalogue.Policy):
        schema = _policy_schema(header.model)
        reading = replace(header.reading, columns=())
        header = structs.replace(header, preprocessing=schema, reading=reading)

    if schema.image:
        header = structs.replace(header, reading=_reading_of_images(header.reading, schema.image))

    def apply(rows: Rows, emit: Emit) -> Table:
        named = ids.as_columns(header.reading.id_columns, rows.ids)
        if isinstance(rows.images, ImageFiles):
            named = {header.reading.image or folders.FILE: rows.images.names, **named}
        outputs: Array
        if rows.texts is None or schema.takes_text:
            outputs = learner.predict(weights, schema.inputs(rows))
            if schema.exposure:
                outputs = outputs + np.log(schema.durations(rows))[:, None]
        else:
            outputs = np.array(
                cast(WordPredictor, learner).suggest(weights, rows.texts, len(SUGGESTIONS)),
                object,
            )
        remarks = answers.unseen(schema, rows)
        more = {}
        if inputs.reasons:
            added = reasons.of_linear(schema, tensors["weight"], schema.inputs(rows)[:])
            names = [column.name for column in schema.columns]
            more = reasons.given(schema.task, outputs, added, names, inputs.reasons)
        return answers.table(schema, outputs, named, remarks, header.protection, emit, more)

    return header, apply


def _reading_of_images(reading: Reading, image: Image) -> Reading:
    """Let a model of grey or colour images take files, even if it was trained on arrays."""
    shape = len(image.channels), image.height, image.width
    return replace(reading, text=None, finds_images=shape[0] in (1, 3), image_shape=shape)


def _policy_schema(model: catalogue.Policy) -> Schema:
    """Return the schema of a policy in use, which classifies observations into actions."""
    from hanse.models.reinforcement import environments  # This needs an extra.

    observations, actions = environments.spaces(model.environment)
    label = Category("action", list(map(str, actions)))
    return Schema("multiclass", [Number(f"x{at}") for at in range(observations)], label=label)
