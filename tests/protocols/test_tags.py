from functools import reduce

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hanse.crypto.identity import introduce
from hanse.protocols.secure_aggregation import mask_graph
from hanse.protocols.secure_aggregation.ring import Element, FixedPoint
from hanse.protocols.secure_aggregation.sums import Expected, Section, SumConfig, Summand, SumSpec
from hanse.protocols.secure_aggregation.verification import story, tags

NAMES, KEY = ["a", "b", "c"], bytes(range(32))
IDENTITIES = introduce(["coordinator", *NAMES], b"job")
SPEC = SumSpec("round 1", 3, 30, 4, 2, 2).tagged([Section.whole(2, 1)])


def receipt_of(summands):
    roll = story.Roll(story.to_bits(NAMES, NAMES), bytes(48))
    session = story.Session(IDENTITIES["a"], NAMES, SPEC.invitation, mask_graph.plan(3), roll, True)
    total = Element.zero(tags.with_room(SPEC))
    for name, summand in zip(NAMES, summands, strict=True):
        expected = Expected(sections=SPEC.sections)
        config = SumConfig(IDENTITIES[name], mask_graph.plan, 16.0, "model", expected, KEY)
        element = FixedPoint(3, 30, 16.0).encode(summand)
        tags.attach(element, 4, session, config)
        total.add(element.words, element.wide_to_bytes())
    return tags.receipt(total, SPEC, session, NAMES, 16.0)


def read(receipt, name="round 1", model="model", key=KEY):
    return tags.Reader(receipt, NAMES, key, name, model).update()


def exactly(values, size):
    return st.lists(values, min_size=size, max_size=size)


summands = st.builds(
    Summand,
    st.integers(1, 10),
    exactly(st.floats(-16, 16, width=32), 4).map(lambda values: np.array(values, "f4")),
    exactly(st.integers(0, (2**32 - 1) // 3), 2).map(np.array),
    exactly(st.integers(-(10**40), 10**40), 2),
)


@given(exactly(summands, 3), st.sampled_from(["vector", "counts", "totals", "tag"]), st.integers(0))
def test_a_true_sum_passes_and_one_with_any_bit_flipped_does_not(three, field, bit):
    receipt = receipt_of(three)
    total = read(receipt)
    mean = np.average([one.vector for one in three], 0, [one.weight for one in three])
    np.testing.assert_allclose(total.mean, mean, atol=1e-5)
    assert total.counts.tolist() == reduce(np.add, (one.counts for one in three)).tolist()
    assert total.totals == [sum(one.totals[0] for one in three)]

    (part,) = receipt.sections
    raw = bytearray(bytes(getattr(part, field)))
    raw[bit // 8 % len(raw)] ^= 1 << bit % 8
    flipped = np.frombuffer(raw, "u4") if field in ("vector", "counts") else bytes(raw)
    part = msgspec.structs.replace(part, **{field: flipped})
    with pytest.raises(ValueError, match="does not fit"):
        read(msgspec.structs.replace(receipt, sections=[part]))


@pytest.mark.parametrize(
    ("change", "taken_for"),
    [
        ({"parties": b"\xc0"}, {}),
        ({"parties": b"\x00"}, {}),
        ({"session": bytes(32)}, {}),
        ({"capacity": 31}, {}),
        ({"limit": 32.0}, {}),
        ({}, {"name": "round 2"}),
        ({}, {"model": "another"}),
        ({}, {"key": bytes(32)}),
    ],
)
def test_a_receipt_passes_for_no_other_sum(change, taken_for):
    receipt = receipt_of([Summand(5, np.ones(4, "f4"), np.arange(2), [1, 2])] * 3)
    with pytest.raises(ValueError, match="does not fit"):
        read(msgspec.structs.replace(receipt, **change), **taken_for)


@pytest.mark.parametrize("size", [1, 2, 1023, 1025, 70_000])
@pytest.mark.parametrize("kind", [np.int32, np.uint32])
def test_a_remainder_is_that_of_long_division(size, kind):
    prime, limits = 2**128 - 159, np.iinfo(kind)
    drawn = np.random.default_rng(size).integers(limits.min, limits.max, size, kind)
    for words in drawn, np.full(size, limits.max, kind), np.full(size, limits.min, kind):
        expected = 0
        for word in reversed(words.tolist()):
            expected = (expected * 2**32 + word) % prime
        assert tags.remainder(words, prime) == expected


def test_a_remainder_is_exact_with_the_widest_rows_of_the_largest_words():
    prime, size = 2**128 - 159, 4_200_000
    words = np.full(size, 2**32 - 1, np.uint32)
    assert tags.remainder(words, prime) == pow(2, 32 * size, prime) - 1


@given(st.sets(st.integers(0, 5), min_size=1), st.integers(0, 5))
def test_a_large_sums_tags_fit_just_the_members_that_are_in_it(places, other):
    members, plan = list("abcdef"), mask_graph.plan(60)
    identities, spec = introduce(members, b"job"), SumSpec("round 1", 60, 60, sections=[Section()])
    roll = story.Roll(story.to_bits(members, members), bytes(96))
    session = story.Session(identities["a"], members, spec.invitation, plan, roll, False)
    total, parties = Element.zero(tags.with_room(spec)), [members[at] for at in sorted(places)]
    for name in parties:
        expected = Expected(sections=spec.sections)
        config = SumConfig(identities[name], mask_graph.plan, 16.0, "", expected, KEY)
        element = FixedPoint(60, 60, 16.0).encode(Summand())
        tags.attach(element, 0, session, config)
        total.add(element.words, element.wide_to_bytes())
    receipt = tags.receipt(total, spec, session, parties, 16.0)
    assert tags.Reader(receipt, members, KEY, "round 1").section(0)

    swapped = {*parties[1:], members[other]}  # This is another set of the same size, or smaller.
    if swapped != set(parties):
        forged = msgspec.structs.replace(receipt, parties=story.to_bits(members, swapped))
        with pytest.raises(ValueError, match="does not fit"):
            tags.Reader(forged, members, KEY, "round 1").section(0)
