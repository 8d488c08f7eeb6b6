"""A table of many categories gives what its indicators would, without the memory for them."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import hanse
from hanse import InputError
from hanse.core import compact
from hanse.core.shifted import Shifted
from hanse.data import sources
from hanse.data.reading import Reading
from hanse.data.schema import Category, Examples, Number, Schema
from hanse.jobs.transfer import products
from hanse.jobs.transfer.handover import instances
from hanse.jobs.vertical.algorithms.regression.noise import with_noise_rows
from hanse.jobs.vertical.algorithms.regression.terms import DesignMatrix
from hanse.models.ridge import Block
from tests.support import CLEAR, ENGINES_TWIN, LATTICE, job, simulate, sweep

NAMED = {"label": "sick", "id": "id"}
QUICK = {"epochs": 1, "batch_size": 100}
VERTICAL = {"kind": "vertical", "data": NAMED | {"label_holder": "a"}, "model": {"kind": "linear"}}


def transfer(method):
    data = NAMED | {"source": "a", "test_fraction": 0.2}
    return {"kind": "transfer", "data": data, "method": {"kind": method}, "training": QUICK}


def people(rows, towns, seed):
    random = np.random.default_rng(seed)
    town, dose = random.permutation(rows) % towns, random.normal(size=rows)
    sick = dose + np.sin(town) + random.logistic(size=rows) > 0
    frame = pd.DataFrame({"town": [f"t{n}" for n in town], "dose": dose, "sick": sick.astype(int)})
    frame.loc[::17, ["town", "dose"]] = None
    return frame.assign(id=[f"{seed}-{n}" for n in range(rows)])


def parties(table, rows, towns):
    if table["kind"] == "vertical":
        first = people(rows, towns, 0)
        return {"a": first, "b": people(rows, towns, 1).assign(id=first.id)}
    names = "ab" if table["kind"] == "transfer" else "abc"
    return {name: people(rows, towns, seed) for seed, name in enumerate(names)}


def answers(table, keys, data):
    summary, folder = simulate(data, keys, table, compare=table["kind"] == "horizontal")
    predicted = hanse.predict(folder, data if table["kind"] == "vertical" else data["b"])
    return summary, predicted.get("probability", predicted["prediction"])


ROUND = {"training": {"rounds": 1, "batch_size": 100}, "data": NAMED}
JOBS = {
    "horizontal": (job(**ROUND), CLEAR),
    "swarm": (job(kind="swarm", **ROUND), CLEAR),
    "vote": ({"kind": "vote", "data": NAMED, "training": QUICK}, {}),
    "instances": (transfer("instances"), CLEAR),
    "vertical": (VERTICAL, ENGINES_TWIN | {"model.epochs": 2}),
}
MORE_JOBS = {
    "network": (job(**ROUND, model={"kind": "mlp", "hidden": [4]}), CLEAR),
    "shares": (VERTICAL, CLEAR),
    "lattice": (VERTICAL, LATTICE | {"model.epochs": 1}),
    "batches": (VERTICAL, CLEAR | {"model.epochs": 2, "model.batch_size": 200}),
}


@pytest.mark.parametrize("name", JOBS | MORE_JOBS)
def test_the_model_is_that_of_the_indicators_written_out(name, monkeypatch):
    table, keys = (JOBS | MORE_JOBS)[name]
    data = parties(table, 400, 12)
    written_out, expected = answers(table, keys, data)
    monkeypatch.setattr(compact, "DENSE_VALUES", 1000)
    summary, found = answers(table, keys, data)
    # On shares, the weights and then the totals are rounded.
    np.testing.assert_allclose(found, expected, atol=0.01 if name == "shares" else 1e-5)
    pooled = (one.get("comparison", {}).get("pooled", {}) for one in (summary, written_out))
    assert next(pooled) == pytest.approx(next(pooled), abs=1e-4)


@pytest.mark.parametrize("name", sweep(JOBS, "horizontal", "vertical"))
@pytest.mark.slow
def test_no_job_takes_the_memory_of_one_partys_indicators(name, monkeypatch):
    (table, keys), rows, towns = JOBS[name], 12_000, 500
    monkeypatch.setattr(compact, "DENSE_VALUES", 2**16)
    data = parties(table, rows, towns)
    simulate(parties(table, 400, 12), keys, table)  # so that imports are not counted
    tracemalloc.start()
    try:
        simulate(data, keys, table)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < rows * towns * (8 if name == "vertical" else 4)


def test_small_parts_that_are_written_out_join_large_ones(monkeypatch):
    monkeypatch.setattr(compact, "DENSE_VALUES", 1000)
    frame, towns = people(200, 12, 0), [f"t{n}" for n in range(11)]
    rows, _ = sources.read(frame, Reading(id="id"), "a")
    label = Category("sick", ["0", "1"])
    schema = Schema("binary", [Category("town", towns), Number("dose")], label=label)
    parts = [schema.examples(rows.take(some)) for some in np.split(np.arange(200), [20])]
    assert [type(part.inputs) for part in parts] == [np.ndarray, compact.Compact]
    expected = np.column_stack([*(frame.town == one for one in towns), frame.dose.fillna(0)])
    np.testing.assert_allclose(Examples.joined(parts).inputs[:], expected, atol=1e-6)


def test_rows_are_described_by_their_values_and_squares_cut_to_length():
    random = np.random.default_rng(0)
    inputs = (3 * random.normal(size=(50, 4))).astype(np.float32)
    plain = inputs.astype(float).clip(-3, 3)
    values, described = np.hstack([plain, (plain**2 - 1) / 2]), instances._MomentFeatures(inputs)
    values *= np.minimum(1, described.clip / np.linalg.norm(values, axis=1, keepdims=True))
    theta, weights = random.normal(size=8), random.random(50)
    np.testing.assert_allclose(described.times(theta), values @ theta)
    np.testing.assert_allclose(described.weighted_sum(weights), weights @ values)


@pytest.mark.parametrize("method", ["features", "relations"])
def test_a_transfer_that_needs_all_indicators_refuses_before_it_writes_them(method, monkeypatch):
    monkeypatch.setattr(products, "MOST_ENTRIES", 100_000)
    monkeypatch.setattr(compact, "DENSE_VALUES", 1000)
    monkeypatch.setattr(compact.Compact, "__getitem__", lambda *_: pytest.fail("written out"))
    source = people(2000, 100, 0)
    target = source[["id", "dose", "sick"]][: 30 if method == "features" else None]
    with pytest.raises(InputError, match=r"[\d,]+ by 101 numbers"):
        simulate({"a": source, "b": target}, CLEAR, transfer(method))


def test_a_regressions_block_is_the_same_either_way(monkeypatch):
    random = np.random.default_rng(0)
    values = np.array([random.integers(12, size=400), random.normal(size=400)])
    values[:, ::17] = np.nan
    design = DesignMatrix([Category("town", list("abcdefghijkl")), Number("dose")], values)
    dense = Block(design.inputs(), 1.0, 24)
    monkeypatch.setattr(compact, "DENSE_VALUES", 1000)
    sparse = Block(design.inputs(), 1.0, 24)
    assert isinstance(sparse.integers, Shifted)
    np.testing.assert_array_equal(sparse.integers[7:90, 3:99], dense.integers[7:90, 3:99])
    np.testing.assert_allclose(sparse.hessian, dense.hessian, atol=1e-9)
    assert sparse.longest_row() == pytest.approx(dense.longest_row(), rel=1e-12)
    seated, expected = (with_noise_rows(block.integers, 30, 14) for block in (sparse, dense))
    np.testing.assert_array_equal(seated[:, :], expected)
