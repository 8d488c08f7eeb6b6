"""Which text values a party offers as categories, and which of all parties' values pass.

They are found by `counting.heavy_hitters`, with or without the noise of `[privacy]`.
"""

from hanse.data.schema import Schema
from hanse.jobs.same_columns import noisy_categories
from hanse.jobs.same_columns.settings import JointTraining
from hanse.jobs.same_columns.spending import Spending
from hanse.preparation import categories
from hanse.preparation.categories import Found, NamingThreshold, Value
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation.counting.heavy_hitters import AddUp


def threshold(job: JointTraining, parties: int) -> NamingThreshold:
    """Give the threshold: rows enough for two published cells, at two parties if there are two."""
    return NamingThreshold(rows=2 * job.min_rows, parties=min(2, parties))


def is_noisy(spending: Spending | None) -> bool:
    """Say whether the values are found with noise."""
    return bool(spending and spending.covers_categories)


def own_values(draft: Schema, data: LocalData, spending: Spending | None) -> list[Value]:
    """Give the values that a party offers, with their counts."""
    if spending and spending.covers_categories:
        return noisy_categories.own_values(draft, data, spending)
    return categories.own_values(draft, data)


def find(
    add_up: AddUp, draft: Schema, wanted: NamingThreshold, members: int, spending: Spending | None
) -> list[Found]:
    """Find the values that pass, as the party that reads the sums."""
    if spending and spending.covers_categories:
        return noisy_categories.find(add_up, draft, wanted, members, spending.multiplier)
    return categories.find(add_up, draft, wanted, members)
