"""What a job may set beside a script, and what its disclosure says of one."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from hanse.aggregation.protections.base import SecureAggregation
from hanse.core.settings import Settings
from hanse.data.splits import Iid
from hanse.disclosure import SERVED, Disclosure, Fact
from hanse.jobs.horizontal.settings import Horizontal
from hanse.models.catalogue import OwnTraining
from hanse.simulation.attacks import FreeRide

_STEP_KEYS = (
    "local_epochs",
    "local_steps",
    "batch_size",
    "optimizer",
    "learning_rate",
    "learning_rate_decay",
    "weight_decay",
)
"""These keys of `[training]` describe the steps that Hanse takes itself."""


def refusals(job: Horizontal) -> Iterator[str]:
    """Yield each key that a script would not heed."""
    assert job.model
    for key in _set_keys(job.training):
        if key in _STEP_KEYS:
            yield f"A script takes its own steps, so it would not heed training.{key}. Remove it."
    for key in _set_keys(job.data):
        if key not in ("task", "label"):
            yield f"A script reads its own data, so it would not heed data.{key}. Remove it."
    if job.model.start or job.model.freeze or job.model.pull:
        yield (
            "A script loads its own first weights, and freezes its own layers. Remove model.start, "
            "model.freeze and model.pull."
        )
    if job.privacy and job.privacy.unit == "row":
        yield (
            "Privacy for each row needs control of each local step, which a script keeps. Set "
            'privacy.unit = "party", or give Hanse the module with model.kind = "torch".'
        )
    if job.coordinator.test:
        yield "The coordinator runs no script, so it cannot score. Remove coordinator.test."
    if job.validation or job.test_only:
        yield (
            "Only a script can score its model, so a job with one has no [validation], and no "
            "party that only tests. Have the script report its own metrics."
        )
    simulate = job.simulate
    if simulate.data or simulate.test or simulate.split != Iid():
        yield (
            "Hanse cannot deal out data that only a script can read. Name the [parties] with their "
            "data, or set only simulate.parties and have the script take its part by party.index."
        )
    if isinstance(simulate.attack, FreeRide) and simulate.attack.sends == "average":
        yield "With a script, a simulated free rider sends zeros, noise or a replay."


def _set_keys(table: Settings) -> list[str]:
    """Give the keys that do not have their default."""
    defaults = msgspec.structs.asdict(type(table)())
    return [key for key, value in msgspec.structs.asdict(table).items() if value != defaults[key]]


def amend(whole: Disclosure, job: Horizontal, parties: int) -> Disclosure:
    """Put what `opening` and `metrics` show in place of the agreement on columns."""
    assert isinstance(job.model, OwnTraining)
    coordinator, member = whole.views
    summed = "Summed over members" if job.protected else "From each member"
    told = "The name, type and shape of each of the model's tensors, and hashes of frozen ones."
    first = f"{summed}: the scripts' first weights, with their variances and largest values."
    sums_up: tuple[str, ...] = ()
    sums_down: tuple[str, ...] = ()
    if isinstance(job.protection, SecureAggregation):
        own = job.protection.disclose(job.sums.plan(parties), True, job.parties)
        sums_up, sums_down = own.unread_to_coordinator, own.unread_to_members
    to_coordinator = [
        Fact(told, ("Layout", "Ready")),
        Fact(first, sums_up),
    ]
    counted = () if job.privacy else ("CountRows",)
    opening = "ListTensors", "MeasureWeights", "AddWeights", *counted, "Begin"
    rows = "" if job.privacy else ", and the joint count of rows"
    to_members = [
        Fact(
            f"About how large the first weights are{rows}.", (*opening, *sums_down, "LastMetrics")
        ),
    ]
    if not job.hides_model:
        to_coordinator.append(Fact("Frozen tensors, which all hold alike.", ("FixedTensor",)))
        to_members.append(Fact("Which frozen tensors the coordinator lacks.", ("FetchTensor",)))
    if job.shows_rounds:
        to_coordinator.append(Fact("The names of each script's metrics.", ("MetricNames",)))
        to_members.append(Fact("The names of the metrics.", ("ListMetrics", "AddMetrics")))

    limits = [
        "Hanse protects what it sends itself. A script is code that can read all that its user "
        "can, and send it anywhere. Its first weights, rows and metrics are taken on trust."
    ]
    return replace(
        whole,
        views=[
            replace(coordinator, learns=[*to_coordinator, *_kept(coordinator.learns)]),
            replace(member, learns=[*to_members, *_kept(member.learns)]),
        ],
        limits=[*limits, *(limit for limit in whole.limits if limit != SERVED)],
    )


def _kept(facts: list[Fact]) -> Iterator[Fact]:
    """Leave out the first fact, which is about columns, and a message that is never sent."""
    for fact in facts[1:]:
        yield replace(fact, messages=tuple(name for name in fact.messages if name != "Outcome"))
