"""A job's menu of contracts, worked out with no training."""

from typing import Any

from hanse.core.errors import InputError
from hanse.incentives import menu
from hanse.incentives.settings import Contracts
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import loading
from hanse.kind import Inputs, Job
from hanse.privacy import accountant


def plan(job: Job, inputs: Inputs) -> dict[str, Any]:
    """Give the menu, what each group of members would pick from it, and what that would cost."""
    if not (isinstance(job, Horizontal) and job.contracts):
        raise InputError('A menu is for a horizontal job with [incentives] of kind "contracts".')
    terms = job.contracts
    groups = menu.groups(terms.supposed(loading.names(job, inputs), job.seed).values())
    contracts = terms.design(groups, job.seed)
    rounds = job.training.rounds
    rows = _picks(terms, groups, contracts)
    signers = sum(one.members for one in contracts)
    everyone = int(groups[1].sum())
    needed = job.sums.quorum(job.round_size(everyone))
    if job.protected and signers < needed:
        raise InputError(
            f"Only {signers} would sign, and a protected sum needs {needed}. Offer more of them a "
            'contract, or set protection.kind = "none".'
        )
    invited = min(job.round_size(signers), signers)
    for row in rows:
        row["epsilon"] = accountant.of_rho(row["rho"] * rounds * invited / signers, terms.delta)
    cost = float(sum(one.pay * one.members for one in contracts))
    return {
        "contracts": [one.plain() for one in contracts],
        "groups": rows,
        "signers": signers,
        "invited": invited,
        "rounds": rounds,
        "budget": terms.budget,
        "expected_cost": cost * invited / signers * rounds,
        "noise": menu.noise(contracts),
        "delta": terms.delta,
    }


def _picks(
    terms: Contracts, groups: menu.Groups, contracts: list[menu.Contract]
) -> list[dict[str, float]]:
    """Give the contract that each group would pick, with zeros for a group that stays out."""
    prices, sizes = (column.tolist() for column in groups)
    rows = []
    for place, (price, members) in enumerate(zip(prices, sizes, strict=True)):
        row = {"theta": price, "members": int(members), "rho": 0.0, "pay": 0.0, "utility": 0.0}
        chosen = place if terms.assigns else menu.choose(contracts, price)
        if chosen is not None:
            picked = contracts[chosen]
            row |= {"rho": picked.rho, "pay": float(picked.pay), "utility": _utility(picked, price)}
        rows.append(row)
    return rows


def _utility(contract: menu.Contract, price: float) -> float:
    return max(round(contract.utility(price), 6), 0.0)
