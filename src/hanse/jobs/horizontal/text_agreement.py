"""Agreeing on the categories of text columns, and on the vocabulary of a language model.

Both go by `counting.heavy_hitters`. One member deals a key with which all tag their
texts, and the coordinator reads the sums. For each tag it learns how many members have it and how
often, and it learns the spelling only of those that enough members have.
"""

import hmac
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice

from hanse.aggregation.aggregator import Aggregator
from hanse.core.arrays import Integers
from hanse.core.errors import InputError
from hanse.core.settings import COORDINATOR
from hanse.core.words import words
from hanse.crypto import stream
from hanse.data.formats import delimited
from hanse.data.reading import PartyReading
from hanse.data.rows import Rows
from hanse.data.schema import Schema
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import text_values
from hanse.jobs.same_columns.settings import MAX_WORDS
from hanse.jobs.same_columns.spending import Spending
from hanse.kind import Inputs, RoleContext
from hanse.net.wire import Message
from hanse.preparation import categories, withheld
from hanse.preparation.categories import Value
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation import dealing
from hanse.protocols.secure_aggregation.counting import heavy_hitters
from hanse.protocols.secure_aggregation.counting.heavy_hitters import AddUp, Item, Spelled
from hanse.protocols.secure_aggregation.counting.sketch import TAG_BYTES
from hanse.protocols.secure_aggregation.sums import Summand, SumSpec
from hanse.simulation.pool import PooledData

_WORD_BYTES = 63  # Longer words are left out, so that one sum spells every word.
_FIRST_SKETCH_WIDTH = 1024  # A sketch that is too narrow for the words is widened.


class Agreed(Message, frozen=True):
    """The schema, with the categories that have passed."""

    schema: Schema


def agree_on_categories(
    context: RoleContext,
    job: Horizontal,
    aggregator: Aggregator,
    draft: Schema,
    spending: Spending | None,
) -> tuple[Schema, list[str]]:
    """Play the coordinator's side. Give the draft with its categories, and any lone classes."""
    if not categories.undecided(draft):
        return draft, []
    members = aggregator.names
    wanted = text_values.threshold(job, len(members))
    add_up = _start_reading(context, job, aggregator)
    found = text_values.find(add_up, draft, wanted, len(members), spending)
    is_noisy = text_values.is_noisy(spending)
    schema = categories.decided(draft, found, job.data, wanted, context.emit, is_noisy)
    aggregator.tell(Spelled(), members)
    aggregator.tell(Agreed(schema), members)
    return schema, [] if is_noisy else categories.lone_classes(draft, found)


def offer_categories(
    context: RoleContext, job: Horizontal, draft: Schema, data: LocalData, spending: Spending | None
) -> None:
    """Play a member's side, and tell its owner which of its values were withheld."""
    if not categories.undecided(draft):
        return
    if isinstance(data, PooledData):
        _offer(context, job, partial(_tagged_for_all, data.values(draft)))
    else:
        values = text_values.own_values(draft, data, spending)
        _offer(context, job, partial(categories.tagged, values))
    schema = context.channels[COORDINATOR].receive(Agreed).schema
    withheld.tell(context, data, draft, schema)


def _tagged_for_all(holders: Mapping[Value, int], key: bytes) -> dict[bytes, Item]:
    """Tag a stand-in's values, each of which so many members have."""
    return {
        tag: item._replace(holders=count)
        for value, count in holders.items()
        for tag, item in categories.tagged([value], key).items()
    }


def listed_words(job: Horizontal, inputs: Inputs) -> list[str]:
    """Read the first words of `text.vocabulary`, a file that has the most used words first."""
    path = inputs.path(job.text.vocabulary) if job.text else None
    if not (job.text and path):
        return []
    try:
        with delimited.open_text(path, PartyReading(encoding=job.data.encoding)) as text:
            listed = dict.fromkeys(word for line in text for word in words(line)[:1])
    except OSError as error:
        raise InputError(f"Cannot read text.vocabulary, {path}: {error.strerror}.") from None
    if not listed:
        raise InputError(f"text.vocabulary, {path}, must have a word on each line, and has none.")
    return list(islice(listed, job.text.words))


def agree_on_words(context: RoleContext, job: Horizontal, aggregator: Aggregator) -> list[str]:
    """Play the coordinator's side, and give the words that enough members use, commonest first."""
    assert job.text
    add_up = _start_reading(context, job, aggregator)
    totals = heavy_hitters.count(add_up, "words", _FIRST_SKETCH_WIDTH)
    common = {tag: total for tag, total in totals.items() if total.holders >= job.text.min_parties}
    if not common:
        raise InputError(
            f"No word is used by {job.text.min_parties} parties. Give text.vocabulary."
        )
    spellings = heavy_hitters.spell(add_up, "words", common)
    aggregator.tell(Spelled(), aggregator.names)
    uses = {word: common[tag].amount for tag, word in spellings.items() if words(word) == [word]}
    return sorted(uses, key=lambda word: (-uses[word], word))[: job.text.words]


def offer_words(context: RoleContext, job: Horizontal, rows: Rows) -> None:
    """Play a member's side of agreeing on words."""
    assert rows.texts is not None
    uses = Counter(word.encode() for text in rows.texts for word in words(text))

    def tagged(key: bytes) -> dict[bytes, Item]:
        return {
            hmac.digest(key, word, "sha256")[:TAG_BYTES]: Item(word, count)
            for word, count in uses.most_common(MAX_WORDS)
            if len(word) <= _WORD_BYTES
        }

    _offer(context, job, tagged)


def _start_reading(context: RoleContext, job: Horizontal, aggregator: Aggregator) -> AddUp:
    """Pass the members' key on, and give the means to sum what they tag with it."""
    dealing.relay(context.channels, job.protection.dealer_in(context))
    everyone = len(aggregator.names)
    collect = job.sums.summation_unread_by_members(context).collect

    def add_up(request: Message, topic: str, length: int) -> Integers:
        spec = SumSpec(topic, everyone, everyone, counts=length)
        return aggregator.sum_of_all(request, spec, collect).counts

    return add_up


def _offer(
    context: RoleContext, job: Horizontal, tag: Callable[[bytes], Mapping[bytes, Item]]
) -> None:
    """Take the members' key, tag one's texts with it, and add them to the sums that follow."""
    coordinator = context.channels[COORDINATOR]
    everyone = len(context.identity.roster) - 1
    dealer = job.protection.dealer_in(context)
    _, key = dealing.take(coordinator, context.identity, dealer, lambda: ([], stream.new_seed()))

    def contribute(summand: Summand) -> None:
        job.sums.summation_unread_by_members(context).contribute(coordinator, summand, everyone)

    heavy_hitters.answer(coordinator, tag(key), contribute)
