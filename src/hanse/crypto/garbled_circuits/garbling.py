"""Garbles and evaluates a circuit for many rows at once, each with labels of its own.

The scheme is half gates with free XOR, by Zahur, Rosulek and Evans, "Two Halves Make a Whole"
(2015). A wire has a label for 0, and its label for 1 is that XOR the row's secret offset. An
offset's last bit is 1, so the last bits of a wire's two labels differ, and say which part of a
gate's table to use (point and permute).
"""

from collections.abc import Callable

import numpy as np

from hanse.core.arrays import Array
from hanse.crypto.garbled_circuits import blocks
from hanse.crypto.garbled_circuits.blocks import Blocks, where
from hanse.crypto.garbled_circuits.circuits import Circuit


def offsets(rows: int) -> Blocks:
    """Draw each row's secret free-XOR offset, with its last bit set."""
    return blocks.random(rows) | np.array([1, 0], np.uint64)


def garble(
    circuit: Circuit, hashed: blocks.Hash, zeros: Blocks, offset: Blocks
) -> tuple[Blocks, Array]:
    """Garble the circuit, given the inputs' labels for 0.

    Return the AND gates' tables, and the last bits of the outputs' labels for 0.
    """
    tables = np.empty((circuit.ands, 2, len(offset), 2), np.uint64)

    def and_gate(number: int, tweaks: Blocks, a: Blocks, b: Blocks) -> Blocks:
        pair = np.stack([a, b])
        (a_zero, b_zero), (a_one, b_one) = hashed(np.stack([pair, pair ^ offset]), tweaks)
        garbler_half = a_zero ^ a_one ^ where(_last_bit(b), offset)
        either = b_zero ^ b_one
        tables[number, 0] = garbler_half
        tables[number, 1] = either ^ a
        return np.asarray(
            a_zero ^ where(_last_bit(a), garbler_half) ^ b_zero ^ where(_last_bit(b), either)
        )

    return tables, _run(circuit, zeros, and_gate, lambda label: label ^ offset)


def evaluate(circuit: Circuit, hashed: blocks.Hash, labels: Blocks, tables: Blocks) -> Array:
    """Evaluate a garbled circuit, given one label for each input.

    Return the last bits of the outputs' labels. Those and the garbler's bits are XOR shares of the
    outputs.
    """

    def and_gate(number: int, tweaks: Blocks, a: Blocks, b: Blocks) -> Blocks:
        first, second = hashed(np.stack([a, b]), tweaks)
        garbler_half, evaluator_half = tables[number]
        first ^= where(_last_bit(a), garbler_half)
        return np.asarray(first ^ second ^ where(_last_bit(b), evaluator_half ^ a))

    return _run(circuit, labels, and_gate, lambda label: label)


def _run(
    circuit: Circuit,
    inputs: Blocks,
    and_gate: Callable[[int, Blocks, Blocks, Blocks], Blocks],
    invert: Callable[[Blocks], Blocks],
) -> Array:
    """Pass labels through the gates, with the caller's own handling of AND and INV."""
    wires = dict(enumerate(inputs))
    ands = 0
    # A tweak's first word numbers the row, and its second the half gate.
    tweaks = np.stack([blocks.counted(0, inputs.shape[1])] * 2)
    gates = zip(circuit.gates, circuit.spent(), strict=True)
    for wire, ((kind, left, right), spent) in enumerate(gates, len(inputs)):
        if kind == "XOR":
            wires[wire] = wires[left] ^ wires[right]
        elif kind == "INV":
            wires[wire] = invert(wires[left])
        else:
            tweaks[..., 1] = [[2 * ands], [2 * ands + 1]]
            wires[wire] = and_gate(ands, tweaks, wires[left], wires[right])
            ands += 1
        for old in spent:
            del wires[old]
    return np.array([_last_bit(wires[wire]) for wire in circuit.outputs], bool).T


def _last_bit(labels: Blocks) -> Array:
    return labels[..., 0] & 1
