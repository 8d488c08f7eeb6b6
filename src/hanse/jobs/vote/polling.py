"""Each party's side of putting rows to the vote, both in a run and in a later prediction."""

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
from hanse.jobs.vote.classifiers import Classifier
from hanse.jobs.vote.queries import MOST_ROWS, Query, digest
from hanse.jobs.vote.settings import VoteRules
from hanse.kind import PartyContext
from hanse.net.channel import Absent, broadcast, gather
from hanse.privacy.noise import geometric
from hanse.protocols.mpc import plurality
from hanse.protocols.mpc.plurality import Ballot, Box, Convene, Poll, Tallier

REQUESTS = Convene, Query, Box
_MOST_COUNTS = 2**15  # One poll's rows times its classes are at most this, to bound its memory.
_MOST_BITS = 63  # A count must fit a signed 64-bit word.


@dataclass
class Poller:
    """One party's side of putting rows to the vote."""

    context: PartyContext
    rules: VoteRules
    label: Category
    classifier: Classifier | None
    folder: Path
    _tallier: Tallier | None = None

    def __post_init__(self) -> None:
        rules = self.rules
        self._me = self.context.identity.name
        self._counting = plurality.Rules(
            rules.talliers, len(self.label.values), rules.weights, rules.fewest, noise.most(rules)
        )
        if self._counting.bits > _MOST_BITS:
            raise InputError("The noise is too large to count with. Raise privacy.epsilon.")
        self._allowance = rules.privacy and noise.Allowance(rules.privacy, self.folder)

    def ask(
        self, rows: Rows, greet: Callable[[list[str]], object] = id
    ) -> Iterator[tuple[Integers, list[str]]]:
        """As the asker, yield the winners of each batch of the rows, and who voted on it.

        `greet` is given any parties that have connected anew.
        """
        rows = rows.without(self.rules.unsent)
        if not rows.names and rows.images is None:
            raise InputError(f"{rows.source} has no column for the models to go by.")
        size = min(_MOST_COUNTS // self._counting.classes, MOST_ROWS)
        indices = np.arange(len(rows))
        batches = [rows.take(some) for some in np.split(indices, indices[size::size])]
        answered = self._allowance.answered() if self._allowance else {}
        if self._allowance:
            self._allowance.check(sum(len(one) for one in batches if digest(one) not in answered))
        for batch in batches:
            before = answered.get(digest(batch)) if answered else None
            if before:
                yield np.array(before.winners), before.voters
                continue
            self.convene(greet)
            winners, voters = self._poll(batch)
            if self._allowance:
                self._allowance.keep(digest(batch), winners, voters)
            yield winners, voters

    def convene(self, greet: Callable[[list[str]], object]) -> None:
        """Wait for both talliers, and for enough voters."""
        channels = self.context.channels
        greet(self.context.muster(lambda names: self._enough(names | {self._me})))
        absent = [name for name in channels if not channels[name].connected]
        if talliers := sorted(set(absent).intersection(self.rules.talliers)):
            name = talliers[0]
            raise Absent(name, f"{name} is a tallier, and no vote can be counted without it.")
        if not self._enough({self._me, *channels}.difference(absent)):
            too_few = "which leaves too few voters (vote.min_voters)"
            raise Absent(absent[0], f"{listing(absent)} did not come, {too_few}.")

    def answer(self, request: Convene | Query | Box) -> None:
        """Answer the asker, as a voter or as a tallier."""
        asker = self.context.channels[self.rules.asker]
        if isinstance(request, Query):
            with asker.blamed():
                ballot = self._cast(request.poll, request.opened())
            if ballot:
                asker.send(ballot)
            else:
                asker.break_off()
        elif isinstance(request, Convene):
            sound = self._me in self.rules.talliers and 0 < request.rows <= MOST_ROWS
            asker.require(sound, "it convened a poll that the job does not have")
            self._tallier = Tallier(asker, self.context.identity, self._counting, request)
        else:
            tallier = self._tallier
            self._tallier = None  # Two counts of one poll would show the ballots that differ.
            asker.require(tallier, "it asked to count a poll again")
            assert tallier
            rows = tallier.asked.rows
            self._spend(rows)
            scale = noise.scale(self.rules) * self._counting.vote
            drawn = geometric(scale, rows * self._counting.classes)
            tallier.count(request, drawn.reshape(rows, -1))

    def _enough(self, names: set[str]) -> bool:
        voters = len(names & self.rules.weights.keys())
        return voters >= self.rules.fewest and names.issuperset(self.rules.talliers)

    def _poll(self, batch: Rows) -> tuple[Integers, list[str]]:
        """Put one batch to the vote, and give its winners and who voted."""
        talliers = [self.context.channels[name] for name in self.rules.talliers]
        poll = plurality.convene(talliers, secrets.token_hex(16), len(batch))
        ballots = self._collect(poll, batch)
        self._spend(len(batch))
        return plurality.ask(talliers, self._counting, poll, ballots, len(batch)), sorted(ballots)

    def _collect(self, poll: Poll, batch: Rows) -> dict[str, Ballot]:
        """Send the batch to the voters, and give the ballots of those that answer."""
        rules, channels = self.rules, self.context.channels
        voters = {name: channels[name] for name in rules.weights if name != self._me}
        broadcast(voters.values(), Query.of(poll, batch))
        own = self._cast(poll, batch) if self.classifier else None
        ballots = dict(gather(voters, Ballot)) | ({self._me: own} if own else {})
        absent = listing(name for name in rules.weights if name not in ballots)
        if len(ballots) < rules.fewest:
            raise RunError(
                f"{absent} did not vote, which leaves {len(ballots)} of the {rules.fewest} "
                "that it takes (vote.min_voters). Their own output says why."
            )
        if absent:
            self.context.emit(Warned(f"Some rows were answered without {absent}."))
        return ballots

    def _cast(self, poll: Poll, rows: Rows) -> Ballot | None:
        """Give this party's ballot on the rows, or `None` if it abstains."""
        if not self.classifier:
            raise ValueError("it polled a party that has no vote")
        try:
            votes, confidence = self.classifier.predict(rows, self.label)
        except InputError as error:
            self.context.emit(Warned(f"{self._me} cannot vote. {error}"))
            if not self.rules.privacy:
                return None
            # The ballot is blank, since to abstain would tell on the rows.
            votes = np.full(len(rows), -1)
            confidence = np.zeros((len(rows), self._counting.classes))
        return plurality.cast(self.context.identity, self._counting, poll, votes, confidence)

    def _spend(self, rows: int) -> None:
        if self._allowance:
            self.context.emit(self._allowance.spend(rows))
