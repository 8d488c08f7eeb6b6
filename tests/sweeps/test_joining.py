import json
import shutil
from pathlib import Path
from threading import Event

import pytest

import hanse
from hanse import InputError, RunError
from hanse.jobs.same_columns import local_training
from hanse.net.remote.position import BETWEEN_POINTS, GoBack, Position, Skip
from tests.federation import Federation
from tests.kinds import TINY
from tests.support import clinics, job, weights

RATES = {"training.learning_rate": [0.05, 0.1]}


def hospitals(count=2, sweep=RATES, **network):
    return Federation(job(training={"rounds": 3}, sweep=sweep), clinics(count), **network)


def statuses(result):
    return [run["status"] for run in result.summary["runs"]]


def summed(folder):
    lines = Path(folder, "coordinator/sums.jsonl").read_text().splitlines()
    return {"".join(json.loads(line)["parties"]) for line in lines}


def test_whoever_is_ahead_goes_back_unless_the_point_has_failed():
    assert isinstance(Position(3).detour("b", Position(2)), GoBack)
    assert Position(2).detour("a", Position(3)) is None
    assert Position(3, [2]).detour("b", Position(2)) is None
    assert isinstance(Position(2).detour("a", Position(3, [2])), Skip)
    assert Position(3).detour("b", BETWEEN_POINTS) is None


def test_joined_parties_get_the_simulations_models_and_match_ids_once(matchings):
    tiny = TINY["vertical"]
    run = Federation(tiny.table | {"sweep": {"model.depth": [1, 2]}}, tiny.data)
    results = run.together()
    assert len(matchings) == 1
    tiny.run("alone", {"model.depth": 2})
    for party, result in results.items():
        assert tiny.model(result.points[1], party) == tiny.model("alone", party)
    assert "signed" in hanse.verify("bank/point-2", job=run.job).lower()


@pytest.mark.slow
def test_real_parties_open_no_groups_of_rows_that_two_points_could_differ_in():
    table = job(training=None, sweep={"model.l2": [1, 2]})
    run = Federation(table, clinics(2, 200))
    joined = run.together()["coordinator"].points[0]
    simulated = hanse.run(run.job, quiet=True).points[0]
    assert simulated.summary["validation"]["groups"]
    assert joined.summary["validation"]["intervals"] == simulated.summary["validation"]["intervals"]
    assert "groups" not in Path(joined, "coordinator/sums.jsonl").read_text()
    assert "groups" in Path(simulated, "coordinator/sums.jsonl").read_text()
    assert "share no curves" in Path(joined, "report.html").read_text()


def test_a_sweep_that_could_be_differenced_is_refused_before_anything_connects():
    with pytest.raises(InputError, match="seed can be swept only by hanse run"):
        hospitals(sweep={"seed": [1, 2]}).join("a").result(60)
    assert not Path("a").exists()


@pytest.mark.slow
def test_a_party_with_another_grid_is_turned_away():
    run = hospitals()
    leader = run.join("coordinator")
    with pytest.raises(InputError, match=r"differs in 'sweep', 'sweep\.training\.learning_rate'"):
        run.join("a", sweep={"training.learning_rate": [0.05, 0.2]}).result(60)
    members = [run.join(name) for name in "ab"]
    assert all(statuses(one.result(120)) == ["finished"] * 2 for one in (leader, *members))


@pytest.mark.slow
def test_no_sum_is_opened_without_a_member_that_another_point_had(strike):
    run = hospitals(4, rejoin=2)
    strike("d/d", "Trained")
    alone = {name: run.join(name, overrides={"sweep": {}}) for name in run.names}
    alone["coordinator"].result(120)
    assert summed("coordinator") == {"abcd", "abc"}

    strike("point-2/d", "Trained")
    futures = {name: run.join(name, out=f"sweep-{name}") for name in run.names}
    with pytest.raises(RunError, match="needs every member, but 'd'"):
        futures["coordinator"].result(120)
    assert all(future.exception(120) for future in futures.values())
    assert summed("sweep-coordinator/point-2") == {"abcd"}

    again = {"resume": True, "overrides": {"network.rejoin": 20}}
    futures = {name: run.join(name, out=f"sweep-{name}", **again) for name in run.names}
    assert all(statuses(future.result(120)) == ["finished"] * 2 for future in futures.values())
    assert summed("sweep-coordinator/point-2") == {"abcd"}


@pytest.mark.slow
@pytest.mark.parametrize("listeners", [["coordinator"], ["a", "b"]])
@pytest.mark.parametrize(
    ("folder", "event"),
    [("a/point-1", "Started"), ("point-1/b", "Trained"), ("coordinator/point-2", "Started")],
)
def test_a_point_that_fails_at_one_party_is_skipped_by_all(strike, folder, event, listeners):
    run = hospitals(listeners=listeners)
    strike(folder, event, RunError("It went wrong."))
    expected = ["failed", "finished"] if "point-1" in folder else ["finished", "failed"]
    assert all(statuses(result) == expected for result in run.together().values())
    assert all(statuses(one) == ["finished"] * 2 for one in run.together(resume=True).values())


@pytest.mark.slow
@pytest.mark.parametrize("party", ["coordinator", "a"])
@pytest.mark.parametrize("point", [1, 2])
def test_the_others_go_back_for_a_party_that_missed_the_end_of_a_point(strike, party, point):
    run = hospitals()
    strike(f"{party}/point-{point}", "Ended")
    futures = {name: run.join(name) for name in run.names}
    assert isinstance(futures[party].exception(120), KeyboardInterrupt)
    futures[party] = run.join(party, resume=True)
    assert all(statuses(future.result(120)) == ["finished"] * 2 for future in futures.values())
    hanse.verify(*(f"{name}/point-{point}" for name in run.names))


@pytest.mark.slow
def test_a_killed_process_resumes_its_sweep(monkeypatch):
    optimizer_config, is_held, is_killed = local_training.optimizer_config, Event(), Event()

    def held_in_the_second_point(job, schema, step, *more):
        if (job.training.learning_rate, step) == (0.1, 2):
            is_held.set()
            is_killed.wait(120)
        return optimizer_config(job, schema, step, *more)

    monkeypatch.setattr(local_training, "optimizer_config", held_in_the_second_point)
    with hospitals(rejoin=90, wait=120) as run:
        members = [run.join(name) for name in "ab"]
        leader = run.start("coordinator")
        assert is_held.wait(120)
        leader.kill()
        leader.wait()
        is_killed.set()
        assert run.start("coordinator", "--resume").wait(180) == 0, run.log("coordinator")
        second = members[0].result(120).points[1]
    shutil.copy(run.job, "alone.toml")
    alone = hanse.run("alone.toml", overrides={"training.learning_rate": 0.1}, quiet=True)
    assert (weights(second, "a") == weights(alone)).all()


@pytest.mark.slow
def test_a_point_that_left_nothing_to_resume_does_not_spend_its_budget_again(strike):
    table = job(training={"rounds": 1}, sweep={"privacy.epsilon": [5, 6], "total_epsilon": 11})
    run = Federation(table, clinics(2, 300))
    strike("point-1/a", "Spent", InputError("The data will not do."))
    assert statuses(run.together()["a"]) == ["failed", "finished"]
    assert not Path("a/point-1").exists()
    first, _ = run.together(resume=True)["a"].summary["runs"]
    assert "would spend its budget again" in first["reason"]
