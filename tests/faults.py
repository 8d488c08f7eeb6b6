"""One run between processes, with kills, cuts, stalls and restarts at seeded moments.

Every process must end, and either finish or say why. A run that stopped is then resumed, which
shows that its checkpoints are whole. In the end every party must hold the right model.
"""

import json
import random
import signal
import time
from dataclasses import dataclass
from functools import partial
from unittest import mock

import numpy as np

import hanse
from hanse.horizontal.lineup import Lineup
from tests.federation import Federation, until
from tests.support import clinics, job, lenders, share, trees, weights

KINDS = ["everyone", "quorum", "trees"]
FAULTS = ["restart", "restart", "interrupt", "kill", "cut one", "cut one", "cut all", "stall"]


@dataclass
class Trial:
    kind: str
    faults: list[str]
    stopped: bool


def trial(seed, folder):
    dice, kind = random.Random(seed), KINDS[seed % 3]
    if kind == "trees":
        steps, data, table = 12, lenders(100), trees(trees=12, depth=2)
    else:
        steps, data = 150, clinics(2 if kind == "everyone" else 3)
        table = job(training={"rounds": steps, "batch_size": 8})
    timing = {"wait": 20, "rejoin": 7, "silence": 3}
    with Federation(table, data, folder=folder, **timing) as run, run.relay() as relay:

        def start(name):
            return run.start(name, "--resume", "--local", relay.local)

        live, faults = {name: start(name) for name in run.names}, []
        until(lambda: run.events(run.leader, "loaded"))
        moments = [dice.randrange(-steps // 5, steps + 1) for _ in range(dice.randint(1, 3))]
        for step in sorted(moments):
            until(partial(_reached, run, step, live[run.leader]), 120)
            time.sleep(dice.random() * (0.3 if kind == "trees" else 0.03))
            fault, victim, luck = dice.choice(FAULTS), dice.choice(run.names), dice.random()
            faults.append(fault)
            if fault == "stall":
                relay.flowing.clear()
                time.sleep(1 + 4 * luck)
                relay.flowing.set()
            elif fault.startswith("cut"):
                relay.cut(luck if fault == "cut one" else None)
            else:
                live[victim].send_signal(signal.SIGINT if fault == "interrupt" else signal.SIGKILL)
                live[victim].wait(120)
                if fault != "kill":
                    live[victim] = start(victim)
                    time.sleep(0.5)  # until then, Ctrl-C would be Python's to answer

        codes = {name: process.wait(120) for name, process in live.items()}
        for name, code in codes.items():
            assert code in (0, 1, -signal.SIGKILL), run.log(name)
            assert code != 1 or run.log(name).splitlines()[-1].startswith("Error: "), run.log(name)
        if stopped := any(codes.values()):
            codes = {name: p.wait(120) for name, p in [(n, start(n)) for n in run.names]}
            assert not any(codes.values()), [run.log(name) for name in run.names]

    for name in run.names:
        assert not any(word in run.log(name) for word in ("Traceback", "damaged")), run.log(name)
    if kind == "trees":
        expected = hanse.run(run.job, quiet=True)
        assert all(share(run.folder / name, name) == share(expected, name) for name in run.names)
    else:
        assert len(summed(run)) >= steps + 2, "a round was void"
        expected = replay(run)
        for name in run.names:
            np.testing.assert_allclose(
                weights(run.folder / name, name), expected, rtol=0, atol=1e-5
            )
    return Trial(kind, faults, stopped)


def summed(run):
    lines = (run.folder / "coordinator/coordinator/sums.jsonl").read_text().splitlines()
    return {record["topic"]: record["parties"] for record in map(json.loads, lines)}


def replay(run):
    """The weights of an unprotected simulation whose rounds have the members that the run's had."""
    rounds = summed(run)

    def select(lineup, step, present, **_):
        return rounds.get(f"round {step}", [])

    with mock.patch.object(Lineup, "select", select):
        result = hanse.run(run.job, overrides={"protection": {"kind": "none"}}, quiet=True)
    return weights(result)


def _reached(run, step, leader):
    return len(run.events(run.leader, "stepped")) >= step or leader.poll() is not None
