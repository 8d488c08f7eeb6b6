import numpy as np
import pytest

from hanse.jobs.horizontal.stages import folds


@pytest.fixture
def held_out(monkeypatch):
    """Record each party's held-out rows, by fold."""
    found, split = {}, folds.OwnFolds.split

    def recording(own, rare, fold):
        found[own.name, fold + 1] = own.of_rows(rare) == fold
        return split(own, rare, fold)

    monkeypatch.setattr(folds.OwnFolds, "split", recording)
    return lambda data, fold: np.concatenate([found[name, fold] for name in data])
