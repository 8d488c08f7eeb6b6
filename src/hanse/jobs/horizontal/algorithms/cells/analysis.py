"""What the analyses that count rows in cells have in common."""

from collections.abc import Sequence
from math import floor, log10

from hanse.aggregation.summation import Summation
from hanse.data.rows import Rows
from hanse.data.schema import Schema
from hanse.disclosure import Fact
from hanse.jobs.horizontal.algorithm import AlgorithmDisclosure
from hanse.jobs.horizontal.algorithms.cells import counting
from hanse.jobs.horizontal.algorithms.cells.counting import CellResponder, FineHistograms
from hanse.jobs.horizontal.analysis import Analysis, Summands
from hanse.jobs.horizontal.member import MemberContext
from hanse.jobs.horizontal.settings import Horizontal
from hanse.net.wire import Message

_MOST_QUESTIONS = 10_000  # This only ends a search that never would. The longest take some hundred.


class CellAnalysis(Analysis, frozen=True):
    """An analysis whose coordinator works through a `counting.CellCounter`."""

    def histograms(self, job: Horizontal, schema: Schema, rows: Rows) -> FineHistograms:
        """Sort one party's rows into the strata and the bins of which cells are made."""
        raise NotImplementedError

    def summands(self, member: MemberContext) -> Summands:
        histograms = self.histograms(member.job, member.statistics.schema, member.data.train)
        return CellResponder(member, histograms).summands()

    def summation(self, member: MemberContext) -> Summation:
        return member.job.sums.summation_unread_by_members(member.context)

    def most_answers(self, request_type: type[Message]) -> int:
        """Counts may be asked for often, since their pads cancel only in a sum over all members."""
        is_repeated = request_type in counting.REQUESTS and request_type is not counting.ShareKey
        return _MOST_QUESTIONS if is_repeated else self.repeats


def disclosure(
    job: Horizontal,
    purpose: str,
    sums: Sequence[str],
    published: str,
    limits: Sequence[str] = (),
    requests: Sequence[type[Message]] = (),
) -> AlgorithmDisclosure:
    """Say who learns what, given what the analysis sums, publishes and asks for besides cells."""
    if job.protected:
        requests = *requests, *counting.REQUESTS
        tried = (
            f"Of the cells that it tries and does not publish, how many have under {job.min_rows} "
            "rows, and the size of a larger one within a factor of two. It opens none of them."
        )
        trust = (
            "Small cells stay hidden only while the coordinator asks for none, and no member gives "
            "it the key that blinds the counts."
        )
        limits = *limits, trust
    else:
        requests = *requests, counting.CountCells
        tried = "The rows in every cell that it tries, however few they are."
    names = tuple(request.__name__ for request in requests)
    return AlgorithmDisclosure(
        purpose=purpose,
        sums=sums,
        member_learns=[
            Fact("Which cells the coordinator asks about.", names),
            Fact(published, ("Published",)),
        ],
        coordinator_learns=[Fact(tried)],
        limits=limits,
    )


def round_width(narrowest: float) -> tuple[float, int]:
    """Give the next width of 1, 2 or 5 times a power of ten, and the decimals that it needs."""
    power = floor(log10(narrowest))
    widths = (multiple * 10.0**power for multiple in (1, 2, 5, 10))
    return next(width for width in widths if width >= narrowest), -power
