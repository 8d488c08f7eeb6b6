"""Putting rows to the vote, from every side. A run and a later prediction both do."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hanse.core.arrays import Integers
from hanse.core.errors import InputError, RunError, listing
from hanse.data.rows import Rows
from hanse.data.schema import Category
from hanse.events import Warned
from hanse.jobs.vote import noise
from hanse.jobs.vote.judges import Classifier
from hanse.jobs.vote.queries import MOST_ROWS, Query, digest
from hanse.jobs.vote.settings import Charter
from hanse.kind import PartyContext
from hanse.net.channel import Absent, broadcast, gather
from hanse.privacy.noise import geometric
from hanse.protocols.mpc import plurality
from hanse.protocols.mpc.plurality import Ballot, Box, Convene, Poll, Tallier

REQUESTS = Convene, Query, Box
_MOST_COUNTS = 2**15  # of rows by classes, in one poll
_MOST_BITS = 63  # of a count


@dataclass
class Chamber:
    """A party's place in the vote."""

    meeting: PartyContext
    charter: Charter
    label: Category
    judge: Classifier | None
    folder: Path
    _tallier: Tallier | None = None

    def __post_init__(self) -> None:
        charter, self._me = self.charter, self.meeting.identity.name
        classes, most = len(self.label.values), noise.most(charter)
        self._rules = plurality.Rules(
            charter.talliers, classes, charter.weights, charter.fewest, most
        )
        if self._rules.bits > _MOST_BITS:
            raise InputError("The noise is too large to count with. Raise privacy.epsilon.")
        self._allowance = charter.privacy and noise.Allowance(charter.privacy, self.folder)

    def ask(
        self, rows: Rows, greet: Callable[[list[str]], object] = id
    ) -> Iterator[tuple[Integers, list[str]]]:
        """The asker's side. For each batch of the rows: the winners, and who voted. `greet` is
        given any who have connected anew."""
        rows, size = rows.without(self.charter.unsent), _MOST_COUNTS // self._rules.classes
        if not rows.names and rows.images is None:
            raise InputError(f"{rows.source} has no column for the models to go by.")
        every, size = np.arange(len(rows)), min(size, MOST_ROWS)
        batches = [rows.take(some) for some in np.split(every, every[size::size])]
        answered = self._allowance.answered() if self._allowance else {}
        if self._allowance:
            self._allowance.check(sum(len(one) for one in batches if digest(one) not in answered))
        for batch in batches:
            if answered and (before := answered.get(digest(batch))):
                yield np.array(before.winners), before.voters
                continue
            self.convene(greet)
            winners, voters = self._poll(batch)
            if self._allowance:
                self._allowance.keep(digest(batch), winners, voters)
            yield winners, voters

    def convene(self, greet: Callable[[list[str]], object]) -> None:
        """Wait for both talliers, and for enough voters."""
        channels = self.meeting.channels
        greet(self.meeting.muster(lambda names: self._enough(names | {self._me})))
        absent = [name for name in channels if not channels[name].connected]
        for name in set(absent).intersection(self.charter.talliers):
            raise Absent(name, f"{name} is a tallier, and no vote can be counted without it.")
        if not self._enough({self._me, *channels}.difference(absent)):
            too_few = "which leaves too few voters (vote.min_voters)"
            raise Absent(absent[0], f"{listing(absent)} did not come, {too_few}.")

    def answer(self, request: Convene | Query | Box) -> None:
        """Any other party's side."""
        asker, identity = self.meeting.channels[self.charter.asker], self.meeting.identity
        if isinstance(request, Query):
            with asker.blamed():
                ballot = self._cast(request.poll, request.opened())
            asker.send(ballot) if ballot else asker.break_off()
        elif isinstance(request, Convene):
            sound = self._me in self.charter.talliers and 0 < request.rows <= MOST_ROWS
            asker.require(sound, "it convened a poll that the job does not have")
            self._tallier = Tallier(asker, identity, self._rules, request)
        else:
            tallier, self._tallier = self._tallier, None  # a second count would show a difference
            asker.require(tallier, "it asked to count a poll again")
            assert tallier
            self._spend(rows := tallier.asked.rows)
            drawn = geometric(
                noise.scale(self.charter) * self._rules.vote, rows * self._rules.classes
            )
            tallier.count(request, drawn.reshape(rows, -1))

    def _enough(self, names: set[str]) -> bool:
        voters = len(names & self.charter.weights.keys())
        return voters >= self.charter.fewest and names.issuperset(self.charter.talliers)

    def _poll(self, batch: Rows) -> tuple[Integers, list[str]]:
        talliers = [self.meeting.channels[name] for name in self.charter.talliers]
        poll = plurality.convene(talliers, secrets.token_hex(16), len(batch))
        ballots = self._collect(poll, batch)
        self._spend(len(batch))
        return plurality.ask(talliers, self._rules, poll, ballots, len(batch)), sorted(ballots)

    def _collect(self, poll: Poll, batch: Rows) -> dict[str, Ballot]:
        charter, channels = self.charter, self.meeting.channels
        voters = {name: channels[name] for name in charter.weights if name != self._me}
        broadcast(voters.values(), Query.of(poll, batch))
        own = self._cast(poll, batch) if self.judge else None
        ballots = dict(gather(voters, Ballot)) | ({self._me: own} if own else {})
        absent = listing(name for name in charter.weights if name not in ballots)
        if len(ballots) < charter.fewest:
            raise RunError(
                f"{absent} did not vote, which leaves {len(ballots)} of the {charter.fewest} "
                "that it takes (vote.min_voters). Their own output says why."
            )
        if absent:
            self.meeting.emit(Warned(f"Some rows were answered without {absent}."))
        return ballots

    def _cast(self, poll: Poll, rows: Rows) -> Ballot | None:
        if not self.judge:
            raise ValueError("it polled a party that has no vote")
        try:
            votes, confidence = self.judge.verdict(rows, self.label)
        except InputError as error:
            self.meeting.emit(Warned(f"{self._me} cannot vote. {error}"))
            if not self.charter.privacy:
                return None
            votes = np.full(len(rows), -1)  # a blank ballot, as abstaining would tell on its rows
            confidence = np.zeros((len(rows), self._rules.classes))
        return plurality.cast(self.meeting.identity, self._rules, poll, votes, confidence)

    def _spend(self, rows: int) -> None:
        if self._allowance:
            self.meeting.emit(self._allowance.spend(rows))
