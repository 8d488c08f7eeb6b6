"""A scorecard on the credit data, beside optbinning and statsmodels on the pooled rows.

    python -m benchmarks.scorecard [card] [audit]

optbinning is installed into `.peers`. The exit status is 1 if a target is missed.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.metrics import roc_auc_score

import hanse
from benchmarks import peers
from benchmarks.harness import SHARED, print_audit
from hanse.jobs.vertical.screening.evidence import is_monotone
from tests.pooled import holds

FILES = SHARED / "data/parties/credit"
PARTIES = "bank", "bureau"
TRAINING = {party: str(FILES / f"{party}.csv") for party in PARTIES}
TEST = {party: str(FILES / f"{party}_test.csv") for party in PARTIES}
JOB = {
    "kind": "vertical",
    "data": {"id": "id", "label": "default", "label_holder": "bank"},
    "parties": {party: {"data": TRAINING[party], "test": TEST[party]} for party in PARTIES},
    "model": {"kind": "scorecard"},
}
AUC_GAP = 0.005
ERROR_GAP = 0.02
REASONS = 4


def pooled(files):
    bank, bureau = (pd.read_csv(files[party]) for party in PARTIES)
    return bank.merge(bureau, on="id").drop(columns="id")


def sheet(folder, name):
    """Give both parties' lines, less the base or the intercept, and that first line."""
    each = [pd.read_csv(folder / party / f"{name}.csv").assign(party=party) for party in PARTIES]
    lines = pd.concat(each, ignore_index=True)
    return lines[1:], lines.iloc[0]


def looked_up(card, rows, field):
    """Give a field of each row's bin in each column, going by the sheets alone."""
    found = {
        column: sum(holds(line.bin, rows[column]) * line[field] for _, line in lines.iterrows())
        for column, lines in card.groupby("column", sort=False)
    }
    return pd.DataFrame(found)


def of_optbinning(trend):
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, name) for name in ("training.csv", "test.csv")]
        for file, rows in zip(files, (TRAINING, TEST), strict=True):
            pooled(rows).to_csv(file, index=False)
        return peers.seconds("optbinning", "optbinning_card.py", *files, trend)


def monotone(folder):
    card, _ = sheet(folder, "scorecard")
    points = card[card.bin.str.startswith("[")].groupby("column").points.agg(is_monotone)
    print(f"Monotone in {points.sum()} of the card's {len(points)} columns.")
    return points.all()


def accuracy(answers):
    ours = roc_auc_score(pooled(TEST).default, answers.probability)
    theirs, free = of_optbinning("auto_asc_desc"), of_optbinning("auto")
    print(f"AUC {ours:.4f}. optbinning: {theirs:.4f} if monotone, {free:.4f} with its defaults.")
    return ours >= theirs - AUC_GAP


def standard_errors(folder):
    rows = pooled(TRAINING)
    inputs = looked_up(sheet(folder, "scorecard")[0], rows, "woe")
    fit = sm.Logit(rows.default, sm.add_constant(inputs - inputs.mean())).fit(disp=0)
    terms, intercept = sheet(folder, "coefficients")
    ours = [intercept.standard_error, *terms.set_index("column").standard_error[inputs.columns]]
    gap = np.abs(ours / fit.bse.to_numpy() - 1).max()
    print(f"{len(ours)} standard errors, all within {gap:.2%} of statsmodels'.")
    return gap <= ERROR_GAP


def reasons(folder, answers):
    """A row's reasons are its negative points, lowest first, with the bureau's added up."""
    card, base = sheet(folder, "scorecard")
    points = looked_up(card, pooled(TEST), "points")
    add_up = answers.points == base.points + points.sum(axis=1)
    theirs = card.column[card.party == "bureau"].unique()
    parts = points.drop(columns=theirs).assign(**{"other parties": points[theirs].sum(axis=1)})
    lowest = np.argsort(parts.to_numpy(), axis=1, kind="stable")[:, :REASONS]
    is_negative = np.take_along_axis(parts.to_numpy(), lowest, axis=1) < 0
    expected = np.where(is_negative, parts.columns.to_numpy()[lowest], "")
    agree = (answers.filter(like="reason_").to_numpy() == expected).all(axis=1)
    print(
        f"Of {len(answers):,} test rows, {add_up.sum():,} score the sum of their points, and "
        f"{agree.sum():,} have the {REASONS} reasons that those points give."
    )
    return add_up.all() and agree.all()


def judged(folder):
    answers = pd.DataFrame(hanse.predict(folder, TEST, reasons=REASONS))
    met = monotone(folder), standard_errors(folder), reasons(folder, answers), accuracy(answers)
    return all(met)


def card():
    with tempfile.TemporaryDirectory() as scratch:
        return judged(hanse.run(JOB, out=Path(scratch, "card"), quiet=True).folder)


def audit():
    return not print_audit(JOB)


if __name__ == "__main__":
    parts = [part for part in (card, audit) if part.__name__ in sys.argv[1:] or not sys.argv[1:]]
    results = [part() for part in parts]
    sys.exit(not all(results))
