"""The bytes that inline protocols count, against those that the real ones send.

If a test here fails after a change to the masked sum or the ledger, make the same change in
`secure_aggregation/inline/masked.py` or `ledger/inline.py`.
"""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hanse.crypto import merkle
from hanse.net import wire
from hanse.protocols.secure_aggregation import mask_graph, thin_graph
from hanse.protocols.secure_aggregation.mask_graph import SumPlan
from hanse.protocols.secure_aggregation.masked_sum import Masked
from hanse.protocols.secure_aggregation.thin_graph import ThinPlan
from tests.inline.twins import assert_same_model, bytes_sent, course, play
from tests.support import CLEAR, patients, slow

FEW_SUMS = {
    "data.ignore": ["ward"],
    "data.categories": {"sick": ["no", "yes"]},
    "validation.curves": False,
}


@pytest.mark.parametrize("entries", [0, 1, 15, 16, 2**16 - 1, 2**16])
def test_a_length_is_that_of_the_filled_message(entries):
    empty = Masked(np.zeros(3, np.uint32), b"wide", {})
    pads = {str(number): b"pad" for number in range(entries)}
    entry_bytes = sum(map(wire.packed_length, [*pads, *pads.values()]))
    filled = msgspec.structs.replace(empty, pads=pads)
    assert wire.length(empty, entries, entry_bytes) == len(wire.encode(filled).whole)


@given(st.integers(1, 70))
def test_the_depth_of_a_leaf_is_the_length_of_its_proof(leaves):
    tree = merkle.Tree(bytes([leaf]) for leaf in range(leaves))
    assert all(tree.depth(leaf) == len(tree.proof(leaf)) for leaf in range(leaves))


@given(st.integers(9, 14), st.sampled_from([4, 8, 13]), st.binary(min_size=32, max_size=32))
def test_sums_over_a_graph_are_over_its_neighbours(present, degree, seed):
    names = [f"p{number:02}" for number in range(present)]
    graph = SumPlan(14, 1, 9, 3, degree).graph(names, seed)
    values = 2 ** np.arange(present)
    of = dict(zip(names, values, strict=True))
    each = {name: graph.neighbours(name) for name in names}
    assert graph.over_neighbours(values).tolist() == [sum(map(of.get, each[n])) for n in names]


@given(st.integers(0, 4), st.binary(min_size=32, max_size=32))
def test_sums_over_a_thin_graph_are_over_its_neighbours(guardians, seed):
    names = [f"p{number:02}" for number in range(14)]
    graph = thin_graph.graph(SumPlan(14, 1, 9, 3, 8), ThinPlan(4, guardians), names, seed)
    wanted = [sum(2 ** names.index(other) for other in graph.neighbours(name)) for name in names]
    assert graph.over_neighbours(2 ** np.arange(14)).tolist() == wanted


@pytest.mark.slow
@pytest.mark.parametrize("parties", [4, 18])
def test_every_way_to_drop_out_has_the_same_bytes_and_voids_the_same_rounds(parties):
    keys = FEW_SUMS | {"simulate.parties": parties, "simulate.dropout": 0.45}
    keys |= {"training.rounds": 200 // parties, "protection.verify": parties == 4}
    threads, inline = (play(backend, patients(200), keys) for backend in ("threads", "inline"))
    assert any("changed nothing" in warning for warning in threads["warnings"])
    assert (course(inline), inline["warnings"]) == (course(threads), threads["warnings"])
    assert bytes_sent(inline) == bytes_sent(threads)
    assert_same_model()


@pytest.mark.parametrize(("dropout", "rounds"), [(0, 2), slow(0.12, 30)])
def test_thin_and_sparse_graphs_have_the_same_bytes(monkeypatch, dropout, rounds):
    """The order is random in a real sum, and decides who is on the committee."""
    monkeypatch.setattr(mask_graph, "plan", lambda cohort, *_: SumPlan(cohort, 1, 6, 3, 6))
    monkeypatch.setattr(thin_graph, "plan", lambda _, is_fixed: ThinPlan(2, 0 if is_fixed else 2))
    monkeypatch.setattr(mask_graph.MaskGraph, "_order", np.array([3, 0, 7, 1, 8, 5, 2, 6, 4]))
    keys = FEW_SUMS | {"simulate.parties": 9, "simulate.dropout": dropout}
    keys |= {"training.rounds": rounds}
    threads, inline = (play(backend, patients(90), keys) for backend in ("threads", "inline"))
    assert course(inline) == course(threads)
    assert bytes_sent(inline) == bytes_sent(threads)
    assert_same_model()


def test_a_ledger_that_takes_several_posts_has_the_same_bytes(monkeypatch):
    monkeypatch.setattr("hanse.ledger.keeper._MAX_NAMES", 25)
    keys = CLEAR | FEW_SUMS | {"simulate.parties": 7, "training.parties_per_round": 2}
    sent = []
    for backend in ("threads", "inline"):
        play(backend, patients(70), keys | {"training.rounds": 7})
        sent.append(play(backend, patients(70), keys | {"training.rounds": 12}, resume=True))
    assert bytes_sent(sent[1]) == bytes_sent(sent[0])
