"""A vertical job finds the algorithm for its model through the one table here."""

from typing import Any

from hanse.core.errors import InputError
from hanse.jobs.vertical.algorithms.base import VerticalAlgorithm
from hanse.jobs.vertical.algorithms.on_shares.regression.algorithm import RegressionOnShares
from hanse.jobs.vertical.algorithms.on_shares.trees.algorithm import TreesOnShares
from hanse.jobs.vertical.algorithms.regression.algorithm import Regression
from hanse.jobs.vertical.algorithms.trees.algorithm import BoostedTrees
from hanse.jobs.vertical.settings import Vertical
from hanse.jobs.vertical.shares import Share

ALGORITHMS: dict[tuple[str, bool], type[VerticalAlgorithm[Any]]] = {
    ("trees", True): TreesOnShares,
    ("linear", True): RegressionOnShares,
    ("scorecard", True): RegressionOnShares,
    ("trees", False): BoostedTrees,
    ("linear", False): Regression,
    ("scorecard", False): Regression,
}
"""This table gives the algorithm for each `model.kind`, on secret shares and under encryption."""


def for_job(job: Vertical) -> VerticalAlgorithm[Any] | None:
    """Give the algorithm that trains the job's model, or `None` if the job has no model."""
    if job.model is None:
        return None
    return ALGORITHMS[job.model.kind, job.on_shares](job, job.model)


def for_share(share: Share) -> type[VerticalAlgorithm[Any]]:
    """Give the algorithm that scores a share. Exactly one must recognise it."""
    found = {algorithm for algorithm in ALGORITHMS.values() if algorithm.recognises(share)}
    if len(found) != 1:
        raise InputError(
            f"This version of Hanse cannot tell what kind of model the share of {share.party} "
            "holds. Use the version that trained it."
        )
    return found.pop()
