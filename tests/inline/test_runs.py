"""When a run is played inline, what it leaves, and what it says of itself."""

import json
from pathlib import Path

import pytest

import hanse
from hanse.core.errors import InputError, RunError
from hanse.jobs.horizontal.algorithms.fedavg.member.handlers import Member
from hanse.ledger.inline import SIMULATED
from hanse.reporting import terminal
from hanse.runtime import job_file
from hanse.runtime.inline import choice
from tests.support import CLEAR, contents, job, patients

INLINE = {"simulate.parties": 4, "simulate.backend": "inline", "training.rounds": 2}


def run(keys, rows=80, **options):
    return hanse.run(job(), data=patients(rows), overrides=keys, quiet=True, out="run", **options)


def test_every_output_says_what_was_simulated(capsys):
    summary = hanse.run(job(), data=patients(80), overrides=INLINE, out="run").summary
    ledger = Path("run/coordinator/ledger.jsonl")
    outputs = [
        " ".join(capsys.readouterr().err.split()),
        terminal.as_text(terminal.outcome(summary), width=1000),
        Path("run/summary.json").read_text(),
        Path("run/report.html").read_text(),
        ledger.read_text(),
        hanse.verify("run"),
        hanse.verify(ledger),
    ]
    assert all(SIMULATED in text for text in outputs)
    assert not list(Path("run").glob("party_*"))

    ledger.write_text(ledger.read_text().replace(f',"simulated":"{SIMULATED}"', ""))
    with pytest.raises(RunError, match="not as coordinator signed it"):
        hanse.verify("run")


def test_an_exact_model_points_to_a_table_that_is_there():
    summary = run(INLINE | {"training.rounds": 20, "model.solver": "newton"}, rows=400).summary
    said = terminal.as_text(terminal.outcome(summary), width=1000)
    assert "coefficients.csv, in the coordinator's folder" in said
    assert Path("run/coordinator/coefficients.csv").exists()


def test_the_setting_is_outside_the_fingerprint():
    jobs = [job_file.parse(job(), INLINE | {"simulate.backend": one}) for one in ("inline", None)]
    assert len({job_file.fingerprint(job_file.agreed(one)) for one in jobs}) == 1


@pytest.mark.parametrize(
    ("keys", "is_inline"),
    [
        ({"simulate.parties": 3}, False),
        ({}, True),
        ({"simulate.backend": "threads"}, False),
        ({"validation.folds": 2}, False),
    ],
)
def test_a_large_simulation_is_inline_by_default_if_it_can_be(keys, is_inline, monkeypatch):
    monkeypatch.setattr(choice, "MOST_ON_THREADS", 3)
    summary = run(CLEAR | INLINE | {"simulate.backend": None} | keys).summary
    assert ("simulated" in summary) == is_inline
    assert Path("run/party_1/model.safetensors").exists() != is_inline


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"protection.kind": "paillier"}, 'since protection.kind is "paillier"'),
        ({"validation.folds": 2}, "since it has folds"),
        ({"simulate.coordinator": "alter_sum"}, "since nobody would catch"),
        ({"kind": "swarm"}, "since it is not horizontal"),
        ({"simulate.parties": 10_001, "simulate.backend": "threads"}, "limit is 10,000, since"),
        ({"simulate.parties": 10_001, "personal.kind": "ditto"}, "limit is 10,000, since each"),
        ({"simulate.parties": 100_001}, "100,?000"),
    ],
)
def test_a_job_that_cannot_be_played_inline_is_refused(keys, reason):
    with pytest.raises(InputError, match=reason):
        run(INLINE | keys)
    assert not Path("run").exists()


def test_too_many_parties_are_not_each_trained_alone(monkeypatch):
    monkeypatch.setattr("hanse.runtime.play.MAX_PARTIES", 3)
    with pytest.raises(InputError, match="takes at most 3"):
        run(INLINE, compare=True)


def test_a_crowd_makes_only_the_members_that_are_sampled(monkeypatch):
    made = []
    make = Member.__init__
    monkeypatch.setattr(Member, "__init__", lambda *given: made.append(make(*given)))
    result = run(CLEAR | {"simulate.parties": 1001, "training.parties_per_round": 5}, rows=3003)
    assert len(made) <= 1 + 5 * len(result.history)
    assert result.summary["scored_on"]["rows"] == 3003
    assert all(party["bytes_sent"] for party in result.summary["parties"].values())
    assert "Verified" in hanse.verify("run")


def test_a_resume_keeps_the_backend_and_the_rows_and_a_new_run_leaves_nothing_behind():
    keys = CLEAR | INLINE | {"strategy.kind": "scaffold"}
    run(keys)
    before = contents("run")
    further = keys | {"training.rounds": 3}
    with pytest.raises(InputError, match="the run began inline"):
        run(further | {"simulate.backend": "threads"}, resume=True)
    with pytest.raises(InputError, match="data has changed"):
        run(further, rows=81, resume=True)
    assert contents("run") == before

    run(CLEAR | INLINE, force=True)
    assert not list(Path("run").glob("party_*"))
    run(CLEAR | INLINE | {"simulate.backend": "threads"}, force=True)
    assert not Path("run/members.jsonl").exists()


def test_a_members_failure_is_told_as_on_threads():
    with pytest.raises(RunError, match="Round 1: party_1 cannot mask its update"):
        run(INLINE | {"protection.range": 1e-6})
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"


def test_a_comparison_says_what_was_simulated_and_notices_other_rows():
    rows = patients(80)
    tables = {"one": rows, "same": rows, "other": patients(160)[80:]}
    for name, table in tables.items():
        hanse.run(job(), data=table, overrides=INLINE, quiet=True, out=name)

    alike = hanse.compare("one", "same")
    assert alike.summary["comparable"]
    assert [one["simulated"] for one in alike.summary["runs"]] == [SIMULATED, SIMULATED]
    assert SIMULATED in " ".join(str(alike).split())
    (obstacle,) = hanse.compare("one", "other").summary["obstacles"]
    assert "The data of the members differs" in obstacle
