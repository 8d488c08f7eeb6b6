from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from hanse.protocols.secure_aggregation.counting import sketch

tags = st.binary(min_size=sketch.TAG_BYTES, max_size=sketch.TAG_BYTES)


@given(st.lists(tags, max_size=80, unique=True), st.randoms(), st.integers(1, 60))
def test_a_sum_of_sketches_gives_the_true_totals_or_a_width_that_will(pool, random, width):
    sets = [random.sample(pool, random.randint(0, len(pool))) for _ in range(4)]
    amounts = [{tag: random.randint(0, 2**32 - 1) for tag in own} for own in sets]
    for _ in range(12):
        summed = sum(sketch.of(own, width) for own in amounts)
        if (found := sketch.totals(summed)) is not None:
            break
        width = sketch.wider(summed)
    holders = Counter(tag for own in sets for tag in own)
    assert found == {
        tag: (count, sum(own.get(tag, 0) for own in amounts)) for tag, count in holders.items()
    }
