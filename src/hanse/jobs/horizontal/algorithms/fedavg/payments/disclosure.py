"""What `[incentives]` adds to a horizontal job's disclosure."""

from collections.abc import Sequence

from msgspec.structs import replace

from hanse.disclosure import Disclosure, Fact
from hanse.incentives import menu
from hanse.incentives.settings import Contracts
from hanse.jobs.horizontal.settings import Horizontal
from hanse.privacy import accountant
from hanse.privacy.settings import WEAK_EPSILON, meaning

_OWED = "The ledger says what is owed. It moves no money, and cannot make anyone pay."


def add(whole: Disclosure, job: Horizontal, names: Sequence[str]) -> Disclosure:
    learns = []
    limits = [_OWED]
    if job.contracts:
        whole = _of_contracts(whole, job, job.contracts, names)
    else:
        learns.append(
            Fact(
                "What each member's update does for the model on its test rows, and so how good "
                "each one's data is. A member learns only its own pay."
            )
        )
    if job.detects_free_riders:
        learns.append(
            Fact("How each member's updates lean toward the others' and toward its own past.")
        )
        limits.append(
            "Free riders are found by a statistical test. It can wrong an honest member, and miss "
            "a clever rider. All see in the ledger who has been shut out."
        )
    coordinator, member = whole.views
    views = [replace(coordinator, learns=coordinator.learns + learns), member]
    return replace(whole, views=views, limits=limits + whole.limits)


def _of_contracts(
    whole: Disclosure, job: Horizontal, terms: Contracts, names: Sequence[str]
) -> Disclosure:
    coordinator, member = whole.views
    groups = menu.groups(terms.supposed(names, job.seed).values())
    rho = [one.rho for one in terms.design(groups, job.seed)]
    least, most = (
        accountant.of_rho(one * job.training.rounds, terms.delta) for one in (min(rho), max(rho))
    )
    picked = Fact(
        "Whether each member takes its contract. The job states their prices for all to see."
        if terms.assigns
        else "Which contract each member picks, and so between which prices its own lies.",
        ("Pick",),
    )
    offered = Fact("The menu of contracts, and its own pay and epsilon.", ("Menu",))
    size = f"{least:,.1f} to {most:,.1f}" if most > least else f"{least:,.1f}"
    promise = (
        "Each update is rho-zCDP for a replaced row, with its contract's rho. That adds up: a "
        f"member that is in all {job.training.rounds} rounds spends epsilon {size}, at delta "
        f"{terms.delta:g}."
    )
    unprotected = (
        "Unprotected: who takes part, and counts of rows; column names; each column's count, mean "
        "and deviation; the common values of text columns and the label, with their counts; and "
        "test rows."
    )
    warnings = list(whole.warnings)
    if most > WEAK_EPSILON:
        warnings.append(f"A member's epsilon can reach {most:,.0f}, which promises little.")
    return replace(
        whole,
        headline=f"{whole.headline} Each member adds the noise that it is paid for.",
        views=[
            replace(
                coordinator,
                learns=[*coordinator.learns, picked],
                never_receives=[*coordinator.never_receives, "The price in a member's local file."],
            ),
            replace(member, learns=[*member.learns, offered]),
        ],
        limits=[
            promise,
            meaning(round(most, 1), terms.delta, "with a row as with another"),
            unprotected,
            *whole.limits,
        ],
        warnings=warnings,
    )
