import pytest

from benchmarks import accuracy
from tests.support import needs_shared_data

pytestmark = [needs_shared_data, pytest.mark.slow]


def test_the_hospitals_match_pooled_training_and_their_unprotected_run():
    auc, pooled, moved = accuracy.hospital_errors()
    assert auc >= max(0.92, pooled - 0.01)
    assert moved < 1e-3


@pytest.mark.parametrize("name", ["adult", "bank_marketing"])
def test_default_settings_reach_the_pooled_auc(name):
    federated, pooled = accuracy.table_errors(name)
    assert federated > pooled - 0.01


def test_default_settings_reach_least_squares():
    federated, pooled = accuracy.table_errors("california_housing")
    assert federated < 1.02 * pooled
