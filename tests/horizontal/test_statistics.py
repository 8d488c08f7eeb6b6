import numpy as np
import pandas as pd
import pytest

import hanse
from hanse.aggregation.aggregator import Aggregator
from hanse.data import sources
from hanse.data.reading import Reading
from hanse.data.schema import Number, Schema
from hanse.jobs.horizontal.algorithms.statistics.algorithm import CountBins
from hanse.jobs.horizontal.analysis import Published
from hanse.jobs.same_columns.joint_statistics import moments
from hanse.protocols.secure_aggregation import ring
from tests.support import CLEAR, clinics, job, patients, simulate

NO_MODEL = job(model=None, training=None, data=None)


@pytest.mark.parametrize("protection", [{}, CLEAR])
def test_joint_statistics_are_those_of_the_pooled_rows(protection):
    random = np.random.default_rng(0)
    pooled = patients(6060).assign(
        huge=random.normal(1e9, 1, 6060), tiny=random.normal(0, 1e-9, 6060), flat=0.1
    )
    pooled.loc[::7, ["dose", "ward"]] = None
    data = {"a": pooled[:20], "b": pooled[20:60], "c": pooled[60:]}
    statistics = simulate(data, protection, NO_MODEL)[0]["statistics"]

    for name in ("age", "dose", "huge", "tiny"):
        column, values = statistics[name], pooled[name].dropna()
        assert (column["count"], column["missing"]) == (len(values), 6060 - len(values))
        assert column["mean"] == pytest.approx(values.mean(), rel=1e-12, abs=0)
        assert column["deviation"] == pytest.approx(values.std(ddof=0), rel=1e-6, abs=0)
        counts, _ = np.histogram(values, [-np.inf, *column["edges"], np.inf])
        assert column["counts"] == counts.tolist()
        assert np.count_nonzero(counts) > 8
    assert statistics["flat"]["deviation"] == 0
    ward = statistics["ward"]
    assert dict(zip(ward["categories"], ward["counts"], strict=True)) == dict(
        pooled.ward.value_counts()
    )
    assert ward["missing"] == pd.isna(pooled.ward).sum()


def test_images_are_measured_by_channel():
    images = np.random.default_rng(0).integers(0, 256, (30, 3, 6, 6), np.uint8)
    statistics = simulate(images, {"simulate.parties": 3}, NO_MODEL)[0]["statistics"]
    assert statistics["channel 2"]["mean"] == pytest.approx(images[:, 2].mean() / 255)
    assert statistics["channel 2"]["deviation"] == pytest.approx(images[:, 2].std() / 255)


def test_the_sum_says_nothing_of_how_the_rows_are_split():
    frame = patients(300).assign(
        flag=lambda rows: rows.age % 2, tiny=lambda rows: rows.dose * 1e-13
    )
    rows, _ = sources.read(frame, Reading(), "a")
    schema = Schema("binary", [Number(name) for name in ("dose", "flag", "tiny")])

    def joint(*cuts):
        parts = (rows.take(part) for part in np.split(np.arange(300), cuts))
        return np.sum([ring.unpack(ring.pack(moments(schema, part))) for part in parts], axis=0)

    assert joint(61, 158).tolist() == joint(100, 200).tolist() == joint().tolist()


@pytest.mark.parametrize(
    ("cheat", "said"),
    [
        ("asks twice", "sent CountBins more often"),
        ("skips", "Post"),
        ("publishes twice", "Published"),
    ],
)
def test_members_add_their_noisy_histograms_once_and_take_one_result(cheat, said, monkeypatch):
    """A second sum would spend the budget again."""

    def tell(aggregator, message, names, honest=Aggregator.tell):
        if isinstance(message, Published) and cheat == "asks twice":
            message = CountBins()
        honest(aggregator, message, names)

    def ask(aggregator, request, reply, honest=Aggregator.ask):
        times = {"skips": 0, "publishes twice": 2}.get(cheat, 1)
        answers = {}
        for _ in range(times if isinstance(request, Published) else 1):
            answers = honest(aggregator, request, reply)
        return answers

    monkeypatch.setattr(Aggregator, "tell", tell)
    monkeypatch.setattr(Aggregator, "ask", ask)
    noisy = job(model=None, training=None, privacy={"epsilon": 50})
    with pytest.raises(hanse.RunError, match=f"coordinator broke the protocol.*{said}"):
        hanse.run(noisy, data=clinics(), quiet=True)
