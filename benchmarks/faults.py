"""The fault trials of the tests, for each fault in each kind of job. It needs Linux.

python -m benchmarks.faults [FIRST_SEED LAST_SEED]
"""

import sys
import tempfile
import traceback
from collections import Counter

from tests import faults


def main(first=0, last=99):
    outcomes = Counter()
    for seed in range(first, last + 1):
        with tempfile.TemporaryDirectory() as folder:
            try:
                trial = faults.trial(seed, folder)
                assert trial.struck, "the run ended before its fault"
            except Exception:
                outcomes["WENT WRONG"] += 1
                print(f"{seed:3} WENT WRONG\n{traceback.format_exc()}", flush=True)
                continue
        outcome = "stopped clearly, and was resumed" if trial.stopped else "finished"
        outcomes[outcome] += 1
        start = "over a finished run" if trial.further else "afresh"
        scenario = f"{trial.kind:10} {trial.command:4} {start:19} {trial.fault:12}"
        print(f"{seed:3} {scenario} {outcome}", flush=True)
    print("; ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    return bool(outcomes["WENT WRONG"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
