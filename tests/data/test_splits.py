from typing import get_args

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hanse.data import sources, splits
from hanse.data.reading import Reading

LABELS = np.arange(1000) % 10
X = np.random.default_rng(0).normal(size=1000)
FRAME = pd.DataFrame({"x": X, "twin": 2 * X, "site": np.arange(1000) % 40})
ROWS, _ = sources.read(FRAME, Reading(), "a")


def deal(split, parties=10, seed=0):
    return split.deal(ROWS, LABELS, parties, np.random.default_rng(seed))


@pytest.mark.parametrize("kind", get_args(splits.Split))
@given(parties=st.integers(1, 40), seed=st.integers(0, 99))
def test_every_row_goes_to_one_party_and_every_party_gets_some(kind, parties, seed):
    split = kind(column="site") if kind is splits.ByColumn else kind()
    hands = deal(split, parties, seed)
    assert len(hands) == parties
    assert min(map(len, hands)) > 0
    assert sorted(np.concatenate(hands)) == list(range(1000))


def test_each_split_skews_what_it_says():
    def purity(split):
        return np.mean([np.bincount(LABELS[hand]).max() / len(hand) for hand in deal(split)])

    def spread(split):
        return np.std([X[hand].mean() for hand in deal(split)])

    assert max(len(set(LABELS[hand])) for hand in deal(splits.Shards(per_party=2))) == 2
    assert purity(splits.Dirichlet(alpha=0.05)) > 0.5 > 0.2 > purity(splits.Dirichlet(alpha=100))
    sizes = sorted(map(len, deal(splits.Quantity(alpha=0.5))))
    assert sizes[-1] > 10 * sizes[0]
    assert spread(splits.Features()) > 0.7 > 0.2 > spread(splits.Features(strength=0))
    assert {len(set(FRAME.site[hand])) for hand in deal(splits.ByColumn(column="site"))} == {4}
