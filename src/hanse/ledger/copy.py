"""Another party's side of `keeping`: it checks and stores the entries, and signs its own line."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from hanse.core import storage
from hanse.core.errors import InputError
from hanse.crypto.identity import Identity, point
from hanse.ledger import entries, rules
from hanse.ledger.entries import (
    Line,
    PaymentBudget,
    PrivacySpent,
    Record,
)
from hanse.ledger.keeping import MOST_BYTES, Countersigned, Draft, Post, stored_records
from hanse.net.channel import Channel

Vet = Callable[[int, Line], bool]
"""With this function, a party says whether its line for a step is true."""


class Copy:
    """Plays another party's side. What a crash cuts off its copy, the keeper sends again."""

    def __init__(
        self,
        folder: Path,
        identity: Identity,
        keeper: Channel,
        budget: PaymentBudget,
        model: Callable[[], str | None],
    ) -> None:
        self._identity = identity
        self._keeper = keeper
        self._model = model
        self._budget = budget
        self.state = rules.LedgerState()
        self._signed: dict[str | None, Draft] = {}
        """This holds the draft that was last signed, under the hash of the entry before it."""
        path = folder / entries.FILE
        self._journal = storage.Journal(path, Record, signed=True)
        try:
            stored_records(path, self.state)
        except storage.Damaged as error:
            advice = f"Move it aside and resume, and {keeper.peer} will send it again."
            raise InputError(f"{error} {advice}") from None

    def answer(
        self, post: Post, vet: Vet = lambda step, line: False, spent: PrivacySpent | None = None
    ) -> Line | None:
        """Take in a post and answer it. Return the line that was signed, if there was one."""
        state = self.state
        line = None
        if post.first <= len(state.hashes):
            self._take(post)
            if post.draft and post.first + len(post.records) == len(state.hashes):
                line = self._sign(post.draft, vet, spent)
        signed = (line.signature, line.model, line.spent) if line else ()
        self._keeper.send(Countersigned(len(state.hashes), *signed))
        return line

    @property
    def complete(self) -> bool:
        """Say whether the copy ends with the closing that this party last signed."""
        return self.state.closed and self.state.last.entry.previous in self._signed

    def await_closing(self) -> None:
        while not self.complete:
            self.answer(self._keeper.receive(Post, most=MOST_BYTES))

    def _take(self, post: Post) -> None:
        """Check a post's records against those already held, and store the new ones."""
        state = self.state
        require = self._keeper.require
        known = state.hashes[post.first :]
        same = all(one.hash() == old for one, old in zip(post.records, known, strict=False))
        require(
            same,
            f"its ledger differs from what it has signed before, as {self._journal.path} shows. "
            "Resume with the folders of one run, or start all afresh with --force",
        )
        new = post.records[len(known) :]
        for record in new:
            with self._keeper.blamed():
                state.add(record)
            require(state.holder == self._identity.name, "it sent another party's ledger")
            # After a crash, the entry that a party has signed for may never be written.
            entry = record.entry
            draft = self._signed.get(entry.previous)
            if draft and (draft.kind, draft.step) == (entry.kind, entry.step):
                pay = [line.pay for line in record.lines]
                require(pay == [draft.line.pay], "its ledger lacks the pay that was signed for")
        if new:
            self._journal.append(*new)

    def _sign(self, draft: Draft, vet: Vet, spent: PrivacySpent | None) -> Line:
        """Check the ledger's terms and the drafted line, and return the line signed."""
        state = self.state
        me = self._identity
        require = self._keeper.require
        keeper = self._keeper.peer
        line = replace(draft.line, spent=spent)
        job = me.job.hex()
        agreed = state.hashes and (state.terms.job, state.terms.budget) == (job, self._budget)
        require(agreed, "its ledger is of another job")
        keys = state.terms.keeper, state.terms.key, state.keys[me.name]
        known = keeper, *(point(me.roster[name]) for name in (keeper, me.name))
        require(keys == known, "its ledger has other keys than the job")
        if draft.kind == "closing":
            true = line.pay == state.owed[me.name]
            line = replace(line, model=self._model())
        else:
            true = draft.kind == "step" and vet(draft.step, line)
            line = replace(line, model=None)
        require(true and line.party == me.name, "its line for the ledger is not true")
        self._signed = {state.head: draft}
        text = entries.of_line(line, draft.kind, draft.step, state.head)
        return replace(line, signature=entries.sign(me.key, text))
