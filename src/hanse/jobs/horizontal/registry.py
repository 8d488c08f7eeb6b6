"""Lists the algorithms of horizontal jobs."""

from functools import reduce
from operator import or_
from pkgutil import resolve_name
from typing import Any

from hanse.jobs.horizontal.algorithm import Algorithm

_LISTED = (
    "fedavg.algorithm:FederatedAveraging",
    "newton.algorithm:Newton",
    "statistics.algorithm:ColumnStatistics",
    "trees.algorithm:BoostedTrees",
    "table_one.algorithm:TableOne",
    "survival_curves.algorithm:KaplanMeier",
)
"""Each line names a module under `algorithms` and the class in it, so a new one needs no import."""

ALGORITHMS: list[type[Algorithm]] = [
    resolve_name(f"{__package__}.algorithms.{name}") for name in _LISTED
]
AnyAlgorithm: Any = reduce(or_, ALGORITHMS)
