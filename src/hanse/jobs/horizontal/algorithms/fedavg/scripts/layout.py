"""The tensors of a script's model, and where each lies in the flat vectors of a round."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import numpy as np

from hanse.core.arrays import Array, dtype_named
from hanse.core.errors import InputError
from hanse.core.storage import Tensors
from hanse.models.learner import Weights
from hanse.net.wire import Message
from hanse.script.link import Role
from hanse.script.tensors import DTYPES

if TYPE_CHECKING:
    Dtype = str
else:
    Dtype = Literal[DTYPES]


class Tensor(msgspec.Struct, frozen=True):
    """One tensor of the model, as `script.link.TensorLayout` describes it."""

    name: str
    dtype: Dtype
    shape: tuple[Annotated[int, msgspec.Meta(ge=0)], ...]
    role: Role
    identity: str

    @property
    def size(self) -> int:
        return prod(self.shape)

    def cast(self, values: Array) -> Array:
        """Give the values that this tensor holds once those have been written to it."""
        is_whole = dtype_named(self.dtype).kind in "iu"
        return np.asarray(np.rint(values) if is_whole else values, self.dtype)

    def has_content(self, content: bytes) -> bool:
        """Say whether those are the bytes of this fixed tensor."""
        is_whole = len(content) == self.size * dtype_named(self.dtype).itemsize
        return is_whole and hashlib.sha256(content).hexdigest() == self.identity

    def describe(self) -> str:
        role = {"fixed": "frozen", "tied": f"tied to {self.identity!r:.80}"}.get(self.role)
        return f"{self.dtype} of shape {list(self.shape)} ({role or self.role})"


class Layout(Message, frozen=True):
    """A model's tensors, sorted by name. A pipeline has this in place of a `Learner`."""

    tensors: list[Tensor]

    def signature(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()

    def sizes(self) -> tuple[int, int]:
        """Give the lengths of the parameters and of the buffers."""
        parameters = sum(tensor.size for tensor in self.of_role("parameter"))
        return parameters, sum(tensor.size for tensor in self.of_role("buffer"))

    def of_role(self, role: Role) -> list[Tensor]:
        return [tensor for tensor in self.tensors if tensor.role == role]

    def parts(self, vector: Array, role: Role = "parameter") -> Iterator[tuple[Tensor, Array]]:
        """Yield each tensor of that role, with a view of its values in the flat vector."""
        start = 0
        for tensor in self.of_role(role):
            yield tensor, vector[start : start + tensor.size]
            start += tensor.size

    def state_dict(self, weights: Weights, fixed: Callable[[Tensor], bytes]) -> Tensors:
        """Give every tensor in its own type and shape. `fixed` gives a fixed tensor's bytes."""
        moving = *self.parts(weights.parameters), *self.parts(weights.buffers, "buffer")
        found = {tensor.name: tensor.cast(part).reshape(tensor.shape) for tensor, part in moving}
        for tensor in self.of_role("fixed"):
            found[tensor.name] = np.frombuffer(fixed(tensor), dtype_named(tensor.dtype)).reshape(
                tensor.shape
            )
        return found | {tensor.name: found[tensor.identity] for tensor in self.of_role("tied")}


def common(layouts: Mapping[str, Layout]) -> Layout:
    """Give the layout that all members have, or name the first tensor in which two differ."""
    (first_party, first), *others = layouts.items()
    ours = {tensor.name: tensor for tensor in first.tensors}
    for party, layout in others:
        theirs = {tensor.name: tensor for tensor in layout.tensors}
        for name in sorted(ours.keys() | theirs.keys()):
            if ours.get(name) == theirs.get(name):
                continue
            here, there = (
                one[name].describe() if name in one else "missing" for one in (ours, theirs)
            )
            if here == there:
                raise InputError(
                    f"The tensor {name!r:.200} is never trained, and has other values at "
                    f"{first_party} than at {party}. Have every script load it from one file or "
                    "draw it from one seed, or pass hanse.rounds a dict of the tensors to share."
                )
            raise InputError(
                f"The scripts' models differ: {name!r:.200} is {here} at {first_party}, and "
                f"{there} at {party}. A size such as the number of classes must not depend on a "
                "party's own data."
            )
    return first
