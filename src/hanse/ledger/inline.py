"""The keeper of a ledger whose other parties are played inline.

It writes and signs the same entries. No other party signs a line or has a copy, and the ledger's
terms say so. The bytes of the posts that `keeping` would exchange are counted from their sizes.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from hanse.ledger.entries import Entry, Line, PrivacySpent
from hanse.ledger.keeper import Keeper
from hanse.ledger.keeping import Countersigned, Draft, Post
from hanse.net import wire
from hanse.net.inline import InlineChannel

SIMULATED = (
    "All parties were simulated inline, in one process. No sum was masked or verified, and no "
    "member signed a line or kept a copy."
)

_SIGNATURE = bytes(64)
_HASH = "0" * 64


class InlineKeeper(Keeper):
    simulated = SIMULATED

    def _prepare(self) -> None:
        self._bare_lengths: list[int] = []
        self._own_lengths: dict[str, list[tuple[int, int]]] = defaultdict(list)
        """For each party, these are the entries that have a line of it, and what that adds."""
        self._copied: dict[str, int] = {}
        """This is how many entries each party would hold, which a resumed keeper is not told."""
        self._has_model = False
        self._measure_new_records()

    def close(
        self,
        step: int,
        present: Sequence[str],
        own: str | None,
        joint: str | None = None,
        spent: PrivacySpent | None = None,
    ) -> set[str]:
        self._has_model = bool(own)
        super().close(step, present, own, joint, spent)
        self._post(dict.fromkeys(present))
        return set(present)

    def _post(self, drafts: Mapping[str, Draft | None]) -> dict[str, Countersigned]:
        """Count the posts that would bring these parties up to date, and their answers."""
        self._measure_new_records(sent=True)
        count = len(self._records)
        page = cache(self._page)
        no_draft = wire.packed_length(None)
        for name, draft in drafts.items():
            channel, own_lengths = self._channels[name], self._own_lengths[name]
            assert isinstance(channel, InlineChannel)
            first, end = self._held[name], -1
            while end < count:
                end, length = page(first)
                length += sum(more for at, more in own_lengths if first <= at < end)
                first = max(end, self._copied.get(name, 0))
                signs = draft if end == count else None
                if signs:
                    length += wire.packed_length(signs) - no_draft
                names_model = bool(signs and signs.kind == "closing" and self._has_model)
                channel.count(length, _answer_length(first, bool(signs), names_model))
            self._held[name] = count
            own_lengths.clear()
            channel.missed = None  # It would have answered.
        return {}

    def _page(self, first: int) -> tuple[int, int]:
        """Give where the post from `first` on ends, and its length with no line and no draft."""
        end = self._post_end(first)
        return end, wire.length(Post(first, []), end - first, sum(self._bare_lengths[first:end]))

    def _measure_new_records(self, sent: bool = False) -> None:
        """Note what each party's version of a record would take. Stored ones are not `sent` yet."""
        for at in range(len(self._bare_lengths), len(self._records)):
            record, tree = self._records[at].record, self._records[at].tree
            entry = record.entry
            terms = entry.terms and replace(entry.terms, simulated="")
            bare = replace(record, entry=replace(entry, terms=terms), lines=[])
            self._bare_lengths.append(wire.packed_length(bare))
            is_closing = entry.kind == "closing"
            answered = _added_by_signing(entry, is_closing and any(o.model for o in record.lines))
            for place, line in enumerate(record.lines):
                length = wire.packed_length(line) + answered + _proof_length(tree.depth(place))
                self._own_lengths[line.party].append((at, length))
                if answered and not sent:
                    self._copied[line.party] = at + 1 if is_closing else at


def _added_by_signing(entry: Entry, names_model: bool) -> int:
    """Parties sign their lines of a closing, and of a step that names its model."""
    if entry.kind != "closing" and not entry.model:
        return 0
    line = Line(party="any")
    signed = replace(line, signature=_SIGNATURE, model=_HASH if names_model else None)
    return wire.packed_length(signed) - wire.packed_length(line)


@cache
def _proof_length(hashes: int) -> int:
    return wire.packed_length([bytes(32)] * hashes) - wire.packed_length([])


@cache
def _answer_length(held: int, signs: bool, names_model: bool) -> int:
    model = _HASH if names_model else None
    return wire.length(Countersigned(held, _SIGNATURE if signs else b"", model))
