"""A pretrained language model that stays as it is, with low-rank adapters to train.

Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models" (2021), through peft.
"""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import peft
import safetensors.numpy
import torch
import transformers
from torch import Tensor, nn

from hanse.core import storage
from hanse.core.arrays import Array
from hanse.core.errors import InputError
from hanse.models.catalogue import Lora, Permit
from hanse.models.learner import Problem, Weights
from hanse.models.pytorch.bases import Base
from hanse.models.pytorch.language import TextLearner

# These bound the search for a next word. Of the `_RANKED` likeliest tokens, `_TRIED` that begin a
# word are each followed to a length of up to `_MOST_PIECES` tokens.
_RANKED = 200
_TRIED = 12
_MOST_PIECES = 6


class AdapterLearner(TextLearner):
    """A pretrained model with its own tokenizer. Only the adapters are trained, sent and saved."""

    def __init__(self, model: Lora, problem: Problem, seed: int, permit: Permit) -> None:
        base = Base(model.base, permit)
        self._tokenizer = base.tokenizer()
        if self._tokenizer.eos_token_id is None:
            raise InputError(f"The tokenizer of {model.base!r} has no token for the end of a text.")
        self._end = self._tokenizer.eos_token_id
        self._special_ids = self._tokenizer.all_special_ids
        own_start = self._tokenizer.bos_token_id if problem.start_token else None
        self._start = self._end if own_start is None else own_start
        super().__init__(partial(_adapted, model, base), seed, permit.device)

    def encode(self, text: str) -> list[int]:
        ids = self._tokenizer(text, add_special_tokens=False, split_special_tokens=True)
        return list(ids.input_ids[-self._context :])

    def suggest(self, weights: Weights, texts: Array, count: int) -> list[list[str]]:
        self._set_weights(weights)
        return [[*self._words_after(self.encode(text)), *[""] * count][:count] for text in texts]

    def _words_after(self, ids: list[int]) -> list[str]:
        """A token may be part of a word, so each likely first one is followed to its word's end."""
        ids = ids[_MOST_PIECES - self._context :]
        before = len(self._tokenizer.decode(ids))

        def added(more: list[int]) -> str:
            return str(self._tokenizer.decode(ids + more)[before:])

        def is_word(more: list[int]) -> bool:
            text = added(more)
            apart = text[:1].isspace() or not ids
            return apart and text.lstrip().replace("'", "").isalnum()

        ranked = self._next_logits([ids])[0].argsort(descending=True)[:_RANKED].tolist()
        growing = [[token] for token in ranked if is_word([token])][:_TRIED]
        ends = list(growing)
        for _ in range(_MOST_PIECES - 1):
            if not growing:
                break
            tokens = self._next_logits([ids + end for end in growing]).argmax(1).tolist()
            for end, token in zip(list(growing), tokens, strict=True):
                if is_word([*end, token]):
                    end.append(token)
                else:
                    growing.remove(end)
        return list(dict.fromkeys(added(end).strip() for end in ends))

    def _logits(self, ids: Tensor, wanted: Tensor) -> Tensor:
        everywhere = torch.ones_like(ids)
        logits: Tensor = self._module(ids, attention_mask=everywhere, use_cache=False).logits
        return logits[wanted]

    def _check_module(self) -> None:
        config = self._module.config
        self._context = getattr(config, "max_position_embeddings", 2048) - 1

    def _state(self) -> dict[str, Tensor]:
        state: dict[str, Tensor] = peft.get_peft_model_state_dict(
            self._module, save_embedding_layers=False
        )
        return state

    def _load(self, state: dict[str, Tensor]) -> None:
        if state.keys() != self._state().keys():
            raise ValueError("its adapters are of other layers")
        peft.set_peft_model_state_dict(self._module, state)


def write(folder: Path, model: Lora, tensors: storage.Tensors) -> None:
    """Write the adapters into a folder that `peft.PeftModel.from_pretrained` can read."""
    config = {"peft_type": "LORA", "base_model_name_or_path": model.base, **_settings(model)}
    storage.make_folder(folder)
    storage.write(folder / "adapter_config.json", msgspec.json.format(msgspec.json.encode(config)))
    storage.write(folder / "adapter_model.safetensors", safetensors.numpy.save(dict(tensors)))


def _settings(model: Lora) -> dict[str, Any]:
    return {
        "task_type": "CAUSAL_LM",
        "r": model.rank,
        "lora_alpha": model.alpha,
        "target_modules": list(model.targets) or None,
    }


def _adapted(model: Lora, base: Base) -> nn.Module:
    network, _ = base.network(transformers.AutoModelForCausalLM)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft corrects this itself.
            return peft.get_peft_model(network, peft.LoraConfig(**_settings(model)))
    except ValueError as error:
        raise InputError(f"Set model.targets to layers of {model.base!r}: {error}") from None
