"""Boolean circuits: read from Bristol Fashion, or put together gate by gate."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from hanse.core.arrays import Array

MOST_GATES = 2**22
_MOST_BYTES = 2**27

Number = list[int]
"""Wires, with the least significant bit first."""


class Gate(NamedTuple):
    kind: Literal["XOR", "AND", "INV"]
    left: int
    right: int


@dataclass
class Circuit:
    """The first wires are the inputs, and each gate makes the next."""

    inputs: Sequence[int]
    """The width of each."""
    gates: list[Gate] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Circuit":
        """Raises `ValueError`, with the line, unless it is in Bristol Fashion."""
        if Path(path).stat().st_size > _MOST_BYTES:
            raise ValueError(f"{path} is larger than the limit of {_MOST_BYTES >> 20} MiB")
        text = Path(path).read_text("utf-8-sig")
        lines = [(n, line.split()) for n, line in enumerate(text.splitlines(), 1) if line.split()]
        number = 1
        try:
            (gates, wires), (_, *inputs), (_, *outputs) = (map(int, w) for _, w in lines[:3])
            if gates != len(lines) - 3 or not 0 < sum(inputs) <= wires <= MOST_GATES:
                raise ValueError("the counts are not those of its gates")
            circuit, made = cls(inputs), {wire: wire for wire in range(sum(inputs))}
            for number, words in lines[3:]:  # noqa: B007
                circuit._read(words, made)
            circuit.outputs = [made[wire] for wire in range(wires - sum(outputs), wires)]
        except (ValueError, KeyError, IndexError) as error:
            reason = f"wire {error} is not set" if isinstance(error, KeyError) else error
            raise ValueError(f"{path}, line {number}: {reason}") from None
        return circuit

    @property
    def ands(self) -> int:
        return sum(gate.kind == "AND" for gate in self.gates)

    def __call__(self, bits: Array) -> Array:
        """In the clear, from rows x input bits to rows x output bits."""
        if np.ndim(bits) != 2 or len(wires := list(np.asarray(bits, bool).T)) != sum(self.inputs):
            raise ValueError(f"the circuit takes rows of {sum(self.inputs)} bits")
        for kind, left, right in self.gates:
            a, b = wires[left], wires[right]
            wires.append(a ^ b if kind == "XOR" else a & b if kind == "AND" else ~a)
        return np.array([wires[wire] for wire in self.outputs]).T

    def spent(self) -> list[list[int]]:
        """For each gate, the wires that nothing needs after it."""
        last = {wire: at for at, (_, *wires) in enumerate(self.gates) for wire in wires}
        result: list[list[int]] = [[] for _ in self.gates]
        for wire in last.keys() - set(self.outputs):
            result[last[wire]].append(wire)
        return result

    def xor(self, left: int, right: int) -> int:
        return self._add(Gate("XOR", left, right))

    def both(self, left: int, right: int) -> int:
        return self._add(Gate("AND", left, right))

    def invert(self, wire: int) -> int:
        return self._add(Gate("INV", wire, wire))

    @cached_property
    def zero(self) -> int:
        return self.xor(0, 0)

    def constant(self, value: int, bits: int) -> Number:
        return [self.invert(self.zero) if value >> at & 1 else self.zero for at in range(bits)]

    def add(self, one: Number, other: Number) -> Number:
        """Modulo their width, at one AND a bit (Kolesnikov, Sadeghi and Schneider, 2009)."""
        carry, total = self.zero, []
        for a, b in zip(one, other, strict=True):
            total.append(self.xor(with_carry := self.xor(a, carry), b))
            if len(total) < len(one):
                carry = self.xor(carry, self.both(with_carry, self.xor(b, carry)))
        return total

    def greater(self, one: Number, other: Number) -> int:
        result = self.zero
        for a, b in zip(one, other, strict=True):
            result = self.xor(a, self.both(self.xor(a, result), self.xor(b, result)))
        return result

    def choose(self, bit: int, if_set: Number, otherwise: Number) -> Number:
        pairs = zip(if_set, otherwise, strict=True)
        return [self.xor(b, self.both(bit, self.xor(a, b))) for a, b in pairs]

    def _add(self, gate: Gate) -> int:
        self.gates.append(gate)
        return sum(self.inputs) + len(self.gates) - 1

    def _read(self, words: list[str], made: dict[int, int]) -> None:
        *numbers, kind = words
        count, results, *wires = map(int, numbers)
        taken, given = wires[:count], wires[count:]
        if len(given) != results or count != results * (1 + (kind in ("XOR", "AND", "MAND"))):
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
    """Rows x numbers to rows x their bits, with each number's least significant first."""
    spread = numbers.astype(np.uint64)[..., None] >> np.arange(bits, dtype=np.uint64) & 1
    return spread.astype(bool).reshape(len(numbers), -1)
