import json
from pathlib import Path

import pytest

from hanse import InputError, RunError
from hanse.runtime.folder import RunFolder
from hanse.runtime.succession import locked
from tests.support import clinics, simulate, strip_checksums

BAD = clinics() | {"b": clinics()["b"].drop(columns="age")}


def snapshot():
    return {path: path.read_bytes() for path in Path("run").rglob("[!.]*.*")}


def test_the_summary_accounts_for_every_byte_and_every_file_has_a_format():
    sent = dict.fromkeys(["coordinator", *"abc"], 0)

    def tap(sender, recipient, frame):
        sent[sender] += len(frame)

    summary, _ = simulate(clinics(), out="run", tap=tap)
    assert summary == json.loads(Path("run/summary.json").read_text())
    assert {name: party["bytes_sent"] for name, party in summary["parties"].items()} == sent
    assert [party["rows"] for party in summary["parties"].values()] == [0, 60, 70, 80]
    assert (summary["format"], summary["status"]) == (1, "finished")
    assert summary["seconds"] >= sum(entry["seconds"] for entry in summary["history"]) > 0
    stored = [content for path, content in snapshot().items() if not str(path).endswith(".csv")]
    assert all(b"format" in content[:2000] for content in stored)


def test_a_finished_run_is_replaced_only_by_force_and_only_by_a_run():
    simulate(clinics(4), out="run")
    Path("run/notes.txt").write_text("mine")
    before = snapshot()
    with pytest.raises(InputError, match=r"holds a finished run.*--force"):
        simulate(clinics(), out="run")
    with pytest.raises(InputError, match="is missing at 'b'"):
        simulate(BAD, out="run", force=True)
    simulate(clinics(4), out="run", resume=True)
    assert snapshot() == before

    simulate(clinics(), out="run", force=True)
    assert not Path("run/d").exists()
    assert Path("run/notes.txt").read_text() == "mine"


def test_an_unfinished_run_offers_to_resume():
    with pytest.raises(RunError):
        simulate(clinics(), {"simulate.dropout": 0.99}, out="run")
    with pytest.raises(InputError, match="--resume"):
        simulate(clinics(), out="run")


def test_bad_input_leaves_nothing_behind():
    with pytest.raises(InputError):
        simulate(BAD, out="run")
    assert not Path("run").exists()


def test_files_that_are_not_a_runs_are_never_touched():
    Path("run/a").mkdir(parents=True)
    Path("run/a/data.csv").write_text("mine")
    with pytest.raises(InputError, match="is in the way"):
        simulate(clinics(), out="run", force=True)
    assert snapshot() == {Path("run/a/data.csv"): b"mine"}


def test_a_name_in_a_stored_run_never_leads_out_of_its_folder():
    simulate(clinics(), out="run")
    Path("outside").mkdir()
    events = strip_checksums("run/events.jsonl")
    events.write_text(events.read_text().replace('"a"', '"../outside"'))
    with pytest.raises(InputError):
        simulate(clinics(), out="run", force=True)
    assert Path("outside").exists()


def test_two_runs_do_not_share_a_folder():
    with locked(RunFolder(Path("run"))), pytest.raises(InputError, match="Another run"):
        simulate(clinics(), out="run")
