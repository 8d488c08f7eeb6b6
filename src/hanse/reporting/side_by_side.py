"""A comparison of runs as tables, sentences and charts, for the terminal, a sheet and the page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.filesize import decimal

from hanse.core.errors import as_toml
from hanse.reporting.outcome import effect_of_noise
from hanse.results import figures
from hanse.results.charts import Chart, Forest, Overlay
from hanse.results.figures import Row, Summary
from hanse.results.sections import TextTable
from hanse.runtime.sweeps.comparison import RunComparison
from hanse.runtime.sweeps.entries import ComparedRun

MOST_CURVES = 10
"""A chart has a colour for so many runs. It draws any others in grey."""
_MOST_KEYS_BESIDE_METRICS = 2
_MOST_LETTERS = 60  # A setting, such as a list of columns, is cut off here.
_FOLDS = "cross_validation"

Run = Mapping[str, Any]


def tables(found: Summary, is_narrow: bool = False) -> dict[str, TextTable]:
    """Give the results by their titles. The settings have their own table, unless they are few."""
    keys = found["differing"]
    most_keys = 0 if is_narrow else _MOST_KEYS_BESIDE_METRICS
    if len(keys) <= most_keys:
        return {"Results": _results(found, keys)}
    return {"Settings that differ": _settings(found), "Results": _results(found, [])}


def _settings(found: Summary) -> TextTable:
    """Give a line for each run or for each key, whichever makes the narrower table."""
    runs, keys = found["runs"], found["differing"]
    if len(keys) > len(runs):
        lines = [[key, *(_value(run["settings"][key]) for run in runs)] for key in keys]
        return TextTable(["Setting", *(run["name"] for run in runs)], lines)
    lines = [[run["name"], *(_value(run["settings"][key]) for key in keys)] for run in runs]
    return TextTable(["Run", *keys], lines)


def _results(found: Summary, keys: Sequence[str]) -> TextTable:
    runs = found["runs"]
    columns = {"Run": [run["name"] for run in runs]}
    columns |= {key: [_value(run["settings"][key]) for run in runs] for key in keys}
    if any(run["status"] != "finished" for run in runs):
        columns["Status"] = [run["status"] for run in runs]
    for key in _metric_keys(runs):
        columns[figures.title(key)] = [_with_interval(key, run) for run in runs]
    folded = [run[_FOLDS] for run in runs]
    for key in _metric_keys([one for one in folded if one])[:1]:
        columns[f"{figures.title(key)} over folds"] = [_with_interval(key, one) for one in folded]
    if len({run["protection"] for run in runs} - {None}) > 1:
        columns["Protection"] = [run["protection"] or "-" for run in runs]
    if any(run["epsilon"] for run in runs):
        columns["Epsilon"] = [
            figures.epsilon(run["epsilon"]) if run["epsilon"] else "-" for run in runs
        ]
    columns["Sent"] = [decimal(run["bytes_sent"]) if run["bytes_sent"] else "-" for run in runs]
    columns["Seconds"] = [f"{run['seconds']:.1f}" if run["seconds"] else "-" for run in runs]
    return TextTable(list(columns), list(zip(*columns.values(), strict=True)))


def _metric_keys(runs: Sequence[Run]) -> list[str]:
    present = dict.fromkeys(key for run in runs for key in run["metrics"])
    return [key for key in dict.fromkeys([*figures.METRICS, *present]) if key in present]


def _with_interval(key: str, scores: Run | None) -> str:
    if not scores or key not in scores["metrics"]:
        return "-"
    if key in figures.swamped(scores):
        return figures.SWAMPED
    return figures.with_interval(key, scores["metrics"][key], scores["intervals"].get(key))


def _value(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:g}" if float(f"{value:g}") == value else repr(value)
    text = value if isinstance(value, str) else as_toml(value)
    return text if len(text) <= _MOST_LETTERS else f"{text[: _MOST_LETTERS - 3]}..."


def sheet(found: Summary) -> list[Row]:
    """Give a line for each run, with every figure in a column of its own."""
    return [dict(_cells(run)) for run in found["runs"]]


def _cells(run: Run) -> Iterator[tuple[str, str | int | float | None]]:
    yield "run", run["name"]
    yield "status", run["status"]
    for key, value in run["settings"].items():
        is_plain = isinstance(value, str | int | float | None) and not isinstance(value, bool)
        yield key, value if is_plain else as_toml(value)
    for prefix, scores in (("", run), ("folds_", run[_FOLDS])):
        if not scores:
            continue
        for key, value in scores["metrics"].items():
            yield prefix + key, None if key in figures.swamped(scores) else value
            ends = scores["intervals"].get(key, ())
            yield from zip((f"{prefix}{key}_low", f"{prefix}{key}_high"), ends, strict=False)
    scored = run["scored_on"] or {}
    yield "scored_on", scored.get("set")
    yield "scored_rows", scored.get("rows")
    for key in ("protection", "epsilon", "delta", "steps", "bytes_sent", "seconds"):
        yield key, run[key]
    if "simulated" in run:
        yield "simulated", run["simulated"]


def warnings(found: Summary) -> list[str]:
    """Say why the runs cannot be ranked, and which have failed, had no protection or ran inline."""
    said = [f"NOT COMPARABLE. {text}" for text in found["obstacles"]]
    by_reason: dict[str, list[str]] = {}
    for run in found["runs"]:
        if run["status"] == "failed":
            by_reason.setdefault(run["reason"], []).append(run["name"])
    said += [f"{figures.first_few(names)} failed. {why}" for why, names in by_reason.items()]
    if unprotected := [run["name"] for run in found["runs"] if run["protection"] == "none"]:
        said.append(f"{figures.first_few(unprotected)} had NO PROTECTION.")
    if inline := [run for run in found["runs"] if "simulated" in run]:
        names = [run["name"] for run in inline]
        said.append(f"SIMULATED: {figures.first_few(names)}. {inline[0]['simulated']}")
    return said


def sentences(found: Summary) -> list[str]:
    """Say what the table shows, and what it does not."""
    runs = found["runs"]
    scored = [run for run in runs if run["status"] == "finished" and run["metrics"]]
    notes = [_of_rows(scored, bool(found["best"]))] if scored and found["comparable"] else []
    if any(run["intervals"] or run[_FOLDS] for run in runs):
        notes.append("The ranges are 95% intervals.")
    said = [" ".join(notes)] if notes else []
    if scored:
        noisiest = max(scored, key=lambda run: run["scored_on"].get("noise", 0))
        if effect := effect_of_noise(noisiest, f"the metrics of {noisiest['name']}"):
            said.append(effect)
    if found["best"]:
        said += _of_best(found["best"])
    if not scored and any(run["status"] == "finished" for run in runs):
        said.append("These runs have no model, or do not tell this party how it scores.")
    if found["epsilon"] and len(runs) > 1:
        delta = f" and delta {found['delta']:g}" if found["delta"] else ""
        total = figures.epsilon(found["epsilon"])
        said.append(f"On the same rows, these runs together spend epsilon {total}{delta}.")
    elif any(run["epsilon"] for run in runs) and len(runs) > 1:
        said.append("Some of these runs have no noise, so no epsilon covers their common rows.")
    return [*said, *found["doubts"]]


def _of_best(best: Mapping[str, Any]) -> list[str]:
    title = figures.title(best["metric"])
    said = f"{best['run']} has the best {title} {_ranked_on(best)}."
    if close := best["close"]:
        verb = "lies" if len(close) == 1 else "lie"
        said += f" That may be chance: {figures.first_few(close)} {verb} within its interval."
    flattered = (
        f"Choosing the best of {best['among']} flatters its figure. To report one, score it on "
        "rows that played no part in the choice."
    )
    return [said, flattered]


def _ranked_on(best: Mapping[str, Any]) -> str:
    return "over the folds" if best["on"] == _FOLDS else "on the test rows"


def _of_rows(scored: Sequence[Run], has_best: bool) -> str:
    counts = {run["scored_on"]["rows"] for run in scored}
    size = f"{min(counts):,}" if len(counts) == 1 else f"about {min(counts):,} to {max(counts):,}"
    which = scored[0]["scored_on"]["set"]
    if which not in ("test", "training"):
        return "The scripts reported these metrics."
    said = f"Each was scored on {size} {which} rows."
    if which == "training" and not has_best:
        said += " Those favour a model that overfits, so choose by test rows or cross-validation."
    return said


def legend(comparison: RunComparison) -> dict[str, str]:
    """Give the runs that have a colour, each with its differing settings if those are few."""
    found = comparison.figures
    is_few = len(found["differing"]) <= _MOST_KEYS_BESIDE_METRICS + 1
    described = {}
    for run in _coloured(found):
        pairs = (f"{key} = {_value(value)}" for key, value in run["settings"].items())
        described[run["name"]] = ", ".join(pairs) if is_few else ""
    return described


def _coloured(found: Summary) -> list[Run]:
    """Choose the runs that get a colour: all of a few, and of many the best."""
    runs = [run for run in found["runs"] if run["status"] == "finished" or run["steps"]]
    if len(runs) > MOST_CURVES and (best := found["best"]):
        key = best["metric"]
        scored = [run for run in runs if key in run["metrics"]]
        runs = sorted(
            scored, key=lambda run: run["metrics"][key], reverse=not figures.is_error(key)
        )
    return runs[:MOST_CURVES]


def intervals(found: Summary) -> dict[str, Chart]:
    """Give a chart of the most telling metric with its intervals, if the runs can be ranked."""
    best = found["best"]
    if not best:
        return {}
    key = best["metric"]
    estimates = {}
    for run in found["runs"]:
        scores = run[_FOLDS] if best["on"] == _FOLDS else run
        if run["status"] == "finished" and scores and key in scores["metrics"]:
            if key in figures.swamped(scores):
                continue
            value = scores["metrics"][key]
            estimates[run["name"]] = [value, *scores["intervals"].get(key, [value, value])]
    title = figures.title(key)
    chart = Forest(list(estimates), list(estimates.values()), title, line=None)
    return {f"{title} {_ranked_on(best)}": chart}


def curves(comparison: RunComparison) -> dict[str, Chart]:
    """Give a chart for each figure of the histories, and one of the ROC curves."""
    entries = comparison.entries
    coloured = list(legend(comparison))
    titles = {key: figures.title(key) for key in _metric_keys(comparison.figures["runs"])}
    titles |= {"loss": "Training loss", "test_loss": "Test loss", "epsilon": "Privacy spent"}
    charts: dict[str, Chart] = {}
    for key, title in titles.items():
        lines = {entry.name: _over_steps(entry, key) for entry in entries}
        if any(len(points) > 1 for points in lines.values()):
            charts[title] = Overlay(lines, coloured, "Step")
    rocs = {entry.name: _roc(entry.summary) for entry in entries}
    if any(rocs.values()):
        charts["ROC curve"] = Overlay(
            rocs, coloured, "1 - specificity", "Sensitivity", is_unit_square=True
        )
    return charts


def _over_steps(entry: ComparedRun, key: str) -> list[tuple[float, float]]:
    history = entry.summary["history"]
    return [(one["step"], one[key]) for one in history if one.get(key) is not None]


def _roc(summary: Summary) -> list[tuple[float, float]]:
    points = summary.get("roc") or summary.get("validation", {}).get("roc", [])
    return [(x, y) for x, y in points]
