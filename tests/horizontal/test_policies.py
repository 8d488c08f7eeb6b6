import gymnasium
import numpy as np
import pandas as pd
import pytest

import hanse
from hanse.models.reinforcement import environments
from tests.support import CLEAR, simulate, tensors, weights

POLES = {
    name: pd.DataFrame({"Length": [n]}) for name, n in zip("abc", (0.4, 0.5, 0.7), strict=True)
}
JOB = {
    "kind": "horizontal",
    "data": {"task": "reinforcement"},
    "model": {"kind": "policy", "environment": "CartPole-v1", "steps": 100, "episodes": 1},
    "training": {"rounds": 2},
}


def test_the_return_is_what_the_stored_policy_earns_in_each_partys_physics():
    summary, folder = simulate(POLES, {"model.steps": 800, "training.rounds": 3}, JOB)
    policy, returns = tensors(folder), []
    for frame in POLES.values():
        world = gymnasium.make("CartPole-v1")
        pole = world.unwrapped
        pole.length = frame.iloc[0, 0]
        pole.polemass_length = pole.masspole * pole.length
        seen, actions, ends = [world.reset(seed=0)[0]], [], ()
        while not any(ends):
            actions.append(int((policy["weight"] @ seen[-1] + policy["bias"]).argmax()))
            observation, _, *ends, _ = world.step(actions[-1])
            seen.append(observation)
        returns.append(len(actions))
    assert summary["metrics"]["return"] == pytest.approx(np.mean(returns), abs=0.01)
    assert np.mean(returns) > 150  # where a policy of zeros gets about 10
    answers = hanse.predict(folder, np.array(seen[:-1]))["prediction"]
    assert list(map(int, answers)) == actions
    assert "Return" in hanse.report(folder).read_text()


def test_masks_change_nothing_but_rounding():
    masked, clear = (simulate(POLES, {"training.rounds": 1} | k, JOB)[1] for k in ({}, CLEAR))
    np.testing.assert_allclose(weights(masked), weights(clear), atol=1e-5)


def lopsidedness(folder):
    """Give the largest sum of the two actions' weights, which only noise can move from zero."""
    return np.abs(tensors(folder)["weight"].sum(axis=0)).max()


@pytest.mark.parametrize("unit", ["party", "row"])
def test_privacy_adds_noise_to_a_policy_and_a_vast_budget_leaves_what_was_learnt(unit):
    (summary, noisy), (_, faint) = (
        simulate(POLES, {"privacy": {"epsilon": epsilon, "unit": unit}}, JOB)
        for epsilon in (0.1, 10**6)
    )
    assert summary["epsilon"] == pytest.approx(0.1, rel=0.02)
    assert lopsidedness(noisy) > 10 * lopsidedness(faint)
    assert np.abs(weights(faint)).max() > 5 * lopsidedness(faint)


def test_top_k_moves_one_of_a_policys_ten_weights_in_each_round():
    plain, sparse = (simulate(POLES, keys, JOB)[1] for keys in ({}, {"compression.kind": "topk"}))
    assert np.count_nonzero(weights(plain)) == 10
    assert 1 <= np.count_nonzero(weights(sparse)) <= JOB["training"]["rounds"]


def test_each_party_fine_tunes_a_policy_of_its_own():
    _, folder = simulate(POLES, {"model.features": 5, "personal": {}}, JOB)
    policies = [tensors(folder), *(tensors(folder, name, "personal") for name in POLES)]
    assert {policy["weight"].shape for policy in policies} == {(2, 4 + 5)}
    assert len({policy["weight"].tobytes() for policy in policies}) == 4


def test_a_column_is_an_argument_of_the_environment_or_a_number_in_it():
    with environments.opened(
        "CartPole-v1", {"Sutton_Barto_Reward": "TRUE", "gravity": 3.7}
    ) as world:
        assert world.unwrapped.gravity == 3.7
        assert environments.play(world, lambda _: 0, 0).rewards.sum() == -1


@pytest.mark.parametrize(
    ("column", "environment", "message"),
    [
        ("lenght", "CartPole-v1", "no setting 'lenght'.*'length'"),
        ("g", "Pendulum-v1", "chooses among a few actions"),
        ("length", "Absent-v0", "Cannot make"),
        ("length", "os:Absent-v0", "has not allowed it"),
    ],
)
def test_what_cannot_work_is_refused(column, environment, message):
    data = {name: pd.DataFrame({column: [1.0]}) for name in POLES}
    with pytest.raises(hanse.InputError, match=message):
        simulate(data, {"model.environment": environment}, JOB)


def test_a_derived_number_can_be_set_too():
    with environments.opened("CartPole-v1", {"total_mass": 50.0, "length": 2.0}) as world:
        assert (world.unwrapped.total_mass, world.unwrapped.polemass_length) == (50, 0.2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_impossible_physics_are_named():
    with pytest.raises(hanse.InputError, match="Check its physics"):
        simulate(POLES | {"a": pd.DataFrame({"length": [0]})}, {}, JOB)
