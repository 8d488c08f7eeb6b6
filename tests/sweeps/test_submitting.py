import json
import re
from pathlib import Path

import pandas as pd
import pytest

import hanse
from hanse import InputError
from hanse.cli.commands import app
from hanse.site.approval import Approvals, JobRefused, Request, reviewing
from hanse.site.context import read_local
from tests.federation import until
from tests.sites import AUTO, Sites, horizontal, patients, write_toml
from tests.support import lenders, share, trees

NAMES = ["north", "south", "west"]
DATA = {name: patients(seed, 400) for seed, name in enumerate(NAMES)}


@pytest.mark.parametrize(
    ("sweep", "said"),
    [
        ({"model.start": ["/etc"]}, "cannot have 'model.start', which is a path"),
        ({"parties.north.dataset": ["other"]}, "cannot be swept"),
        ({"protection.kind": ["masked", "none"]}, "only by hanse run"),
        ({"model.l2": list(range(101))}, "limit is 100"),
    ],
)
def test_a_site_screens_every_point(sweep, said):
    job = horizontal(NAMES, sweep=sweep)
    request = Request(id="0" * 12, submitter="south", party="north", job=job)
    assert said in reviewing.review(request, None).refusal


def test_rules_judge_every_point_and_an_approval_covers_no_other_grid():
    DATA["north"].to_csv("rows.csv", index=False)
    policy = AUTO | {"models": ["linear"]}
    table = {"datasets": {"rows": {"data": "rows.csv"}}, "policy": policy}
    local = write_toml(Path("local.toml"), table)
    approvals = Approvals(Path(), *read_local(local))

    def request(id, *models):
        job = horizontal(NAMES, sweep={"model": list(models)})
        return Request(id=id * 12, submitter="south", party="north", job=job)

    plain, penalised = {"kind": "linear"}, {"kind": "linear", "l2": 5}
    approved = request("a", plain, penalised)
    assert approvals.consider(reviewing.review(approved, local)).status == "approved"
    verdict = approvals.consider(reviewing.review(request("b", plain, {"kind": "trees"}), local))
    assert verdict.status == "waiting"
    assert "policy.models does not list 'trees'." in verdict.reasons

    with pytest.raises(JobRefused, match="not what this site approved"):
        reviewing.admit(request("a", plain, penalised | {"l2": 6}), local, Path())
    reviewing.admit(approved, local, Path())


@pytest.mark.slow
def test_one_approval_at_each_site_covers_the_grid_and_all_points_are_charged(capsys):
    job = horizontal(NAMES, training={"rounds": 2}, privacy={"epsilon": 2, "delta": 1e-7})
    write_toml(Path("job.toml"), job)
    submit = ["submit", "job.toml", "--site", "north/site", "--sweep", "privacy.epsilon=2,3"]
    with Sites(".", DATA, {"epsilon": 8}).start().await_presence() as sites:
        with pytest.raises(InputError, match=r"set sweep\.total_epsilon = 5"):
            app(submit, standalone_mode=False)
        app([*submit, "--set", "sweep.total_epsilon=5"], standalone_mode=False)
        id = capsys.readouterr().out.strip()
        for name in sites.names:
            until(lambda name=name: any(one.needs_approval for one in sites[name].jobs()), 120)
            statement = " ".join(sites[name].job(id).review["review"]["statement"].split())
            assert "the 2 points together spend epsilon 5" in statement
            sites[name].approve(id)
        done = sites["north"].wait(id)
        assert done.status == "finished", done
        (budget,) = sites["south"].budgets()
        assert (budget.spent.epsilon, budget.spent.delta) == (5, 2e-7)

        # Either point would fit what is left, and both do not.
        grid = {"privacy.epsilon": [2, 1.5], "total_epsilon": 3.5}
        again = sites["north"].wait(sites["north"].submit(job | {"sweep": grid}))
        assert again.status == "rejected"
        assert "too little of it is left" in again.detail
    runs = hanse.compare(done.folder).summary["runs"]
    assert [run["settings"] for run in runs] == [{"privacy.epsilon": 2}, {"privacy.epsilon": 3}]
    assert all(run["metrics"] for run in runs)


@pytest.mark.slow
def test_a_submitted_vertical_sweep_matches_once_and_predicts_with_a_point():
    data = {name: rows for name, rows in lenders(80).items() if name != "telecom"}
    job = trees(trees=1) | {"parties": {name: {"dataset": "rows"} for name in data}}
    job["sweep"] = {"model.depth": [1, 2]}
    with Sites(".", data, AUTO | {"predictions": True}).start().await_presence() as sites:
        bank = sites["bank"]
        done = bank.wait(bank.submit(job))
        assert done.status == "finished", done
        pinned = {"model.depth": 2}
        asked = bank.wait(bank.submit(job, overrides=pinned, predict_with=done.id))
        assert asked.status == "finished", asked
        no_point = bank.submit(job, overrides={"model.depth": 3}, predict_with=done.id)
        assert "no model of these settings" in bank.wait(no_point).detail
        with pytest.raises(InputError, match="give each swept key with --set"):
            bank.submit(job, predict_with=done.id)

    def bytes_to_match(point):
        lines = Path(done.folder, point, "bank/events.jsonl").read_text().splitlines()
        aligned = (one for one in map(json.loads, lines) if one["event"]["type"] == "aligned")
        return next(aligned)["bytes_sent"]

    assert bytes_to_match("point-2") < 32 * 10 < 32 * len(data["bank"]) < bytes_to_match("point-1")
    alone = hanse.run(trees(trees=1, depth=2), data=data, quiet=True)
    assert share(Path(done.folder, "point-2"), "bank")["rules"] == share(alone, "bank")["rules"]
    answers = pd.read_csv(Path(asked.folder, "predictions.csv"))
    assert answers["probability"].to_numpy() == pytest.approx(
        alone.predict(data)["probability"], abs=1e-3
    )


@pytest.mark.slow
def test_a_submitted_sweep_outlives_a_failed_point_and_a_killed_site():
    job = horizontal(NAMES, sweep={"training.learning_rate": [1e9, 0.1, 0.2]})
    job["training"] = {"rounds": 15}
    with Sites(".", DATA, AUTO).start("coordinator", "north", "south").spawn("west") as sites:
        sites.await_presence()
        id = sites["north"].submit(job)
        until(lambda: re.search("point [23] of 3", sites["north"].job(id).detail))
        sites.kill("west")
        sites.spawn("west")
        done = sites["north"].wait(id)
    assert (done.status, "1 of 3 points failed" in done.detail) == ("failed", True), done
    for name in sites.names:
        runs = hanse.compare(Path(name, "site/runs", id)).summary["runs"]
        assert [run["status"] for run in runs] == ["failed", "finished", "finished"]
