"""Resuming, in every kind of job: with changed data, damaged files, or the wrong folder."""

import errno
import json
import os
import shutil
import threading
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import hanse
from hanse import InputError, RunError
from hanse.core import storage
from hanse.jobs.swarm import peer
from hanse.ledger.keeper import Keeper
from hanse.outputs import Outputs
from tests.federation import Federation, until
from tests.kinds import TINY, unbroken
from tests.support import (
    CLEAR,
    ROOT,
    clinics,
    contents,
    crash_at,
    flip,
    job,
    lenders,
    linear,
    patients,
    share,
    simulate,
    slow,
    under,
    weights,
)

LED = [kind for kind in TINY if kind != "swarm"]


def kinds(*names, quick=tuple(TINY)):
    cases = [TINY[name] if name in quick else slow(TINY[name]) for name in names]
    return pytest.mark.parametrize("tiny", cases, ids=names)


EVERY_KIND = kinds(*TINY)
QUICK = "horizontal", "swarm"  # Of a test with many cases: one kind with a leader, and one without.


def cut(path):
    path.write_bytes(path.read_bytes()[:-40])


def cut_a_line(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


def fail_at_closing(monkeypatch, tiny, **options):
    """Every party has written its model, and the ledger is not closed."""
    with monkeypatch.context() as patch:
        patch.setattr(Keeper, "close", lambda *arguments, **more: 1 / 0)
        with pytest.raises(RunError, match="ZeroDivisionError"):
            tiny.run(**options)


@EVERY_KIND
@pytest.mark.parametrize("further", [False, True])
def test_a_finished_run_refuses_changed_data_and_stays_as_it_was(tiny, further):
    tiny.finished(shorter=further)
    before = contents("run")
    with pytest.raises(InputError, match=f"The data of {tiny.other} has changed"):
        tiny.run(data=tiny.with_a_changed_cell(), resume=True)
    assert contents("run") == before


@pytest.mark.parametrize("table", [job(), TINY["vote"].table])
def test_the_coordinators_rows_must_be_unchanged_too(table):
    simulate(clinics(), table=table, out="run", test={None: patients(20, seed=7)})
    with pytest.raises(InputError, match="The data of coordinator has changed"):
        simulate(clinics(), table=table, out="run", test={None: patients(20, seed=8)}, resume=True)


def test_over_a_network_too_a_refused_resume_leaves_every_party_finished():
    table = job(training={"rounds": 2, "quorum": 3})
    run = Federation(table, clinics(), rejoin=0.3)
    run.together()
    before = {name: contents(Path(name, name)) for name in run.names}
    Path("c.csv").write_text(Path("b.csv").read_text())
    futures = [run.join(n, resume=True, overrides={"training.rounds": 4}) for n in run.names]
    assert "The data of c has changed" in str([future.exception(60) for future in futures][-1])
    for name in run.names:
        assert contents(Path(name, name)) == before[name]
        assert json.loads(Path(name, "summary.json").read_text())["status"] == "finished"
        assert Path(name, "report.html").exists()
    hanse.verify(*run.names)


@EVERY_KIND
@pytest.mark.parametrize("damage", [cut, flip, Path.unlink])
def test_a_finished_run_restores_a_model_file(tiny, damage):
    tiny.finished()
    damage(path := Path("run", tiny.other, "model.safetensors"))
    summary = tiny.run(resume=True)
    assert f"{path} was damaged or lost" in " ".join(summary["warnings"])
    assert tiny.models() == unbroken(tiny.kind)
    hanse.verify("run")


@pytest.mark.parametrize("damage", [cut, Path.unlink])
def test_so_does_a_run_of_the_release(damage):
    shutil.copytree(ROOT / "tests/stored/horizontal-4", ".", dirs_exist_ok=True)
    before = hanse.predict("run/b", "a.csv")["probability"]
    damage(Path("run/b/model.safetensors"))
    hanse.run("job.toml", out="run", resume=True, quiet=True)
    assert hanse.predict("run/b", "a.csv")["probability"].tolist() == before.tolist()
    hanse.verify("run")


def test_a_lost_sheet_is_restored_and_an_edited_one_is_not_written_over():
    tiny, path = TINY["vote"], Path("run/coordinator/predictions.csv")
    tiny.finished()
    path.write_text("my corrections")
    with pytest.raises(InputError, match=r"predictions\.csv is not as Hanse wrote it"):
        tiny.run(resume=True)
    path.rename("mine.csv")
    tiny.run(resume=True)
    assert tiny.models() == unbroken("vote")


def test_a_lost_sheet_that_no_resume_writes_again_is_missed_only_once():
    data = clinics()
    data["a"].loc[0, "ward"] = "annex"
    simulate(data, out="run")
    Path("run/a/withheld.csv").unlink()
    first, second = (simulate(data, out="run", resume=True)[0] for _ in range(2))
    assert first["ledger"] == second["ledger"]


@pytest.mark.parametrize("party", ["bank", "bureau"])
@pytest.mark.parametrize("line", [slow(0), 2])
@pytest.mark.parametrize(("model", "key"), [("trees", "trees"), ("linear", "epochs")])
def test_a_flipped_bit_in_the_steps_costs_only_the_steps_from_there(party, line, model, key):
    def run(out, steps):
        table, keys = linear(kind=model), CLEAR | {f"model.{key}": steps}
        return simulate(lenders(80), keys, table, out, resume=True)[0]

    run("whole", 4), run("run", 3)
    path = Path("run", party, "steps.jsonl")
    lines = path.read_bytes().splitlines(keepends=True)
    last_digit = max(lines[line].rfind(str(digit).encode()) for digit in range(10))
    flip(path, sum(map(len, lines[:line])) + last_digit)
    assert f"Line {line + 1} of {path} is damaged" in " ".join(run("run", 4)["warnings"])
    assert all(share("run", name) == share("whole", name) for name in lenders(80))


@pytest.mark.parametrize(
    "file", ["a/privacy/spent.jsonl", "a/privacy/plan.json", "a/run.json", "a/checkpoint.json"]
)
def test_a_flipped_bit_in_a_guard_stops_the_run_with_its_path_and_the_way_forward(file):
    keys = {"privacy.epsilon": 5, "privacy.unit": "party"}
    with pytest.raises(RunError, match="the power failed"):
        simulate(clinics(), keys, out="run", tap=crash_at(7, "Train"))
    whole = (path := Path("run", file)).read_bytes()
    flip(path, max(whole.rfind(str(digit).encode()) for digit in range(10)))
    with pytest.raises(InputError, match=f"{path} is damaged.*Put back a copy.*--force"):
        simulate(clinics(), keys, out="run", resume=True)
    path.write_bytes(whole)
    assert simulate(clinics(), keys, out="run", resume=True)[0]["status"] == "finished"


def test_a_summary_says_that_events_are_damaged():
    TINY["horizontal"].finished()
    flip("run/coordinator/events.jsonl", 40)
    (warning,) = set(TINY["horizontal"].run(resume=True)["warnings"]) - set(
        TINY["horizontal"].run("other")["warnings"]
    )
    assert warning.startswith(f"Line 1 of {Path('run/coordinator/events.jsonl')} is damaged")


@kinds(*LED, quick=QUICK)
@pytest.mark.parametrize("damage", [cut, cut_a_line, Path.unlink])
@pytest.mark.parametrize("finished", [True, False])
def test_a_keepers_ledger_that_is_cut_or_lost_is_named(tiny, damage, finished, monkeypatch):
    if finished:
        tiny.finished()
    else:
        fail_at_closing(monkeypatch, tiny)
    whole = (path := Path("run", tiny.leader, "ledger.jsonl")).read_bytes()
    damage(path)
    with pytest.raises(InputError, match=f"{path} is (cut short|missing).*Put back a copy"):
        tiny.run(resume=True)
    path.write_bytes(whole)
    tiny.run(resume=True)
    hanse.verify("run")


@kinds(*TINY, quick=QUICK)
@pytest.mark.parametrize("damage", [cut, Path.unlink, flip])
def test_another_partys_ledger_is_sent_again(tiny, damage):
    tiny.finished()
    damage(path := Path("run", tiny.other, "ledger.jsonl"))
    with pytest.raises(RunError, match=str(path)):
        hanse.verify("run")
    if damage is flip:
        with pytest.raises(InputError, match=f"{path}, entry .*Move it aside and resume"):
            tiny.run(resume=True)
        path.unlink()
    tiny.run(resume=True)
    hanse.verify("run")


@kinds(*TINY, quick=QUICK)
@pytest.mark.parametrize("leader", [True, False])
@pytest.mark.parametrize("empty", [True, False])
def test_a_party_in_the_wrong_folder_changes_no_model(tiny, leader, empty):
    party = tiny.leader if leader else tiny.other
    tiny.finished()
    if not empty:
        tiny.run("other")
    Path("run", party).rename("right")
    if not empty:
        Path("other", party).rename(Path("run", party))
    before = {path: storage.checksum(path) for path in Path("run").glob("*/model.safetensors")}
    with pytest.raises(InputError, match=r"right --out|the folder that it began with"):
        tiny.run(resume=True)
    # A swarm's other peers may close without it, and write the same model in other bytes.
    assert {path: storage.checksum(path) for path in before} == before != {}
    shutil.rmtree(Path("run", party), ignore_errors=True)
    Path("right").rename(Path("run", party))
    tiny.run(resume=True)
    hanse.verify("run")
    assert tiny.models() == unbroken(tiny.kind)


@pytest.mark.parametrize("lost", ["lab", "shop"])
def test_a_transfer_party_that_joins_from_an_empty_folder_costs_the_other_nothing(lost):
    run = Federation(TINY["transfer"].table, TINY["transfer"].data)
    run.together()
    (other,) = set(run.names) - {lost}
    before = contents(Path(other, other))
    futures = [run.join(lost, out="empty", resume=True), run.join(other, resume=True)]
    assert all(future.exception(60) for future in futures)
    assert contents(Path(other, other)) == before
    hanse.verify(*run.names)


def test_a_coordinator_in_an_empty_folder_does_not_replace_the_members_keys():
    keys = under("paillier")
    with pytest.raises(RunError, match="the power failed"):
        simulate(clinics(), keys, out="run", tap=crash_at(4, "Train"))
    before = Path("run/a/keys.safetensors").read_bytes()
    shutil.rmtree("run/coordinator")
    with pytest.raises(InputError, match="is of another run"):
        simulate(clinics(), keys, out="run", resume=True)
    assert Path("run/a/keys.safetensors").read_bytes() == before


@pytest.mark.slow
def test_peers_go_on_without_one_of_another_run_even_if_they_hear_it_first():
    tiny = TINY["swarm"]
    swarm = Federation(tiny.table, tiny.data, list(tiny.data), rejoin=3)
    swarm.together(overrides=tiny.shorter)
    Path("d").rename("stale")
    swarm.together(overrides=tiny.shorter, force=True)
    before = contents("stale/d")
    stranger, first = swarm.join("d", out="stale", resume=True), swarm.join("a", resume=True)
    until(lambda: any("different runs" in one["text"] for one in swarm.events("a", "warned")))
    for future in [first, *(swarm.join(name, resume=True) for name in "bc")]:
        assert future.result(60).summary["steps"] == 8
    assert "is of another run than the folders of" in str(stranger.exception(60))
    assert contents("stale/d") == before


@pytest.mark.slow
def test_a_peer_that_is_back_too_late_for_a_model_stops_and_gets_one_on_resume(monkeypatch):
    tiny, train = TINY["swarm"], peer.OwnModel.train
    swarm = Federation(tiny.table, tiny.data, list(tiny.data), rejoin=2)
    swarm.together(overrides=tiny.shorter)

    def await_d(self, step):
        if step == 7:
            late.set()
            until(lambda: len(swarm.events("d", "began")) > began)
        return train(self, step)

    late, began = threading.Event(), len(swarm.events("d", "began"))
    with monkeypatch.context() as patch:
        patch.setattr(peer.OwnModel, "train", await_d)
        patch.setattr(peer.Averager, "to_call", lambda self, present: [])
        others = [swarm.join(name, resume=True) for name in "abc"]
        assert late.wait(60)
        assert "d missed the last rounds" in str(swarm.join("d", resume=True).exception(60))
        assert all(future.result(60) for future in others)
    stale = weights("d", "d")
    swarm.together(resume=True)
    mean = np.mean([weights(name, name) for name in "abc"], axis=0)
    assert np.abs(weights("d", "d") - mean).max() < np.abs(stale - mean).max() / 4


def test_a_peer_that_has_lost_its_checkpoint_does_not_take_its_turns_again():
    TINY["swarm"].finished(shorter=True)
    Path("run/b/checkpoint.safetensors").unlink()
    with pytest.raises(InputError, match=r"checkpoint\.safetensors is missing"):
        TINY["swarm"].run(resume=True)


@kinds(*LED)
def test_a_model_is_replaced_only_once_the_ledger_is_closed(tiny, monkeypatch):
    tiny.finished(shorter=True)
    Path("run", tiny.other, "ledger.jsonl").unlink()  # so that a vote too has something to do
    before = {name: file for name, file in contents("run").items() if "model." in name}
    fail_at_closing(monkeypatch, tiny, resume=True)
    assert {name: file for name, file in contents("run").items() if "model." in name} == before
    tiny.run(resume=True)
    assert tiny.models() == unbroken(tiny.kind)


@kinds("horizontal", "vertical", "transfer", "swarm")
def test_a_model_that_was_agreed_just_before_a_kill_takes_its_place(tiny, monkeypatch):
    tiny.finished(shorter=True)

    def killed(outputs):
        shutil.copytree("run", "killed", dirs_exist_ok=True)
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(Outputs, "publish", killed)
        with pytest.raises(SystemExit):
            tiny.run(resume=True)
    assert tiny.model("killed", tiny.other) != unbroken(tiny.kind)[tiny.other]
    hanse.report("killed")
    assert tiny.models("killed") == unbroken(tiny.kind)
    hanse.verify("killed")


@kinds(*TINY, quick=QUICK)
@pytest.mark.parametrize("writes", [0, 3, 9])
def test_a_full_disk_is_named_and_the_run_resumes(tiny, writes, monkeypatch):
    made, fsync = count(), os.fsync

    def full(file):
        if next(made) >= writes:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(file)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(RunError, match=r"^Cannot write run.*: No space left.*Make room"):
            tiny.run()
    tiny.run(resume=True)
    hanse.verify("run")
    assert tiny.kind == "swarm" or tiny.models() == unbroken(tiny.kind)  # which skips a round
