"""A standing federation of a coordinator and five members, each a process on loopback.

python -m benchmarks.federation [start | idle | kills [JOBS]]
"""

import json
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

import hanse
from benchmarks.harness import family
from hanse.site.views import ENDED
from tests.federation import until
from tests.sites import AUTO, Sites, horizontal, is_alive, job_processes, patients
from tests.support import weights

MEMBERS = ["north", "east", "south", "west", "centre"]
DATA = {name: patients(seed) for seed, name in enumerate(MEMBERS)}
OTHER_DATA = {name: patients(seed) for seed, name in enumerate(MEMBERS, start=len(MEMBERS))}
MODEL = horizontal(MEMBERS)
EPSILON = 0.1
NOISY = {
    "kind": "horizontal",
    "data": {"ranges": {column: [-4, 4] for column in "abcy"}},
    "parties": {name: {"dataset": "private"} for name in MEMBERS},
    "privacy": {"epsilon": EPSILON, "delta": 1e-6},
}
STATISTICS = {"kind": "horizontal", "parties": MODEL["parties"]}
IN_TURN = [NOISY, MODEL, *[STATISTICS] * 3, MODEL, *[STATISTICS] * 4]
IDLE_SECONDS = 60
READING_SECONDS = 3
IN_FLIGHT = 3


def start():
    """Measure the time from the last approval to the start, and the CPU time on that path."""
    with tempfile.TemporaryDirectory() as folder, Sites(folder, DATA).spawn() as sites:
        sites.await_presence()
        expected = _simulated(folder)
        delays = [_approved_by_hand(sites, expected) for _ in range(5)]
    print("From the last approval, in five jobs that each gave the simulation's model:")
    for label in delays[0]:
        seconds = [delay[label] for delay in delays]
        print(f"  {label}: median {statistics.median(seconds):.2f} s, at most {max(seconds):.2f}")


def idle():
    """Measure what sites use after a job and while another waits long, and how soon that starts."""
    with tempfile.TemporaryDirectory() as folder, Sites(folder, DATA).spawn() as sites:
        sites.await_presence()
        assert sites.approve_everywhere("north", sites["north"].submit(MODEL)).status == "finished"
        processes = _processes(sites)
        _show_use("Idle", processes)
        delay = _approved_by_hand(
            sites, _simulated(folder), lambda: _show_use("While a job waits", processes)
        )
    print("From the last approval of the job that has waited:")
    for label, seconds in delay.items():
        print(f"  {label}: {seconds:.2f} s")


def _show_use(label, processes):
    until(lambda: not any(process.children() for process in processes.values()), 300)
    before = _cpu_seconds(processes)
    time.sleep(IDLE_SECONDS)
    for name, seconds in _cpu_seconds(processes).items():
        share = (seconds - before[name]) / IDLE_SECONDS
        print(f"{label}, {name}: {_megabytes(processes[name]):.0f} MB, {share:.2%} of a core")


def _submit_and_await_reviews(sites):
    id = sites["north"].submit(MODEL)
    for name in sites.names:
        until(lambda name=name: any(job.needs_approval for job in sites[name].jobs()), 120)
    time.sleep(READING_SECONDS)
    return id


def _approved_by_hand(sites, expected, before_the_last=lambda: None):
    id = _submit_and_await_reviews(sites)
    *others, last = sites.names
    for name in others:
        sites[name].approve(id)
    before_the_last()
    processes = _processes(sites)
    before, approved_at = _cpu_seconds(processes), time.time()
    sites[last].approve(id)
    # A role records its first event only once it has its connections.
    journals = [sites[name].folder.run(id) / name / "events.jsonl" for name in sites.names]
    until(lambda: all(journal.exists() for journal in journals))
    used = [seconds - before[name] for name, seconds in _cpu_seconds(processes).items()]

    assert sites["north"].wait(id).status == "finished"
    assert weights(sites["north"].folder.run(id), "north").tolist() == expected
    logs = (sites[name].log(id) for name in sites.names)
    started_at = max(entry.time for log in logs for entry in log if entry.what == "started")
    connected_at = max(json.loads(one.read_text().split("\n")[0])["time"] for one in journals)
    return {
        "until every site has started its process": started_at - approved_at,
        "until all parties have connected": connected_at - approved_at,
        "CPU time until then, of all six sites": sum(used),
        "CPU time until then, of the busiest site": max(used),
    }


def kills(jobs=200):
    """Run small jobs while sites, their workers and their jobs' processes are killed at random.

    The budget covers four in five of the noisy jobs. One member is never killed, nor the
    coordinator after the first quarter, so that any growth would show.
    """
    jobs = int(jobs)
    chance = random.Random(0)
    budget = round(0.8 * jobs / len(IN_TURN) * EPSILON, 1)
    folder = tempfile.mkdtemp()
    print(f"In {folder}", flush=True)
    data = {name: {"rows": DATA[name], "private": OTHER_DATA[name]} for name in MEMBERS}
    with Sites(folder, data, AUTO) as sites:
        datasets = {"rows": {"data": "rows.csv"}, "private": {"data": "private.csv"}}
        datasets["private"]["epsilon"] = budget
        for name in MEMBERS:
            sites.write_local(name, {"datasets": datasets, "policy": AUTO})
        sites.spawn().await_presence()
        began = time.monotonic()
        submitted, killed, victims = {}, Counter(), []
        for number in range(1, jobs + 1):
            until(lambda: _count_open(sites["centre"]) < IN_FLIGHT, 600)
            job = IN_TURN[number % len(IN_TURN)]
            submitted[_submit(sites[chance.choice(MEMBERS)], job)] = job
            if chance.random() < 0.25:
                time.sleep(chance.uniform(0, 3))
                spared = ["centre"] if number <= jobs / 4 else ["centre", "coordinator"]
                what, children = _kill_one(sites, spared, chance)
                killed[what] += 1
                victims += children
            if number % (jobs // 10) == 0:
                sizes = (_own_megabytes(sites, name) for name in ("coordinator", "centre"))
                print(f"{number} jobs, {time.monotonic() - began:.0f} s:", *sizes, flush=True)
        ended = {id: sites["centre"].wait(id) for id in submitted}
        for name in sites.names:
            until(lambda name=name: _count_open(sites[name]) == 0, 600)
        print("Killed:", ", ".join(f"{count} {what}" for what, count in killed.items()))
        print("Orphans:", sum(map(is_alive, victims)))
        _check(sites, submitted, ended, _simulated(folder))


def _submit(site, job):
    """Submit through a site that may be starting up again."""

    def attempt():
        with suppress(hanse.InputError):
            site.members()
            return site.submit(job)

    return until(attempt, 600)


def _kill_one(sites, spared, chance):
    """Kill a site, a worker or a job's process. Give which it was, and any that must end too."""
    name = chance.choice([name for name in sites.names if name not in spared])
    site = psutil.Process(sites.processes[name].pid)
    targets = {"workers": site.children(), "processes of jobs": job_processes(site)}
    what = chance.choice(["sites", "sites", "workers", "processes of jobs", "processes of jobs"])
    if targets.get(what):
        with suppress(psutil.NoSuchProcess):
            chance.choice(targets[what]).kill()
        return what, []
    children = sites.kill(name)
    sites.spawn(name)
    return "coordinators" if name == "coordinator" else "members", children


def _check(sites, submitted, ended, expected):
    for (status, detail), count in Counter((j.status, j.detail) for j in ended.values()).items():
        print(f"{count} {status}: {detail}")
    finished = [id for id, job in ended.items() if job.status == "finished"]
    resumed = {entry.job for entry in sites["centre"].log() if entry.what == "resumed"}
    print(f"{len(resumed)} were resumed")
    for name in MEMBERS:
        site = sites[name]
        seen = {job.id: job.status for job in site.jobs()}
        assert all(seen[id] == "finished" for id in finished)
        models = [weights(site.folder.run(id), name) for id in finished if submitted[id] is MODEL]
        right = sum(model.tolist() == expected for model in models)
        noisy = [site.folder.run(id) for id, job in submitted.items() if job is NOISY]
        summaries = [
            json.loads((run / "summary.json").read_text()) for run in noisy if run.exists()
        ]
        used = sum(summary.get("epsilon", 0) for summary in summaries)
        budget = next(one for one in site.budgets() if one.dataset == "private")
        print(
            f"{name}: {right} of {len(models)} models are the simulation's. {len(summaries)} noisy "
            f"runs used {used:.2f}. Charged {budget.spent.epsilon:g} of {budget.limit.epsilon:g}, "
            f"reserved {budget.reserved.epsilon:g}."
        )
        assert 0 < right == len(models)
        assert used - 1e-6 <= budget.spent.epsilon <= budget.limit.epsilon


def _simulated(folder):
    job = MODEL | {"parties": {name: {} for name in MEMBERS}}
    data = {name: Path(folder, name, "rows.csv") for name in MEMBERS}
    return weights(hanse.run(job, data=data, out=Path(folder, "run"), quiet=True), "north").tolist()


def _count_open(site):
    time.sleep(0.3)  # A long list takes the site some work.
    return sum(job.status not in ENDED for job in site.jobs())


def _own_megabytes(sites, name):
    process = psutil.Process(sites.processes[name].pid)
    return f"{name} {process.memory_info().rss / 1e6:.1f} MB, {process.num_fds()} files."


def _megabytes(process):
    return family(process, lambda one: one.memory_info().rss) / 1e6


def _processes(sites):
    return {name: psutil.Process(process.pid) for name, process in sites.processes.items()}


def _cpu_seconds(processes):
    return {
        name: family(process, lambda one: sum(one.cpu_times()[:2]))
        for name, process in processes.items()
    }


if __name__ == "__main__":
    parts = {"start": start, "idle": idle, "kills": kills}
    for part in sys.argv[1:2] or parts:
        parts[part](*sys.argv[2:])
