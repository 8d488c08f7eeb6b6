"""Jobs from submission to their end, among sites that run in threads."""

import json
from pathlib import Path

import pandas as pd
import pytest

import hanse
from hanse.site import wording
from hanse.site.relay import hub
from hanse.site.tasks.launcher import Launcher
from tests.federation import until
from tests.kinds import TINY, unbroken
from tests.sites import AUTO, Sites, horizontal, patients, submitted
from tests.support import slow, weights

NAMES = ["north", "east", "south"]
DATA = {name: patients(seed) for seed, name in enumerate(NAMES)}
STATISTICS = {"kind": "horizontal", "parties": horizontal(NAMES)["parties"]}


def asks(site, id):
    return any(job.id == id and job.needs_approval for job in site.jobs())


def test_a_job_waits_for_each_site_and_then_gives_the_model_of_a_simulation():
    with Sites(".", DATA).start("coordinator", "north", "east") as sites:
        id = sites["north"].submit(horizontal(NAMES))
        waits = (
            "Waiting for coordinator, east and north to approve; for south to connect and approve"
        )
        sites.await_detail("north", id, waits)
        for name in ("coordinator", "north", "east"):
            until(lambda name=name: asks(sites[name], id))
            sites[name].approve(id, by=f"Ada of {name}")
        sites.start("south").await_detail("north", id, "Waiting for south to approve.")
        assert not any(Path(name, "site/runs", id).exists() for name in sites.names)
        with pytest.raises(hanse.InputError, match="has changed since you saw it"):
            sites["south"].approve(id, fingerprint="0" * 64)

        sites["south"].approve(id, fingerprint=sites["north"].job(id).fingerprint)
        assert sites["east"].wait(id).status == "finished"
    table = horizontal(NAMES) | {"parties": {name: {} for name in NAMES}}
    hanse.run(table, data=DATA, out="simulated", quiet=True)
    assert (weights(f"east/site/runs/{id}", "east") == weights("simulated", "east")).all()
    signed = Path(f"east/site/jobs/{id}.toml")
    verified = hanse.verify(*(f"{name}/site/runs/{id}" for name in sites.names), job=signed)
    assert "signed with the keys of its certificates" in verified
    hanse.keygen("coordinator", out="other")
    files = [Path(home, "coordinator.crt") for home in ("coordinator", "other")]
    pems = [json.dumps(file.read_text()) for file in files]
    signed.write_text(signed.read_text().replace(*pems))
    with pytest.raises(hanse.RunError, match="does not verify"):
        hanse.verify(f"east/site/runs/{id}", job=signed)
    log = [(entry.what, entry.by) for entry in sites["east"].log(id)]
    ada = "Ada of east"
    assert log == [("received", "north"), ("approved", ada), ("started", ada), ("finished", "")]


def test_a_site_needs_no_worker_while_nothing_is_heard_of_a_waiting_job(monkeypatch):
    needs = []

    async def tend(launcher, is_needed):
        needs.append(is_needed)

    monkeypatch.setattr(Launcher, "tend", tend)
    with Sites(".", DATA).start("north") as sites:
        id = sites["north"].submit(STATISTICS)
        until(lambda: asks(sites["north"], id) and needs[-1])
        monkeypatch.setattr("hanse.site.participation._ALERT_SECONDS", 0)
        until(lambda: not needs[-1])


@pytest.mark.parametrize("kind", [slow("vertical"), slow("transfer"), slow("swarm"), slow("vote")])
def test_each_kind_of_job_gives_the_model_of_a_simulation(kind):
    tiny = TINY[kind]
    with Sites(".", tiny.data).start() as sites:
        table = submitted(tiny.table, tiny.data)
        if kind == "vote":
            tiny.test[None].to_csv("coordinator/rows.csv", index=False)
            sites.write_local("coordinator", {"datasets": {"rows": {"data": "rows.csv"}}})
            table["coordinator"] = {"dataset": "rows"}
        id = sites[tiny.other].submit(table)
        job = sites.approve_everywhere(tiny.other, id)
        assert job.status == "finished", job
    models = {party: tiny.model(f"{party}/site/runs/{id}", party) for party in unbroken(kind)}
    assert models == unbroken(kind)


@pytest.mark.parametrize("kind", [slow("vertical"), slow("transfer"), slow("vote")])
def test_a_joint_prediction_goes_to_the_asker_alone(kind):
    tiny = TINY[kind]
    label, leader = tiny.table["data"]["label"], tiny.leader
    new = tiny.data.get(leader, tiny.test.get(None)).drop(columns=label, errors="ignore")[:9]
    with Sites(".", tiny.data).start() as sites:
        table = submitted(tiny.table, tiny.data)
        model = sites[leader].submit(table)
        assert sites.approve_everywhere(leader, model).status == "finished"
        new.to_csv(f"{leader}/new.csv", index=False)
        sites.write_local(leader, {"datasets": {"new": {"data": "new.csv"}}})
        key = "coordinator.dataset" if kind == "vote" else f"parties.{leader}.dataset"
        id = sites[leader].submit(table, overrides={key: "new"}, predict_with=model)
        job = sites.approve_everywhere(leader, id)
        assert job.status == "finished", job
        reviewed = sites[leader].job(id)
        assert not reviewed.problems  # Nothing could be trained on these rows.
        assert "Who learns what" in wording.job(reviewed)
    tiny.finished("simulated")
    rows = tiny.data | {leader: new} if kind == "vertical" else new
    expected = hanse.predict("simulated", rows)["prediction"]
    assert list(Path().glob(f"*/site/runs/{id}/*")) == [
        Path(job.folder, "predictions.csv").relative_to(Path.cwd())
    ]
    assert pd.read_csv(Path(job.folder, "predictions.csv"), dtype=str).prediction.tolist() == list(
        map(str, expected)
    )


@pytest.mark.slow
def test_a_vertical_model_gives_reasons_and_is_monitored_through_sites():
    tiny = TINY["vertical"]
    leader, other = tiny.leader, tiny.other
    with Sites(".", tiny.data).start() as sites:
        table = submitted(tiny.table, tiny.data)
        model = sites[leader].submit(table)
        assert sites.approve_everywhere(leader, model).status == "finished"
        for asks, said in (
            ({"reasons": 21}, "from 0 to 20"),
            ({"reasons": -1}, "whole number"),
            ({"reasons": 1, "monitor": True}, "gives no --reasons"),
            ({"monitor": True, "predict_with": None}, "Give --predict-with"),
        ):
            with pytest.raises(hanse.InputError, match=said):
                sites[leader].submit(table, **{"predict_with": model} | asks)
        explained, monitored = (
            sites.approve_everywhere(
                leader, sites[leader].submit(table, predict_with=model, **asks)
            )
            for asks in ({"reasons": 2}, {"monitor": True})
        )
        for job in (explained, monitored):
            assert job.status == "finished", (job.detail, sites[other].job(job.id).error)
        assert "up to 2 of its reasons" in wording.job(sites[other].job(explained.id))
        assert "job (monitoring)" in wording.jobs(sites[other].jobs())
    tiny.finished("simulated")
    answers = pd.read_csv(Path(explained.folder, "predictions.csv"), keep_default_na=False)
    expected = hanse.predict("simulated", tiny.data, reasons=2)
    assert any(expected["reason_1"])
    for key in ("reason_1", "reason_2"):
        assert answers[key].tolist() == expected[key].tolist()
    drift = hanse.monitor("simulated", tiny.data).summary["drift"]
    for party in (leader, other):
        found = json.loads(Path(party, "site/runs", monitored.id, "summary.json").read_text())
        assert found["drift"] == {party: drift[party]}
        assert ("validation_tables" in found) == (party == leader)


@pytest.mark.slow
def test_neither_the_relay_nor_a_submitter_without_a_part_learns_anything_of_the_data(monkeypatch):
    relayed = bytearray()

    async def copy(source, sink):
        while block := await source.reader.read(2**16):
            relayed.extend(block)
            sink.writer.write(block)

    monkeypatch.setattr(hub, "_copy", copy)
    tiny = TINY["vertical"]  # It has no protection of its own, so only TLS hides its messages.
    with Sites(".", tiny.data | {"analyst": None, "other": None}).start() as sites:
        id = sites["analyst"].submit(submitted(tiny.table, tiny.data))
        job = sites.approve_everywhere("analyst", id)
        assert (job.status, job.progress.step, job.progress.steps) == ("finished", 5, 5)
        assert job.folder is None
        assert job.review is None
        assert sites["other"].jobs() == []
    assert len(relayed) > 10_000
    assert not any(word in relayed for word in (b"Enrol", b"model.trees", b"hanse.Party"))
    metrics = json.loads(Path(f"bank/site/runs/{id}/summary.json").read_text())["metrics"]
    for name in ("analyst", "coordinator"):
        kept = b"".join(path.read_bytes() for path in Path(name).rglob("*") if path.is_file())
        assert not any(repr(value).encode() in kept for value in metrics.values() if value % 0.25)
        assert not list(Path(name, "site/runs").iterdir())


def test_a_job_that_is_rejected_or_cancelled_ends_everywhere_and_for_good():
    with Sites(".", DATA).start("coordinator", "north", "east") as sites:
        first, second = (sites["north"].submit(STATISTICS) for _ in range(2))
        until(lambda: asks(sites["east"], first))
        sites["east"].reject(first, "Not <b>this</b> month.")
        assert sites["north"].wait(first).detail == "Rejected by east. Not <b>this</b> month."
        with pytest.raises(hanse.InputError, match=r"has ended\. Rejected by east"):
            sites["north"].approve(first)

        until(lambda: len(sites["east"].jobs()) == 2)
        sites.stop("coordinator")
        sites.await_detail("north", second, "Waiting for the coordinator")
        sites["east"].cancel(second)
        sites.start("coordinator")
        assert sites["north"].wait(second).detail == "Cancelled by east."


@pytest.mark.slow
def test_a_failure_is_explained_only_at_its_own_site_and_blocks_no_other_job():
    wrong = DATA["east"].astype({"y": object})
    wrong.loc[3, "y"] = "Ada Lovelace"
    data = DATA | {"east": {"rows": DATA["east"], "wrong": patients(9)}}
    keys = {"parties.east.dataset": "wrong"}
    with Sites(".", data, AUTO).start("coordinator", "north", "east") as sites:
        bad = sites["north"].submit(horizontal(NAMES), overrides=keys)
        sites.await_detail("north", bad, "Waiting for south to connect and approve.")
        wrong.rename(columns={"y": "Lovelace"}).to_csv("east/wrong.csv", index=False)
        job = sites.start("south").approve_everywhere("north", bad)
        assert (job.status, job.detail) == ("failed", "east failed. Its own site says why.")
        assert "Lovelace" in sites["east"].job(bad).error
        held = sites["north"].submit(horizontal(NAMES), overrides=keys)
        sites.await_detail("north", held, "Waiting for east to approve.")
        assert "Lovelace" in sites["east"].job(held).problems[0]
        sites["east"].reject(held)
        other = sites["north"].submit(STATISTICS)
        assert sites.approve_everywhere("north", other).status == "finished"
    for name in ("coordinator", "north"):
        files = (path for path in Path(name).rglob("*") if path.is_file())
        assert not any(b"Lovelace" in path.read_bytes() for path in files)


@pytest.mark.slow
def test_a_site_runs_no_more_jobs_at_once_than_it_allows():
    endless = horizontal(
        NAMES, training={"rounds": 10**5}, model={"kind": "linear", "solver": "sgd"}
    )
    with Sites(".", DATA, AUTO) as sites:
        datasets = {"rows": {"data": "rows.csv"}}
        sites.write_local("east", {"datasets": datasets, "policy": AUTO, "site": {"running": 1}})
        north = sites.start()["north"]
        first = north.submit(endless)
        sites.await_detail("north", first, "of 100000")
        second = north.submit(STATISTICS)
        sites.await_detail("north", second, "Waiting for east to finish another job.")
        north.cancel(first)
        assert north.wait(second).status == "finished"
        summary = Path("east/site/runs", first, "summary.json")
        until(lambda: json.loads(summary.read_text())["status"] != "running")


def test_a_job_that_is_submitted_while_the_coordinator_is_away_survives_a_restart():
    with Sites(".", DATA).start("north") as sites:
        id = sites["north"].submit(STATISTICS)
        assert "Waiting for the coordinator: nobody answers" in sites["north"].job(id).detail
        sites["north"].approve(id, by="Ada")
        sites.stop("north")
        assert [job.detail for job in sites["north"].jobs()] == [
            "Waiting for this site to be started."
        ]
        sites.start("north", "coordinator")
        sites.await_detail("north", id, "coordinator to approve; for east and south to connect")
        assert sites["north"].job(id).decision.by == "Ada"
        assert "north" not in sites["north"].job(id).detail


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"parties.east.data": "/data/east.csv"}, "is a path"),
        ({"parties.nort.dataset": "rows"}, "no member 'nort'. Did you mean 'north'"),
        ({"model.kind": "lineal"}, "Did you mean 'linear'"),
        ({"seed": 2**70}, "cannot be sent"),
        ({"data.ignore": ["x" * 300_000]}, "larger than the limit"),
    ],
)
def test_a_wrong_job_is_refused_before_it_is_signed(overrides, message):
    with Sites(".", DATA).start("north") as sites:
        with pytest.raises(hanse.InputError, match=message):
            sites["north"].submit(horizontal(NAMES), overrides=overrides)
        assert sites["north"].jobs() == []
