"""Each loss on shares, against the task's own, over its whole range."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax

from hanse import mpc
from hanse.jobs.vertical.algorithms.on_shares import losses as on_shares


def derivatives(kind, margins, targets, *precision):
    def program(joint):
        loss = kind(joint, joint.constant(targets), None, *precision)
        return loss.derivatives(joint.constant(on_shares.as_margins(margins)), slice(None), 30)

    found = mpc.compute(program, ["a", "b"], clear=True)["a"]
    unit = 2**on_shares.GRADIENT_BITS
    return found.gradients / unit, found.hessians / unit, found.losses / 2**on_shares.LOSS_BITS


@pytest.mark.parametrize(
    ("precision", "within"), [(on_shares.COARSE, 2.5e-3), (on_shares.FINE, 1e-4)]
)
def test_the_sigmoid_is_right_in_its_tails(precision, within):
    margins = np.linspace(-40, 40, 100_001)[:, None]
    gradients, hessians, losses = derivatives(
        on_shares.Logistic, margins, np.zeros(margins.shape, int), precision
    )
    np.testing.assert_allclose(gradients, expit(margins), rtol=within, atol=2**-20)
    np.testing.assert_allclose(hessians, expit(margins) * expit(-margins), rtol=within, atol=2**-19)
    np.testing.assert_allclose(losses, np.logaddexp(0, margins[:, 0].clip(max=16)), 0, 2 * within)
    assert hessians.min() > 0


@pytest.mark.parametrize("classes", [2, 5, 300])
def test_softmax(classes):
    random = np.random.default_rng(0)
    margins = random.normal(size=(60_000 // classes, classes))
    margins *= random.exponential(4, (len(margins), 1))
    truth = np.eye(classes, dtype=int)[random.integers(0, classes, len(margins))]
    gradients, hessians, losses = derivatives(on_shares.Softmax, margins, truth)
    logs = log_softmax(margins, axis=1)
    np.testing.assert_allclose(gradients + truth, np.exp(logs), rtol=4e-4, atol=2**-20)
    np.testing.assert_allclose(hessians, np.exp(logs) * (1 - np.exp(logs)), atol=3e-4)
    np.testing.assert_allclose(losses, -logs[truth == 1].clip(-15.9375), atol=4e-4)
    assert hessians.min() > 0
