"""The commands of a standing federation, its page of the docs, its demo, and a stored site."""

import json
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

import hanse
from hanse.cli.commands import app
from hanse.cli.federation import following
from hanse.site.console import pages
from hanse.site.console.guard import Guard
from hanse.site.tasks.playing import _Steps
from hanse.site.views import JobView, Progress
from tests.federation import free_address, until
from tests.kinds import TINY
from tests.sites import Sites, horizontal, patients, write_toml
from tests.support import ROOT, simulate
from tests.test_docs import blocks, obey

NAMES = ["north", "east", "south"]
DATA = {name: patients(seed) for seed, name in enumerate(NAMES)}
STATISTICS = {"kind": "horizontal", "parties": {name: {"dataset": "rows"} for name in NAMES}}


@pytest.fixture
def command(capsys):
    def run(*arguments):
        capsys.readouterr()
        app(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr().out

    return run


@pytest.mark.slow
def test_a_person_is_told_that_a_job_waits_for_them_and_that_it_cannot_run(capsys, monkeypatch):
    table = STATISTICS | {"data": {"features": ["no_such_column"]}}
    with Sites(".", DATA).start("coordinator", "north") as sites:
        id = sites["north"].submit(table)
        waiting = next(job for job in sites["north"].follow(id) if job.needs_approval)
        assert waiting.status == "waiting"
        monkeypatch.setattr(hanse.Site, "follow", lambda site, id: iter([waiting]))
        with pytest.raises(hanse.RunError):
            app(["jobs", "wait", id, "--site", "north/site"], standalone_mode=False)
    assert re.search("cannot run here as it is.*no_such_column", capsys.readouterr().err)


def test_jobs_are_submitted_listed_shown_and_rejected(command):
    job = write_toml(Path("ward\x1b[2J.toml"), STATISTICS)
    with Sites(".", DATA).start("coordinator", "north") as sites:
        site = "--site", "north/site"
        id = command("submit", job, *site, "--set", "seed=7").strip()
        sites.await_detail("north", id, "coordinator and north to approve")
        (listed,) = json.loads(command("jobs", *site, "--json"))
        assert (listed["id"], listed["status"], listed["job"]["seed"]) == (id, "waiting", 7)
        assert json.loads(command("jobs", "--json", *site, "show", id))["id"] == id
        shown = command("jobs", "show", id, *site)
        for expected in ("from north", "Who learns what", "120 rows", "every job needs a person"):
            assert expected in shown
        printed = shown + command("jobs", *site) + command("jobs", "log", *site)
        assert printed.count("ward\\x1b[2J") == 3
        assert re.search(r"east +away", command("members", *site))

        command("jobs", *site, "reject", id, "--reason", "Too early.")
        with pytest.raises(hanse.RunError, match=r"Rejected by north\. Too early\."):
            command("jobs", "wait", id, *site)
        with pytest.raises(hanse.InputError, match="knows no job 'abcxyz'"):
            command("jobs", "approve", "abcxyz", *site)
    with pytest.raises(hanse.InputError, match="No site is running in north/site"):
        command("submit", job, *site)
    with pytest.raises(hanse.InputError, match="No site is running in nowhere"):
        command("jobs", "--site", "nowhere")


def test_the_start_of_an_id_stands_for_the_one_job_that_has_it(command):
    with Sites(".", DATA).start("coordinator", "north") as sites:
        site, north = ("--site", "north/site"), sites["north"]
        id = north.submit(STATISTICS)
        assert f"Job {id}," in command("jobs", "show", id[:2].upper(), *site)
        with pytest.raises(hanse.InputError, match=f"Job {id} has not finished"):
            north.submit(STATISTICS, predict_with=id[:2])
        assert command("jobs", "approve", id[:2], *site) == f"Approved {id}.\n"
        assert command("jobs", "cancel", id[:2], *site) == f"Cancelled {id}.\n"
        assert north.wait(id[:2]).status == "cancelled"
    assert {entry.job for entry in north.log(id[:2])} == {id}
    twin = f"{id[:-1]}{int(id[-1], 16) ^ 1:x}"
    with closing(sqlite3.connect(north.folder.records)) as database, database:
        database.execute("INSERT INTO jobs (id) VALUES (?)", [twin])
    with pytest.raises(hanse.InputError, match=f"could be '{id}'.*'{twin}'"):
        north.full_id(id[:-1])
    for start in "", "%", id[1:]:
        with pytest.raises(hanse.InputError, match="knows no job"):
            north.full_id(start)


def test_a_status_says_when_the_number_of_steps_is_only_a_cap():
    def status(table):
        said = []
        simulate(tiny.data, table, tiny.table, listener=_Steps(said.append).watch)
        return str(said[0])

    tiny = TINY["vertical"]
    clear = {"protection.kind": "none", "protection.twin_of": "lattice"}
    assert status(clear | {"model": {"kind": "linear"}}) == "step 1 of at most 50"
    assert status(clear | {"model": {"kind": "trees", "trees": 2}}) == "step 1 of 2"


def test_the_first_step_of_a_sweeps_next_point_is_ahead_of_the_last_of_this_one():
    last, next_first = Progress(15, point=(1, 3)), Progress(1, point=(2, 3))
    assert str(next_first) == "point 2 of 3, step 1"
    assert (last.is_behind(next_first), next_first.is_behind(last)) == (True, False)
    assert (Progress(1).is_behind(Progress(2)), Progress(2).is_behind(Progress(2))) == (True, False)


def test_a_job_that_is_followed_prints_few_of_its_quick_steps(capsys, monkeypatch):
    facts = {"id": "ab", "name": "", "submitter": "", "submitted": 0, "fingerprint": ""}
    view = partial(JobView, **facts, parties={}, job={})
    views = [view(status="running", detail=f"At {n}.", progress=Progress(n)) for n in range(1, 30)]
    views.append(view(status="finished", detail="Finished."))
    monkeypatch.setattr(hanse.Site, "follow", lambda site, id: iter(views))
    monkeypatch.setattr(following, "monotonic", lambda: 0.0)
    following.follow(hanse.Site("site"), "ab")
    assert capsys.readouterr().err == "At 1.\nFinished.\n"


def test_data_that_does_not_suit_a_job_is_mended_and_checked_again_before_approval(command):
    data = DATA | {"north": DATA["north"].rename(columns={"y": "Ziel"})}
    with Sites(".", data).start("coordinator", "north") as sites:
        site, north = ("--site", "north/site"), sites["north"]
        id = north.submit(horizontal(NAMES), sweep={"model.l2": [1, 10]})
        with pytest.raises(hanse.InputError, match=f"(?s)no column 'y'.*hanse jobs check {id}"):
            north.approve(id)
        assert f"Waiting for you: 1. See hanse jobs show {id} --site north/site" in command(
            "jobs", *site
        )
        shown = command("jobs", "show", id, *site)
        assert shown.count("has no column") == 1
        assert f"hanse jobs check {id} --site north/site" in shown
        page = pages.render(north, "north", Guard(), ["job", id])
        assert ("Check again" in page, ">Approve<" in page) == (True, False)
        assert "model.l2 in [1.0, 10.0]." in page

        sites.write_local("north", {"datasets": {"rows": {"data": "rows.csv", "renme": {}}}})
        with pytest.raises(hanse.InputError, match="renme"):
            north.check(id)
        mended = {"data": "rows.csv", "rename": {"Ziel": "y"}}
        sites.write_local("north", {"datasets": {"rows": mended}})
        shown = command("jobs", "check", id, *site)
        assert "The job can use this data" in shown
        command(*shlex.split(re.search("To run it: hanse (.*)", shown)[1]))
        assert north.job(id).decision.approved
        with pytest.raises(hanse.InputError, match="has been decided here"):
            north.check(id)


def test_a_site_imports_nothing_heavy():
    heavy = {"hanse.api", "hanse.runtime", "scipy", "pyarrow", "sklearn", "torch", "grpc", "numba"}
    code = "import sys, hanse.cli.commands, hanse.site.standing; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert heavy.isdisjoint(imported)


def test_a_stored_site_opens_with_its_jobs_approvals_members_and_log(command):
    shutil.copytree(ROOT / "tests/stored/site-1", "stored")
    expected = json.loads(Path("stored/expected.json").read_text())
    hanse.keygen("coordinator")
    hanse.keygen("north")
    table = {
        "coordinator": {"certificate": "coordinator.crt", "address": free_address()},
        "parties": {"north": {"certificate": "north.crt"}},
    }
    federation = write_toml(Path("federation.toml"), table)
    with hanse.run_site(federation, party="north", out="stored/site") as site:
        jobs = [[job.id, job.status, job.decision and job.decision.by] for job in site.jobs()]
        assert jobs == expected["jobs"]
        assert [entry.what for entry in site.log()][: len(expected["log"])] == expected["log"]
        assert {one.name: one.fingerprint for one in site.members()}["west"] == expected["west"]
        (budget,) = site.budgets()
        assert (budget.spent.epsilon, budget.reserved.epsilon) == (0.5, 0.25)
        assert re.search(
            r" 0\.5 +0\.25 +1 +0\n", command("jobs", "budgets", "--site", "stored/site")
        )
        finished, rejected, waiting = (site.job(id) for id, *_ in jobs)
        assert finished.review["ranges"] == {"privacy.epsilon": [0.4, 0.5]}
        assert rejected.detail == "Rejected by north. Too much."
        assert waiting.review["compared_with"] == finished.id
        assert waiting.job["privacy"] == {"epsilon": 0.25}
    assert "epsilon" in hanse.report(finished.folder).read_text()
    hanse.verify(finished.folder)

    with hanse.run_site(federation, party="coordinator", out="stored/hub") as hub:
        assert [job.id for job in hub.jobs()] == [id for id, *_ in jobs]
        assert hub.wait(jobs[-1][0]).detail == "No longer in the federation: east and south."


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_site_that_has_lost_its_budgets_does_not_start_with_fresh_ones(lose):
    with Sites(".", DATA).start("north") as sites:
        lose(Path("north/site/approvals.sqlite"))
        with pytest.raises(hanse.RunError, match="spent budgets"):
            sites["north"].budgets()
        sites.stop("north")
        with pytest.raises(hanse.RunError, match=r"spent budgets.* Put it back"):
            sites.start("north")


@pytest.mark.slow
def test_the_demo_runs_a_job_and_leaves_sites_that_can_be_started_again(command):
    printed = command("demo", "federation", "--out", "demo")
    assert "Waiting for university to approve." in printed
    assert Path(re.search("Report: (.*)", printed)[1]).exists()
    (job,) = hanse.Site("demo/sites/university").jobs()
    assert (job.status, job.decision.by) == ("finished", "the demo")


@pytest.mark.slow
def test_the_page_on_federations_runs_as_written(command):
    address, beside, ids = free_address(), [], []
    try:
        for lead, language, body in blocks("docs/federation.md"):
            if name := re.search(r"Save this.* as `(.+)`", lead):
                Path(name[1]).write_text(body.replace("127.0.0.1:7443", address))
            elif language == "python":
                exec(body, {})
            for line in body.splitlines() if language == "sh" else ():
                line = re.sub(r"\bID\b", ids[0], line) if ids else line
                if line.startswith("hanse submit"):
                    until(lambda: len(list(Path().glob("sites/*/sockets/control"))) == 3)
                    ids.append(command(*shlex.split(line)[1:]).strip())
                    until(
                        lambda: sum(j.needs_approval for j in hanse.Site("sites/laboratory").jobs())
                    )
                else:
                    obey(line, beside)
        for name in ("laboratory", "clinic"):
            hanse.Site(f"sites/{name}").approve(ids[1])
        predicted = hanse.Site("sites/clinic").wait(ids[1])
        assert predicted.status == "finished", predicted
        assert Path(predicted.folder, "predictions.csv").read_text().startswith("patient,predict")
    finally:
        for process in beside:
            process.terminate()
        assert [process.wait() for process in beside] == [0] * len(beside)
