"""Whether joint counts are small, by the test for zero of `counting.hidden_counts`.

Each count has its own range of small values. The residues go among a sum's totals, since the sum
may be planned for more members than take part in it.
"""

from collections.abc import Sequence
from fractions import Fraction
from itertools import chain

import numpy as np

from hanse.core.arrays import Integers
from hanse.protocols.secure_aggregation.counting import hidden_counts
from hanse.protocols.secure_aggregation.counting.hidden_counts import Blinding


def blinded(counts: Sequence[int], small: Sequence[range], blinding: Blinding) -> list[int]:
    """Give what a member adds to the sum."""
    questions = _questions(small)
    values = np.fromiter(chain(*small), np.int64)
    return list(map(int, blinding.tested(np.array(counts)[questions], values, questions)))


def are_small(total: Sequence[Fraction], small: Sequence[range], members: int) -> list[bool]:
    """Say whether each joint count is in its range, from the sum of what `blinded` gives."""
    residues = np.array([int(one) % hidden_counts.prime(members) for one in total])
    return list(map(bool, hidden_counts.any_zero(residues, _questions(small), members)))


def size(small: Sequence[range]) -> int:
    """Give the number of totals that `blinded` gives."""
    return sum(map(len, small))


def _questions(small: Sequence[range]) -> Integers:
    return np.repeat(np.arange(len(small)), list(map(len, small)))
