"""Both sides of the sum that `[protection]` chooses."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from hanse.aggregation.keys import Keys
from hanse.aggregation.protections import Paillier, Threshold
from hanse.jobs.horizontal.settings import Horizontal
from hanse.kind import RoleContext
from hanse.net.channel import Channel
from hanse.preparation.settings import Unprotected
from hanse.protocols.secure_aggregation import clear_sum, mask_graph, masked_sum, paillier_sum
from hanse.protocols.secure_aggregation.sums import Approval, Sum, SumConfig, Summand, SumSpec

Conceal = Callable[[Sum], Sum]
Collect = Callable[[dict[str, Channel], SumSpec, Approval], Sum]


@dataclass(frozen=True)
class Summation:
    contribute: Callable[[Channel, Summand, int], None]
    """Takes the size of the cohort, which a member works out from the job for itself."""
    collect: Collect


def summation(
    job: Horizontal, site: RoleContext, conceal: Conceal | None = None, model: str = ""
) -> Summation:
    """Where a member is the one to read the sum, `conceal` gives what the coordinator may see."""
    if isinstance(job.protection, Unprotected):
        return Summation(clear_sum.contribute, partial(clear_sum.collect, apart=job.apart))
    config = SumConfig(site.identity, job.plan, job.protection.range, model)
    if isinstance(job.protection, Paillier):
        keys, shown = Keys.load(site.folder), conceal or (lambda total: total)

        def encrypted(coordinator: Channel, summand: Summand, cohort: int) -> None:
            key = keys.paillier_private()
            paillier_sum.contribute(coordinator, summand, cohort, config, key, shown)

        public = keys.paillier_public()
        return Summation(encrypted, partial(paillier_sum.collect, config=config, key=public))
    if isinstance(job.protection, Threshold):
        from hanse.protocols.secure_aggregation import threshold_sum  # numba is slow to import

        contribute, collect = threshold_sum.contribute, threshold_sum.collect
    else:
        contribute, collect = masked_sum.contribute, masked_sum.collect
    return Summation(partial(contribute, config=config), partial(collect, config=config))


def unread_by_members(job: Horizontal, site: RoleContext, model: str = "") -> Summation:
    """The job's sum, but the masked one under `paillier`, where a member would read the sum."""
    if not isinstance(job.protection, Paillier):
        return summation(job, site, model=model)

    def plan(cohort: int) -> mask_graph.SumPlan:
        return mask_graph.plan(cohort, 0, job.plan(cohort).min_parties)

    config = SumConfig(site.identity, plan, job.protection.range, model)
    contribute = partial(masked_sum.contribute, config=config)
    return Summation(contribute, partial(masked_sum.collect, config=config))
