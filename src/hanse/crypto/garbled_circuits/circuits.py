"""Boolean circuits, which are read from a Bristol Fashion file or built gate by gate."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from hanse.core.arrays import Array

MOST_GATES = 2**22
"""The most wires that a circuit file may declare, which bounds the memory to load it."""
_MOST_BYTES = 2**27

Number = list[int]
"""The wires that carry a number, with the least significant bit first."""


class Gate(NamedTuple):
    """A gate and its input wires. An INV gate has the same wire on both sides."""

    kind: Literal["XOR", "AND", "INV"]
    left: int
    right: int


@dataclass
class Circuit:
    """A Boolean circuit whose wires are numbered: first the inputs' bits, then one for each gate.

    The methods that add gates return the wires that carry their result.
    """

    inputs: Sequence[int]
    """The width of each input, in bits."""
    gates: list[Gate] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Circuit":
        """Read a Bristol Fashion file. If it is malformed, raise `ValueError` with the line."""
        if Path(path).stat().st_size > _MOST_BYTES:
            raise ValueError(f"{path} is larger than the limit of {_MOST_BYTES >> 20} MiB")
        text = Path(path).read_text("utf-8-sig")
        lines = [(n, line.split()) for n, line in enumerate(text.splitlines(), 1) if line.split()]
        number = 1
        try:
            (gates, wires), (_, *inputs), (_, *outputs) = (map(int, w) for _, w in lines[:3])
            if gates != len(lines) - 3 or not 0 < sum(inputs) <= wires <= MOST_GATES:
                raise ValueError("the counts are not those of its gates")
            circuit = cls(inputs)
            made = {wire: wire for wire in range(sum(inputs))}
            for number, words in lines[3:]:  # noqa: B007
                circuit._read(words, made)
            circuit.outputs = [made[wire] for wire in range(wires - sum(outputs), wires)]
        except (ValueError, KeyError, IndexError) as error:
            reason = f"wire {error} is not set" if isinstance(error, KeyError) else error
            raise ValueError(f"{path}, line {number}: {reason}") from None
        return circuit

    @property
    def ands(self) -> int:
        """The number of AND gates, which are the only ones that cost anything to garble."""
        return sum(gate.kind == "AND" for gate in self.gates)

    def __call__(self, bits: Array) -> Array:
        """Evaluate the circuit in the clear, from rows x input bits to rows x output bits."""
        if np.ndim(bits) != 2 or np.shape(bits)[1] != sum(self.inputs):
            raise ValueError(f"the circuit takes rows of {sum(self.inputs)} bits")
        wires = list(np.asarray(bits, bool).T)
        for kind, left, right in self.gates:
            a, b = wires[left], wires[right]
            if kind == "XOR":
                wires.append(a ^ b)
            elif kind == "AND":
                wires.append(a & b)
            else:
                wires.append(~a)
        return np.array([wires[wire] for wire in self.outputs]).T

    def spent(self) -> list[list[int]]:
        """Return, for each gate, the wires that nothing needs after it."""
        last = {wire: at for at, (_, *wires) in enumerate(self.gates) for wire in wires}
        result: list[list[int]] = [[] for _ in self.gates]
        for wire in last.keys() - set(self.outputs):
            result[last[wire]].append(wire)
        return result

    def xor(self, left: int, right: int) -> int:
        return self._add(Gate("XOR", left, right))

    def both(self, left: int, right: int) -> int:
        """Add an AND gate."""
        return self._add(Gate("AND", left, right))

    def invert(self, wire: int) -> int:
        return self._add(Gate("INV", wire, wire))

    @cached_property
    def zero(self) -> int:
        """A wire that is always 0."""
        return self.xor(0, 0)

    def constant(self, value: int, bits: int) -> Number:
        return [self.invert(self.zero) if value >> at & 1 else self.zero for at in range(bits)]

    def add(self, one: Number, other: Number) -> Number:
        """Add two numbers, dropping the last carry.

        That takes one AND gate a bit (Kolesnikov, Sadeghi and Schneider, 2009).
        """
        carry = self.zero
        total = []
        for a, b in zip(one, other, strict=True):
            with_carry = self.xor(a, carry)
            total.append(self.xor(with_carry, b))
            if len(total) < len(one):
                carry = self.xor(carry, self.both(with_carry, self.xor(b, carry)))
        return total

    def greater(self, one: Number, other: Number) -> int:
        """Return a wire that is 1 if `one` is greater than `other`."""
        result = self.zero
        for a, b in zip(one, other, strict=True):
            result = self.xor(a, self.both(self.xor(a, result), self.xor(b, result)))
        return result

    def choose(self, bit: int, if_set: Number, otherwise: Number) -> Number:
        """Select one of two numbers by a bit, as a multiplexer does."""
        pairs = zip(if_set, otherwise, strict=True)
        return [self.xor(b, self.both(bit, self.xor(a, b))) for a, b in pairs]

    def _add(self, gate: Gate) -> int:
        self.gates.append(gate)
        return sum(self.inputs) + len(self.gates) - 1

    def _read(self, words: list[str], made: dict[int, int]) -> None:
        """Add the gates of one line of a file. `made` maps the file's wire numbers to ours."""
        *numbers, kind = words
        count, results, *wires = map(int, numbers)
        taken, given = wires[:count], wires[count:]
        arity = 2 if kind in ("XOR", "AND", "MAND") else 1
        if len(given) != results or count != results * arity:
            raise ValueError("the gate has too few or many wires")
        for at, wire in enumerate(given):
            match kind:
                case "XOR":
                    made[wire] = self.xor(made[taken[at]], made[taken[at + results]])
                case "AND" | "MAND":
                    made[wire] = self.both(made[taken[at]], made[taken[at + results]])
                case "INV":
                    made[wire] = self.invert(made[taken[at]])
                case "EQW":
                    made[wire] = made[taken[at]]
                case "EQ":
                    (made[wire],) = self.constant(taken[at], 1)
                case _:
                    raise ValueError(f"there is no gate {kind!r:.20}")


def to_bits(numbers: Array, bits: int) -> Array:
    """Turn rows x numbers into rows x their bits, with each number's least significant first."""
    spread = numbers.astype(np.uint64)[..., None] >> np.arange(bits, dtype=np.uint64) & 1
    return spread.astype(bool).reshape(len(numbers), -1)
