"""A pretrained network as a backbone, which turns each image or text into one vector of features.

A backbone always runs as in evaluation. So it has no dropout, and BatchNorm keeps the statistics of
pretraining: those of one party's skewed rows would not suit the others, and would mix its rows.
"""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import peft
import torch
import transformers
from torch import Tensor, nn

from hanse.core.arrays import Array
from hanse.core.errors import InputError, listing
from hanse.models.catalogue import Pretrained
from hanse.models.pytorch.bases import Base

_POOLER = "pooler."
"""A backbone pools by the mean, so a base's own pooler is never used, and may be missing."""
_LENGTH_RATIO = 1.5  # Texts are run together if their lengths are within this factor.


_SPELLINGS = "the", "THE", "th\u00e9"


class Backbone(nn.Module):
    """A base, of which only the parts that the job tunes have gradients."""

    main_input: str
    takes: str

    def __init__(self, model: Pretrained, base: Base) -> None:
        super().__init__()
        with _without_load_report():
            network, missing = base.network(transformers.AutoModel)
        if network.main_input_name != self.main_input:
            raise InputError(
                f"The data holds {self.takes}, and model.base {base.name!r} is no model of "
                f"{self.takes}. Choose another base, or name the column to learn from as "
                "data.image or text.column."
            )
        if lacking := sorted(name for name in missing if not name.startswith(_POOLER)):
            raise InputError(f"model.base {base.name!r} has no weights for {listing(lacking)}.")
        self.network: Any = network.eval()
        self._digest = hashlib.sha256()
        for name, tensor in sorted(network.state_dict().items()):
            if not name.startswith(_POOLER):
                self._digest.update(np.ascontiguousarray(tensor.numpy()).data)
        _choose_tuned(network, model)

    def digest(self) -> bytes:
        """Give the hash of the base as it was loaded, with its way of preparing inputs."""
        return self._digest.digest()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


class ImageBackbone(Backbone):
    """This takes images whose brightness is from 0 to 1, and averages over their positions."""

    main_input = "pixel_values"
    takes = "images"

    mean: Tensor
    deviation: Tensor

    def __init__(self, model: Pretrained, base: Base) -> None:
        super().__init__(model, base)
        for name, values in zip(("mean", "deviation"), base.pixel_scales(), strict=True):
            self.register_buffer(name, values.float().reshape(-1, 1, 1), persistent=False)
            self._digest.update(repr(values.tolist()).encode())
        self.network.to(memory_format=torch.channels_last)  # Convolutions are quicker so.
        # A vision transformer takes another size than its own only if it is asked to.
        can_resize = (
            "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        )
        self._options = {"interpolate_pos_encoding": True} if can_resize else {}

    def forward(self, images: Array) -> Tensor:
        pixels = torch.tensor(images, device=self.mean.device)
        pixels = (pixels - self.mean) / self.deviation  # A single channel becomes three here.
        states: Tensor = self.network(pixels, **self._options).last_hidden_state
        return states.mean(dim=(2, 3) if states.dim() == 4 else 1)


class TextBackbone(Backbone):
    """This takes texts, and averages over the tokens of each."""

    main_input = "input_ids"
    takes = "text"

    def __init__(self, model: Pretrained, base: Base) -> None:
        super().__init__(model, base)
        self._tokenizer = base.tokenizer()
        vocabulary = self._tokenizer.get_vocab()
        if len(vocabulary) <= len(self._tokenizer.all_special_ids):
            raise InputError(f"model.base {base.name!r} has no tokenizer. Save one in its folder.")
        self._digest.update(ascii(sorted(vocabulary.items())).encode())
        # With the same vocabulary, tokenizers still differ in whether they fold case and accents.
        plain, *others = self._tokenizer(list(_SPELLINGS)).input_ids
        self._digest.update(bytes(at for at, ids in enumerate(others) if ids == plain))
        positions = getattr(self.network.config, "max_position_embeddings", model.tokens)
        self._most_tokens = min(model.tokens, positions, self._tokenizer.model_max_length)
        self._padding = self._tokenizer.pad_token_id or 0

    def forward(self, texts: Array) -> Tensor:
        """Run the texts in groups of like length, since padding costs as much as text does."""
        encoded = self._tokenizer(
            texts.tolist(), truncation=True, max_length=self._most_tokens, split_special_tokens=True
        )
        rows = [ids or [self._padding] for ids in encoded.input_ids]
        bands = np.floor(np.log(list(map(len, rows))) / np.log(_LENGTH_RATIO))
        groups = [np.flatnonzero(bands == band) for band in np.unique(bands)]
        features = torch.cat([self._pooled([rows[at] for at in group]) for group in groups])
        return features[np.concatenate(groups).argsort()]

    def _pooled(self, rows: list[list[int]]) -> Tensor:
        device = self.network.device
        width = max(map(len, rows))
        padded = [[*ids, *[self._padding] * (width - len(ids))] for ids in rows]
        lengths = torch.tensor([[len(ids)] for ids in rows], device=device)
        is_token = torch.arange(width, device=device) < lengths
        outputs = self.network(torch.tensor(padded, device=device), attention_mask=is_token.long())
        states: Tensor = outputs.last_hidden_state
        return (states * is_token[..., None]).sum(dim=1) / lengths


def _choose_tuned(network: nn.Module, model: Pretrained) -> None:
    """Freeze the network, and then thaw the weights that are tuned or put adapters beside them."""
    network.requires_grad_(False)
    if model.last_blocks == 0:
        return
    layers = [pair for pair in network.named_modules() if not pair[0].startswith(_POOLER)]
    blocks = list(_blocks(network))
    if model.last_blocks and model.last_blocks > len(blocks):
        raise InputError(
            f"model.last_blocks is {model.last_blocks}, and {model.base!r} has {len(blocks)} "
            "blocks. Lower it, or remove it to tune the whole model."
        )
    if model.last_blocks:
        first = [layer for _, layer in layers].index(blocks[-model.last_blocks])
        layers = layers[first:]
    if model.has_adapters:
        _add_adapters(network, model, dict(layers))
        return
    for _, layer in layers:
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_()


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Yield what the outermost lists hold: a transformer's layers, or a ResNet's stages."""
    for child in module.children():
        yield from child if isinstance(child, nn.ModuleList) else _blocks(child)


def _add_adapters(network: Any, model: Pretrained, layers: dict[str, nn.Module]) -> None:
    """Add LoRA (Hu et al., 2021) to the dense layers and the convolutions that are not grouped."""
    names = [
        name
        for name, layer in layers.items()
        if isinstance(layer, nn.Linear | nn.Conv2d | transformers.Conv1D)
        and getattr(layer, "groups", 1) == 1
    ]
    if model.targets:
        named = {one: [n for n in names if f".{n}".endswith(f".{one}")] for one in model.targets}
        if absent := [target for target, found in named.items() if not found]:
            endings = sorted({name.rpartition(".")[2] for name in names})
            raise InputError(
                f"model.targets names {listing(absent)}. The layers of {model.base!r} that can "
                f"take adapters end in {listing(endings)}."
            )
        names = [name for found in named.values() for name in found]
    settings: dict[str, Any] = {"r": model.rank, "lora_alpha": model.alpha, "target_modules": names}
    is_transposed = any(isinstance(layers[name], transformers.Conv1D) for name in names)
    peft.inject_adapter_in_model(peft.LoraConfig(fan_in_fan_out=is_transposed, **settings), network)


@contextmanager
def _without_load_report() -> Iterator[None]:
    """Keep transformers from listing the old head's weights, which a backbone has no use for."""
    logging: Any = transformers.utils.logging
    before = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(before)
