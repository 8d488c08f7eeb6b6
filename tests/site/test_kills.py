"""Jobs resume by themselves, whatever is killed."""

import json
import signal
from pathlib import Path

import psutil
import pytest

import hanse
from hanse.site import participation
from hanse.site.relay.queue import Queue
from tests.federation import until
from tests.sites import AUTO, Sites, horizontal, is_alive, job_processes, patients
from tests.support import weights

pytestmark = pytest.mark.slow

NAMES = ["north", "east", "south", "west"]
DATA = {name: patients(seed) for seed, name in enumerate(NAMES)}
# With this quorum a round could go on without a member, and so give another model.
LONG = horizontal(
    NAMES, training={"rounds": 150, "quorum": 3}, model={"kind": "linear", "solver": "sgd"}
)


def rounds(id):
    events = Path("coordinator/site/runs", id, "coordinator/events.jsonl")
    return events.read_text().count('"stepped"') if events.exists() else 0


def test_a_job_gives_the_unbroken_model_after_kills_and_leaves_no_process_behind():
    with Sites(".", DATA, AUTO).start("north", "south", "west") as sites:
        sites.spawn("coordinator", "east").await_presence()
        id = sites["north"].submit(LONG)
        orphans = []

        def after_more_rounds():
            done = rounds(id)
            until(lambda: rounds(id) > done + 3, 300)
            return psutil.Process(sites.processes["east"].pid)

        east = after_more_rounds()
        family = [east, *east.children(recursive=True)]
        ports = [one for p in family for one in p.net_connections() if one.status == "LISTEN"]
        assert all(port.laddr.ip == "127.0.0.1" for port in ports)  # Only the console may listen.
        assert not any(job.net_connections() for job in job_processes(east))
        job_processes(east)[0].kill()
        after_more_rounds().children()[0].kill()
        for name in ("east", "coordinator"):
            after_more_rounds()
            orphans += sites.kill(name)
            sites.await_detail(
                "north", id, "for east to connect" if name == "east" else "the coord"
            )
            sites.spawn(name)
        assert sites["north"].wait(id).status == "finished"
        assert [entry.what for entry in sites["north"].log(id)].count("resumed") >= 3
        assert [entry.what for entry in sites["east"].log(id)].count("approved") == 1

        east = sites.processes.pop("east")
        orphans += psutil.Process(east.pid).children(recursive=True)
        east.send_signal(signal.SIGTERM)
        assert east.wait() == 0
        until(lambda: not any(map(is_alive, orphans)))
    assert not any("Traceback" in log.read_text() for log in Path().glob("*/output.log"))
    table = LONG | {"parties": {name: {} for name in NAMES}}
    hanse.run(table, data=DATA, out="simulated", quiet=True)
    assert (weights(f"east/site/runs/{id}", "east") == weights("simulated", "east")).all()
    assert json.loads(Path(f"east/site/runs/{id}/summary.json").read_text())["status"] == "finished"


def test_a_coordinator_that_has_a_noisy_job_resumed_gets_no_fresh_noise_to_average(monkeypatch):
    summaries = []

    def once_more(queue, entry, status, detail):
        summary = Path("coordinator/site/runs", entry.signed.id, "summary.json")
        summaries.append(json.loads(summary.read_text()))
        if status != "finished" or len(summaries) == 2:
            return end(queue, entry, status, detail)
        entry.state.status = "waiting"
        return None

    end = Queue._end
    monkeypatch.setattr(Queue, "_end", once_more)
    job = {
        "kind": "horizontal",
        "data": {"ranges": {column: [-4, 4] for column in "abcy"}},
        "parties": LONG["parties"],
        "privacy": {"epsilon": 1},
    }
    with Sites(".", DATA, AUTO | {"epsilon": 1}).start() as sites:
        assert sites["north"].wait(sites["north"].submit(job)).status == "finished"
        assert sites["north"].budgets()[0].spent.epsilon == 1
    assert summaries[0]["statistics"] == summaries[1]["statistics"]


def test_a_job_whose_process_is_always_killed_fails_and_says_so(monkeypatch):
    def hang_up(tunnels, is_sound):
        is_sound.__self__._stream.abort()  # The process then kills itself.

    monkeypatch.setattr(participation, "MOST_SETBACKS", 3)
    monkeypatch.setattr(participation.Tunnels, "serve", hang_up)
    with Sites(".", DATA, AUTO).start() as sites:
        job = sites["north"].wait(sites["north"].submit(LONG))
    assert job.status == "failed"
    assert job.detail.startswith("3 attempts in a row were cut short at ")
