"""Whatever a user puts together either trains, or is refused before any work with a reason."""

import random

import pytest

import hanse
from tests.support import clinics, job, simulate, weights

DRAWS = 24
KINDS = {
    "strategy": ["fedprox", "scaffold", "fedavgm", "fedadam", "fedyogi", "fedbuff"],
    "compression": ["quantise", "topk"],
    "defence": ["median", "trimmed_mean", "krum", "clip"],
    "personal": ["finetune", "ditto", "maml"],
}
PRIVACY = [{"unit": "row"}, {"unit": "party"}, {"noise": "local"}, {"noise": "coordinator"}]
PROTECTIONS = ["none"] * 4 + ["masked"] * 4 + ["paillier", "threshold"]


def draw(dice):
    keys = {
        name: {"kind": dice.choice(kinds)} for name, kinds in KINDS.items() if dice.random() < 0.45
    }
    keys["protection"] = {"kind": dice.choice(PROTECTIONS)}
    if dice.random() < 0.4:
        keys["privacy"] = {"epsilon": 8} | dice.choice(PRIVACY)
    if "defence" in keys and keys["protection"]["kind"] != "none":
        keys["defence"]["group"] = 2
    return keys | {"training": {"rounds": 2, "evaluate_every": 2}}


def refusal(data, keys):
    try:
        hanse.explain(job(parties={name: {} for name in data}), data=data, overrides=keys)
    except hanse.InputError as error:
        return str(error)
    return None


@pytest.mark.slow
def test_mixes_drawn_at_random():
    dice, data, trained = random.Random(0), clinics(6, rows=100), 0
    for keys in (draw(dice) for _ in range(DRAWS)):
        if reason := refusal(data, keys):
            named = {*keys, *(table["kind"] for table in keys.values() if "kind" in table)}
            assert any(name in reason for name in named), keys
            continue
        summary, folder = simulate(data, keys)
        assert weights(folder, "a").any(), keys
        blurred = "privacy" in keys or "compression" in keys  # too much, for a model of six weights
        assert blurred or summary["metrics"]["auc"] > 0.65, keys
        trained += 1
    assert DRAWS / 3 < trained < DRAWS
