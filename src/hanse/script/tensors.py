"""A script's model as named tensors, whether it is a PyTorch module or a dict or list of arrays."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from hanse.core.arrays import Array
from hanse.core.errors import InputError
from hanse.script.link import Role, ScriptLink, TensorLayout

RUNNING_STATISTICS = "running_mean", "running_var"
"""PyTorch ends the names of BatchNorm's buffers in these."""

_LARGEST_BUFFER = 2**14
"""A buffer's value costs twelve times a parameter's, so a larger buffer travels as a parameter."""
_TRAVELS_AS: dict[Role, type[np.floating]] = {"parameter": np.float32, "buffer": np.float64}
_FLOATS = "float16", "bfloat16", "float32", "float64"
_INTEGERS = "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"
DTYPES = (*_FLOATS, *_INTEGERS, "bool")


class ModelTensors:
    """Reads and writes a model's tensors, in the order of their names.

    They are looked up anew each time, since a trainer may move or replace them between rounds.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._is_module = hasattr(model, "named_parameters")
        if not (self._is_module or isinstance(model, Mapping | list)):
            raise InputError(
                "hanse.rounds takes a PyTorch module, or a dict or list of arrays, and was given "
                f"a {type(model).__name__}."
            )
        self.entries = list(self._describe())
        if not any(entry["role"] == "parameter" for entry in self.entries):
            raise InputError("The model has no parameter to train.")

    def send(self, link: ScriptLink) -> None:
        tensors = self._current()
        for entry, dtype in self._travelling():
            link.send_values(_as_array(tensors[entry["name"]], dtype))

    def receive(self, link: ScriptLink) -> None:
        """Overwrite the tensors in place, so that an optimiser keeps its hold on them."""
        tensors = self._current()
        for entry, dtype in self._travelling():
            name, shape = entry["name"], entry["shape"]
            values = link.receive_values(prod(shape), dtype).reshape(shape)
            if entry["dtype"] in _INTEGERS:
                np.rint(values, out=values)
            tensor = tensors[name]
            if _is_torch(tensor):
                tensor.detach().copy_(sys.modules["torch"].from_numpy(values))
            elif isinstance(tensor, np.ndarray) and tensor.flags.writeable:
                tensor[...] = values
            else:
                key = int(name) if isinstance(self._model, list) else name
                self._model[key] = values.astype(entry["dtype"])

    def content(self, name: str) -> bytes:
        return _bytes_of(self._current()[name])

    def check_unchanged(self) -> None:
        """Refuse a model that has changed in a way that no other party would hear of."""
        tensors = self._current()
        if changed := tensors.keys() ^ {entry["name"] for entry in self.entries}:
            raise InputError(f"The model has gained or lost the tensor {min(changed)!r}.")
        for entry in self.entries:
            name = entry["name"]
            tensor = tensors[name]
            if list(np.shape(tensor)) != entry["shape"]:
                raise InputError(f"The tensor {name!r} has changed its shape.")
            if entry["role"] != "fixed":
                continue
            # Frozen parameters may be far too large to hash in every round.
            if _is_parameter(tensor):
                is_trained = tensor.requires_grad
            else:
                is_trained = _hash(tensor) != entry["identity"]
            if is_trained:
                raise InputError(
                    f"The tensor {name!r} was frozen or could not be averaged when the rounds "
                    "began, and is now trained. Unfreeze it before hanse.rounds, or pass a dict "
                    "of the tensors to share."
                )

    def _current(self) -> dict[str, Any]:
        model = self._model
        if self._is_module:
            return dict(model.state_dict(keep_vars=True))
        if isinstance(model, list):
            return {str(place): tensor for place, tensor in enumerate(model)}
        if strangers := [key for key in model if not isinstance(key, str)]:
            raise InputError(f"The names of the arrays must be text, and one is {strangers[0]!r}.")
        return dict(model)

    def _travelling(self) -> Iterator[tuple[TensorLayout, type[np.floating]]]:
        for role, dtype in _TRAVELS_AS.items():
            yield from ((entry, dtype) for entry in self.entries if entry["role"] == role)

    def _describe(self) -> Iterator[TensorLayout]:
        tensors = self._current()
        statistics = _running_statistics(self._model, tensors)
        first_names: dict[int, str] = {}
        for name, tensor in sorted(tensors.items()):
            dtype = _dtype_of(tensor)
            if dtype not in DTYPES:
                raise InputError(
                    f"{name!r} holds values of type {dtype}, which cannot be averaged. Pass "
                    "hanse.rounds a dict of the other tensors."
                )
            # Equal Python numbers may be one object, and are not tied for that.
            first_name = first_names.setdefault(id(tensor), name) if _is_torch(tensor) else name
            role = "tied" if first_name != name else self._role(tensor, name in statistics)
            identity = ""
            if role == "tied":
                identity = first_name
            elif role == "fixed":
                identity = _hash(tensor)
            shape = list(np.shape(tensor))
            yield TensorLayout(name=name, dtype=dtype, shape=shape, role=role, identity=identity)

    def _role(self, tensor: Any, is_statistic: bool) -> Role:
        dtype = _dtype_of(tensor)
        if _is_parameter(tensor):
            return "parameter" if tensor.requires_grad else "fixed"
        if dtype in _INTEGERS:
            is_counter = prod(np.shape(tensor)) <= _LARGEST_BUFFER
            return "buffer" if is_counter else "fixed"
        if dtype == "bool" or np.isinf(_as_array(tensor, np.float32)).any():
            return "fixed"
        is_small = prod(np.shape(tensor)) <= _LARGEST_BUFFER
        return "buffer" if is_statistic or (self._is_module and is_small) else "parameter"


def _running_statistics(model: Any, tensors: dict[str, Any]) -> set[str]:
    """Name BatchNorm's running means and variances.

    A list has no names. If it is a state dict's values, they are the two vectors before a counter.
    """
    if not isinstance(model, list):
        return {name for name in tensors if name.endswith(RUNNING_STATISTICS)}
    found = set()
    for place in range(2, len(model)):
        mean, variance, counter = model[place - 2 : place + 1]
        is_counter = np.shape(counter) == () and _dtype_of(counter) in _INTEGERS
        if is_counter and len(np.shape(mean)) == 1 and np.shape(mean) == np.shape(variance):
            found |= {str(place - 2), str(place - 1)}
    return found


def _is_torch(tensor: Any) -> bool:
    return "torch" in sys.modules and isinstance(tensor, sys.modules["torch"].Tensor)


def _is_parameter(tensor: Any) -> bool:
    return _is_torch(tensor) and isinstance(tensor, sys.modules["torch"].nn.Parameter)


def _dtype_of(tensor: Any) -> str:
    dtype = tensor.dtype if hasattr(tensor, "dtype") else np.asarray(tensor).dtype
    return str(dtype).removeprefix("torch.")


def _as_array(tensor: Any, dtype: type[np.floating]) -> Array:
    """Give a tensor's values in that type, with no copy if it is such an array already."""
    if _is_torch(tensor):
        tensor = tensor.detach().cpu().to(getattr(sys.modules["torch"], dtype.__name__)).numpy()
    return np.asarray(tensor, dtype)


def _bytes_of(tensor: Any) -> bytes:
    if _is_torch(tensor):  # NumPy has no bfloat16.
        flat = tensor.detach().cpu().contiguous().reshape(-1)
        tensor = flat.view(sys.modules["torch"].uint8).numpy()
    return np.asarray(tensor).tobytes()


def _hash(tensor: Any) -> str:
    return hashlib.sha256(_bytes_of(tensor)).hexdigest()
