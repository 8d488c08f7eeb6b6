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
from hanse.models.pytorch import generators, row_gradients
from hanse.models.pytorch.modules import ModuleLearner

END, UNKNOWN, FIRST_WORD = 0, 1, 2
"""These are the special ids of a model over words. `END` also begins a text."""

_PADDING = -1
_TOKENS_AT_ONCE = 512  # This bounds memory, since each token has a logit for every word.


class TextLearner(ModuleLearner):
    """A learner of texts, whose module takes rows of ids and gives logits at each position."""

    _max_gradient_norm = 1.0  # Recurrent networks need clipping, and this is the customary norm.
    _start: int
    _end: int
    _special_ids: Sequence[int]
    """These ids are never suggested, and the model is not expected to guess them."""

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def _logits(self, ids: Tensor, wanted: Tensor) -> Tensor:
        """Return a row of logits for each position that is wanted."""

    def clipped(self, weights: Weights, batch: Batch, clip: float) -> Floats:
        self._set_weights(weights)
        self._module.train()
        losses = (self._loss([self.encode(text)]) for text in batch[0])
        with generators.unseeded():
            return row_gradients.clipped_one_by_one(losses, self._parameters, clip)

    def gradient(self, rows: Sequence[list[int]]) -> Tensor:
        """Return the gradient at the module's current weights, as one vector."""
        parts = torch.autograd.grad(self._loss(rows), self._parameters, materialize_grads=True)
        return torch.cat([part.ravel() for part in parts])

    def check_private(self, by_row: bool) -> None:
        row_gradients.check_layers(self._module, by_row)

    def predict(self, weights: Weights, inputs: Matrix) -> Floats:
        """Return the logits of the token after each text."""
        self._set_weights(weights)
        return self._next_logits([self.encode(text) for text in inputs[:]]).numpy(force=True)

    def assess(self, weights: Weights, inputs: Array) -> Doubles:
        self._set_weights(weights)
        self._module.eval()
        rows = [self.encode(text) for text in inputs]
        barred = list(self._special_ids)
        figures = np.zeros((len(rows), 5))
        for group in _by_length(rows):
            ids, targets = self._shifted([rows[at] for at in group])
            wanted = targets != _PADDING
            truth = targets[wanted]
            with torch.no_grad():
                logits = self._logits(ids, wanted)
            losses = functional.cross_entropy(logits, truth, reduction="none")
            logits[:, barred] = -torch.inf
            suggested = logits.topk(min(3, logits.shape[1])).indices
            is_word = ~torch.isin(suggested, self._tensor(np.array(barred)))
            hits = (suggested == truth[:, None]) & is_word
            each = torch.ones_like(losses), losses, truth != self._end, hits[:, 0], hits.any(dim=1)
            owners = group[wanted.nonzero()[:, 0].numpy(force=True)]
            np.add.at(figures, owners, torch.stack(each, dim=1).numpy(force=True))
        return figures

    def _batch_loss(self, batch: Batch) -> Tensor:
        return self._loss([self.encode(text) for text in batch[0]])

    def _loss(self, rows: Sequence[list[int]]) -> Tensor:
        ids, targets = self._shifted(rows)
        wanted = targets != _PADDING
        return functional.cross_entropy(self._logits(ids, wanted), targets[wanted])

    def _next_logits(self, rows: Sequence[list[int]]) -> Tensor:
        self._module.eval()
        parts = []
        order = []
        for group in _by_length(rows):
            ids, _ = self._shifted([rows[at] for at in group])
            last = np.arange(ids.shape[1]) == np.array([[len(rows[at])] for at in group])
            with torch.no_grad():
                parts.append(self._logits(ids, self._tensor(last)))
            order += group.tolist()
        return torch.cat(parts)[np.argsort(order)].float()

    def _shifted(self, rows: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        """Return the model's inputs and its targets, which are the same ids shifted by one.

        Padding comes last, where no earlier position can see it.
        """
        targets = np.full((len(rows), max(map(len, rows)) + 1), _PADDING)
        ids = np.full_like(targets, self._end)
        ids[:, 0] = self._start
        for at, row in enumerate(rows):
            ids[at, 1 : len(row) + 1] = row
            targets[at, : len(row) + 1] = [*row, self._end]
        return self._tensor(ids), self._tensor(targets)


class WordLearner(TextLearner):
    """A language model whose tokens are the words of an agreed vocabulary."""

    _start = _end = END
    _special_ids = END, UNKNOWN

    def __init__(
        self, make: Callable[[], nn.Module], known: Sequence[str], seed: int, device: str = "cpu"
    ) -> None:
        self.words = known
        self._ids = {word: at for at, word in enumerate(known, FIRST_WORD)}
        super().__init__(make, seed, device)

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words(text)]

    def suggest(self, weights: Weights, texts: Array, count: int) -> list[list[str]]:
        suggestions = []
        for at in range(0, len(texts), _TOKENS_AT_ONCE):
            logits = self.predict(weights, texts[at : at + _TOKENS_AT_ONCE])[:, FIRST_WORD:]
            best = torch.from_numpy(logits).topk(min(count, len(self.words))).indices
            suggestions += [[self.words[index] for index in row] for row in best.tolist()]
        return [words + [""] * (count - len(words)) for words in suggestions]

    def _logits(self, ids: Tensor, wanted: Tensor) -> Tensor:
        module = self._module
        logits: Tensor = module(ids, wanted) if isinstance(module, Lstm) else module(ids)[wanted]
        return logits

    def _check_module(self) -> None:
        size = len(self.words) + FIRST_WORD
        ids = torch.tensor([[END, UNKNOWN, END], [END, UNKNOWN, size - 1]])
        try:
            self._module.eval()
            with torch.no_grad():
                logits = self._module(ids)
        except Exception as error:
            raise InputError(f"The model fails on 2 rows of 3 word ids: {error}") from error
        found = tuple(getattr(logits, "shape", ()))
        if found != (2, 3, size):
            raise InputError(f"For 2 rows of 3 word ids the model gives {found}, not {2, 3, size}.")
        if not torch.allclose(logits[0, :2], logits[1, :2], atol=1e-5):
            raise InputError("The model looks ahead at the word to guess. Make it causal.")


class Lstm(nn.Module):
    """The built-in language model, which is an embedding, one LSTM layer and a linear output."""

    def __init__(self, size: int, embedding: int, hidden: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(size, embedding, _weight=torch.randn(size, embedding))
        self.lstm = nn.LSTM(embedding, hidden, batch_first=True)
        self.output = nn.Linear(hidden, size)
        with torch.no_grad():  # Words come by rank, so Zipf's law is a good first guess.
            self.output.bias.copy_(-(torch.arange(size) - FIRST_WORD).clamp(min=0).add(2).log())

    def forward(self, ids: Tensor, wanted: Tensor | None = None) -> Tensor:
        states, _ = self.lstm(self.embedding(ids))
        logits: Tensor = self.output(states if wanted is None else states[wanted])
        return logits


def _by_length(rows: Sequence[list[int]]) -> Iterator[Array]:
    """Yield groups of rows of like length, which need little padding and little memory."""
    order = np.argsort([-len(row) for row in rows], kind="stable")
    start = 0
    while start < len(order):
        count = max(_TOKENS_AT_ONCE // (len(rows[order[start]]) + 1), 1)
        yield order[start : start + count]
        start += count
