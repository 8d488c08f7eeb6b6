"""What the coordinator's whole view of the hospitals' job says of who is a patient.

    python -m benchmarks.leaks

Each run trains on a random half of each hospital's patients. The attacker knows every patient's
row. It learns how to weigh its evidence on other runs, whose halves it is told.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale

from benchmarks.harness import SHARED
from hanse.auditing.attacks.sums import histogram_guess
from hanse.data import sources
from hanse.jobs.horizontal.algorithms.fedavg.messages import Begin, Finish, Train
from hanse.kind import Inputs
from hanse.protocols.secure_aggregation.counting import hidden_auc
from hanse.protocols.secure_aggregation.sums import Sum
from hanse.runtime import job_file
from hanse.runtime.backends import Simulated
from hanse.runtime.play import Options, play
from hanse.tasks.binary import histogram_cells

RUNS = 12
JOB = SHARED / "jobs/hospitals.toml"


def view(seed):
    """Every patient's examples, who was in the run, each round's model, and the last sum."""
    table, folder = job_file.read(JOB)
    job, random = job_file.parse(table, {}), np.random.default_rng(seed)
    held = {name: pd.read_csv(folder / files.data) for name, files in job.parties.items()}
    inside = {name: random.random(len(rows)) < 0.5 for name, rows in held.items()}
    seen = {Train: [], Finish: [], Sum: [], Begin: []}

    def witness(party, source, thing):
        if party == "coordinator" or isinstance(thing, Begin):
            seen.get(type(thing), []).append(thing)

    inputs = Inputs(data={name: rows[inside[name]] for name, rows in held.items()})
    with tempfile.TemporaryDirectory() as out:
        play(job, inputs, Path(out), Options("leaks", backend=Simulated(witness=witness)))
    statistics = seen[Begin][0].statistics
    everyone, _ = sources.read(pd.concat(held.values()), job.reading(), "the attacker")
    models = [one.model.weights.parameters for one in (*seen[Train], seen[Finish][0])]
    members = np.concatenate(list(inside.values()))
    return statistics.schema.examples(everyone), members, np.array(models), seen[Sum][-1]


def evidence(examples, models, last_sum):
    """Give each patient's evidence from the final model alone, and from the coordinator's view."""
    inputs = np.column_stack([examples.inputs, np.ones(len(examples))])
    logits, signs = inputs @ models.T, 2 * examples.targets[:, None] - 1
    losses = np.logaddexp(0, -signs * logits)
    steps = signs / (1 + np.exp(signs * logits[:, :-1])) * np.diff(logits)
    counts = np.array([float(int(one) % hidden_auc.PRIME) for one in last_sum.totals[:-1]])
    cells = histogram_cells(logits[:, -1:], examples.targets)
    histogram = histogram_guess.evidence([(counts.reshape(2, -1), cells)])
    rest = losses[:, 1], losses.mean(axis=1), steps.sum(axis=1), steps[:, -10:].sum(axis=1)
    return np.column_stack([losses[:, -1], *rest, histogram])


def main():
    runs = [view(seed) for seed in range(RUNS)]
    found = np.array([evidence(examples, models, last) for examples, _, models, last in runs])
    found = [scale(one) for one in found - found.mean(axis=0)]  # less what is usual for a patient
    members = [run[1] for run in runs]
    for name, columns in (("the final model", slice(1)), ("the whole view", slice(None))):
        areas = []
        for at in range(RUNS):
            others = [n for n in range(RUNS) if n != at]
            known = np.vstack([found[n][:, columns] for n in others])
            attack = LogisticRegression().fit(known, np.concatenate([members[n] for n in others]))
            areas.append(
                roc_auc_score(members[at], attack.decision_function(found[at][:, columns]))
            )
        print(f"Membership from {name}: AUC {np.mean(areas):.3f}, deviation {np.std(areas):.3f}")


if __name__ == "__main__":
    main()
