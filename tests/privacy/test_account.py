from functools import partial
from pathlib import Path

import numpy as np
import pytest

from hanse.models.optimizers import OptimizerConfig
from hanse.privacy import account, accountant, clipping, noise
from hanse.privacy.account import Account, Exhausted
from hanse.privacy.accountant import Release

pytestmark = pytest.mark.as_shipped


def opened(times=6):
    last = "round", Release(1, times)
    return Account(Path(), partial(account.plan, 2, 1e-5, {"scores": 0.1}, last))


def draw(release):
    return noise.gaussian(release.multiplier, 3)


def test_spending_grows_to_the_budget_outlasts_a_reload_and_then_stops():
    spent = [opened().epsilon()]
    for kind, step in [*(("round", step) for step in range(6)), ("scores", 0)]:
        (own := opened()).once(kind, step, draw)
        spent.append(own.epsilon())
        assert opened(times=99).epsilon() == own.epsilon() == spent[-1]
    assert spent[0] == 0
    assert (np.diff(spent) > 0).all()
    assert 1.99 < spent[-1] <= 2
    with pytest.raises(Exhausted):
        opened(times=99).once("round", 6, draw)


def test_a_release_that_is_asked_for_again_is_the_same_and_free_while_it_is_kept():
    first = [opened().once("round", step, draw) for step in range(5)]
    assert (opened().once("round", 1, draw) == first[1]).all()
    assert opened().left("round") == 1
    assert (opened().once("round", 0, draw) != first[0]).all()
    assert opened().left("round") == 0


def test_a_draw_that_was_never_recorded_is_not_given_out(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(Account, "spend", lambda *_: 1 / 0)
        opened().once("round", 1, lambda _: np.zeros(3))
    assert opened().once("round", 1, draw).all()
    assert opened().left("round") == 5


def test_an_empty_batch_takes_its_noise_and_is_divided_by_the_expected_size():
    def never(*_):
        raise AssertionError

    release, start = Release(2, rate=1e-12, steps=4), np.zeros(20_000, "f4")
    end = clipping.dp_sgd(start, never, 7, 10, release, 3, OptimizerConfig(1e-11))
    assert end.std() == pytest.approx(2 * 3 * 4**0.5, rel=0.035)


def test_batches_are_drawn_at_the_rate_that_is_accounted_for():
    sizes = []

    def counted(parameters, batch):
        sizes.append(len(batch))
        return parameters

    release = Release(1, rate=0.1, steps=20)
    clipping.dp_sgd(np.zeros(1, "f4"), counted, 5000, 4000, release, 1, OptimizerConfig(0.1))
    assert len(sizes) == 20
    assert np.mean(sizes) == pytest.approx(500, abs=30)  # which is over six deviations


def test_a_share_of_the_budget_is_that_share_of_the_precision():
    whole, quarter = (account.part(2, 1e-5, share, discrete=False) for share in (1, 0.25))
    four_quarters = (Release(quarter.multiplier, times=4),)
    assert quarter.multiplier == pytest.approx(2 * whole.multiplier)
    assert 1.99 < accountant.epsilon(four_quarters, 1e-5) <= 2


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("update", [[0, 0], [0.3, 0.4], [3e30, 4e30], [np.nan, 1], [np.inf, 1]])
def test_no_update_is_longer_than_one_and_a_short_one_comes_back_whole(update, adaptive):
    sent = clipping.clip_update(update := np.array(update, "f4"), 2, adaptive)
    assert np.linalg.norm(sent) <= 1 + 1e-12
    expected = (
        [1.2, 1.6] if update[0] == np.float32(3e30) else update if np.isfinite(update).all() else 0
    )
    np.testing.assert_allclose(clipping.rescale_mean(sent, 2, adaptive)[0], expected, rtol=1e-6)


def test_an_adaptive_clip_finds_the_median_length():
    clip, updates = 1.0, np.geomspace(0.001, 0.1, 21, dtype="f4")[:, None]
    for _ in range(150):
        mean = np.mean([clipping.clip_update(update, clip, True) for update in updates], axis=0)
        clip = clipping.rescale_mean(mean, clip, True)[1]
    assert clip == pytest.approx(0.01, rel=0.05)
