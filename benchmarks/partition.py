"""The hospitals' job between two network namespaces, over a slow line that goes dead for a while.

    python -m benchmarks.partition

Needs Linux, root, `ip`, and the folder `shared`.
"""

import tempfile
import time
from contextlib import ExitStack
from statistics import median

import numpy as np

import hanse
from benchmarks.lines import line
from tests.federation import Federation, shared_job, until

DELAY = 0.05  # each way


def main():
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        run = stack.enter_context(Federation(shared_job("hospitals"), {}, folder=folder))
        run.table["training"]["quorum"] = 4
        alive = stack.enter_context(line(run, DELAY))

        for step, seconds in ((8, 5), (16, 25)):  # within `network.silence`, and then beyond it
            until(lambda step=step: len(run.events("coordinator", "stepped")) >= step, 120)
            alive.clear()
            time.sleep(seconds)
            alive.set()
        codes = [process.wait(300) for process in run.processes]
        print(run.log("coordinator"))
        assert not any(codes), codes

        rounds = [event["seconds"] for event in run.events("coordinator", "stepped")]
        expected, gaps = hanse.run(run.job, quiet=True), []
        for name, files in run.table["parties"].items():
            both = [hanse.predict(one, files["data"]) for one in (run.folder / name, expected)]
            gaps.append(np.abs(both[0]["probability"] - both[1]["probability"]).max())
        print(
            f"A round: {median(rounds):.2f} s. The two slowest: {np.sort(rounds)[-2:].round(1)} s. "
            f"Largest gap to the simulation's probabilities: {max(gaps):.1e}"
        )


if __name__ == "__main__":
    main()
