from fractions import Fraction
from itertools import combinations
from math import comb

import pytest
from scipy.stats import hypergeom

from hanse.protocols.secure_aggregation import mask_graph
from hanse.protocols.secure_aggregation.mask_graph import SumPlan, plan


def test_defaults_bear_a_fifth_colluding_and_a_third_dropping():
    for cohort in range(2, 130):
        chosen = plan(cohort)
        assert chosen.colluders == cohort // 5
        assert chosen.min_parties >= max(chosen.colluders + 2, cohort // 2 + 1)
        assert chosen.min_parties >= min(3, cohort)
        assert chosen.dropouts >= cohort // 3 or cohort == 3
        assert chosen.complete == (cohort < 50)
        assert chosen.threshold > cohort / 2 or not chosen.complete


@pytest.mark.parametrize("cohort", [50, 100, 1000])
def test_a_sparse_graph_meets_its_chances_by_scipys_tails(cohort):
    p = plan(cohort)
    surrounded = cohort * hypergeom.sf(p.threshold - 1, cohort - 1, p.colluders, p.degree)
    cut = mask_graph.disconnection(cohort, p.colluders + p.dropouts, p.degree)
    alive = cohort - 1 - p.dropouts
    assert surrounded + cut <= 2**-40
    assert cohort * hypergeom.cdf(p.threshold - 1, cohort - 1, alive, p.degree) <= 2**-30
    assert p.degree < 2 / 3 * cohort


@pytest.mark.parametrize(("degree", "removed"), [(2, 2), (4, 4), (4, 5), (6, 6), (6, 7)])
def test_the_bound_on_cuts_holds_for_every_removal_from_a_small_ring(degree, removed):
    names = list("abcdefghijklm")
    graph = SumPlan(len(names), 0, 2, 2, degree).draw(names)

    def connected(left):
        reached = {min(left)}
        for _ in left:
            reached |= {other for name in reached for other in graph[name] & left}
        return reached == left

    cuts = sum(not connected(set(names) - set(gone)) for gone in combinations(names, removed))
    bound = mask_graph.disconnection(len(names), removed, degree)
    assert 0 < Fraction(cuts, comb(len(names), removed)) <= bound


def test_a_drawn_graph_is_regular_symmetric_and_new_each_time():
    names = list(map(str, range(100)))
    graph = plan(100).draw(names)
    assert {len(neighbours) for neighbours in graph.values()} == {plan(100).degree}
    assert all(name in graph[other] for name in names for other in graph[name])
    assert graph != plan(100).draw(names)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"colluders": 9}, "colluders"),
        ({"colluders": 3, "threshold": 3}, "threshold"),
        ({"colluders": 3, "min_parties": 4}, "min_parties"),
        ({"threshold": 11}, "threshold"),
        ({"min_parties": 11}, "min_parties"),
    ],
)
def test_unsound_settings_are_refused_by_name(given, named):
    with pytest.raises(ValueError, match=f"^{named} must"):
        plan(10, **given)
