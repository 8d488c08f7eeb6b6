"""Runs that earlier releases stored. They are never regenerated: a new format gets a new one."""

import json
import shutil
from hashlib import sha256
from pathlib import Path

import pandas as pd
import pytest

import hanse
from hanse.core import storage
from hanse.jobs.horizontal.algorithms.fedavg.checkpoint import Progress
from tests.support import ROOT, clinics, flip, slow


@pytest.mark.as_shipped
@pytest.mark.parametrize(
    ("name", "rows", "key", "steps"),
    [
        ("horizontal-1", "a.csv", "training.rounds", 3),
        ("horizontal-2", "a.csv", "training.rounds", 2),
        ("horizontal-3", "a.csv", "training.rounds", 2),
        ("horizontal-4", "a.csv", "training.rounds", 2),
        ("inline-1", "a.csv", "training.rounds", 2),
        slow("horizontal-trees-1", "a.csv", "model.trees", 2),
        slow("folds-1", "a.csv", "training.rounds", 2),
        ("verified-1", "a.csv", "training.rounds", 2),
        ("text-1", "a.txt", "training.rounds", 2),
        ("policy-1", "rows.csv", "training.rounds", 2),
        ("vertical-1", {"bank": "bank.csv", "bureau": "bureau.csv"}, "model.trees", 2),
        ("vertical-2", {"bank": "bank.csv", "bureau": "bureau.csv"}, "model.epochs", 1),
        ("checksums-1", "a.csv", "training.rounds", 2),
        ("checksums-2", {"bank": "bank.csv", "bureau": "bureau.csv"}, "model.trees", 2),
        slow(
            "vertical-4",
            {name: f"{name}.csv" for name in ("bank", "bureau", "telecom")},
            "model.trees",
            1,
        ),
        slow("joined-1", {"bank": "bank.csv", "bureau": "bureau.csv"}, "model.trees", 2),
        ("vertical-5", {"bank": "bank.csv", "bureau": "bureau.csv"}, "model.epochs", 1),
        slow("scorecard-1", {"bank": "bank.csv", "bureau": "bureau.csv"}, "model.epochs", 1),
    ],
)
def test_a_stored_run_still_predicts_reports_and_resumes(name, rows, key, steps):
    shutil.copytree(ROOT / "tests/stored" / name, ".", dirs_exist_ok=True)
    expected = pd.read_csv("expected.csv", keep_default_na=False)
    stored = json.loads(Path("run/summary.json").read_text())
    answers = pd.DataFrame(hanse.predict("run", rows))
    pd.testing.assert_frame_equal(answers, expected, check_dtype=False)

    if "ledger" in stored:
        assert stored["ledger"]["head"] in hanse.verify("run", job="job.toml")
    hanse.report("run")
    rebuilt = json.loads(Path("run/summary.json").read_text())
    assert {key: rebuilt[key] for key in stored} == stored

    further = hanse.run("job.toml", out="run", overrides={key: steps + 1}, resume=True)
    assert [e["seconds"] for e in further.history[:steps]] == [
        e["seconds"] for e in stored["history"]
    ]
    assert len(further.history) == steps + ("privacy.epsilon" not in stored["settings"])
    hanse.verify("run")


@pytest.mark.as_shipped
@pytest.mark.parametrize("name", ["survival-1", "swarm-1", "transfer-1", "vertical-3", "vote-1"])
def test_a_stored_run_still_predicts_and_verifies(name):
    shutil.copytree(ROOT / "tests/stored" / name, ".", dirs_exist_ok=True)
    answers = hanse.predict("run", "rows.csv", without=["bureau"] * (name == "vertical-3"))
    pd.testing.assert_frame_equal(
        pd.DataFrame(answers), pd.read_csv("expected.csv"), check_dtype=False
    )
    assert json.loads(Path("run/summary.json").read_text())["ledger"]["head"] in hanse.verify("run")
    assert hanse.report("run").exists()


@pytest.mark.as_shipped
def test_a_stored_swarm_goes_on_with_its_ledger():
    shutil.copytree(ROOT / "tests/stored/swarm-1", ".", dirs_exist_ok=True)
    before = Path("run/a/ledger.jsonl").read_bytes()
    job = {"kind": "swarm", "data": {"label": "sick"}, "training": {"rounds": 3}}
    hanse.run(job, data=clinics(), out="run", resume=True, quiet=True)
    assert Path("run/a/ledger.jsonl").read_bytes().startswith(before)
    assert "6 entries. All 3 copies agree" in hanse.verify("run")


@pytest.mark.parametrize(
    ("name", "file"),
    [("checksums-1", "a/privacy/spent.jsonl"), ("checksums-2", "bureau/checkpoint.json")],
)
def test_stored_checksums_are_as_the_docs_say_and_are_held_to(name, file):
    shutil.copytree(ROOT / "tests/stored" / name, ".", dirs_exist_ok=True)
    line = Path("run", file).read_bytes().splitlines()[0]
    assert json.loads(line)["checksum"] == sha256(line.partition(b",")[2]).hexdigest()[:16]
    assert not any("damaged" in text for text in resumed().summary["warnings"])
    flip(Path("run", file), len(line) - 3)
    with pytest.raises(hanse.InputError, match="is damaged"):
        resumed({"training.rounds" if name == "checksums-1" else "model.trees": 3})


def test_a_stored_run_that_stopped_by_its_test_rows_goes_on_as_the_release_would_have():
    shutil.copytree(ROOT / "tests/stored/stopping-1", ".", dirs_exist_ok=True)
    for trees in (3, 20):
        further = resumed({"model.trees": trees})
    assert len(further.history) < 20
    answers = hanse.predict("run", {"bank": "bank.csv", "bureau": "bureau.csv"})
    assert answers["probability"] == pytest.approx(pd.read_csv("expected.csv").probability)
    hanse.verify("run")


@pytest.mark.slow
def test_stored_trees_still_give_their_reasons():
    shutil.copytree(ROOT / "tests/stored/joined-1", ".", dirs_exist_ok=True)
    answers = hanse.predict("run", {"bank": "bank.csv", "bureau": "bureau.csv"}, reasons=2)
    expected = pd.read_csv("reasons.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(pd.DataFrame(answers), expected, check_dtype=False)


def resumed(overrides=None):
    return hanse.run("job.toml", out="run", overrides=overrides, resume=True, quiet=True)


@pytest.mark.parametrize("name", ["table1", "survival"])
def test_a_stored_description_still_reports_and_verifies(name):
    shutil.copytree(ROOT / "tests/stored/described-1" / name, "run")
    stored = json.loads(Path("run/summary.json").read_text())
    assert stored["ledger"]["head"] in hanse.verify("run")
    hanse.report("run")
    assert json.loads(Path("run/summary.json").read_text())[name] == stored[name]


def test_a_stored_sum_is_still_held_to_its_tag_and_stored_evidence_still_proves():
    shutil.copytree(ROOT / "tests/stored/verified-1", ".", dirs_exist_ok=True)
    with pytest.raises(hanse.RunError, match="Proven: the coordinator cheated"):
        hanse.verify("cheat/a")
    path = max(Path("run/coordinator").glob("checkpoint-*"))
    progress, tensors = storage.read_tensors(path, Progress)
    storage.write_tensors(path, progress, tensors | {"sum.vector": tensors["sum.vector"] + 1})
    with pytest.raises(hanse.RunError, match="round 2 does not fit the members' tags"):
        resumed({"training.rounds": 3})


def test_a_stored_run_still_says_what_was_attested():
    shutil.copytree(ROOT / "tests/stored/attested-1", "run")
    stored = json.loads(Path("run/summary.json").read_text())
    assert stored["ledger"]["head"] in hanse.verify("run")
    assert stored["attested"][0]["measurement"] in hanse.report("run").read_text()
    assert json.loads(Path("run/summary.json").read_text())["attested"] == stored["attested"]


def test_a_stored_run_of_a_script_still_verifies_and_resumes():
    shutil.copytree(ROOT / "tests/stored/script-1", ".", dirs_exist_ok=True)
    stored = json.loads(Path("run/summary.json").read_text())
    assert stored["ledger"]["head"] in hanse.verify("run", job="job.toml")
    longer = {"training.rounds": 3}
    further = hanse.run("job.toml", out="run", overrides=longer, local="local.toml", resume=True)
    assert further.history[:2] == stored["history"]
    assert further.history[2]["gap"] == pytest.approx(stored["history"][1]["gap"] / 2)
    hanse.verify("run")
