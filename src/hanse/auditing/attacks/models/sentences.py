"""Reads the words of a text out of an update, and puts them in order.

Sources. Melis et al., "Exploiting Unintended Feature Leakage in Collaborative Learning" (2019): an
embedding has a gradient only in the rows of the words that were used. Balunovic et al., "LAMP"
(2022), find their order by moving words about until the gradient is the one that was sent.
"""

from collections.abc import Iterator
from functools import cache
from itertools import accumulate, permutations

import numpy as np
import torch
from torch import nn

from hanse.auditing.attacks.knowledge import ObservedUpdate
from hanse.models.pytorch.language import END, FIRST_WORD, WordLearner

# To bound the time, at most MAX_WORDS are put in order, with about _MAX_TRIED gradients.
MAX_WORDS = 24
_MAX_TRIED = 1000
# These two are cosine distances. A sentence is altered only while it lies between them.
_CLOSE = 1e-5
_HOPELESS = 0.9

Sentence = tuple[int, ...]


def embedding(learner: WordLearner) -> slice | None:
    """Locate the trained embedding of words among the parameters, if there is one."""
    module = learner.opened(learner.initial())
    trained = [one for one in module.parameters() if one.requires_grad]
    tables = {
        id(layer.weight)
        for layer in module.modules()
        if isinstance(layer, nn.Embedding) and len(layer.weight) == len(learner.words) + FIRST_WORD
    }
    for one, end in zip(trained, accumulate(map(torch.numel, trained)), strict=True):
        if id(one) in tables:
            return slice(end - one.numel(), end)
    return None


def used(learner: WordLearner, place: slice, update: ObservedUpdate) -> list[int]:
    """Return the words that an update used, those with the largest gradient first.

    They are the words above the widest gap in the norms of the embedding's gradient. Below it there
    is only rounding, or the little that an output layer adds to an embedding that it shares.
    """
    rows = update.gradient[place].reshape(len(learner.words) + FIRST_WORD, -1)
    lengths = np.linalg.norm(np.nan_to_num(rows).astype(np.float64), axis=1)
    order = np.argsort(-lengths, kind="stable")
    heights = np.log(lengths[order] + 1e-7 * lengths.max() + 1e-300)
    return [word for word in order[: np.diff(heights).argmin() + 1].tolist() if word != END]


def ordered(learner: WordLearner, words: list[int], update: ObservedUpdate) -> Sentence:
    """Grow a sentence from its end by whichever word fits best, then alter it while that helps."""
    learner.opened(update.start).eval()
    words = words[:MAX_WORDS]
    sent = torch.tensor(update.gradient).nan_to_num()
    sent /= sent.norm().clamp(min=1e-30)

    @cache
    def miss(sentence: Sentence) -> float:
        gradient = learner.gradient([list(sentence)])
        return 1 - float(gradient @ sent / gradient.norm())

    best: Sentence = ()
    while left := [word for word in words if word not in best]:
        best = min(((word, *best) for word in left), key=miss)
    while _CLOSE < miss(best) < _HOPELESS and miss.cache_info().misses < _MAX_TRIED:
        tried = (min(some, key=miss, default=best) for some in _neighbours(best, words))
        better = next((one for one in tried if miss(one) < miss(best) - _CLOSE), None)
        if not better:
            break
        best = better
    return best


def _neighbours(sentence: Sentence, words: list[int]) -> Iterator[list[Sentence]]:
    """Yield three sets of edits: a word moved or removed, a run moved, and a word added."""
    places = range(len(sentence) + 1)

    def moved(length: int) -> Iterator[Sentence]:
        for start, to in permutations(places[: max(len(places) - length, 0)], 2):
            rest = sentence[:start] + sentence[start + length :]
            yield rest[:to] + sentence[start : start + length] + rest[to:]

    yield [*moved(1), *(sentence[:at] + sentence[at + 1 :] for at in places[:-1])]
    yield [*moved(2), *moved(3), *moved(4)]
    yield [(*sentence[:at], word, *sentence[at:]) for word in words for at in places]
