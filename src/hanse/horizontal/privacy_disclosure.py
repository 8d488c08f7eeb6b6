"""What `[privacy]` adds to a horizontal job's disclosure: its promise, and what lies outside it."""

from msgspec.structs import replace

from hanse.disclosure import Disclosure, Fact
from hanse.horizontal.settings import Horizontal

_NEIGHBOURS = {
    "row": "any one row had been left blank",
    "party": "any one member had added nothing but its noise",
}


def add(said: Disclosure, job: Horizontal, parties: int, shared_test: bool) -> Disclosure:
    privacy, (coordinator, member) = job.privacy, said.views
    assert privacy
    noised = Fact(
        "Those figures have noise, but for what the limits list as unprotected. With them comes "
        "how much of their budget the members have spent, to a hundredth.",
    )
    asked = Fact("Where each column's values lie.", ("Sizes", "Locate", "Estimate"))
    member = replace(
        member,
        learns=[*member.learns, *[asked] * job.noised_scales],
        assumes=[*member.assumes, _trust(job, parties)],
    )
    promise = (
        f"All that has noise is, up to {privacy}, as likely as if {_NEIGHBOURS[privacy.unit]}. "
        "That holds for this run with its resumes. Each further run on the same rows spends as "
        "much again, and the baselines of --compare have no noise."
    )
    limits = [promise, f"Unprotected: {'; '.join(_unprotected(job, shared_test))}."]
    if privacy.unit == "row":
        limits.append("A person with several rows is less well protected.")
    return replace(
        said,
        headline=f"{said.headline} Noise protects each {privacy.unit}, with {privacy}.",
        views=[replace(coordinator, learns=[*coordinator.learns, noised]), member],
        limits=limits + said.limits,
        warnings=[*said.warnings, *privacy.cautions(parties if privacy.unit == "party" else 0)],
    )


def _trust(job: Horizontal, parties: int) -> str:
    if job.noise == "local":
        return "It adds all of its own noise, and trusts nobody for that."
    if job.noise == "coordinator":
        return "The coordinator adds the noise, and so sees the sums without it."
    honest = job.honest(job.cohort(parties))
    return f"The noise is shared out, so that {honest} in a sum who keep theirs secret are enough."


def _unprotected(job: Horizontal, shared_test: bool) -> list[str]:
    return [
        "who takes part, and counts of rows",
        "column names, and which columns a member fills",
        "the values of any text column or label that data.categories does not declare",
        *["each column's mean and deviation, as the job asks"] * (not job.noised_scales),
        *["the coordinator's own test rows"] * shared_test,
    ]
