"""Both sides of counting the rows in cells, and of asking about a count without opening it.

Each member sorts its rows into strata, and each variable's values into fine bins, by rules that it
works out from the job. It never sends that histogram. The coordinator names cells, which are unions
of one variable's bins. It first asks, by `counting.hidden_counts`, whether a cell is too
small, and opens only those that it publishes. With no protection it is simply told every count.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count

import msgspec
import numpy as np

from hanse.core.arrays import Array, Integers
from hanse.crypto import stream
from hanse.jobs.horizontal.analysis import Summands
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.member import MemberContext
from hanse.net.wire import Large, Message
from hanse.protocols.secure_aggregation import dealing
from hanse.protocols.secure_aggregation.counting import hidden_counts
from hanse.protocols.secure_aggregation.counting.hidden_counts import Blinding, CountComparison
from hanse.protocols.secure_aggregation.sums import Sum, Summand, SumSpec

Strata = tuple[int, ...]
Spans = tuple[tuple[int, int], ...]
"""Each span is of the bins from its first number up to, but without, its second."""

ONE_STRATUM: Strata = (0,)


class Cell(msgspec.Struct, frozen=True, array_like=True):
    """The rows of some strata whose value of one variable lies in some bins."""

    variable: int
    strata: Strata
    spans: Spans


class ShareKey(Message, frozen=True):
    """The coordinator asks the members to agree on the key that hides their counts."""


class CountCells(Large, frozen=True):
    """The request for the rows in each cell. With `offset`, a secret is added to each sum."""

    cells: list[Cell]
    offset: bool = False


class TestCells(Large, frozen=True):
    """Each question is whether any of its cells has from `least` to under `min_rows` rows."""

    questions: list[list[Cell]]
    least: int


class BitShares(Large, frozen=True):
    """One member's shares of the bits of the sums that were last opened with an offset."""

    shares: Integers


class Compare(Message, frozen=True):
    """The request for what a member has worked out from its `BitShares`."""


REQUESTS = ShareKey, CountCells, TestCells, BitShares, Compare


@dataclass(frozen=True)
class Answered:
    """A request, with the sum that the coordinator has opened. An audit listens for these."""

    request: Message
    total: Sum


class CellCounter:
    """The coordinator asks whether cells are small, and opens the counts of those it chooses."""

    def __init__(self, coordinator: CoordinatorContext) -> None:
        self.min_rows = coordinator.job.min_rows
        self.rows = coordinator.statistics.rows
        self._context = coordinator.context
        self._aggregator = coordinator.aggregator
        self._members = len(self._aggregator.names)
        self._is_protected = coordinator.job.protected
        self._collect = coordinator.job.sums.summation_unread_by_members(self._context).collect
        self._numbers = count(1)
        if self._is_protected:
            self._aggregator.tell(ShareKey(), self._aggregator.names)
            dealer = coordinator.job.protection.dealer_in(self._context)
            dealing.relay(self._context.channels, dealer)

    def open(self, cells: Sequence[Cell]) -> Integers:
        """Give the rows in each cell."""
        return self._words(CountCells(list(cells))).astype(np.int64)

    def has_small(self, questions: Sequence[Sequence[Cell]]) -> list[bool]:
        """Say of each list of cells whether one has some rows, but under `min_rows`."""
        return self._test(TestCells(list(map(list, questions)), least=1))

    def has_short(self, questions: Sequence[Sequence[Cell]]) -> list[bool]:
        """Say of each list of cells whether one has under `min_rows` rows, or none."""
        return self._test(TestCells(list(map(list, questions)), least=0))

    def at_least(self, cells: Sequence[Cell], thresholds: Iterable[int]) -> Array:
        """Say whether each cell has that many rows, which are no more than there are in all."""
        wanted = np.fromiter(thresholds, np.int64)
        if not (self._is_protected and cells):
            return np.asarray(self.open(cells) >= wanted)
        offset_counts = self._words(CountCells(list(cells), offset=True))
        comparison = CountComparison(offset_counts, wanted, self.rows, self._members)
        for name, shares in zip(self._aggregator.names, comparison.shares(), strict=True):
            self._aggregator.tell(BitShares(shares), [name])
        return comparison.at_least(self.add_up(Compare(), counts=comparison.size).counts)

    def add_up(self, request: Message, *, counts: int = 0, totals: int = 0) -> Sum:
        """Take a sum that no member reads, as one that did could take the blinding off."""
        topic = f"cells {next(self._numbers)}"
        spec = SumSpec(topic, self._members, self._members, counts=counts, totals=totals)
        total = self._aggregator.sum_of_all(request, spec, self._collect)
        self._context.notice(Answered(request, total))
        return total

    def _words(self, request: CountCells) -> Array:
        totals = self.add_up(request, totals=len(request.cells)).totals if request.cells else []
        return np.array([int(total) % hidden_counts.MODULUS for total in totals], np.uint64)

    def _test(self, request: TestCells) -> list[bool]:
        cells, values, questions = _laid_out(request, self.min_rows)
        if not len(values):
            return [False] * len(request.questions)
        if self._is_protected:
            total = self.add_up(request, counts=len(values)).counts
            found = hidden_counts.any_zero(total, questions, self._members)
        else:
            counts = np.repeat(self.open(cells), len(values) // len(cells))
            found = np.bincount(questions, counts == values) > 0
        return list(map(bool, found))


def _laid_out(request: TestCells, min_rows: int) -> tuple[list[Cell], Integers, Integers]:
    """Give a test's cells, the counts that each is compared with in turn, and their questions."""
    cells = [cell for question in request.questions for cell in question]
    small = np.arange(request.least, min_rows)
    sizes = [len(question) * len(small) for question in request.questions]
    return cells, np.tile(small, len(cells)), np.repeat(np.arange(len(sizes)), sizes)


class FineHistograms:
    """One party's rows by stratum and by the bins of each variable. They never leave it."""

    def __init__(self, strata: Integers, variables: Iterable[Integers]) -> None:
        self._keys: list[Integers] = []
        self._rows_below: list[Integers] = []
        for bins in variables:
            keys, counts = np.unique(self._key(strata, bins), return_counts=True)
            self._keys.append(keys)
            self._rows_below.append(np.append(0, counts.cumsum()))

    def has(self, cell: Cell) -> bool:
        """Say whether a cell is one that can be counted."""
        spans_rise = all(0 <= low <= high < 2**31 for low, high in cell.spans)
        strata_fit = all(0 <= stratum < 2**31 for stratum in cell.strata)
        return 0 <= cell.variable < len(self._keys) and spans_rise and strata_fit

    def count(self, cell: Cell) -> int:
        strata = np.array(cell.strata, np.int64)[:, None, None]
        ends = self._key(strata, np.array(cell.spans, np.int64).reshape(-1, 2))
        places = np.searchsorted(self._keys[cell.variable], ends)
        return int(np.diff(self._rows_below[cell.variable][places]).sum())

    @staticmethod
    def _key(strata: Integers, bins: Integers) -> Integers:
        return (strata << 32) + bins


class CellResponder:
    """A member answers each of `CellCounter`'s questions with its part of a sum."""

    def __init__(self, member: MemberContext, histograms: FineHistograms) -> None:
        self._member = member
        self._histograms = histograms
        self._key = b""
        self._numbers = count(1)
        self._offset: tuple[Blinding, int] | None = None
        self._compared: Integers | None = None

    def summands(self) -> Summands:
        if not self._member.job.protected:
            return {
                CountCells: lambda request: Summand(totals=self._counts(request.cells).tolist())
            }
        handlers = self._take_key, self._count, self._test, self._take_shares, self._compare
        return dict(zip(REQUESTS, handlers, strict=True))

    def _take_key(self, request: ShareKey) -> None:
        member = self._member
        dealer = member.job.protection.dealer_in(member.context)
        _, self._key = dealing.take(
            member.coordinator, member.context.identity, dealer, lambda: ([], stream.new_seed())
        )

    def _count(self, request: CountCells) -> Summand:
        blinding = self._blinding(request)
        self._offset = (blinding, len(request.cells)) if request.offset else None
        return Summand(totals=blinding.padded(self._counts(request.cells), request.offset))

    def _test(self, request: TestCells) -> Summand:
        self._require(request.least in (0, 1), "it tests for counts that are not small")
        cells, values, questions = _laid_out(request, self._member.job.min_rows)
        self._require(len(values) > 0, "its test is empty")
        counts = np.repeat(self._counts(cells), len(values) // len(cells))
        return Summand(counts=self._blinding(request).tested(counts, values, questions))

    def _take_shares(self, dealt: BitShares) -> None:
        self._require(self._offset is not None, "it dealt bits out of turn")
        assert self._offset
        blinding, cells = self._offset
        self._offset = None
        width = hidden_counts.width(self._member.statistics.rows)
        self._require(len(dealt.shares) == cells * width, "it dealt the wrong number of bits")
        shares = dealt.shares % hidden_counts.prime(blinding.members)
        self._compared = blinding.compared(shares.reshape(cells, width))

    def _compare(self, request: Compare) -> Summand:
        self._require(self._compared is not None, "it asked to compare out of turn")
        assert self._compared is not None
        return Summand(counts=self._compared)

    def _counts(self, cells: Sequence[Cell]) -> Integers:
        self._require(all(map(self._histograms.has, cells)), "it named a cell that cannot be")
        return np.fromiter(map(self._histograms.count, cells), np.int64)

    def _blinding(self, request: Message) -> Blinding:
        """Bind the secrets to the request, so that members asked different things sum to noise."""
        self._require(bool(self._key), "it asked for counts before the key was dealt")
        digest = hashlib.sha256(msgspec.msgpack.encode(request)).hexdigest()
        seed = stream.derive(self._key, f"{next(self._numbers)} {digest}")
        members = sorted(self._member.context.identity.all_but(self._member.coordinator.peer))
        return Blinding(seed, members.index(self._member.name), len(members))

    def _require(self, condition: bool, fault: str) -> None:
        self._member.coordinator.require(condition, fault)
