"""Garbled AND gates and extended oblivious transfers a second, with both sides on one core.

python -m benchmarks.garbling
"""

import time

import numpy as np

from benchmarks.harness import SHARED
from hanse import mpc
from hanse.crypto.garbled_circuits import blocks
from hanse.protocols.mpc import plurality

RANDOM = np.random.default_rng(0)


def rate(count, first, second):
    """Give the rate in millions for each second of CPU, at the best of three tries."""

    def once():
        started = time.process_time()
        mpc.together(first, second)
        return time.process_time() - started

    return count / min(once() for _ in range(3)) / 1e6


def gates(circuit, rows):
    ours, theirs = (RANDOM.integers(0, 2, (rows, width)) for width in circuit.inputs)
    return rate(
        circuit.ands * rows,
        lambda other: mpc.garble(other, circuit, ours),
        lambda other: mpc.evaluate(other, circuit, theirs),
    )


def transfers(count):
    pairs, choices = blocks.random(count, 2), RANDOM.integers(0, 2, count)
    return rate(
        count,
        lambda other: mpc.Sender(other).send(pairs),
        lambda other: mpc.Receiver(other).receive(choices),
    )


if __name__ == "__main__":
    hashed, some = blocks.Hash(bytes(16)), blocks.random(4096)
    floor = rate(4096e3, lambda _: sum(len(hashed(some, some)) for _ in range(1000)), id)
    print(f"The hash alone: {floor:.1f}M")
    print(f"Transfers: {transfers(2**21):.1f}M")
    circuits = {
        name: mpc.Circuit.load(SHARED / f"data/bristol_circuits/{name}.txt")
        for name in ("adder64", "mult64", "aes_128")
    }
    for name, circuit in (circuits | {"plurality of ten": plurality.circuit(10, 5)}).items():
        rows = 6_000_000 // circuit.ands
        print(f"{name}: {gates(circuit, rows):.2f}M ANDs, and of one row {gates(circuit, 1):.3f}M")
