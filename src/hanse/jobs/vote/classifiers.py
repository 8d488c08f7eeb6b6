"""What a party votes with: a model that it has trained here, or one that it has brought."""

import importlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from hanse.core.arrays import Doubles, Integers
from hanse.core.errors import InputError, listing
from hanse.core.words import name_key
from hanse.data.rows import Rows
from hanse.data.schema import Category, Schema
from hanse.data.text import spell, value_key
from hanse.kind import Inputs
from hanse.models import factories
from hanse.models.learner import Learner, Weights


class Prediction(NamedTuple):
    """A classifier's answers for some rows."""

    votes: Integers
    """This is the index of each row's class."""
    confidence: Doubles
    """This is the probability of each class in each row, by which ties are broken."""


@dataclass(frozen=True)
class TrainedClassifier:
    """A model that the party has trained as part of the job."""

    schema: Schema
    learner: Learner
    weights: Weights

    def predict(self, rows: Rows, label: Category) -> Prediction:
        logits = self.learner.predict(self.weights, self.schema.inputs(rows)).astype(np.float64)
        if logits.shape[1] == 1:
            logits = np.column_stack([np.zeros(len(rows)), logits])
        return Prediction(logits.argmax(axis=1), softmax(logits, axis=1))


@dataclass(frozen=True)
class OwnClassifier:
    """A party's own model, which is any object with `predict` and perhaps `predict_proba`."""

    model: Any
    texts: Collection[str]

    @classmethod
    def load(cls, party: str, inputs: Inputs, texts: Collection[str]) -> "OwnClassifier":
        """Load the model. This machine's own settings name it, so it needs no other permit."""
        given = inputs.models[party]
        if isinstance(given, str):
            try:
                given = factories.call(given, inputs.permit.folder)
            except Exception as error:
                raise InputError(
                    f"The model of {party}, {given!r}, failed: {type(error).__name__}: {error}. "
                    'It must look like "my_models:load", and name a function with no arguments.'
                ) from error
        if not callable(getattr(given, "predict", None)):
            raise InputError(f"The model of {party} has no method predict.")
        return cls(given, set(map(name_key, texts)))

    @property
    def classes(self) -> list[str]:
        """The classes that the model names in `classes_`, as scikit-learn's do."""
        return list(map(_spelled, getattr(self.model, "classes_", ())))

    def predict(self, rows: Rows, label: Category) -> Prediction:
        given = self._inputs(rows)
        try:
            answers = list(map(_spelled, np.reshape(self.model.predict(given), len(rows))))
            probabilities = self._probabilities(given, len(rows))
        except Exception as error:
            raise InputError(f"Its model failed: {type(error).__name__}: {error}") from error
        places = {value_key(value): at for at, value in enumerate(label.values)}
        named = {*answers, *(() if probabilities is None else self.classes)}
        if unknown := sorted(one for one in named if value_key(one) not in places):
            raise InputError(
                f"Its model answers {listing(unknown)}, which is not among the classes."
            )
        votes = np.array([places[value_key(one)] for one in answers])
        if probabilities is None:
            # Its confidence is halfway from a guess to certainty, lest it win or lose every tie.
            chosen = votes[:, None] == np.arange(len(places))
            return Prediction(votes, (chosen + 1 / len(places)) / 2)
        confidence = np.zeros((len(rows), len(places)))
        confidence[:, [places[value_key(one)] for one in self.classes]] = probabilities
        return Prediction(votes, confidence)

    def _probabilities(self, given: Any, rows: int) -> Doubles | None:
        """Give a column for each of the model's own classes, if it names them and can."""
        if not (self.classes and hasattr(self.model, "predict_proba")):
            return None
        return np.asarray(self.model.predict_proba(given), float).reshape(rows, len(self.classes))

    def _inputs(self, rows: Rows) -> Any:
        """Return a data frame if the model names its columns as scikit-learn's do, or an array."""
        if rows.images is not None:
            images = rows.images[:]
            return images[:, 0] if images.shape[1] == 1 else images
        names = list(getattr(self.model, "feature_names_in_", ()))
        columns = {name: self._cells(rows, name) for name in names or rows.names.values()}
        if names:
            return importlib.import_module("pandas").DataFrame(columns)
        return np.column_stack(list(columns.values()))

    def _cells(self, rows: Rows, name: str) -> Any:
        """Give a column as booleans, numbers or text, whichever its values and the job call for."""
        codes, values = rows.categories(name)
        if values and {value.lower() for value in values} <= {"true", "false"}:
            return np.array([*(value.lower() == "true" for value in values), None], object)[codes]
        with suppress(InputError):
            if name_key(name) not in self.texts:
                return rows.numbers(name)
        return np.array([*values, None], object)[codes]


Classifier = TrainedClassifier | OwnClassifier


def _spelled(value: Any) -> str:
    """Spell a class as a data file would."""
    return spell(float(value)) if isinstance(value, float | np.floating) else str(value)
