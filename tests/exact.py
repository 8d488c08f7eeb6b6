"""Made-up patients with an outcome of each kind, and short ways to fit them exactly."""

import numpy as np
import pandas as pd

from tests.support import sheet, simulate

FORMULA = "age + income + ward"
_OUTCOMES = {
    "regression": {"label": "cost"},
    "binary": {"label": "sick"},
    "multiclass": {"label": "grade"},
    "count": {"label": "calls", "exposure": "years"},
    "survival": {"label": "died", "time": "months"},
}


def visits(rows, seed=0):
    random = np.random.default_rng(seed)
    age, income = random.integers(20, 80, rows), random.lognormal(10, 0.5, rows).round()
    ward = random.choice(["east", "north", "west"], rows)
    risk = (age - 50) / 30 - (income - 25_000) / 40_000 + 0.6 * (ward == "west")
    years = random.uniform(0.5, 3, rows)
    life, watched = random.exponential(12 * np.exp(-risk)), random.uniform(0, 40, rows)
    return pd.DataFrame(
        {
            "age": age,
            "income": income,
            "ward": ward,
            "cost": 900 + 200 * risk + random.normal(0, 100, rows) * (1 + (age > 60)),
            "sick": (risk + random.logistic(size=rows) > 0).astype(int),
            "grade": np.digitize(risk + random.logistic(size=rows), [-0.5, 1]),
            "years": years,
            "calls": random.poisson(years * np.exp(risk)),
            "months": np.ceil(np.minimum(life, watched)),
            "died": (life < watched).astype(int),
        }
    )


def dealt(rows, parties=3):
    parts = np.array_split(np.arange(len(rows)), parties)
    return {name: rows.iloc[part] for name, part in zip("abcdefgh", parts, strict=False)}


def exact(task, **data):
    data = {"task": task, "features": ["age", "income", "ward"], **_OUTCOMES[task], **data}
    return {"kind": "horizontal", "data": data, "model": {"kind": "linear"}}


def fit(parts, table, overrides=None, **options):
    """Give a run's summary, and the lines of its table that have an estimate."""
    summary, folder = simulate(parts, overrides, table, **options)
    lines = sheet(folder, "coordinator", "coefficients")
    return summary, lines.dropna(subset="standard_error")


def pooled_terms(table):
    """Name a table's lines as a formula of statsmodels does."""
    pairs = zip(table["column"].replace("(intercept)", "Intercept"), table["value"], strict=True)
    return [name if pd.isna(level) else f"{name}[T.{level}]" for name, level in pairs]
