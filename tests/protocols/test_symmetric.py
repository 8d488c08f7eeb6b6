"""Symmetric matrices as the totals of a sum."""

import numpy as np
import pytest

from hanse.protocols.secure_aggregation import symmetric


def summed(matrices, unit):
    each = [symmetric.packed(matrix, unit) for matrix in matrices]
    assert {len(totals) for totals in each} == {symmetric.size(len(matrices[0]))}
    return [sum(column) for column in zip(*each, strict=True)]


def products(seed):
    random = np.random.default_rng(seed)
    size, scale = random.integers(1, 9), 10.0 ** random.integers(-8, 9)
    return [rows.T @ rows for rows in scale * random.normal(size=(5, 3, size))]


@pytest.mark.parametrize("seed", range(20))
def test_adding_totals_adds_the_matrices(seed):
    matrices = products(seed)
    trace = np.trace(sum(matrices))
    unit = symmetric.unit_for(trace)
    totals = summed(matrices, unit)
    assert symmetric.fits(totals)
    found = symmetric.unpacked(totals, len(matrices[0]), unit)
    np.testing.assert_allclose(found, sum(matrices), rtol=0, atol=1e-15 * trace)


@pytest.mark.parametrize("wrong_by", [1e-9, 1e-3, 1e4, 1e9])
def test_a_wrong_unit_is_noticed_and_the_trace_gives_the_right_one(wrong_by):
    matrices = products(1)
    unit = symmetric.unit_for(wrong_by * np.trace(sum(matrices)))
    totals = summed(matrices, unit)
    assert not symmetric.fits(totals)
    assert symmetric.fits(summed(matrices, symmetric.unit_for(symmetric.trace(totals, unit))))
