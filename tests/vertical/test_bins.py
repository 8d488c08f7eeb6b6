import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from hanse.data.schema import Category, Number
from hanse.jobs.vertical import bins
from hanse.models.trees import quantiles

CELLS = st.lists(st.integers(0, 11).map(float) | st.just(np.nan), min_size=1, max_size=200)


def test_bins_are_those_of_pandas():
    values = np.random.default_rng(0).normal(size=1000)
    for starts, cut in ((quantiles, pd.qcut), (bins.equal_widths, pd.cut)):
        binning = bins.cut(Number("x"), values, starts(values, 8)[1:], 1, 8)
        np.testing.assert_array_equal(binning.of(values), cut(values, 8, labels=False))


@given(CELLS, st.integers(1, 40), st.integers(2, 8), st.booleans())
def test_every_row_is_in_a_bin_that_is_large_enough(cells, least, most, ordered):
    values, feature = np.array(cells), Number("x") if ordered else Category("x", [*"abcdefghijkl"])
    binning = bins.cut(feature, values, np.arange(1.0, 12 * ordered), least, most)
    np.testing.assert_array_equal(np.bincount(places := binning.of(values)), binning.rows)
    assert binning.rows.min() >= min(least, len(values))
    assert len(binning.rows) <= most + 1
    if ordered:
        assert (np.diff(places[np.argsort(values)][: np.isfinite(values).sum()]) >= 0).all()


def test_captions_say_what_was_merged():
    values = np.repeat([0, 1, 2, np.nan], [30, 2, 20, 3])
    numbers = bins.cut(Number("x"), values, np.array([1.0, 2.0]), 10, 10)
    assert numbers.captions() == ["[-inf, 1); (missing)", "[1, inf)"]
    words = bins.cut(Category("x", ["a", "b", "c"]), values, np.zeros(0), 5, 10)
    assert words.captions() == ["a", "c", "b; (missing)"]
    values = np.repeat([0, 1, 2, np.nan], [10, 10, 11, 3])
    assert bins.cut(Number("x"), values, np.array([1.0, 2.0]), 5, 10).captions()[1].endswith("g)")
    words = bins.cut(Category("x", [*"abc"]), np.repeat([0, 1, 2], [90, 9, 2]), values[:0], 5, 10)
    assert words.captions() == ["a", "b; c"]
