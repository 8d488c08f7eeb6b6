"""The algorithms of horizontal jobs, and the job that chooses one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import or_
from pkgutil import resolve_name
from typing import Any

from hanse.core.compatibility import Part
from hanse.jobs.horizontal import checks
from hanse.jobs.horizontal.algorithm import Algorithm
from hanse.jobs.horizontal.algorithms.fedavg.algorithm import FederatedAveraging
from hanse.jobs.horizontal.algorithms.newton.algorithm import Newton
from hanse.jobs.horizontal.algorithms.statistics.algorithm import ColumnStatistics
from hanse.jobs.horizontal.algorithms.survival_curves.algorithm import KaplanMeier
from hanse.jobs.horizontal.algorithms.table_one.algorithm import TableOne
from hanse.jobs.horizontal.algorithms.trees.algorithm import BoostedTrees
from hanse.jobs.horizontal.settings import Horizontal
from hanse.models.catalogue import JointTrees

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


class HorizontalJob(Horizontal, frozen=True, tag="horizontal"):
    """A whole horizontal job, which is checked against its algorithm when it is made."""

    algorithm: AnyAlgorithm | None = None

    @property
    def chosen_algorithm(self) -> Algorithm:
        """By default a job trains its `[model]`, and describes its columns if it has none."""
        if self.solver == "newton" and not self.algorithm:
            return Newton()
        if isinstance(self.model, JointTrees):
            return BoostedTrees()
        return self.algorithm or (FederatedAveraging() if self.model else self._description)

    @property
    def _description(self) -> Algorithm:
        if self.draws_survival_curves:
            return KaplanMeier()
        return TableOne() if self.statistics else ColumnStatistics()

    def refusals(self) -> Iterator[str]:
        yield from super().refusals()
        if self.algorithm and self.algorithm != self.chosen_algorithm:
            yield f"algorithm.kind {self.algorithm.kind!r} cannot grow trees. Remove [algorithm]."
        yield from checks.refusals(self)
        if self.newton_needed_by and not isinstance(self.chosen_algorithm, Newton):
            yield f"{self.newton_needed_by} needs Newton's method. Remove [algorithm]."
        yield from self.chosen_algorithm.refusals(self)

    def parts(self) -> Iterator[Part]:
        own, *keys = self.chosen_algorithm.parts()
        if not (self.algorithm or self.model):
            own = replace(own, name="a job that has no [model]", undo="add a [model]")
        yield own
        yield from keys
        yield from super().parts()
        yield from checks.parts(self)

    def check_size(self, parties: int) -> None:
        checks.check_round_fits(self, parties)
        super().check_size(parties)
        checks.check_parts_fit(self, parties)
