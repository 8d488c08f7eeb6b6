"""`[privacy]`: noise on the counts, which hides any one voter's ballots in the winners.

Another ballot moves two counts, by the voter's weight at most. The largest count after geometric
noise of scale 2 weight / e is then e-private (Dwork and Roth, "report noisy max"). Each tallier
adds all of that, so it holds against the asker with either. Answers add up plainly, or as zCDP.
Counts and noise are both in fractions of a vote, which leaves their ratio as it is.
"""

from dataclasses import dataclass
from math import ceil, log, sqrt
from pathlib import Path

from hanse.core import storage
from hanse.core.arrays import Integers
from hanse.core.errors import InputError
from hanse.events import Spent
from hanse.jobs.vote.settings import VotePrivacy, VoteRules
from hanse.privacy import accountant, noise


class _Answered(storage.Stored, frozen=True, kw_only=True):
    rows: int


class Kept(storage.Stored, frozen=True, kw_only=True):
    query: str
    winners: list[int]
    voters: list[str]


def each(privacy: VotePrivacy) -> float:
    """Give the epsilon of one answer."""
    doubt = log(1 / privacy.delta)
    rho = (sqrt(doubt + privacy.epsilon) - sqrt(doubt)) ** 2
    return max(privacy.epsilon / privacy.answers, sqrt(2 * rho / privacy.answers))


def scale(rules: VoteRules) -> float:
    return 2 * max(rules.weights.values()) / each(rules.privacy) if rules.privacy else 0.0


def most(rules: VoteRules) -> int:
    return ceil(noise.MOST_SCALES * scale(rules))


@dataclass(frozen=True)
class Allowance:
    """How many answers have been given, on the disk of each tallier and of the asker."""

    privacy: VotePrivacy
    folder: Path

    def check(self, rows: int) -> int:
        given = sum(entry.rows for entry in self._journal.read())
        allowed = self.privacy.answers
        if given + rows > allowed:
            raise InputError(
                f"The privacy budget has {allowed - given:,} of its {allowed:,} answers left, and "
                f"the query has {rows:,} rows. A new run may set privacy.answers higher."
            )
        return given + rows

    def spend(self, rows: int) -> Spent:
        given = self.check(rows)
        one = each(self.privacy)
        delta = self.privacy.delta
        self._journal.append(_Answered(rows=rows))
        epsilon = min(given * one, accountant.of_rho(given * one**2 / 2, delta))
        return Spent(min(epsilon, self.privacy.epsilon), delta)

    def keep(self, query: str, winners: Integers, voters: list[str]) -> None:
        """The asker pays for a batch once, however often it has to start again."""
        self._kept.append(Kept(query=query, winners=winners.tolist(), voters=voters))

    def answered(self) -> dict[str, Kept]:
        return {one.query: one for one in self._kept.read()}

    @property
    def _kept(self) -> storage.Journal[Kept]:
        return storage.Journal(self.folder / "answers.jsonl", Kept, durable=True)

    @property
    def _journal(self) -> storage.Journal[_Answered]:
        return storage.Journal(self.folder / "answered.jsonl", _Answered, durable=True)
