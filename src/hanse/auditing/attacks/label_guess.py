"""A feature holder's guess at the labels, from how trees divide the rows. It knows no label.

A split that is worth making has more of one label on one side. The first guess is that the smaller
side has more of the rarer label. Then each split is turned round if it disagrees with the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from hanse.core.arrays import Array, Doubles

_PER_TREE, _PER_LEVEL = 0.85, 0.7  # how a split's worth falls off
_PASSES = 3


@dataclass(frozen=True)
class Split:
    tree: int  # among those that it has had a part in
    level: int
    rows: Array
    side: Array  # of each of those


def guess(splits: Sequence[Split], rows: int) -> Doubles:
    """For each row, higher where it more likely has the rarer label."""
    contrasts = [split.side - split.side.mean() for split in splits]
    signs = [1 if split.side.mean() < 0.5 else -1 for split in splits]
    for _ in range(_PASSES):
        scores = np.zeros(rows)
        for split, contrast, sign in zip(splits, contrasts, signs, strict=True):
            scores[split.rows] += sign * _PER_TREE**split.tree * _PER_LEVEL**split.level * contrast
        ranks = rankdata(scores)
        signs = [np.sign(ranks[s.rows] @ c) for s, c in zip(splits, contrasts, strict=True)]
    return scores
