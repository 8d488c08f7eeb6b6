from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from hanse import mpc
from hanse.crypto.garbled_circuits import blocks, garbling
from hanse.protocols.mpc import plurality
from tests.support import ROOT, needs_shared_data

RANDOM = np.random.default_rng(0)


def bits(numbers, width):
    return np.array([[int(number) >> at & 1 for at in range(width)] for number in numbers])


def numbers(rows):
    return [sum(int(bit) << at for at, bit in enumerate(row)) for row in rows]


def secretly(circuit, first, second):
    return np.bitwise_xor(
        *mpc.together(
            lambda other: mpc.garble(other, circuit, first),
            lambda other: mpc.evaluate(other, circuit, second),
        )
    )


@given(st.integers(1, 64), st.integers(2, 5), st.data())
def test_shares_add_up_and_so_do_shares_of_sums(width, parties, data):
    a, b = np.array(data.draw(st.lists(st.integers(0, 2**width - 1), min_size=2, max_size=2)), "u8")
    pairs = zip(*(mpc.split([value], parties, width) for value in (a, b)), strict=True)
    total = mpc.combine([mpc.combine(pair, width) for pair in pairs], width)
    assert total.tolist() == [(int(a) + int(b)) % 2**width]


def test_each_share_is_uniform_and_a_value_out_of_range_is_refused():
    for share in mpc.split(np.full(8000, 5), 3, 4):
        assert chisquare(np.bincount(share.astype(int), minlength=16)).pvalue > 1e-9
    for values in ([16], [-1], [0.5]):
        with pytest.raises(ValueError, match=r"2\^4|whole"):
            mpc.split(values, 2, 4)


@pytest.mark.parametrize("counts", [[1], [0, 63, 65], [20_000, 7]])
def test_the_receiver_gets_what_it_chose_and_the_other_never_travels(counts):
    pairs = [RANDOM.integers(0, 2**64, (count, 2, 2), "u8") for count in counts]
    choices, heard = [RANDOM.integers(0, 2, count) for count in counts], []

    def receive(sender):
        sender.notice = heard.append
        return list(map(mpc.Receiver(sender).receive, choices))

    _, got = mpc.together(lambda other: list(map(mpc.Sender(other).send, pairs)), receive)
    for both, chosen, one, message in zip(pairs, choices, got, heard[1:], strict=True):
        np.testing.assert_array_equal(one, both[np.arange(len(both)), chosen])
        pads = message.words.reshape(-1, 2, 2) ^ both
        assert len(np.unique(pads)) == pads.size


def test_the_hash_is_the_published_construction():
    def permuted(number):
        cipher = Cipher(algorithms.AES(bytes(range(16))), modes.ECB()).encryptor()
        return int.from_bytes(cipher.update(number.to_bytes(16, "little")), "little")

    block, tweak = np.array([[5, 6], [7, 8]], "u8")
    once = permuted(5 + (6 << 64))
    found = blocks.Hash(bytes(range(16)))(block, tweak)
    assert int.from_bytes(found.tobytes(), "little") == permuted(once ^ 7 + (8 << 64)) ^ once


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from(["xor", "both", "invert"]), st.integers(0), st.integers(0)))
)
def test_any_circuit_garbled_is_the_same_in_the_clear(gates):
    circuit, rows = mpc.Circuit([2, 2]), bits(range(16), 4)
    for kind, *wires in gates:
        getattr(circuit, kind)(*(w % (4 + len(circuit.gates)) for w in wires[kind == "invert" :]))
    circuit.outputs = list(range(4 + len(gates)))
    hashed, offset, zeros = blocks.Hash(bytes(16)), garbling.offsets(16), blocks.random(4, 16)
    tables, share = garbling.garble(circuit, hashed, zeros, offset)
    other = garbling.evaluate(circuit, hashed, zeros ^ blocks.where(rows.T, offset), tables)
    np.testing.assert_array_equal(share ^ other, circuit(rows))


def test_the_plurality_circuit_on_every_count_and_either_share_alone_is_random():
    counts = np.stack(np.meshgrid(*[range(8)] * 4), axis=-1).reshape(-1, 4)[:, :3]
    first, second = (bits(one.ravel(), 3).reshape(-1, 9) for one in mpc.split(counts, 2, 3))
    circuit = plurality.circuit(3, 3)
    halves = mpc.together(
        lambda other: mpc.garble(other, circuit, first),
        lambda other: mpc.evaluate(other, circuit, second),
    )
    assert numbers(halves[0] ^ halves[1]) == counts.argmax(axis=1).tolist()
    for half in halves:
        assert chisquare(np.bincount(numbers(half))).pvalue > 1e-9


@needs_shared_data
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("adder64", lambda a, b: a + b),
        ("mult64", lambda a, b: a * b),
        ("sub64", lambda a, b: a - b),
    ],
)
def test_public_arithmetic_circuits(name, expected):
    circuit = mpc.Circuit.load(ROOT.parent / f"shared/data/bristol_circuits/{name}.txt")
    a, b = ([0, 2**64 - 1, *RANDOM.integers(0, 2**64, 9, "u8").tolist()] for _ in range(2))
    found = numbers(secretly(circuit, bits(a, 64), bits(b, 64)))
    assert found == [expected(*pair) % 2**64 for pair in zip(a, b, strict=True)]


@needs_shared_data
def test_the_public_aes_circuit():
    circuit = mpc.Circuit.load(ROOT.parent / "shared/data/bristol_circuits/aes_128.txt")
    keys, texts = ([RANDOM.bytes(16) for _ in range(5)] for _ in range(2))
    found = secretly(circuit, *(bits(map(int.from_bytes, part), 128) for part in (keys, texts)))
    for key, text, number in zip(keys, texts, numbers(found), strict=True):
        assert Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(text) == number.to_bytes(
            16
        )


def test_every_gate_of_bristol_fashion():
    gates = "1 1 1 4 EQ", "4 2 0 1 2 3 5 6 MAND", "1 1 5 7 INV", "2 1 4 6 8 XOR", "1 1 0 9 EQW"
    Path("c.txt").write_text("\r\n".join(["5 10", "2 2 2", "1 3", "", *gates, ""]))
    rows = bits(range(16), 4)
    expected = np.column_stack(
        [1 - rows[:, 0] * rows[:, 2], 1 - rows[:, 1] * rows[:, 3], rows[:, 0]]
    )
    np.testing.assert_array_equal(
        secretly(mpc.Circuit.load("c.txt"), *np.hsplit(rows, 2)), expected
    )


@given(
    st.lists(
        st.lists(st.sampled_from(["0", "1", "2", "3", "-1", "AND", "EQ", "x"]), max_size=6),
        max_size=3,
    )
)
def test_a_malformed_circuit_is_refused_with_its_line(lines):
    Path("c.txt").write_text("\n".join([f"{len(lines)} 4", "1 2", "1 1", *map(" ".join, lines)]))
    try:
        assert mpc.Circuit.load("c.txt")(bits(range(4), 2)).shape == (4, 1)
    except ValueError as error:
        assert "c.txt, line" in str(error)  # noqa: PT017
