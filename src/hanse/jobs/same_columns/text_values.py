"""The coordinator's and the members' sides of agreeing on categories and on words.

Both go by `protocols.heavy_hitters`, with the coordinator as the reader. One member deals the key.
"""

from collections.abc import Callable, Mapping

from hanse.aggregation import keys
from hanse.aggregation.aggregator import Aggregator
from hanse.aggregation.summation import unread_by_members
from hanse.core.arrays import Integers
from hanse.core.settings import COORDINATOR
from hanse.crypto import stream
from hanse.data.schema import Schema
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import noisy_categories
from hanse.jobs.same_columns.spending import Spending
from hanse.kind import RoleContext
from hanse.net.wire import Message
from hanse.preparation import categories, withheld
from hanse.preparation.categories import Found, Threshold, Value
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation import dealing, heavy_hitters
from hanse.protocols.secure_aggregation.heavy_hitters import AddUp, Item, Spelled
from hanse.protocols.secure_aggregation.sums import Summand, SumSpec


class Agreed(Message, frozen=True):
    schema: Schema


def agree(
    site: RoleContext, job: Horizontal, cohort: Aggregator, draft: Schema, spending: Spending | None
) -> Schema:
    """The coordinator's side of agreeing on categories."""
    if not categories.undecided(draft):
        return draft
    wanted = threshold(job, len(cohort.names))
    found = find(start_reading(site, job, cohort), draft, wanted, len(cohort.names), spending)
    schema = categories.decided(draft, found, job.data, wanted, site.emit, is_noisy(spending))
    cohort.tell(Spelled(), cohort.names)
    cohort.tell(Agreed(schema), cohort.names)
    return schema


def offer(
    site: RoleContext, job: Horizontal, draft: Schema, holding: LocalData, spending: Spending | None
) -> None:
    """A member's side of agreeing on categories."""
    if categories.undecided(draft):
        values = own_values(draft, holding, spending)
        answer(site, job, lambda key: categories.tagged(values, key))
        withheld.tell(site, holding, draft, site.channels[COORDINATOR].receive(Agreed).schema)


def threshold(job: Horizontal, parties: int) -> Threshold:
    """A value needs rows enough for two published cells."""
    return Threshold(rows=2 * job.protection.min_rows, parties=min(2, parties))


def is_noisy(spending: Spending | None) -> bool:
    return bool(spending and spending.covers_categories)


def own_values(draft: Schema, holding: LocalData, spending: Spending | None) -> list[Value]:
    if spending and spending.covers_categories:
        return noisy_categories.own_values(draft, holding, spending)
    return categories.own_values(draft, holding)


def find(
    add_up: AddUp, draft: Schema, wanted: Threshold, members: int, spending: Spending | None
) -> list[Found]:
    if spending and spending.covers_categories:
        return noisy_categories.find(add_up, draft, wanted, members, spending.multiplier)
    return categories.find(add_up, draft, wanted, members)


def start_reading(site: RoleContext, job: Horizontal, cohort: Aggregator) -> AddUp:
    """Pass the members' key on, and give the means to sum what they tag with it."""
    dealing.relay(site.channels, keys.dealer(job, site))
    everyone, collect = len(cohort.names), unread_by_members(job, site).collect

    def add_up(request: Message, topic: str, length: int) -> Integers:
        order = SumSpec(topic, everyone, everyone, counts=length)
        return cohort.sum_of_all(request, order, collect).counts

    return add_up


def answer(
    site: RoleContext, job: Horizontal, tag: Callable[[bytes], Mapping[bytes, Item]]
) -> None:
    """Take the members' key, tag one's texts with it, and add them to the sums that follow."""
    coordinator, everyone = site.channels[COORDINATOR], len(site.identity.roster) - 1
    dealer = keys.dealer(job, site)
    _, key = dealing.take(coordinator, site.identity, dealer, lambda: ([], stream.new_seed()))

    def contribute(summand: Summand) -> None:
        unread_by_members(job, site).contribute(coordinator, summand, everyone)

    heavy_hitters.answer(coordinator, tag(key), contribute)
