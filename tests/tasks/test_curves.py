import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import ks_2samp
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score, roc_curve

from hanse import tasks
from hanse.tasks import curves


@pytest.fixture(params=[-2, 0, 1, 9], ids=["all tied", "few scores", "some ties", "no ties"])
def scored(request):
    rng = np.random.default_rng(0)
    targets = rng.integers(2, size=200)
    return rng.normal(targets).round(request.param)[:, None], targets


def test_auc_and_ks_agree_with_the_libraries(scored):
    margins, targets = scored
    found, scores = tasks.supervised("binary").metrics(margins, targets), margins[:, 0]
    assert found["auc"] == pytest.approx(roc_auc_score(targets, scores))
    assert found["ks"] == pytest.approx(ks_2samp(scores[targets == 0], scores[targets == 1])[0])


def test_the_curves_agree_with_scikit_learn(scored):
    margins, targets = scored
    false, true, _ = roc_curve(targets, margins[:, 0], drop_intermediate=False)
    np.testing.assert_allclose(curves.roc(margins, targets, most=201), np.c_[false, true])
    seen, said = calibration_curve(targets, expit(margins[:, 0]), n_bins=10, strategy="quantile")
    np.testing.assert_allclose(curves.calibration(margins, targets), np.c_[said, seen])
