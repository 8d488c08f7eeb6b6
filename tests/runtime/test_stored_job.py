"""A run keeps the defaults that it began with, whatever they become."""

import json
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest

import hanse
from hanse.runtime import job_file, stored_job
from hanse.runtime.folder import RunFolder
from tests.support import (
    CLEAR,
    ROOT,
    clinics,
    job,
    lenders,
    linear,
    slow,
    strip_checksums,
    trees,
    under,
    weights,
)


def run_under_other_defaults(out, rounds, **former):
    """Leave a run as a version would have left it whose defaults were these."""
    overrides = {"training.rounds": rounds, **former}
    hanse.run(job(), data=clinics(), out=out, overrides=overrides)
    events = strip_checksums(Path(out, "events.jsonl"))
    first, *rest = map(json.loads, events.read_text().splitlines())
    first["event"]["defaults"] += former
    lines = (json.dumps(record, separators=",:") + "\n" for record in (first, *rest))
    events.write_text("".join(lines))


@pytest.mark.parametrize("former", [{"training.batch_size": 8}, CLEAR])
def test_a_resume_takes_the_defaults_that_the_run_began_with(former):
    run_under_other_defaults("old", 2, **former)
    resumed = hanse.run(job(), data=clinics(), out="old", resume=True)
    hanse.run(job(), data=clinics(), out="whole", overrides=former)
    hanse.run(job(), data=clinics(), out="today")
    assert former.items() <= resumed.summary["settings"].items()
    assert np.array_equal(weights("old"), weights("whole"))
    assert not np.array_equal(weights("old"), weights("today"))


@pytest.mark.parametrize("place", ["old", "old/a", "old/a/ledger.jsonl"])
def test_verify_takes_them_too_and_names_them(place):
    run_under_other_defaults("old", 4, **{"training.batch_size": 8})
    table = job(parties={name: {} for name in "abc"})
    assert "leaves training.batch_size out, and the run took 8" in hanse.verify(place, job=table)
    with pytest.raises(hanse.RunError, match="another job"):
        hanse.verify(place, job=table, overrides={"training.batch_size": 32})


@pytest.mark.parametrize("given", [{"training.batch_size": 8}, CLEAR, {"strategy": {}}])
def test_a_key_that_the_run_was_given_is_never_taken_for_a_default(given):
    hanse.run(job(), data=clinics(), out="run", overrides=given)
    with pytest.raises(hanse.InputError, match="the job has changed"):
        hanse.run(job(), data=clinics(), out="run", resume=True)
    with pytest.raises(hanse.RunError, match="another job"):
        hanse.verify("run", job=job(parties={name: {} for name in "abc"}))


def test_defaults_that_follow_from_other_keys_are_stored_resolved():
    hanse.run(job(), data=clinics(5), out="run")
    settings = RunFolder(Path("run")).started().settings
    keys = "protection.min_parties", "protection.colluders", "training.local_epochs"
    assert [settings[key] for key in keys] == [3, 1, 1]


@pytest.mark.parametrize("name", ["horizontal-4", "text-1", "policy-1"])
def test_a_ledger_of_the_first_release_verifies_on_its_own(name):
    stored = ROOT / "tests/stored" / name
    shutil.copy(stored / "run/a/ledger.jsonl", "kept.jsonl")
    assert "It is of this job" in hanse.verify("kept.jsonl", job=stored / "job.toml")
    with pytest.raises(hanse.RunError, match="another job"):
        hanse.verify("kept.jsonl", job=stored / "job.toml", overrides={"seed": 1})


@pytest.mark.parametrize(
    ("table", "data"),
    [
        (job(privacy={"epsilon": 8}), clinics(rows=400)),
        (linear(epochs=1) | {"protection": {"kind": "none"}}, lenders()),
    ],
    ids=["horizontal", "vertical"],
)
def test_only_its_owner_can_open_a_run(table, data):
    folder = hanse.run(table, data=data, out="run").folder
    modes = {
        (path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in [folder, *folder.rglob("*")]
    }
    assert modes == {(True, 0o700), (False, 0o600)}


def test_an_unprotected_vertical_run_of_the_first_release_keeps_its_protocol():
    stored = ROOT / "tests/stored/vertical-3/run"
    table = trees(trees=2, depth=2) | under("none") | {"parties": {"bank": {}, "bureau": {}}}
    table["data"]["ignore"] = ["band", "risk"]
    today = job_file.parse(table, {})
    assert today.on_shares
    assert not stored_job.resuming(RunFolder(stored).started(), table, today).on_shares


@pytest.mark.parametrize(
    "keys", [slow({"protection.key_bits": 3072}), {"model.gradient_sampling": {}}]
)
def test_a_run_under_the_former_default_resumes_with_settings_that_shares_refuse(keys):
    data, former = lenders(40), {"protection.kind": "paillier"}
    hanse.run(trees(trees=1), data=data, out="old", overrides=keys | former)
    events = strip_checksums(Path("old/events.jsonl"))
    first, *rest = map(json.loads, events.read_text().splitlines())
    first["event"]["defaults"] += former
    events.write_text("".join(json.dumps(one, separators=",:") + "\n" for one in (first, *rest)))
    resumed = hanse.run(trees(trees=2), data=data, out="old", overrides=keys, resume=True)
    assert (resumed.summary["protection"], len(resumed.history)) == ("paillier", 2)
