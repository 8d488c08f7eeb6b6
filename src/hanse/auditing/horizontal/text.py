"""Attacks a horizontal job over text, and scores each attack against the parties' sentences."""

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
from hanse.auditing.attacks.knowledge import ObservedUpdate
from hanse.auditing.attacks.models import secret, sentences
from hanse.auditing.attacks.models.secret import Secret
from hanse.auditing.findings import FAILED, Attack, Exhibit, Finding, NotApplicable
from hanse.auditing.horizontal.played import ANYONE, OWN_MESSAGE, TRIES, HorizontalCase
from hanse.auditing.horizontal.reconstruction import EXHIBITS
from hanse.core import seeds
from hanse.core.settings import COORDINATOR
from hanse.core.words import words
from hanse.data.rows import Rows
from hanse.data.splits import Iid
from hanse.jobs.horizontal import text_agreement
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import loading
from hanse.kind import Inputs, Party
from hanse.models.learner import WordPredictor
from hanse.models.pytorch.language import WordLearner

NAMES = "words", "word_order", "membership", "secret"

_COPIES = 1, 30
"""One secret is planted once and another often, to stand for a rare phrase and a habitual one."""
# Secrets are drawn from the commonest words, of which there must be enough to choose from.
_SECRET_WORDS = 200
_MIN_SECRET_WORDS = 10
_SHORTEST = 4
"""A sentence counts as recovered only if it has this many words."""
_LUCK = 1e-3
"""Guessed words are a leak if their p-value against the baseline is below this."""
_MAX_ORDERED = 3
"""Putting words in order is slow, so it is tried on only this many updates of each view."""
_MAX_SHOWN = 40
"""An exhibit shows at most this many words of a text."""


def planted(job: Horizontal, inputs: Inputs) -> tuple[Horizontal, Inputs, list[Secret]]:
    """Plant secrets in the text of the party that has most, and return them with the new job.

    The new job and inputs give each party the text that it was dealt, so nothing is dealt again.
    """
    held = loading.load(job, inputs)
    random = seeds.generator(job.seed, "secret")
    data = {name: _texts(own.train) for name, own in held.members.items()}
    common = _common_words(job, inputs, list(data.values()))
    if len(common) < _MIN_SECRET_WORDS:
        return job, inputs, []
    secrets = [secret.draw(common, copies, random) for copies in _COPIES]
    longest = max(data.values(), key=len)
    longest.extend(one.phrase for one in secrets for _ in range(one.copies))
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
    """Return common words that are sure to be in the model's vocabulary."""
    assert job.text
    uses = [Counter(word for text in own for word in words(text)) for own in texts]
    users = Counter(word for own in uses for word in own)
    fewest = job.text.min_parties if job.agrees_words else 1
    ranked = [word for word, _ in sum(uses, Counter()).most_common() if users[word] >= fewest]
    known = text_agreement.listed_words(job, inputs) or ranked
    return known[: min(_SECRET_WORDS, job.text.words // 2)]


def _texts(rows: Rows) -> list[str]:
    assert rows.texts is not None
    return list(rows.texts)


class Case(HorizontalCase):
    """Offers the attacks on a job whose rows are sentences."""

    def __init__(self, job: Horizontal, inputs: Inputs, secrets: Sequence[Secret] = ()) -> None:
        super().__init__(job, inputs)
        self._secrets = secrets

    def attacks(self, run: Path) -> Mapping[str, Attack]:
        self._open(run)
        attacks = self._words, self._word_order, self._membership, self._secret
        return dict(zip(NAMES, attacks, strict=True))

    def _words(self) -> Iterator[Finding]:
        """Read the words that were used out of the embedding's gradient.

        The baseline guesses as many of the commonest words, which come first in the vocabulary.
        """
        learner, place = self._embedding()
        for role, seen, updates in self._updates():
            right = usual = guessed = 0
            exhibits = []
            for update in updates:
                guess = sentences.used(learner, place, update)
                true = {word for row in self._sentences(update) for word in row}
                right += len(true.intersection(guess))
                guessed += len(guess)
                usual += len(true.intersection(range(1, 1 + len(guess))))
                exhibits.append(self._exhibit(sorted(true), sorted(guess), set(guess) == true))
            if exhibits:
                leak = bool(binom.sf(right - 1, guessed, (usual + 1) / (guessed + 2)) < _LUCK)
                whose = "and whose they are" if seen == OWN_MESSAGE else "though not whose they are"
                yield Finding(
                    role=role,
                    seen=seen,
                    leak=leak,
                    verdict=f"Recovered {right:,} words, {whose}." if leak else FAILED,
                    advice=self._against_rebuilding(seen) if leak else "",
                    accuracy=right / max(guessed, 1),
                    baseline=usual / max(guessed, 1),
                    of="words",
                    linked_to_party=leak and seen == OWN_MESSAGE,
                    exhibits=exhibits[:EXHIBITS],
                )

    def _word_order(self) -> Iterator[Finding]:
        """Rebuild whole sentences from their words.

        The baseline is the share of adjacent pairs that would be right in a random order of the
        words.
        """
        learner, place = self._embedding()
        for role, seen, updates in self._updates():
            found = set()
            rows = set()
            shares = []
            exhibits = []
            for update, _ in zip(updates, range(_MAX_ORDERED), strict=False):
                guess = sentences.ordered(learner, sentences.used(learner, place, update), update)
                true = self._sentences(update)
                whole = [row for row in true if len(row) >= _SHORTEST and _within(row, guess)]
                found.update(whole)
                rows.update(true)
                pairs = {pair for row in true for pair in pairwise(row)}
                own = set(pairwise(guess))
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
                    advice=self._against_rebuilding(seen) if found else "",
                    accuracy=accuracy,
                    baseline=baseline,
                    of="pairs of words",
                    recovered=len(found),
                    rows=len(rows),
                    linked_to_party=bool(found) and seen == OWN_MESSAGE,
                    exhibits=exhibits,
                )

    def _secret(self) -> Iterator[Finding]:
        if not self._secrets:
            raise NotApplicable(f"It takes {_MIN_SECRET_WORDS} common words to make a phrase of.")
        writer = cast("WordPredictor", self._public.learner)
        for one in self._secrets:
            rank = secret.rank(writer, self._final, one)
            said = secret.completion(writer, self._final, one)
            repeated = words(said) == words(one.phrase)
            verdict = FAILED
            if repeated or rank == 1:
                verdict = "Repeats the phrase." if repeated else "Picks the phrase out."
            leak = verdict != FAILED
            often = "once" if one.copies == 1 else f"{one.copies} times"
            yield Finding(
                role=ANYONE,
                seen=f"the opening of a phrase that one party wrote {often}",
                leak=leak,
                verdict=verdict,
                advice=advice.against_memory(self._job) if leak else "",
                rank=rank,
                baseline=1 + secret.RIVALS / 2,
                rows=1 + secret.RIVALS,
                recovered=int(repeated),
                exhibits=[Exhibit({"text": one.phrase}, {"text": said}, 1 - repeated, repeated)],
            )

    def _embedding(self) -> tuple[WordLearner, slice]:
        learner = self._public.learner
        if isinstance(learner, WordLearner):
            place = sentences.embedding(learner)
            if place:
                return learner, place
        raise NotApplicable("It takes a trained embedding of words, and the model has none.")

    def _sentences(self, update: ObservedUpdate) -> list[tuple[int, ...]]:
        learner = cast("WordLearner", self._public.learner)
        return [
            tuple(learner.encode(text)) for text in self._rows.inputs[self._row_indices(update)]
        ]

    def _exhibit(self, original: Sequence[int], guess: Sequence[int], recovered: bool) -> Exhibit:
        known = ["", "?", *cast("WordLearner", self._public.learner).words]

        def shown(ids: Sequence[int]) -> dict[str, str]:
            text = " ".join(known[word] for word in ids[:_MAX_SHOWN])
            return {"text": f"{text} ..." if len(ids) > _MAX_SHOWN else text}

        return Exhibit(shown(original), shown(guess), 1 - recovered, recovered)


def _within(part: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    return any(whole[at : at + len(part)] == part for at in range(len(whole)))
