"""What sums over few common rows say of each."""

import numpy as np
import pandas as pd
import pytest

import hanse
from hanse.jobs.transfer import projection
from hanse.jobs.transfer.products import TwoPartyProduct
from tests.support import CLEAR, LATTICE, simulate

TRANSFER = {"kind": "transfer", "data": {"id": "id", "label": "y", "source": "source"}}
AS_THEY_ARE = {"method.rows_per_input": 1}


def parties(common=60, inputs=50):
    """The target's columns say nothing of the labels, so any that it reads have leaked."""
    random = np.random.default_rng(0)
    source = pd.DataFrame(random.normal(size=(300, 3))).add_prefix("s").assign(id=range(300))
    target = pd.DataFrame(random.normal(size=(200, inputs))).add_prefix("t")
    source["y"] = (source.s0 > 0).astype(int)
    return {"source": source, "target": target.assign(id=np.arange(200) + 300 - common)}


def test_a_gradient_gives_the_labels_away_only_with_every_input_and_no_noise():
    def read(keys):
        keys = LATTICE | {"method.steps": 1} | keys
        result = hanse.audit(TRANSFER, data=parties(), overrides=keys, quiet=True)
        return result.summary["attacks"]["label_guess"]

    before, after = read(AS_THEY_ARE | {"method.noise": 0}), read({})
    assert before["leak"]
    assert before["accuracy"] > 0.95
    assert not after["leak"]
    assert after["accuracy"] < 0.7


def test_correlations_give_the_sources_values_away_only_with_every_input(monkeypatch):
    data, take, taken = parties(), TwoPartyProduct.multiply, []

    def spy(pair, matrix, lanes):
        taken.append((matrix, take(pair, matrix, lanes)))
        return taken[-1][1]

    def share_read(keys):
        simulate(data, CLEAR | {"method": {"kind": "relations"}} | keys, TRANSFER)
        matrix, sums = taken.pop()
        solved = np.linalg.lstsq(matrix.T, sums)[0]
        return np.square(solved).mean()  # of a variance of one, by Pythagoras

    monkeypatch.setattr(TwoPartyProduct, "multiply", spy)
    assert share_read(AS_THEY_ARE) > 0.75
    assert share_read({}) < 0.2


@pytest.mark.parametrize("kind", ["features", "relations"])
def test_the_source_refuses_a_target_that_keeps_all_of_its_inputs(kind, monkeypatch):
    monkeypatch.setattr(projection, "basis", lambda inputs, most: None)
    with pytest.raises(hanse.RunError, match="too many inputs for the common rows"):
        simulate(parties(), CLEAR | {"method.kind": kind}, TRANSFER)
