"""What `[privacy]` adds to a horizontal job's disclosure: its promise, and what lies outside it."""

from msgspec.structs import replace

from hanse.disclosure import Disclosure, Fact
from hanse.jobs.horizontal.settings import Horizontal
from hanse.privacy import accountant
from hanse.privacy.accountant import Release
from hanse.privacy.settings import PrivacyBudget
from hanse.tasks import LABELLED

_CROWD = 30
_UNITS = {"row": "one row", "party": "one member's data"}


def add(said: Disclosure, job: Horizontal, parties: int, shared_test: bool) -> Disclosure:
    privacy, (coordinator, member) = job.privacy, said.views
    assert privacy
    noised = Fact(
        "It sees those figures exactly, and adds noise before anyone else does."
        if (trusted := job.noise == "coordinator")
        else "Those figures have noise, but for what the limits list as unprotected. With them "
        "comes how much of their budget the members have spent, to a hundredth.",
    )
    found = Fact("Roughly where each column's values lie.")
    asked = replace(found, messages=("Sizes", "Locate", "Estimate"))
    member = replace(
        member,
        learns=[*member.learns, *[asked] * job.noised_scales],
        assumes=[*member.assumes, _trust(job, parties)],
    )
    against = " It does not hold against the coordinator." if trusted else ""
    promise = privacy.meaning(_UNITS[privacy.unit]) + against
    several = ", and so does each further row of a person's" if privacy.unit == "row" else ""
    limits = [
        promise,
        f"{_replaced(privacy)} Each further run on the same rows spends more{several}.",
        f"Unprotected: {'; '.join(_unprotected(job, shared_test))}.",
    ]
    warnings = privacy.cautions(parties if privacy.unit == "party" else 0)
    if privacy.unit == "party" and job.cohort(parties) < _CROWD:
        warnings.append(
            f"Noise that hides a whole member among {job.cohort(parties)} leaves little to learn. "
            'It takes about a hundred. See privacy.unit = "row".'
        )
    return replace(
        said,
        headline=f"{said.headline} Noise protects each {privacy.unit}, with {privacy}.",
        views=[
            replace(
                coordinator, learns=[*coordinator.learns, *[found] * job.noised_scales, noised]
            ),
            member,
        ],
        limits=limits + said.limits,
        warnings=[*said.warnings, *warnings],
    )


def _replaced(budget: PrivacyBudget) -> str:
    """The figure for plain Gaussian noise. Sampled steps differ a little, by each member's rows."""
    whole = accountant.calibrate(Release(1), (), budget.epsilon, budget.delta)
    return (
        "If the data were replaced rather than left out, epsilon would be about "
        f"{accountant.epsilon_replaced((whole,), budget.delta):,.1f}: the run reports the figure."
    )


def _trust(job: Horizontal, parties: int) -> str:
    if job.noise == "local":
        return "It adds all of its own noise, and trusts nobody for that."
    if job.noise == "coordinator":
        return "The coordinator adds the noise, and so sees the sums without it."
    honest = job.honest(job.cohort(parties))
    return f"The noise is shared out, and is enough if {honest} in a sum keep their shares secret."


def _unprotected(job: Horizontal, shared_test: bool) -> list[str]:
    assert job.privacy
    tabular = job.data.task in LABELLED
    whether = {
        "who takes part": True,
        "column names, and which columns a member fills": tabular,
        "how many rows and members have each value that data.categories does not declare": (
            tabular and job.privacy.unit == "party"
        ),
        "which words enough members use, and how often": job.agrees_words,
        "each column's count, mean and deviation, as the job asks": not job.noised_scales,
        "which rows are held out to test on": (
            bool(job.data.test_fraction) and job.privacy.unit == "row" and not job.splits_each
        ),
        "the coordinator's own test rows": shared_test,
        "in a simulation's report, each party's counts and scores, and what --compare adds": True,
    }
    return [what for what, holds in whether.items() if holds]
