"""Free riders and Shapley values, in whole runs on MNIST.

python -m benchmarks.incentives [riders] [contribution]
"""

import sys
from itertools import product

import numpy as np

import hanse
from benchmarks.harness import SHARED
from hanse.core import seeds
from hanse.data.formats import images

SPLITS = {"IID": {"kind": "iid"}, "non-IID": {"kind": "shards", "per_party": 1}}


def riders():
    """A fifth of the contracts job's hundred members ride, for 100 rounds."""
    for sends, split in product(("zeros", "noise", "replay", "average"), SPLITS):
        caught, wronged = [], 0
        for seed in (3, 4):
            keys = {"seed": seed, "simulate.split": SPLITS[split], "training.rounds": 100}
            keys["simulate.attack"] = {"kind": "free_ride", "sends": sends}
            run = hanse.run(SHARED / "jobs/contracts.toml", overrides=keys, quiet=True).summary
            for name, one in run.get("free_riders", {}).items():
                caught += [one["step"]] * (rode := "attack" in run["parties"][name])
                wronged += not rode
        when = f", by round {np.median(caught):g} in the median" if caught else ""
        print(f"{sends}, {split}: {len(caught)} of 40{when}; {wronged} of 160 wronged", flush=True)


def contribution():
    """Parties of 600 rows, of which the first has its labels shuffled."""
    (pixels, digits), test = images.read_idx_folder(SHARED / "data/mnist")
    job = {"kind": "horizontal", "data": {"task": "multiclass"}, "model": {"kind": "linear"}}
    job |= {"protection": {"kind": "none"}, "incentives": {"kind": "contribution"}}
    for parties, seed in product((6, 30), (1, 2, 3)):
        hands = seeds.generator(seed, "hands").permutation(len(digits)).reshape(-1, 600)
        data = {f"p{n:02}": (pixels[hands[n]], digits[hands[n]]) for n in range(parties)}
        data["p00"] = data["p00"][0], digits[hands[-1]]
        keys = {"seed": seed, "training.rounds": 10}
        run = hanse.run(job, data=data, test=test, overrides=keys, quiet=True)
        found = run.summary["contribution"]
        (before, next_worst), (last, worst) = list(found["parties"].items())[-2:]
        print(f"{parties} parties gain {found['gain']:.4f}: {before} {next_worst}, {last} {worst}")


if __name__ == "__main__":
    for part in (riders, contribution):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
