"""Peak memory of very many simulated parties on MNIST, with a hundred in a round.

python -m benchmarks.crowd [PARTIES] [PROTECTION]
"""

import resource
import sys

import hanse
from benchmarks.harness import SHARED

if __name__ == "__main__":
    parties, protection = [*sys.argv[1:], *["10000", "none"][len(sys.argv) - 1 :]]
    job = {
        "kind": "horizontal",
        "seed": 1,
        "data": {"task": "multiclass"},
        "simulate": {"data": SHARED / "data/mnist", "parties": int(parties)},
        "model": {"kind": "linear", "solver": "sgd"},
        "training": {"rounds": 10, "parties_per_round": 100},
        "protection": {"kind": protection},
    }
    run = hanse.run(job)
    rounds = sum(entry["seconds"] for entry in run.history)
    print(f"{run.metrics}, in {run.summary['seconds']:.0f} s, of which rounds take {rounds:.0f} s")
    print(f"Peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")
