"""The experiment of Sun et al., "Pain-FL" (2021), drawn as docs/contracts.png.

    python -m benchmarks.contracts

The menus, the members' picks, the clipping and the noise law are the product's. A round is one
pass over all its members' batches and one draw of their summed noise, which has the same
distribution as theirs and is some twenty times quicker. Results are kept in runs/contracts.json,
so it goes on where it was stopped. It takes over an hour on one core, mostly for the CNN.
"""

import json
from functools import cache
from itertools import product

import numpy as np
from matplotlib.figure import Figure
from torch import nn

from benchmarks.harness import ROOT, SHARED
from hanse.core import seeds
from hanse.data.formats import images
from hanse.incentives import menu
from hanse.incentives.settings import Contracts
from hanse.models.learner import Problem, Weights
from hanse.models.linear import LinearLearner
from hanse.models.pytorch.neural import TorchLearner

ROUNDS, BATCH, RATE, CLIP = 500, 64, 0.01, 10.0
NAMES = [f"party_{number:03}" for number in range(1, 101)]
SCHEMES = {
    "complete": {"information": "complete"},
    "incomplete": {},
    "SC-FIR": {"single": "highest"},
    "SC-HIR": {"single": "median"},
    "SC-RIR": {"single": "random"},
}
SETTINGS = [  # model, split, budget, groups, and how many seeds
    *(("softmax", "IID", budget, 100, 3) for budget in (20_000, 10_000, 200, 20)),
    *(("softmax", "non-IID", budget, 100, 3) for budget in (20_000, 20)),
    *(("softmax", "IID", budget, 10, 3) for budget in (20_000, 20)),
    *(("CNN", "IID", budget, 100, 1) for budget in (20_000, 20)),
]
KEPT = ROOT / "runs/contracts.json"


def cnn():
    first = nn.Conv2d(1, 10, 5), nn.MaxPool2d(2), nn.ReLU()
    second = nn.Conv2d(10, 20, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten(), nn.Dropout()
    dense = nn.Linear(320, 120), nn.ReLU(), nn.Dropout(), nn.Linear(120, 84), nn.ReLU()
    return nn.Sequential(*first, *second, *dense, nn.Linear(84, 10))


@cache
def mnist():
    (pixels, digits), (test, truth) = images.read_idx_folder(SHARED / "data/mnist")
    mean, deviation = pixels.mean(dtype="f8"), pixels.std(dtype="f8")
    scaled = (((p - mean) / deviation).astype("f4").reshape(-1, 1, 28, 28) for p in (pixels, test))
    return *scaled, digits.astype(int), truth


def market(scheme, budget, groups, seed):
    """The members' prices, and the menu."""
    terms = Contracts(budget=budget, privacy_price=(20, 100), groups=groups, **SCHEMES[scheme])
    prices = list(terms.supposed(NAMES, seed).values())
    return prices, terms.design(menu.groups(prices), seed)


def signed(scheme, price, contracts):
    on_offer = [one for one in contracts if one.theta == price or scheme != "complete"]
    return None if (place := menu.choose(on_offer, price)) is None else on_offer[place]


def accuracy(scheme, model, split, budget, groups, seed):
    inputs, test, digits, truth = mnist()
    random, problem = seeds.generator(seed, "run"), Problem("multiclass", (1, 28, 28), 10)
    order = random.permutation(len(digits)) if split == "IID" else digits.argsort(kind="stable")
    hands = random.permutation(order.reshape(100, -1))
    prices, contracts = market(scheme, budget, groups, seed)
    rho = {
        n: one.rho for n, price in enumerate(prices) if (one := signed(scheme, price, contracts))
    }
    learner = TorchLearner(cnn, problem, seed) if model == "CNN" else LinearLearner(problem)
    weights = learner.initial()
    for _ in range(ROUNDS):
        half = random.choice(list(rho), max(len(rho) // 2, 1), replace=False)
        rows = np.concatenate([random.choice(hands[n], BATCH, replace=False) for n in half])
        chunks = np.array_split(rows, max(len(half) // 2, 1))
        total = (
            sum(learner.clipped(weights, (inputs[at], digits[at]), CLIP) for at in chunks) / BATCH
        )
        noise = np.linalg.norm([menu.deviation(rho[n], CLIP, BATCH) for n in half])
        step = (total + random.normal(0, noise, len(total))) / len(half)
        weights = Weights((weights.parameters - RATE * step).astype("f4"), weights.buffers)
    return float((learner.predict(weights, test).argmax(axis=1) == truth).mean())


def accuracies():
    KEPT.parent.mkdir(exist_ok=True)
    kept, table = json.loads(KEPT.read_text()) if KEPT.exists() else {}, {}
    for (*setting, count), scheme in product(SETTINGS, SCHEMES):
        keys = {str(key := (scheme, *setting, seed)): key for seed in range(1, count + 1)}
        for name in keys.keys() - kept.keys():
            kept[name] = accuracy(*keys[name])
            KEPT.write_text(json.dumps(kept))
        each = table.setdefault(tuple(setting), {})[scheme] = [100 * kept[name] for name in keys]
        print(*setting, scheme, f"{np.mean(each):.1f}", np.round(each, 1), flush=True)
    return table


def draw(table):
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    axes = figure.subplot_mosaic("abcd;eeee")
    for scheme in ("complete", "incomplete"):
        _, contracts = market(scheme, 20_000, 100, 1)
        figures = ((c.theta, c.rho, float(c.pay), c.utility(c.theta)) for c in contracts)
        theta, *columns = zip(*figures, strict=True)
        for panel, title, column in zip("abc", ("Rho", "Pay", "Utility"), columns, strict=True):
            axes[panel].plot(theta, column, ".", label=scheme)
            axes[panel].set(title=title, xlabel="The group's price")
    _, contracts = market("incomplete", 20_000, 10, 1)
    for group in (3, 5, 7):
        utilities = [one.utility(contracts[group - 1].theta) for one in contracts]
        (line,) = axes["d"].plot(range(1, 11), utilities, ".-", label=f"group {group}")
        axes["d"].plot(group, utilities[group - 1], "o", color=line.get_color(), markersize=9)
    axes["d"].set(title="Utility, of ten groups", xlabel="The contract that it takes")
    for at, scheme in enumerate(SCHEMES):
        each = [row[scheme] for row in table.values()]
        means = np.array(list(map(np.mean, each)))
        spread = np.abs([list(map(min, each)) - means, list(map(max, each)) - means])
        axes["e"].bar(np.arange(len(each)) + (at - 2) / 6, means, 1 / 6, yerr=spread, label=scheme)
    captions = [f"{model}, {split}\nB {budget:,}, K {k}" for model, split, budget, k in table]
    axes["e"].set_xticks(range(len(table)), captions, fontsize=8.5)
    axes["e"].set(title="Accuracy after 500 rounds, with the range over seeds", ylim=(0, 100))
    for panel in "ad":
        axes[panel].legend(frameon=False)
    axes["e"].legend(ncols=5, frameon=False, loc="upper right")
    figure.savefig(ROOT / "docs/contracts.png", dpi=90)


if __name__ == "__main__":
    draw(accuracies())
