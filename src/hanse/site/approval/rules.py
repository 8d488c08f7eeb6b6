"""The rules of `[policy]`. Each function yields the reasons why a person must see a job."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from hanse.core.errors import InputError, as_toml, listing, suggestion
from hanse.core.settings import COORDINATOR
from hanse.core.words import name_key
from hanse.machine import Local, Policy
from hanse.site.approval import keys, sketches
from hanse.site.approval.changes import changed_keys
from hanse.site.approval.review import NO_MODEL, Ranges, Review, ReviewedTerms

CHOICES = {
    "kinds": ["horizontal", "swarm", "transfer", "vertical", "vote"],
    "models": [
        *("cnn", "flower", "learner", "linear", "lora", "lstm", "mlp", "policy", "pretrained"),
        *("scorecard", "script", "torch", "trees", NO_MODEL),
    ],
    "protections": [
        *("ballot", "ckks", "enclave", "handover", "lattice", "masked", "none", "paillier"),
        *("shares", "threshold"),
    ],
    "may_weaken": sorted([*keys.LEAST, *keys.MOST, *keys.RISKY, *keys.AT_TIMES]),
}


class Precedent(msgspec.Struct, frozen=True):
    """The rows and the members of a job that this site has approved."""

    id: str
    dataset: str | None
    rows: int
    sketches: list[bytes]
    members: dict[str, str | None]


def check_local(local: Local) -> None:
    """Refuse a local file that a site could not keep to, such as one with a misspelt rule."""
    for party, own in local.parties.items():
        if own.data or own.test:
            raise InputError(
                f"A site offers only registered data. Move the data and test of [parties.{party}] "
                "to a table [datasets.NAME]."
            )
    for rule, known in (CHOICES | {"datasets": list(local.datasets)}).items():
        for name in getattr(local.policy, rule) or ():
            if name not in known:
                raise InputError(f"policy.{rule} cannot have {name!r}. {suggestion(name, known)}")


def of_settings(review: Review, policy: Policy) -> Iterator[str]:
    """Yield each rule that a job's settings do not meet."""
    request = review.request
    yield from _unlisted("submitters", request.submitter, policy.submitters)
    if review.dataset:
        yield from _unlisted("datasets", review.dataset, policy.datasets)
    if request.model and not policy.predictions:
        yield "This is a joint prediction, and policy.predictions is not set."
    for point in review.points:
        yield from _unlisted("kinds", point.kind, policy.kinds)
        yield from _unlisted("models", point.model, policy.models)
        yield from _of_protection(point, policy)
        yield from _of_safeguards(point, policy)


def of_data(review: Review, policy: Policy) -> Iterator[str]:
    """Yield each rule that a job's use of the site's data does not meet."""
    allowed = set(map(name_key, policy.columns or ()))
    for point in review.points:
        usage = point.usage
        if point.model in ("script", "flower") and review.dataset:
            if policy.columns is not None or policy.min_rows:
                yield "A script reads the data itself, so its columns and rows are not known."
        elif usage:
            others = [name for name in usage.columns if name_key(name) not in allowed]
            if others and policy.columns is not None:
                yield f"It uses {listing(others)}, which policy.columns does not list."
            if usage.rows < (policy.min_rows or 0):
                yield f"It uses {usage.rows:,} rows, and policy.min_rows is {policy.min_rows:,}."


def precedents(review: Review) -> list[Precedent]:
    """Give what later jobs are compared with, for each point that uses the site's rows."""
    return [
        Precedent(review.request.id, review.dataset, usage.all_rows, usage.sketches, point.members)
        for point in review.points
        if (usage := point.usage) and usage.sketches
    ]


def of_closeness(review: Review, earlier: Sequence[Precedent], policy: Policy) -> Iterator[str]:
    """Yield each earlier job that would allow a differencing attack on a few rows or members.

    Rows and members that have been approved together before show nothing new.
    """
    seen = list(earlier)
    for own in precedents(review):
        if not any((one.sketches, one.members) == (own.sketches, own.members) for one in seen):
            yield from _of_close_rows(own, seen, policy.few_rows)
            yield from _of_close_members(own, seen, policy.few_members)
            seen.append(own)


def is_job_of(prediction: Review, trained: Review) -> bool:
    """Say whether a prediction has the settings of the job, or of the point, that trained it.

    It is judged by those, so only its data sets and its times may differ.
    """

    def is_of(point: ReviewedTerms) -> bool:
        changed = changed_keys(point.settings, prediction.points[0].settings)
        return all(key.startswith("network.") or key.endswith(".dataset") for key in changed)

    return not trained.request.model and any(map(is_of, trained.points))


def checked_ranges(ranges: Mapping[str, Sequence[float]], review: Review) -> Ranges:
    """Refuse ranges that are not of the job's numbers, or that leave out its own values."""
    checked: Ranges = {}
    for key, bounds in ranges.items():
        if key not in (known := rangeable(review)):
            raise InputError(f"{key!r} is no number of this job. {suggestion(key, known)}")
        if not (len(bounds) == 2 and all(map(_is_number, bounds)) and bounds[0] <= bounds[1]):
            raise InputError(f"The range of {key} must be two numbers, the lower first.")
        low, high = bounds
        for value in (point.settings.get(key) for point in review.points):
            if value is not None and not low <= value <= high:
                raise InputError(f"This job has {key} = {value}, outside {low:g} to {high:g}.")
        checked[key] = low, high
    return checked


def rangeable(review: Review) -> dict[str, float | None]:
    """Give the keys that a range can be of: those that are numbers here, or are not set."""
    settings = review.points[0].settings if review.points else {}
    return {
        key: value
        for key, value in sorted(settings.items())
        if key != "format" and (_is_number(value) or (value is None and key in keys.NUMBERS))
    }


def is_covered(review: Review, approved: Review, ranges: Ranges) -> bool:
    """Say whether a job differs from an approved one only within the ranges that came with that."""

    def circumstances(one: Review) -> object:
        columns = {tuple(point.usage.columns) for point in one.points if point.usage}
        return one.request.submitter, one.request.model, one.dataset, one.code, columns

    def is_within(point: ReviewedTerms, original: ReviewedTerms) -> bool:
        for key in changed_keys(original.settings, point.settings):
            value: Any = point.settings.get(key)
            if not (key in ranges and _is_number(value)):
                return False
            if not ranges[key][0] <= value <= ranges[key][1]:
                return False
        return True

    return circumstances(review) == circumstances(approved) and all(
        any(is_within(point, original) for original in approved.points) for point in review.points
    )


def _unlisted(rule: str, name: str, allowed: Collection[str] | None) -> Iterator[str]:
    if allowed is not None and name not in allowed:
        yield f"policy.{rule} does not list {name!r}."


def _of_protection(point: ReviewedTerms, policy: Policy) -> Iterator[str]:
    if policy.protections is None and point.protection == "none":
        yield "The job has no protection."
    yield from _unlisted("protections", point.protection, policy.protections)
    # The submitter writes the measurement and the root, so they prove nothing until the site has
    # listed them too.
    is_member = COORDINATOR in point.attestations  # An enclave's own site has nobody to trust.
    if policy.attestation is None and point.protection == "enclave" and is_member:
        yield "The job trusts an enclave, and policy.attestation lists none."
    for party, attestation in point.attestations.items():
        if policy.attestation is not None and attestation not in policy.attestation:
            yield f"The job asks no attestation of {party} that policy.attestation lists."


def _of_safeguards(point: ReviewedTerms, policy: Policy) -> Iterator[str]:
    waived = set(policy.may_weaken)
    if policy.min_parties:
        waived |= {"defence.group", "protection.min_parties", "vote.min_voters"}
        if point.fewest_parties < policy.min_parties:
            yield (
                f"A result may be of only {point.fewest_parties} parties, and policy.min_parties "
                f"is {policy.min_parties}."
            )
    for key, effect in point.weakened.items():
        if key not in waived:
            value = point.settings.get(key)
            setting = key if value is None else f"{key} = {as_toml(value)}"
            yield f"With {setting}, the job {effect}."


def _of_close_rows(own: Precedent, earlier: Sequence[Precedent], few: int) -> Iterator[str]:
    """Name the latest earlier job whose rows differ from these by only a few.

    A changed column changes every row's hash, so the counts of rows are compared too.
    """
    compared: set[bytes] = set()
    for other in reversed(earlier):
        fresh = set(other.sketches) - compared
        compared |= fresh
        gaps = [sketches.distance(mine, theirs) for mine in own.sketches for theirs in fresh]
        if other.dataset == own.dataset:
            gaps.append(abs(own.rows - other.rows))
        if close := [gap for gap in gaps if 0 < gap <= few]:
            yield (
                f"Its rows differ from those of job {other.id} by about {min(close)}. One result "
                "taken from the other could show those rows."
            )
            return


def _of_close_members(own: Precedent, earlier: Sequence[Precedent], few: int) -> Iterator[str]:
    for other in reversed(earlier):
        names = sorted({name for name, _ in own.members.items() ^ other.members.items()})
        has_same_rows = other.dataset == own.dataset or set(other.sketches) & set(own.sketches)
        if has_same_rows and 0 < len(names) <= few:
            yield (
                f"Its members or their data sets differ from those of job {other.id} only in "
                f"{listing(names)}. One result taken from the other could show that part alone."
            )
            return


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
