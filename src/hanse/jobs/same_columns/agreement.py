"""The parties agree on columns, by name.

1. Each member names its columns. The coordinator keeps those that all have.
2. Each member says which of those hold numbers, and which text.

Both steps are in the clear, and name no value. They give a draft of the schema, whose categories
`text_values` then fills in.
"""

from collections.abc import Mapping
from typing import Annotated

import msgspec

from hanse.aggregation.aggregator import AllParties
from hanse.core.errors import InputError, ProblemList, listing
from hanse.core.settings import Count
from hanse.core.words import name_key
from hanse.data import limits
from hanse.data.schema import Category, Image, Number, Schema
from hanse.events import Warned
from hanse.jobs.same_columns.settings import JointTraining
from hanse.kind import Emit
from hanse.models.catalogue import Lora, Pretrained
from hanse.net.channel import Channel
from hanse.net.inline import ForEach, InlineChannel
from hanse.net.wire import Message
from hanse.preparation import categories, inspection, labels
from hanse.preparation.local_data import LocalData
from hanse.simulation.pool import PooledData

Names = Annotated[list[str], msgspec.Meta(max_length=limits.COLUMNS)]


class Survey(Message, frozen=True):
    """The request of step 1."""


class Columns(Message, frozen=True):
    """A member's column names, or the shape of its images."""

    names: Names
    image: tuple[Annotated[int, msgspec.Meta(ge=1, le=limits.COLUMNS)], Count, Count] | None


class Describe(Message, frozen=True):
    """The request of step 2."""

    columns: Names


class Description(Message, frozen=True):
    """A member says which columns hold numbers and which text. Any other is empty there."""

    numbers: Names
    texts: Names
    row_numbers: Names = []


class Draft(Message, frozen=True):
    """The agreed columns, whose categories, means and deviations are still to come."""

    schema: Schema
    scored: bool
    """This says whether the members are to score the model."""


def answer(coordinator: Channel, job: JointTraining, data: LocalData) -> Draft:
    """Play a member's side, once it has received the `Survey`."""
    coordinator.send(reply(Survey(), job, data))
    if job.task.has_label:
        asked = coordinator.receive(Describe)
        _check_asked(coordinator, job, asked.columns)
        if isinstance(data, PooledData):
            _describe_each(coordinator, asked, job, data)
        else:
            coordinator.send(reply(asked, job, data))
    draft = coordinator.receive(Draft)
    label = draft.schema.label
    undecided = [one for one in categories.undecided(draft.schema) if one is not label]
    _check_asked(coordinator, job, [column.name for column in undecided])
    coordinator.require(draft.schema.duration == job.data.duration, "its time is not the job's")
    coordinator.require((label and label.name) == job.label, "its label is not the job's")
    return draft


def _describe_each(
    coordinator: Channel, asked: Describe, job: JointTraining, data: PooledData
) -> None:
    """Answer for every member, as a stand-in. One of each sort looks its own columns over."""
    assert isinstance(coordinator, InlineChannel)
    if job.label:
        inspection.check_label(job.data, job.label, data, is_dealt=True)
    places, sorts = data.alike(asked.columns)
    coordinator.hand_over(ForEach([reply(asked, job, data.party(at)) for at in places], sorts))


def _check_asked(coordinator: Channel, job: JointTraining, columns: list[str]) -> None:
    """Refuse a coordinator that asks about a column which the job keeps back or declares."""
    private = set(map(name_key, (*job.left_out, job.label or "")))
    for name in columns:
        coordinator.require(name_key(name) not in private, "it asked about a column left out")
        coordinator.require(not job.data.declared(name), "it asked for values that are declared")


def reply(request: Message, job: JointTraining, data: LocalData) -> Columns | Description:
    """Give a member's answer to the request of either step."""
    rows = data.train
    if not job.task.has_label:
        return Columns([], None)
    if not isinstance(request, Describe):
        shape = None if rows.images is None else rows.images.shape[1:]
        return Columns(list(rows.names.values()), shape)
    is_dealt = not job.parties
    used = rows.without(job.left_out).names.values()
    declared = [name for name in used if job.data.declared(name)]
    problems = ProblemList()
    with problems.gathering():
        kinds = inspection.kinds(job.data, rows, [*request.columns, *declared], is_dealt)
    with problems.gathering():
        if job.label:
            inspection.check_label(job.data, job.label, data, is_dealt)
    problems.raise_any()
    numbers, texts, row_numbers = (
        [name for name in request.columns if kinds[name] == kind]
        for kind in ("numbers", "text", "row numbers")
    )
    return Description(numbers, texts, row_numbers)


def agree(parties: AllParties, job: JointTraining, emit: Emit) -> Schema:
    """Play the coordinator's side, and give the draft of the schema."""
    offers = parties.ask(Survey(), Columns)
    if not job.task.has_label:  # No column goes into the model, so none is named.
        return Schema(job.data.task, [], start_token=isinstance(job.model, Lora))
    is_pretrained = isinstance(job.model, Pretrained)
    image = _common_image(offers, is_measured=not is_pretrained)
    takes_text = is_pretrained and not image
    names = [] if takes_text or (image and job.label) else _common_columns(job, offers, emit)
    unknown = [name for name in names if not job.data.declared(name)]
    descriptions = parties.ask(Describe(unknown), Description)

    numbering = {name for said in descriptions.values() for name in said.row_numbers}
    if numbering := numbering.intersection(unknown):
        emit(Warned(inspection.left_out_notice(sorted(numbering))))
    problems = ProblemList()
    found = {}
    for name in (name for name in names if name not in numbering):
        with problems.gathering():
            found[name] = _column(job, name, descriptions)
    problems.raise_any()
    if empty := [name for name, column in found.items() if not column]:
        emit(Warned(f"No party has a value in {listing(empty)}, so that is left out."))
    label = labels.undecided(job.data, job.label) if job.label else None
    columns = list(filter(None, found.values()))
    if not (columns or image or takes_text):
        raise InputError("The parties have no column in common to work on.")
    draft = Schema(
        job.data.task, columns, image, label, duration=job.data.duration, takes_text=takes_text
    )
    return draft if categories.undecided(draft) else categories.checked(draft)


def _common_image(offers: Mapping[str, Columns], is_measured: bool) -> Image | None:
    shapes = {offer.image: party for party, offer in offers.items()}
    if len(shapes) > 1:
        kinds = (f"{party} has {shape or 'a table'}" for shape, party in shapes.items())
        raise InputError(f"The parties' images must have one shape, but {' and '.join(kinds)}.")
    shape = next(iter(shapes))
    if shape is None:
        return None
    channels = [Number(f"channel {index}") for index in range(shape[0])]
    return Image(shape[1], shape[2], channels, is_measured)


def _common_columns(job: JointTraining, offers: Mapping[str, Columns], emit: Emit) -> list[str]:
    """Give the columns that all have, sorted by name so that no party's order matters."""
    spelling: dict[str, str] = {}
    holders: dict[str, set[str]] = {}
    alike: dict[tuple[str, ...], list[str]] = {}  # Most parties offer the very same names.
    for party, offer in offers.items():
        alike.setdefault(tuple(offer.names), []).append(party)
    for names, parties in alike.items():
        for name in names:
            spelling.setdefault(name_key(name), name)
            holders.setdefault(name_key(name), set()).update(parties)
    job.data.check_named_columns(spelling.values())

    common = []
    problems = ProblemList()
    wanted = holders.keys() & set(map(name_key, job.only_columns or holders))
    for key in sorted(wanted - set(map(name_key, (*job.left_out, job.label or "")))):
        lacking = sorted(offers.keys() - holders[key])
        if not lacking:
            common.append(spelling[key])
        elif len(lacking) <= len(holders[key]):
            dataset = job.datasets().get(lacking[0])
            table = f"datasets.{dataset}" if dataset else f"parties.{lacking[0]}"
            problems.append(
                InputError(
                    f"The column {spelling[key]!r} is missing at {listing(lacking)}. Give it that "
                    f"name with {table}.rename, add it with blank cells, or put it in "
                    "data.ignore."
                )
            )
        else:
            owners = listing(sorted(holders[key]))
            emit(Warned(f"The column {spelling[key]!r} is only at {owners}, so it is left out."))
    problems.raise_any()
    return common


def _column(
    job: JointTraining, name: str, descriptions: Mapping[str, Description]
) -> Number | Category | None:
    """Give a column's type by the members' descriptions, or `None` if it is empty everywhere."""
    if declared := job.data.declared(name):
        return Category(name, declared)
    numeric = [party for party, said in descriptions.items() if name in said.numbers]
    texts = [party for party, said in descriptions.items() if name in said.texts]
    if numeric and texts:
        raise InputError(
            f"The column {name!r} holds numbers at {listing(numeric)} but text at "
            f"{listing(texts)}. Recode it in one party's query. If each number and each text "
            "is a category of its own, put it in data.categorical."
        )
    if texts:
        return Category(name, [])
    return Number(name) if numeric else None
