"""What the curves of the hospitals' job say of who is a patient.

    python -m benchmarks.validation

The attacker has every patient's row, and is to say which of them were scored.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.harness import SHARED
from hanse.auditing.attacks.sums import histogram_guess, tracing
from hanse.auditing.horizontal import curves
from hanse.data import sources
from hanse.data.schema import Number
from hanse.jobs.horizontal.validation.coordinator import OpenedValidationSum
from hanse.jobs.validation import forecasts
from hanse.kind import Inputs
from hanse.models.catalogue import Permit
from hanse.runtime import job_file
from hanse.runtime.backends import Simulated
from hanse.runtime.play import Options, play
from hanse.tasks.binary import BINS, histogram_cells
from hanse.training import model_file

RUNS = 20
JOB = SHARED / "jobs/hospitals.toml"


def attacks(seed, share, as_test_rows, keys):
    """Score a share of the patients, as test rows or as the only rows. Give each attack's AUC."""
    table, folder = job_file.read(JOB)
    job, random = job_file.parse(table, keys | {"training.rounds": 10}), np.random.default_rng(seed)
    held = {name: pd.read_csv(folder / files.data) for name, files in job.parties.items()}
    chosen = {name: random.random(len(rows)) < share for name, rows in held.items()}
    scored, others = ({n: held[n][chosen[n] == side] for n in held} for side in (True, False))
    inputs = Inputs(data=others, test=scored) if as_test_rows else Inputs(data=scored)
    seen = []
    with tempfile.TemporaryDirectory() as out:
        backend = Simulated(witness=lambda party, source, thing: seen.append(thing))
        summary = play(job, inputs, Path(out), Options("validation", backend=backend))
        header, outputs = model_file.open_outputs(Path(out, "zurich/model.safetensors"), Permit())

    schema, is_scored = header.preprocessing, np.concatenate(list(chosen.values()))
    everyone, _ = sources.read(pd.concat(held.values()), job.reading(), "the attacker")
    known = forecasts.forecast(job.data, schema, everyone, outputs(everyone))
    is_trained = is_scored != as_test_rows
    of_curves = curves.sums_of_rows(
        known, [one for one in seen if isinstance(one, OpenedValidationSum)]
    )
    # The model's file has each numeric column's mean and deviation over the training rows.
    numbers = [
        c.standardise(everyone.numbers(c.name)) for c in schema.columns if isinstance(c, Number)
    ]
    present = [~np.isnan(everyone.numbers(c.name)) for c in schema.columns if isinstance(c, Number)]
    moments = np.column_stack([np.ones(len(known)), *numbers, *(np.square(numbers) - present)])
    of_model = moments, is_scored @ moments
    both = np.column_stack([moments, of_curves[0]]), np.concatenate([of_model[1], of_curves[1]])
    cells = histogram_cells(outputs(everyone), known.observed.astype(int))
    histogram = np.bincount(cells[is_scored], minlength=2 * BINS).reshape(2, -1)
    return {
        "groups": len(summary["validation"]["groups"]),
        "the model's loss": roc_auc_score(is_trained, known.scores * (2 * known.observed - 1)),
        "the curves": roc_auc_score(is_scored, tracing.evidence(*of_curves)),
        "the model's file": roc_auc_score(is_scored, tracing.evidence(*of_model)),
        "both": roc_auc_score(is_scored, tracing.evidence(*both)),
        "a histogram": roc_auc_score(is_scored, histogram_guess.evidence([(histogram, cells)])),
    }


def main():
    small = {"validation.group_rows": 20, "protection.min_rows": 1}
    cases = {
        "A quarter, as test rows": (0.25, True, {}),
        "Half, as training rows": (0.5, False, {}),
        "Half, as training rows, in groups of 20": (0.5, False, small),
    }
    found = {
        name: pd.DataFrame([attacks(seed, *case) for seed in range(RUNS)])
        for name, case in cases.items()
    }
    print(pd.DataFrame({name: runs.mean() for name, runs in found.items()}).T.round(3).to_string())
    print(
        f"The largest standard error is {max(runs.sem()[1:].max() for runs in found.values()):.3f}."
    )


if __name__ == "__main__":
    main()
