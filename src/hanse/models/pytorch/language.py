"""Models that give the odds of each next token, and the built-in one over whole words."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hanse.core.arrays import Array, Doubles, Floats
from hanse.core.compact import Matrix
from hanse.core.errors import InputError
from hanse.core.words import words
from hanse.models.learner import Batch, Weights
from hanse.models.pytorch import row_gradients
from hanse.models.pytorch.modules import ModuleLearner

END, UNKNOWN, FIRST_WORD = 0, 1, 2
"""The ids of a model over words. `END` also begins a text."""

_PADDING = -1
_TOKENS_AT_ONCE = 512


class TextLearner(ModuleLearner):
    """Its inputs are texts. The module takes rows of ids, and gives logits at each place."""

    _max_gradient_norm = 1.0
    _start: int
    _end: int
    _no_words: Sequence[int]
    """Ids that are never offered, and that nobody is expected to guess."""

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def _logits(self, ids: Tensor, wanted: Tensor) -> Tensor:
        """A row for each place that is wanted."""

    def clipped(self, weights: Weights, batch: Batch, clip: float) -> Floats:
        self._write(weights)
        self._module.train()
        total = torch.zeros(self.sizes()[0], device=self._device)
        for text in batch[0]:
            gradient = self.gradient([self.encode(text)])
            if (length := gradient.norm()).isfinite():
                total += gradient * (clip / max(length.item() * (1 + 1e-5), clip))
        return total.numpy(force=True)

    def gradient(self, rows: Sequence[list[int]]) -> Tensor:
        """At the weights that it has, as one vector."""
        parts = torch.autograd.grad(self._loss(rows), self._parameters, materialize_grads=True)
        return torch.cat([part.ravel() for part in parts])

    def check_private(self, by_row: bool) -> None:
        row_gradients.check_layers(self._module, by_row)

    def predict(self, weights: Weights, inputs: Matrix) -> Floats:
        """The logits of the token after each text."""
        self._write(weights)
        return self._next([self.encode(text) for text in inputs[:]]).numpy(force=True)

    def assess(self, weights: Weights, inputs: Array) -> Doubles:
        self._write(weights)
        self._module.eval()
        rows, barred = [self.encode(text) for text in inputs], list(self._no_words)
        figures = np.zeros((len(rows), 5))
        for some in _by_length(rows):
            given, targets = self._shifted([rows[at] for at in some])
            truth = targets[wanted := targets != _PADDING]
            with torch.no_grad():
                logits = self._logits(given, wanted)
            losses = functional.cross_entropy(logits, truth, reduction="none")
            logits[:, barred] = -torch.inf
            offered = logits.topk(min(3, logits.shape[1])).indices
            hits = (offered == truth[:, None]) & ~torch.isin(
                offered, self._tensor(np.array(barred))
            )
            each = torch.ones_like(losses), losses, truth != self._end, hits[:, 0], hits.any(dim=1)
            owners = some[wanted.nonzero()[:, 0].numpy(force=True)]
            np.add.at(figures, owners, torch.stack(each, dim=1).numpy(force=True))
        return figures

    def _batch_loss(self, batch: Batch) -> Tensor:
        return self._loss([self.encode(text) for text in batch[0]])

    def _loss(self, rows: Sequence[list[int]]) -> Tensor:
        given, targets = self._shifted(rows)
        wanted = targets != _PADDING
        return functional.cross_entropy(self._logits(given, wanted), targets[wanted])

    def _next(self, rows: Sequence[list[int]]) -> Tensor:
        self._module.eval()
        parts, order = [], []
        for some in _by_length(rows):
            given, _ = self._shifted([rows[at] for at in some])
            last = np.arange(given.shape[1]) == np.array([[len(rows[at])] for at in some])
            with torch.no_grad():
                parts.append(self._logits(given, self._tensor(last)))
            order += some.tolist()
        return torch.cat(parts)[np.argsort(order)].float()

    def _shifted(self, rows: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        """What the model is given, and what it should answer. Padding comes last, where no
        earlier place can see it."""
        targets = np.full((len(rows), max(map(len, rows)) + 1), _PADDING)
        given = np.full_like(targets, self._end)
        given[:, 0] = self._start
        for at, row in enumerate(rows):
            given[at, 1 : len(row) + 1], targets[at, : len(row) + 1] = row, [*row, self._end]
        return self._tensor(given), self._tensor(targets)


class WordLearner(TextLearner):
    _start = _end = END
    _no_words = END, UNKNOWN

    def __init__(
        self, make: Callable[[], nn.Module], known: Sequence[str], seed: int, device: str = "cpu"
    ) -> None:
        self.words, self._ids = known, {word: at for at, word in enumerate(known, FIRST_WORD)}
        super().__init__(make, seed, device)

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words(text)]

    def suggest(self, weights: Weights, texts: Array, count: int) -> list[list[str]]:
        offers = []
        for at in range(0, len(texts), _TOKENS_AT_ONCE):
            logits = self.predict(weights, texts[at : at + _TOKENS_AT_ONCE])[:, FIRST_WORD:]
            best = torch.from_numpy(logits).topk(min(count, len(self.words))).indices
            offers += [[self.words[index] for index in row] for row in best.tolist()]
        return [words + [""] * (count - len(words)) for words in offers]

    def _logits(self, ids: Tensor, wanted: Tensor) -> Tensor:
        module = self._module
        logits: Tensor = module(ids, wanted) if isinstance(module, Lstm) else module(ids)[wanted]
        return logits

    def _try_out(self) -> None:
        size = len(self.words) + FIRST_WORD
        ids = torch.tensor([[END, UNKNOWN, END], [END, UNKNOWN, size - 1]])
        try:
            self._module.eval()
            with torch.no_grad():
                logits = self._module(ids)
        except Exception as error:
            raise InputError(f"The model fails on 2 rows of 3 word ids: {error}") from error
        if (found := tuple(getattr(logits, "shape", ()))) != (2, 3, size):
            raise InputError(f"For 2 rows of 3 word ids the model gives {found}, not {2, 3, size}.")
        if not torch.allclose(logits[0, :2], logits[1, :2], atol=1e-5):
            raise InputError("The model looks ahead at the word to guess. Make it causal.")


class Lstm(nn.Module):
    def __init__(self, size: int, embedding: int, hidden: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(size, embedding, _weight=torch.randn(size, embedding))
        self.lstm = nn.LSTM(embedding, hidden, batch_first=True)
        self.output = nn.Linear(hidden, size)
        with torch.no_grad():  # words come by rank, so Zipf's law is a good first guess
            self.output.bias.copy_(-(torch.arange(size) - FIRST_WORD).clamp(min=0).add(2).log())

    def forward(self, ids: Tensor, wanted: Tensor | None = None) -> Tensor:
        states, _ = self.lstm(self.embedding(ids))
        logits: Tensor = self.output(states if wanted is None else states[wanted])
        return logits


def _by_length(rows: Sequence[list[int]]) -> Iterator[Array]:
    """Groups of the rows that need little padding, and little memory."""
    order, start = np.argsort([-len(row) for row in rows], kind="stable"), 0
    while start < len(order):
        count = max(_TOKENS_AT_ONCE // (len(rows[order[start]]) + 1), 1)
        yield order[start : start + count]
        start += count
