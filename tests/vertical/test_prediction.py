import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hanse
from hanse.kind import Inputs
from hanse.runtime import prediction
from hanse.runtime.backends import Simulated
from tests.support import ENGINES_TWIN, Transcript, lenders, simulate, trees


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return simulate(lenders(), ENGINES_TWIN, trees(trees=6), out=tmp_path_factory.mktemp("run"))[1]


def answers(run, data):
    return pd.DataFrame(hanse.predict(run, data)).set_index("id")


def test_columns_go_by_name_and_rows_by_id(run):
    data = lenders(60, seed=1)
    muddled = {name: rows.iloc[::-1, ::-1].assign(extra="x") for name, rows in data.items()}
    muddled["bank"] = muddled["bank"].drop(columns="late").rename(columns=str.upper)
    assert answers(run, data).index.tolist() == data["bank"].id.tolist()
    pd.testing.assert_frame_equal(answers(run, muddled)[::-1], answers(run, data))


def test_a_row_that_another_party_lacks_is_answered_and_marked(run):
    data = lenders(60, seed=1)
    whole = answers(run, data)
    data["bureau"] = data["bureau"].query("id != 'ID-00020'")
    data["bureau"].loc[data["bureau"].id == "ID-00021", "trade"] = "space"
    marked = answers(run, data)
    assert marked.note["ID-00020"] == "id unknown to bureau"
    assert marked.note["ID-00021"] == "unseen category at bureau"
    assert marked.note["ID-00007"] == "id unknown to telecom"
    assert marked.probability.between(0, 1).all()
    others = whole.index.difference(["ID-00020", "ID-00021"])
    pd.testing.assert_frame_equal(marked.loc[others], whole.loc[others])


def test_rows_that_nobody_else_knows_get_the_training_mean():
    data = lenders()
    data["bank"] = data["bank"].drop(columns="income")
    _, folder = simulate(data, ENGINES_TWIN, trees("regression", l2=0))
    stranger = answers(folder, data | {"bank": pd.DataFrame({"id": ["new"]})})
    assert stranger.prediction["new"] == pytest.approx(
        data["bank"].query("id > 'ID-00008'").risk.mean()
    )


@pytest.mark.as_shipped
def test_round_trips_do_not_grow_with_rows_or_trees():
    counts = []
    for size, rows in ((2, 30), (25, 900)):
        _, folder = simulate(lenders(), ENGINES_TWIN, trees(trees=size))
        inputs, transcript = Inputs(data=lenders(rows)), Transcript()
        prediction.predict(folder, inputs, lambda event: None, Simulated(transcript))
        counts.append(len(transcript))
        disclosed = {"Size", "Parameters", "Blinded", "Evaluated", "Matched"}
        disclosed |= {"Route", "Routed", "RowFlags"}
        assert {fields["type"] for *_, fields in transcript} == disclosed
    assert counts[0] == counts[1]


def test_what_is_lacking_is_named(run):
    data = lenders(30)
    with pytest.raises(hanse.InputError, match="no column 'debt'"):
        hanse.predict(run, data | {"bureau": data["bureau"].drop(columns="debt")})
    with pytest.raises(hanse.InputError, match="--data bureau=FILE"):
        hanse.predict(run, data["bank"])
    with pytest.raises(hanse.InputError, match="share of 'bureau', 'telecom' is not here"):
        hanse.predict(run / "bank", data)


def test_shares_of_two_runs_do_not_mix(run):
    _, other = simulate(lenders(seed=1), ENGINES_TWIN, trees())
    shutil.copy(run / "bureau/model.safetensors", Path(other, "bureau"))
    with pytest.raises(hanse.InputError, match="different runs"):
        hanse.predict(other, lenders(30))


def test_a_prediction_does_not_depend_on_the_other_rows(run):
    data = lenders(60, seed=2)
    alone = answers(run, data | {"bank": data["bank"][:1]})
    np.testing.assert_array_equal(alone.probability, answers(run, data).probability[:1])
