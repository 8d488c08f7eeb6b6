import pytest
from scipy.optimize import brentq
from scipy.stats import norm

from hanse.privacy import accountant
from hanse.privacy.accountant import Release

pytestmark = pytest.mark.as_shipped


def test_the_published_values():
    """Opacus gives 7.329 by Renyi's accountant, and 6.777 by PRV, which adds up to 0.01."""
    renyi = accountant.renyi_epsilon([Release(1.5, rate=0.04, steps=2250)], 1e-5)
    assert renyi == pytest.approx(7.329, abs=0.001)
    assert 6.767 < accountant.epsilon((Release(1.5, rate=0.04, steps=2249),), 1e-5) < 6.777


def test_gaussians_on_all_rows_add_up_to_the_exact_formula():
    """Balle and Wang (2018), for one Gaussian with the precision of all."""
    shift = (3 / 4**2 + 1 / 2**2) ** 0.5

    def excess(epsilon):
        above, below = norm.cdf([shift / 2 - epsilon / shift, -shift / 2 - epsilon / shift])
        return above - 2.718281828459045**epsilon * below - 1e-6

    exact = brentq(excess, 0, 20)
    assert exact <= accountant.epsilon((Release(4, 3), Release(2)), 1e-6) < exact + 0.005


def test_discrete_noise_gets_only_the_bound_that_is_proved_for_it():
    plain, discrete = Release(3, 5), Release(3, 5, discrete=True)
    assert accountant.epsilon((discrete,), 1e-5) == accountant.renyi_epsilon([plain], 1e-5)
    assert accountant.epsilon((plain,), 1e-5) < accountant.epsilon((discrete,), 1e-5)


@pytest.mark.parametrize(
    ("release", "most", "delta"),
    [
        (Release(1, 10, 0.01, 100), 1, 1e-5),
        (Release(1, 10**4, discrete=True), 0.01, 1e-15),
        (Release(1, 10, 1e-4, 100), 10**6, 0.1),
        (Release(1, 10, 0.01, 10), 0.01, 1e-9),
    ],
)
def test_calibration_uses_the_budget_and_no_more(release, most, delta):
    chosen = accountant.calibrate(release, (), most, delta)
    assert 0.95 * most < accountant.epsilon.__wrapped__((chosen,), delta) <= most


@pytest.mark.parametrize(
    "release",
    [
        Release(1e6),
        Release(0.01, 10**6),
        Release(1, 0),
        Release(50, 1, 1e-9),
        Release(0.5, 1, 1e-7),
    ],
)
def test_at_extremes_epsilon_is_the_same_twice_and_never_negative(release):
    first, second = (accountant.epsilon.__wrapped__((release,), 1e-5) for _ in range(2))
    assert 0 <= first == second < float("inf")
