import io
import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hanse
from hanse import cli, demos
from hanse.api import running
from tests.support import clinics, readme_job, slow, weights

HANSE = [sys.executable, "-m", "hanse"]
WITHOUT_TORCH = """
import sys
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)
from hanse.cli import main
main()
"""


def in_a_process(*arguments, start):
    return subprocess.run([*start, *arguments], capture_output=True, text=True, timeout=120)


@pytest.fixture
def command(capfd, monkeypatch):
    """Run the `hanse` command in this process, which has made its imports."""

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["hanse", *arguments])
        with pytest.raises(SystemExit) as end:
            cli.main()
        return subprocess.CompletedProcess(arguments, end.value.code, *capfd.readouterr())

    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")
    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture(autouse=True)
def _job(_in_a_scratch_folder):
    Path("job").mkdir()
    text = 'kind = "horizontal"\n[data]\nlabel = "sick"\n[model]\n'
    text += "[training]\nrounds = 3\nlocal_epochs = 1\n"
    for name, rows in clinics().items():
        rows.to_csv(f"job/{name}.csv", index=False)
        text += f'[parties.{name}]\ndata = "{name}.csv"\n'
    Path("job/job.toml").write_text(text)


def test_the_readmes_job_imports_only_what_it_needs(tmp_path):
    start = [sys.executable, "-X", "importtime", "-m", "hanse"]
    done = in_a_process("run", readme_job(tmp_path), "--compare", start=start)
    assert "<svg" in Path("runs/job/report.html").read_text("utf-8")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "hanse.training.exact.newton" in imported
    libraries = (
        *("cryptography.x509", "dp_accounting", "duckdb", "grpc", "loky", "matplotlib"),
        *("ml_dtypes", "numba", "pandas.core", "PIL", "rbcl", "sklearn", "torch"),
        *(f"scipy.{part}" for part in ("linalg", "optimize", "sparse", "special", "stats")),
    )
    rounds = "coordinator", "member", "pipelines", "roles", "schedules", "scripts.roles"
    unused = (
        *("auditing", "net.remote", "protocols.psi", "protocols.shares", "serving", "site"),
        *(f"runtime.{name}" for name in ("inline.backend", "networked", "verification")),
        *(f"jobs.{kind}" for kind in ("swarm", "transfer", "vertical", "vote")),
        *(f"jobs.horizontal.algorithms.fedavg.{name}" for name in rounds),
        "jobs.horizontal.algorithms.trees.roles",
    )
    prefixes = tuple(f"{name}." for name in (*libraries, *(f"hanse.{name}" for name in unused)))
    assert not [name for name in imported if f"{name}.".startswith(prefixes)]


def test_help_imports_nothing_heavy():
    done = in_a_process("--help", start=[sys.executable, "-X", "importtime", "-m", "hanse"])
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "numba", "numpy", "pyarrow", "matplotlib"}
    assert all(name in done.stdout for name in ("demo", "explain", "run", "predict", "report"))


def test_help_cuts_no_summary_short_and_names_every_demo(command):
    for group in ([], ["jobs"]):
        listed = command(*group, "-h").stdout.partition("Commands:")[2]
        assert ("check" in listed, "..." in listed) == (True, False)
    said = command("demo", "--help").stdout.replace("-\n", "-").replace(" ", "")
    assert [name for name in demos.DEMOS if name not in said] == []


def test_run_predict_and_report(command):
    ran = command("run", "job/job.toml", "--set", "training.rounds=2")
    assert ran.returncode == 0
    assert "Training 2/2" in ran.stderr
    assert "Federated" in ran.stdout
    printed = pd.read_csv(
        io.StringIO(command("predict", "runs/job", "--data", "a=job/b.csv").stdout)
    )
    expected = hanse.predict("runs/job", clinics()["b"])
    assert printed.prediction.tolist() == expected["prediction"].tolist()
    np.testing.assert_allclose(printed.probability, expected["probability"], atol=1e-8)
    assert command("report", "runs/job").stdout.strip() == "runs/job/report.html"


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ("explain absent.toml", 2, "Cannot read absent.toml"),
        ("run job/job.toml --set parties.a.data=absent.csv", 2, "the data of a"),
        ("run job/job.toml --out job/a.csv", 2, "Cannot write to"),
        ("run job/job.toml --set training.learning_rate=1e6", 1, "diverged"),
        ("predict job --data job/a.csv", 2, "holds no trained model"),
        ("verify job", 2, "holds no ledger"),
        ("verify job/a.csv", 1, "entry 1: it cannot be read"),
        ("report job", 2, "not the folder of a run"),
        ("demo clinic", 2, "Did you mean 'clinics'"),
        ("run job/job.toml --out=", 2, "'--out': it is empty"),
        ("report job --port 8000", 2, "--port is for --live"),
        ("run job/job.toml --fast", 2, "--fast"),
    ],
)
def test_a_mistake_gets_one_message_and_its_exit_code(command, arguments, code, said):
    done = command(*arguments.split())
    assert (done.returncode, done.stdout) == (code, "")
    assert said in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("stop", [slow(signal.SIGINT), signal.SIGTERM, slow(signal.SIGKILL)])
@pytest.mark.slow
def test_ctrl_c_sigterm_or_a_kill_leaves_a_run_that_resumes(command, stop):
    rounds = {"training.rounds": 30}
    arguments = ["run", "job/job.toml", "--out", "run", "--set", "training.rounds=30"]
    with subprocess.Popen(
        [*HANSE, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if line.startswith("Training"))
        process.send_signal(stop)
        said = process.communicate(timeout=60)[1]
    status = json.loads(Path("run/summary.json").read_text())["status"]
    if stop != signal.SIGKILL:
        assert (process.returncode, status) == (1, "interrupted")
        assert "--resume" in said
    else:
        assert status == "running"
    assert "Going on after step" in command(*arguments, "--resume").stderr
    unbroken = hanse.run("job/job.toml", overrides=rounds, quiet=True)
    np.testing.assert_array_equal(weights("run"), weights(unbroken.folder))


def test_an_audit_can_fail_a_pipeline(command):
    audit = ["audit", "job/job.toml", "--attack", "first_layer", "--fail-on-leak", "--force"]
    assert command(*audit).returncode == 0
    one_row = "training={rounds=1, local_steps=1, batch_size=1}"
    done = command(*audit, "--set", one_row, "--set", "protection.kind=none")
    assert (done.returncode, "Recovered 3 of 3 rows" in done.stdout) == (3, True)


@pytest.mark.slow
def test_a_terminal_gets_bars():
    screen, terminal = pty.openpty()
    environment, shown = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}, b""
    with subprocess.Popen([*HANSE, "run", "job/job.toml"], stderr=terminal, env=environment):
        os.close(terminal)
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert "━" in shown.decode()


@pytest.mark.slow
def test_tables_need_no_torch_and_networks_say_that_they_do():
    start = [sys.executable, "-c", WITHOUT_TORCH]
    done = in_a_process("run", "job/job.toml", "--compare", start=start)
    assert all(word in done.stdout for word in ("Federated", "alone", "Pooled", "report.html"))
    done = in_a_process("run", "job/job.toml", "--set", "model.kind=mlp", start=start)
    assert (done.returncode, "'.[torch]'" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    "name",
    [slow("audit"), slow("cnn"), slow("digits"), "statistics"],
)  # the docs run the others
def test_each_demo_runs_and_leaves_a_job_to_start_from(name, monkeypatch):
    """The two on networks are cut short."""
    short = {"overrides": {"training.rounds": 12}}
    monkeypatch.setattr(running, "audit", partial(running.audit, attacks=["first_layer"], **short))
    if name == "cnn":
        monkeypatch.setitem(demos.DEMOS, "cnn", replace(demos.DEMOS["cnn"], trains=False))
        monkeypatch.setattr(running, "run", partial(running.run, **short))
    Path("hanse-demo", name).mkdir(parents=True)
    result = hanse.demo(name, quiet=True)
    assert result.folder.parent == Path("hanse-demo", f"{name}-2").absolute()
    assert re.search("Masked|Encrypted", hanse.explain(result.folder.parent / f"{name}.toml"))
    if name == "audit":
        attack = result.summary["attacks"]["first_layer"]
        assert (attack["leak"], attack["linked_to_party"]) == (True, False)
        assert attack["unprotected"]["linked_to_party"]
    elif name == "cnn":
        assert result.metrics["accuracy"] > 0.5
    elif comparison := result.summary.get("comparison"):
        alone = [scores["accuracy"] for scores in comparison["alone"].values()]
        assert result.metrics["accuracy"] > max(0.9, np.mean(alone))
    else:
        assert result.summary["statistics"]["age"]["count"] == 442
