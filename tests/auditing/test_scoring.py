import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hanse.auditing import ranking
from hanse.auditing.attacks.knowledge import PublicKnowledge
from hanse.auditing.truth import GroundTruth
from hanse.data.schema import Examples, Number, Schema

RANDOM = np.random.default_rng(0)


def truth_of(rows):
    schema = Schema("binary", [Number(f"x{n}") for n in range(rows.shape[1])])
    return GroundTruth(
        PublicKnowledge(schema, None, (0, 1)), [Examples(rows.astype("f4"), np.zeros(len(rows)))]
    )


@pytest.mark.parametrize("columns", [1, 2, 3, 8, 40])
@pytest.mark.parametrize("among", [5, 300])
def test_many_guesses_that_know_only_the_distribution_recover_nothing(columns, among):
    rows, guesses = np.random.default_rng(columns).normal(size=(2, 300, columns)).astype("f4")
    truth, places = truth_of(rows), np.arange(among)
    assert not len(truth.score(guesses, places).recovered)
    guesses[7] = rows[3]
    assert truth.score(guesses, places).recovered.tolist() == [3]


def test_wild_guesses_do_not_hit_rows_of_zeros_and_ones():
    truth, guesses = truth_of(RANDOM.integers(2, size=(99, 4))), RANDOM.normal(0, 1e6, (50, 4))
    assert not len(truth.score(guesses.astype("f4"), np.arange(99)).recovered)


def test_a_row_outside_the_update_does_not_count_and_one_with_a_twin_does():
    truth = truth_of(rows := np.tile(RANDOM.normal(size=(50, 6)), (2, 1)))
    assert not len(truth.score(rows[[20]], np.arange(10)).recovered)
    assert truth.score(rows[[2]] + 1e-3, np.arange(10)).recovered.tolist() == [2]


def test_the_error_is_mean_squared_on_inputs_from_0_to_1():
    truth = truth_of(np.array([[-2.0, 0], [2, 10]]))
    score = truth.score(np.array([[0, 1]], "f4"), np.array([0]))
    assert (score.error, score.baseline) == pytest.approx(((0.25 + 0.01) / 2, 0.25 / 2))


def test_intervals_cover_the_true_figures():
    """The scores come from two normal groups that lie one deviation apart."""
    truth, covered = np.arange(700) < 300, []
    for scores in np.random.default_rng(1).normal(size=(150, 700)) + truth:
        (area, areas), (_, rates) = ranking.auc(scores, truth), ranking.tpr(scores, truth)
        covered.append((areas[0] < 0.7602 < areas[1], rates[0] < 0.0924 < rates[1]))
    assert area == pytest.approx(roc_auc_score(truth, scores))
    assert 0.9 < np.mean(covered, axis=0)[0] < 0.99
    assert np.mean(covered, axis=0)[1] > 0.95


def test_equal_scores_are_chance():
    truth = np.arange(60) < 30
    assert ranking.auc(np.zeros(60), truth)[0] == 0.5
    assert ranking.tpr(np.zeros(60), truth)[0] == 0
