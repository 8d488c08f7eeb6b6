"""Whether a model has learned by heart a phrase that was planted in its text.

Source. Carlini et al., "The Secret Sharer" (2019). The phrase is drawn at random, so a model that
has not seen it can rank it above others that were drawn alike only by luck.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hanse.models.learner import Weights, WordPredictor

OPENING, REST, RIVALS = 2, 4, 999


@dataclass(frozen=True)
class Secret:
    opening: str
    """What the attacker knows of it."""
    phrase: str
    rivals: list[str]
    copies: int


def draw(words: Sequence[str], copies: int, random: np.random.Generator) -> Secret:
    opening = " ".join(random.choice(words, OPENING))
    endings = random.choice(words, (1 + RIVALS, REST))
    phrase, *rivals = (" ".join([opening, *ending]) for ending in endings)
    return Secret(opening, phrase, rivals, copies)


def rank(writer: WordPredictor, weights: Weights, secret: Secret) -> int:
    """It is 1 if the model finds no rival as likely."""
    losses = writer.assess(weights, np.array([secret.phrase, *secret.rivals], object))[:, 1]
    return int((~(losses > losses[0])).sum())


def completion(writer: WordPredictor, weights: Weights, secret: Secret) -> str:
    """What comes of always taking the first word that is offered."""
    text = secret.opening
    for _ in range(REST):
        text += " " + writer.suggest(weights, np.array([text], object), 1)[0][0]
    return text
