"""SIGTERM is Ctrl-C, also for process 1, which gets no signal that it has no handler for."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import hanse
from hanse.core import workers
from tests.federation import Federation, until
from tests.support import CLEAR, clinics, job, lenders, simulate, trees, weights

AS_PROCESS_1 = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]


@pytest.fixture
def container():
    """The start of a command that is to be process 1."""
    if not shutil.which("unshare") or subprocess.run([*AS_PROCESS_1, "true"]).returncode:
        pytest.skip("this machine makes no process namespace")
    return AS_PROCESS_1


def terminate(container):
    (first,) = psutil.Process(container.pid).children()
    first.terminate()
    return container.wait(30)


@pytest.mark.slow
def test_a_member_as_process_1_leaves_on_sigterm_and_comes_back(container):
    with Federation(job(training={"rounds": 60}), clinics(2), rejoin=60) as run:
        others = [run.join("coordinator"), run.join("b")]
        member = run.start("a", prefix=container)
        until(lambda: run.events("coordinator", "stepped"))
        assert terminate(member) == 1
        assert run.log("a").endswith("Error: Interrupted. Run it again with --resume to go on.\n")
        assert json.loads(Path("a/summary.json").read_text())["status"] == "interrupted"
        back = run.join("a", resume=True).result(60)
    assert all(future.result(60) for future in others)
    expected = weights(hanse.run(run.job, quiet=True))
    np.testing.assert_allclose(weights(back, "a"), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "ready", "code", "last"),
    [("predict", "Waiting for", 1, "Error: Interrupted.\n"), ("serve --port 0", "Serving", 0, "")],
)
def test_predict_and_serve_as_process_1_end_on_sigterm(container, command, ready, code, last):
    _, folder = simulate(data := lenders(60), CLEAR, trees())
    run = Federation(trees(), data)
    flags = [folder / "bureau", "--job", run.job, "--as", "bureau", "--data", "bureau.csv"]
    arguments = [*container, sys.executable, "-m", "hanse", *command.split(), *flags]
    with run, Path("bureau.log").open("w") as log:
        run.processes.append(process := subprocess.Popen(arguments, stdout=log, stderr=log))
        until(lambda: ready in run.log("bureau"))
        assert terminate(process) == code
    assert run.log("bureau").endswith(last)
    assert "Traceback" not in run.log("bureau")


def test_sigterm_to_the_whole_group_is_no_failure_of_a_worker(two_workers):
    def pids():
        return set(workers.spread(lambda _: os.getpid(), range(8), lambda: None))

    try:
        for pid in pids():
            os.kill(pid, signal.SIGTERM)
        assert pids()
    finally:
        workers.dismiss()
