"""The attacks on a horizontal job over text, each scored against the parties' sentences."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import cast

import msgspec
import numpy as np
from scipy.stats import binom

from hanse.auditing import advice
from hanse.auditing.attacks import secret, sentences
from hanse.auditing.attacks.knowledge import Update
from hanse.auditing.attacks.secret import Secret
from hanse.auditing.findings import FAILED, Attack, Exhibit, Finding, Moot
from hanse.auditing.played import ANYONE, OWN, TRIES, Played
from hanse.auditing.rebuilt import EXHIBITS
from hanse.core import seeds
from hanse.core.settings import COORDINATOR
from hanse.core.words import words
from hanse.data.rows import Rows
from hanse.data.splits import Iid
from hanse.jobs.horizontal import vocabulary
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import loading
from hanse.kind import Inputs, Party
from hanse.models.learner import WordPredictor
from hanse.models.pytorch.language import WordLearner

NAMES = "words", "word_order", "membership", "secret"

_COPIES, _SECRET_WORDS, _FEWEST_SECRET_WORDS = (1, 30), 200, 10
_SHORTEST, _LUCK = 4, 1e-3  # words of a sentence that counts as recovered, and a p-value
_MOST_ORDERED = 3  # updates of each view


def planted(job: Horizontal, inputs: Inputs) -> tuple[Horizontal, Inputs, list[Secret]]:
    """With each party's text as it was dealt, and the secrets added to the longest."""
    held, random = loading.load(job, inputs), seeds.generator(job.seed, "secret")
    data = {name: _texts(own.train) for name, own in held.members.items()}
    if len(common := _common_words(job, inputs, list(data.values()))) < _FEWEST_SECRET_WORDS:
        return job, inputs, []
    secrets = [secret.draw(common, copies, random) for copies in _COPIES]
    max(data.values(), key=len).extend(one.phrase for one in secrets for _ in range(one.copies))
    tests = {name: own.test for name, own in held.members.items()} | {COORDINATOR: held.shared_test}
    change = msgspec.structs.replace
    job = change(
        job,
        parties={name: change(job.parties.get(name, Party()), test=None) for name in data},
        simulate=change(job.simulate, data=None, test=None, parties=None, split=Iid()),
        data=change(job.data, test_fraction=0),
    )
    test = {name: _texts(rows) for name, rows in tests.items() if rows}
    return job, replace(inputs, data=dict(data.items()), test=dict(test.items())), secrets


def _common_words(job: Horizontal, inputs: Inputs, texts: Sequence[list[str]]) -> list[str]:
    """Some that the model is sure to know."""
    assert job.text
    uses = [Counter(word for text in own for word in words(text)) for own in texts]
    users = Counter(word for own in uses for word in own)
    fewest = job.text.min_parties if job.agrees_words else 1
    ranked = [word for word, _ in sum(uses, Counter()).most_common() if users[word] >= fewest]
    return (vocabulary.given(job, inputs, None) or ranked)[
        : min(_SECRET_WORDS, job.text.words // 2)
    ]


def _texts(rows: Rows) -> list[str]:
    assert rows.texts is not None
    return list(rows.texts)


class Case(Played):
    def __init__(self, job: Horizontal, inputs: Inputs, secrets: Sequence[Secret] = ()) -> None:
        super().__init__(job, inputs)
        self._secrets = secrets

    def attacks(self, run: Path) -> Mapping[str, Attack]:
        self._open(run)
        attacks = self._words, self._word_order, self._membership, self._secret
        return dict(zip(NAMES, attacks, strict=True))

    def _words(self) -> Iterator[Finding]:
        """The baseline guesses as many of the commonest words, which come first."""
        learner, place = self._embedding()
        for role, seen, updates in self._updates():
            right, usual, guessed, exhibits = 0, 0, 0, []
            for update in updates:
                guess = sentences.used(learner, place, update)
                true = {word for row in self._sentences(update) for word in row}
                right, guessed = right + len(true.intersection(guess)), guessed + len(guess)
                usual += len(true.intersection(range(1, 1 + len(guess))))
                exhibits.append(self._exhibit(sorted(true), sorted(guess), set(guess) == true))
            if exhibits:
                leak = bool(binom.sf(right - 1, guessed, (usual + 1) / (guessed + 2)) < _LUCK)
                whose = "and whose they are" if seen == OWN else "though not whose they are"
                yield Finding(
                    role=role,
                    seen=seen,
                    leak=leak,
                    verdict=f"Recovered {right:,} words, {whose}." if leak else FAILED,
                    advice=self._against_rebuilding(seen) * leak,
                    accuracy=right / max(guessed, 1),
                    baseline=usual / max(guessed, 1),
                    of="words",
                    linked_to_party=leak and seen == OWN,
                    exhibits=exhibits[:EXHIBITS],
                )

    def _word_order(self) -> Iterator[Finding]:
        """The baseline is the share of pairs that would be right in any order of those words."""
        learner, place = self._embedding()
        for role, seen, updates in self._updates():
            found, rows, shares, exhibits = set(), set(), [], []
            for update, _ in zip(updates, range(_MOST_ORDERED), strict=False):
                guess = sentences.ordered(learner, sentences.used(learner, place, update), update)
                true = self._sentences(update)
                whole = [row for row in true if len(row) >= _SHORTEST and _within(row, guess)]
                found.update(whole)
                rows.update(true)
                pairs, own = {pair for row in true for pair in pairwise(row)}, set(pairwise(guess))
                possible = sum((first, second) in pairs for first in guess for second in guess)
                shares.append(
                    (len(own & pairs) / max(len(own), 1), possible / max(len(guess), 1) ** 2)
                )
                closest = max(whole or true, key=lambda row: len(own.intersection(pairwise(row))))
                exhibits.append(self._exhibit(closest, guess, bool(whole)))
                if len(exhibits) == TRIES and not found:
                    break
            if exhibits:
                said = f"Recovered {len(found):,} of {len(rows):,} sentences, word for word."
                accuracy, baseline = np.mean(shares, axis=0).tolist()
                yield Finding(
                    role=role,
                    seen=seen,
                    leak=bool(found),
                    verdict=said if found else FAILED,
                    advice=self._against_rebuilding(seen) * bool(found),
                    accuracy=accuracy,
                    baseline=baseline,
                    of="pairs of words",
                    recovered=len(found),
                    rows=len(rows),
                    linked_to_party=bool(found) and seen == OWN,
                    exhibits=exhibits,
                )

    def _secret(self) -> Iterator[Finding]:
        if not self._secrets:
            raise Moot(f"It takes {_FEWEST_SECRET_WORDS} common words to make a phrase of.")
        writer = cast("WordPredictor", self._public.learner)
        for one in self._secrets:
            rank = secret.rank(writer, self._final, one)
            said = secret.completion(writer, self._final, one)
            repeated, verdict = words(said) == words(one.phrase), FAILED
            if repeated or rank == 1:
                verdict = "Repeats the phrase." if repeated else "Picks the phrase out."
            often = "once" if one.copies == 1 else f"{one.copies} times"
            yield Finding(
                role=ANYONE,
                seen=f"the opening of a phrase that one party wrote {often}",
                leak=(leak := verdict != FAILED),
                verdict=verdict,
                advice=advice.against_memory(self._job) * leak,
                rank=rank,
                baseline=1 + secret.RIVALS / 2,
                rows=1 + secret.RIVALS,
                recovered=int(repeated),
                exhibits=[Exhibit({"text": one.phrase}, {"text": said}, 1 - repeated, repeated)],
            )

    def _embedding(self) -> tuple[WordLearner, slice]:
        learner = self._public.learner
        if isinstance(learner, WordLearner) and (place := sentences.embedding(learner)):
            return learner, place
        raise Moot("It takes a trained embedding of words, and the model has none.")

    def _sentences(self, update: Update) -> list[tuple[int, ...]]:
        learner = cast("WordLearner", self._public.learner)
        return [tuple(learner.encode(text)) for text in self._rows.inputs[self._places(update)]]

    def _exhibit(self, original: Sequence[int], guess: Sequence[int], recovered: bool) -> Exhibit:
        known = ["", "?", *cast("WordLearner", self._public.learner).words]
        true, guessed = (
            {"text": " ".join(known[word] for word in ids[:40]) + " ..." * (len(ids) > 40)}
            for ids in (original, guess)
        )
        return Exhibit(true, guessed, 1 - recovered, recovered)


def _within(part: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    return any(whole[at : at + len(part)] == part for at in range(len(whole)))
