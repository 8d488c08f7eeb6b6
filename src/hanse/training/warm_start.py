"""`model.start` and `model.freeze`: going on from an earlier model, with its preprocessing."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from hanse import tasks
from hanse.core import storage
from hanse.core.arrays import Array, Floats
from hanse.core.errors import InputError, listing
from hanse.core.words import name_key
from hanse.data.schema import OTHER, Category, Number, Schema
from hanse.data.text import value_key
from hanse.kind import MODEL_FILE, Inputs
from hanse.models.catalogue import Model
from hanse.models.learner import Learner, Weights
from hanse.models.optimizers import OptimizerConfig
from hanse.training.model_file import Header


@dataclass(frozen=True)
class WarmStart:
    """An earlier model to go on from, with the schema that it was trained under."""

    path: Path
    trained: Schema
    tensors: storage.Tensors

    @classmethod
    def load(cls, model: Model | None, inputs: Inputs) -> "WarmStart | None":
        """Read the model that `model.start` names, if the job has one."""
        place = inputs.path(model.start) if model else None
        if not (model and place):
            return None
        header, tensors = _read(place)
        if header.model != model.bare():
            raise InputError(
                f"model.start is {header.model.describe()}, and [model] is {model.describe()}."
            )
        return cls(place, header.preprocessing, tensors)

    def draft(self, own: Schema) -> Schema:
        """Return a draft with no feature left to agree on, as `schema` takes the earlier ones."""
        earlier = {name_key(column.name): column for column in self.trained.columns}
        columns = [
            replace(column, values=[OTHER]) if isinstance(column, Category) else column
            for column in own.columns
            if name_key(column.name) in earlier
        ]
        return replace(own, columns=columns)

    def schema(self, own: Schema) -> Schema:
        """Return the earlier columns and scales, and the earlier label if it fits the new rows."""
        trained = self.trained
        kinds = {name_key(c.name): type(c) for c in own.columns}
        if trained.task != own.task and not (trained.label and own.label):
            raise InputError(f"The model to start from is for data.task {trained.task!r}.")
        if lacking := [
            c.name for c in trained.columns if kinds.get(name_key(c.name)) is not type(c)
        ]:
            raise InputError(
                f"The model to start from takes {listing(lacking)}, which the data lacks, leaves "
                "blank, or has as text in place of numbers or the other way round."
            )
        if (trained.image or own.image) and trained.shape != own.shape:
            raise InputError(f"The model to start from takes {trained.shape}, not {own.shape}.")
        if not self._same_label(own):
            return replace(trained, task=own.task, label=own.label)
        if not (trained.label and own.label):
            return trained
        return replace(trained, label=replace(trained.label, name=own.label.name))

    def weights(self, learner: Learner, schema: Schema) -> Weights:
        """Return the earlier weights. For another label, the last layer starts afresh."""
        fresh = learner.initial()
        tensors = self.tensors
        same_label = self._same_label(schema)
        if not same_label:
            new = learner.export(fresh)
            alike = {n: t for n, t in tensors.items() if n in new and t.shape == new[n].shape}
            tensors = new | alike
            if len(learner.layers()) == 1:
                raise InputError(
                    "The model to start from has one layer, and its label has another name or "
                    "other classes. So nothing of it could be kept."
                )
        try:
            weights = learner.restore(tensors)
        except ValueError as error:
            raise InputError(f"The model to start from does not fit [model]: {error}") from None
        if not same_label:
            last = slice(learner.layers()[-1], None)
            weights.parameters[last] = fresh.parameters[last]
        return weights

    def _same_label(self, own: Schema) -> bool:
        old, new = self.trained.label, own.label
        if self.trained.task != own.task or not (old and new):
            return self.trained.task == own.task
        named_alike = name_key(old.name) == name_key(new.name)
        if not named_alike or isinstance(old, Number) or isinstance(new, Number):
            return named_alike
        if tasks.named(own.task).has_positive_class and _classes(new) == _classes(old)[::-1]:
            raise InputError(f"The model to start from has {old.values[1]!r} as data.positive.")
        return set(_classes(new)) <= set(_classes(old))


def frozen(model: Model, learner: Learner) -> Array | None:
    """Mark the parameters that `model.freeze` keeps as they are, if there are any."""
    if not model.freeze:
        return None
    ends = [*learner.layers(), learner.sizes()[0]]
    layers = len(ends) - 1
    numbers = frozen_layers(model, layers)
    return np.repeat([number in numbers for number in range(1, layers + 1)], np.diff(ends))


def frozen_layers(model: Model, layers: int) -> Collection[int]:
    """Give the numbers of the layers that `model.freeze` names, in a model of so many layers."""
    if not model.freeze:
        return ()
    numbers = range(1, model.freeze + 1) if isinstance(model.freeze, int) else set(model.freeze)
    if len(numbers) >= layers or max(numbers) > layers:
        raise InputError(
            f"model.freeze must leave a layer to train, and name only those from 1 to {layers}."
        )
    return numbers


def pulled(config: OptimizerConfig, model: Model, anchor: Floats) -> OptimizerConfig:
    """Add `model.pull` toward the anchor. No step is pulled back further than all the way."""
    if not model.pull:
        return config
    return config.with_proximal_term(anchor, min(model.pull, 1 / config.learning_rate))


def _classes(label: Category) -> list[str]:
    return [value_key(value) for value in label.values if value != label.other]


def _read(place: Path) -> tuple[Header, storage.Tensors]:
    found = [place, place / MODEL_FILE, *sorted(place.glob(f"*/{MODEL_FILE}"))]
    path = next(filter(Path.is_file, found), None)
    if not path:
        raise InputError(f"model.start must be a finished run or a model file, and {place} is not.")
    storage.checksum(path)
    try:
        return storage.read_tensors(path, Header)
    except storage.Damaged:
        raise InputError(f"model.start must be a whole model, and {path} is a share.") from None
