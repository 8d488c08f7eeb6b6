"""Flower apps run unchanged, in Flower's own environment. Its simulator is never started."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import hanse
from tests.own_scripts import support
from tests.support import FLOWER_PYTHON, needs_flower, slow, weights

PROJECT = """\
[project]
name = "regression"
version = "1.0.0"

[tool.flwr.app]
publisher = "tests"
components = {{ serverapp = "{style}:server", clientapp = "{style}:client" }}
config = {{ rounds = 3, local-epochs = 1, lr = 0.1 }}
"""
LOCAL = {"allow_scripts": ["app"], "python": FLOWER_PYTHON}
MODEL = {"kind": "flower", "app": "app", "run_config": {"local-epochs": 2}}


def write_app(style):
    support.write_data()
    shutil.copytree(Path(__file__).with_name("flower_app"), "app")
    Path("app/pyproject.toml").write_text(PROJECT.format(style=style))


def by_flower(style, names):
    config = json.dumps({"rounds": 3, "local-epochs": 2, "lr": 0.1})
    command = [FLOWER_PYTHON, "app/reference.py", style, config, *(f"{name}.npy" for name in names)]
    quiet = os.environ | {"FLWR_TELEMETRY_ENABLED": "0"}
    return json.loads(subprocess.check_output(command, env=quiet))


@needs_flower
@pytest.mark.parametrize("style", ["with_messages", slow("with_client_fn")])
def test_an_app_gives_the_weights_of_flowers_own_fedavg(style):
    write_app(style)
    table = support.job("ab", model=MODEL, protection={"min_parties": 2})
    result = support.run(table, local=LOCAL)
    found = weights("run")
    np.testing.assert_allclose(found, by_flower(style, "ab"), atol=1e-5, rtol=0)
    scored = np.concatenate([np.load(f"{name}.npy")[:10] for name in "ab"])
    errors = scored[:, :-1] @ found[:-1] + found[-1] - scored[:, -1]
    expected = {"test_loss": np.square(errors).mean(), "mae": np.abs(errors).mean()}
    assert result.metrics == pytest.approx(expected, rel=1e-5)
    assert all({"train_loss", "test_loss", "mae"} <= entry.keys() for entry in result.history)
    assert result.summary["warnings"] == []


@needs_flower
@pytest.mark.slow
def test_an_apps_state_outlasts_a_resume_and_its_own_strategy_is_warned_of():
    write_app("with_client_fn")
    module = Path("app/with_client_fn.py")
    module.write_text(module.read_text().replace("import FedAvg", "import FedMedian as FedAvg"))
    support.run(support.alone(model=MODEL, training={"rounds": 2}), local=LOCAL)
    result = support.run(support.alone(model=MODEL), local=LOCAL, resume=True)
    np.testing.assert_allclose(weights("run"), by_flower("with_client_fn", "a"), atol=1e-5, rtol=0)
    assert "FedMedian combines updates in its own way" in result.summary["warnings"][0]
    private = "import DifferentialPrivacyServerSideFixedClipping as Private, FedAvg"
    text = module.read_text().replace("import FedMedian as FedAvg", private)
    module.write_text(re.sub(r"=(FedAvg\(.*?\))", r"=Private(\1, 1, 1, 1)", text))
    with pytest.raises(hanse.RunError, match="would add no noise here"):
        support.run(support.alone(model=MODEL), out="private", local=LOCAL)


def test_an_app_needs_an_interpreter_that_exists():
    write_app("with_messages")
    for python, said in [(None, "environment of its own"), ("lost/python", "no such program")]:
        with pytest.raises(hanse.InputError, match=said):
            support.run(support.job(model=MODEL), local=LOCAL | {"python": python})
