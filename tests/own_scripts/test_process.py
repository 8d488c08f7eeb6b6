"""Which scripts may run, what is refused beside them, and what becomes of their processes."""

import hashlib
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import hanse
from hanse.jobs.horizontal.algorithms.fedavg.scripts import process
from tests.federation import as_toml, until
from tests.own_scripts import support
from tests.own_scripts.support import ALLOWED, alone, job, run, write_script
from tests.support import slow

WITH_A_CHILD = """\
child = os.fork()
if not child:
    time.sleep(600)
open("draft", "w").write(f"{os.getpid()} {child}")
os.rename("draft", "pids")
"""


@pytest.fixture(autouse=True)
def _data_and_script(_in_a_scratch_folder):
    support.write_data()
    write_script(before='open("started", "w")')


def all_have_ended():
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return until(lambda: not any(map(is_running, map(int, Path("pids").read_text().split()))), 5)


def test_a_script_runs_only_if_it_is_allowed_and_has_any_hash_that_is_pinned():
    pin = "train.py@sha256:" + hashlib.sha256(Path("train.py").read_bytes()).hexdigest()
    Path("other").mkdir()
    Path("other/local.toml").write_text('allow_scripts = ["train.py"]')
    for local in (None, {"allow_models": ["train.py"]}, "other/local.toml"):
        with pytest.raises(hanse.InputError, match="has not allowed it"):
            run(alone(), local=local)
    assert pin in hanse.check(alone()).problems[0]
    assert not hanse.check(alone(), local={"allow_scripts": [pin]}).problems
    write_script(before='open("started", "w")  # This has changed.')
    with pytest.raises(hanse.InputError, match="not the code that allow_scripts pins"):
        run(alone(), local={"allow_scripts": [pin]})
    assert "first weights" in hanse.explain(job())
    assert not Path("started").exists()


@pytest.mark.parametrize("code", ["task.py", "__pycache__/task.cpython-311.pyc", "task.so"])
def test_an_apps_hash_covers_all_that_it_can_import(code):
    Path("app/code/__pycache__").mkdir(parents=True)
    Path("app/pyproject.toml").touch()
    table = job(model={"kind": "flower", "app": "app"})
    (pin,) = re.findall(r"app@sha256:\w+", hanse.check(table).problems[0])
    local = {"allow_scripts": [pin], "python": sys.executable}
    Path("app/model.pt").touch()
    assert not hanse.check(table, local=local).problems
    Path("app/code", code).touch()
    assert "pins" in hanse.check(table, local=local).problems[0]
    Path("app/more").symlink_to(Path("app/code").resolve())
    assert "a link to a folder" in hanse.check(table, local=local).problems[0]


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        *(
            (keys, "needs control of each local step")
            for keys in [
                {"privacy.epsilon": 1},
                {"strategy.kind": "fedprox"},
                {"strategy.kind": "scaffold"},
                {"personal.kind": "finetune"},
                {"protection.kind": "ckks"},
                {"weak.fraction": 0.5},
                {"incentives": {"budget": 1, "prices": [1]}},
                {"simulate.attack.kind": "little"},
            ]
        ),
        ({"strategy.mixup": 1}, "needs rows with columns"),
        ({"training.learning_rate": 1}, "would not heed training.learning_rate"),
        ({"data.weight": "w"}, "would not heed data.weight"),
        ({"data.test_fraction": 0.2}, "would not heed data.test_fraction"),
        ({"model.start": "earlier"}, "its own first weights"),
        ({"coordinator.test": "a.npy"}, "runs no script"),
        ({"parties": {}, "simulate": {"parties": 3, "data": "a.npy"}}, "cannot deal out"),
        ({"parties.a.encoding": "gbk"}, "takes only data and test"),
        ({"parties.a.data": "lost.npy"}, "no such file"),
        ({"model.script": "lost.py"}, "must be a file"),
        ({"kind": "swarm"}, "cannot be 'script'"),
    ],
)
def test_what_a_script_cannot_honour_is_refused_before_it_starts(keys, reason):
    with pytest.raises(hanse.InputError, match=reason):
        run(overrides=keys)
    assert not Path("started").exists()


@pytest.mark.parametrize(
    ("within", "said"),
    [
        ("time.sleep(600)", r"hung in round 1: it gave no answer in 60 s"),
        ("os.kill(os.getpid(), 9)", "was killed in round 1, by signal 9"),
        slow("if round == 1: break", "stopped in round 2"),
        slow("model['w'] = np.zeros(5)", "crashed in round 1.*'w' has changed its shape"),
    ],
)
def test_a_failure_is_named_and_leaves_nothing_running(within, said, monkeypatch):
    if "sleep" in within:  # The clock jumps once the script has got that far.
        clock = SimpleNamespace(monotonic=lambda: 61 if Path("pids").exists() else 0)
        monkeypatch.setattr(process, "time", clock)
    write_script(within=f"if not round:\n{support.indent(WITH_A_CHILD, '    ')}{within}")
    with pytest.raises(hanse.RunError, match=f"(?s)train.py at a {said}"):
        run(alone(network={"deadline": 60}))
    assert all_have_ended()


@pytest.mark.slow
def test_a_script_ends_when_hanse_is_killed():
    write_script(within=WITH_A_CHILD + "time.sleep(600)")
    Path("job.toml").write_text("".join(f"{k} = {as_toml(v)}\n" for k, v in alone().items()))
    Path("local.toml").write_text('allow_scripts = ["train.py"]')
    command = [sys.executable, "-m", "hanse", "run", "job.toml", "--local", "local.toml"]
    with subprocess.Popen(command) as hanse_run:
        try:
            until(Path("pids").exists)
        finally:
            hanse_run.kill()
    assert all_have_ended()


def test_a_crash_after_the_loop_is_named_and_the_model_is_kept():
    write_script(within="model.update(w=np.linspace(-1, 1, 4), b=0.0)", after="1 / 0")
    unchanged, crashed = run(alone(training={"rounds": 1})).summary["warnings"]
    assert "left its model unchanged" in unchanged
    assert "crashed after the last round" in crashed
    hanse.verify("run")


@pytest.mark.parametrize(
    ("before", "said"),
    [
        ("model['out'] = np.zeros(2 + party.index)", r"'out' is float64 of shape \[2\].* at a"),
        slow("model['mask'] = np.array([party.index == 0])", "'mask' is never trained"),
    ],
)
def test_models_that_differ_are_refused_with_the_tensor(before, said):
    write_script(before)
    with pytest.raises(hanse.InputError, match=said):
        run(job("ab", protection={"min_parties": 2}))


def test_the_scripts_side_imports_nothing_but_numpy():
    write_script(
        after="used = {name.partition('.')[0] for name in sys.modules}\n"
        "print(sorted(used - set(sys.stdlib_module_names) - {'hanse', 'numpy'} - before_hanse))",
    )
    text = Path("train.py").read_text()
    start = "before_hanse = {name.partition('.')[0] for name in sys.modules}\nimport hanse"
    Path("train.py").write_text(text.replace("import hanse", start))
    run(alone(), local=ALLOWED | {"python": sys.executable})
    assert Path("run/a/script.log").read_text().endswith("\n[]\n")


def test_alone_it_counts_epochs_and_takes_its_own_paths(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "mine.csv"])
    assert (hanse.party().data, hanse.party().test) == ("mine.csv", None)
    assert hanse.party("given.csv").data == "given.csv"
    assert list(hanse.rounds({}, rows=5, alone=3)) == [0, 1, 2]
    with pytest.raises(hanse.InputError, match="whole number from 1"):
        hanse.rounds({}, rows=0)
