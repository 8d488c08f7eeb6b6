"""Sets runs side by side: the settings that differ, how each did, and whether that is a fair test.

It reads only what the runs' own folders hold, and so shows a party nothing that it did not know.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hanse.core import documents, storage
from hanse.core.errors import InputError
from hanse.results import figures
from hanse.results.figures import Summary
from hanse.runtime import succession, summary
from hanse.runtime.folder import REPORT, SUMMARY, RunFolder
from hanse.runtime.sweeps import fairness
from hanse.runtime.sweeps.entries import ComparedRun
from hanse.runtime.sweeps.folder import SweepFolder, SweepRecord

MAX_RUNS = 200
"""A page or a terminal with more is of no use. This is two sweeps of the largest size."""
_CROSS_VALIDATED = "cross_validation"


@dataclass(frozen=True)
class RunComparison:
    """Some runs, and what is to be said of them together."""

    entries: Sequence[ComparedRun]
    figures: Summary
    """This is what `hanse compare --json` prints."""


def of_places(places: Sequence[Path]) -> RunComparison:
    """Compare the runs in some folders, each of which is a run's or a sweep's."""
    if not places:
        raise InputError("Give the folders of the runs to compare, or that of a sweep.")
    distinct = list({place.resolve(): place for place in places}.values())
    records = [SweepFolder(place).record() if place.is_dir() else None for place in distinct]
    count = sum(len(record.points) if record else 1 for record in records)
    if count > MAX_RUNS:
        raise InputError(f"That is {count:,} runs, and the limit is {MAX_RUNS}.")
    entries: list[ComparedRun] = []
    for place, name, record in zip(distinct, _names(distinct), records, strict=True):
        if record:
            entries += _points(SweepFolder(place), record, f"{name}/" if distinct[1:] else "")
        else:
            entries.append(_entry(name, place))
    sweep = records[0] if len(records) == 1 else None
    return RunComparison(entries, _figures(entries, sweep))


def write(folder: SweepFolder, report: Callable[[RunComparison, Path], None]) -> Summary:
    """Write the comparison of a sweep's points as its summary and its report."""
    found = of_places([folder.path])
    storage.write_json(folder.path / SUMMARY, found.figures)
    report(found, folder.path / REPORT)
    return found.figures


def _names(places: Sequence[Path]) -> list[str]:
    """Name each folder by as much of its path as tells it from the others."""
    paths = [place.resolve() for place in places]
    common = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(common).as_posix() for path in paths]


def _entry(name: str, place: Path) -> ComparedRun:
    if not place.is_dir():
        raise InputError(f"{place} is no folder. Give the folder of a run, or of a sweep.")
    succession.recover(place)
    return ComparedRun.of_run(name, RunFolder(place), summary.fold(RunFolder(place)))


def _points(folder: SweepFolder, record: SweepRecord, prefix: str) -> Iterator[ComparedRun]:
    for number, values in enumerate(record.points, 1):
        path = folder.point(number).path
        failure = record.failures.get(number)
        if folder.holds(record, number):
            yield _entry(prefix + path.name, path)
        else:
            swept = documents.dotted(values)
            kept = {key: value for key, value in record.settings.items() if key not in swept}
            yield ComparedRun.of_unplayed(
                prefix + path.name, path, kept | swept, list(swept), failure
            )


def _figures(entries: Sequence[ComparedRun], sweep: SweepRecord | None) -> Summary:
    differing = sweep.varied if sweep else _differing(entries)
    finished = [entry for entry in entries if entry.summary["status"] == "finished"]
    scored = [entry for entry in finished if entry.summary["metrics"]]
    obstacles = fairness.obstacles(scored)
    runs = [_row(entry, differing) for entry in entries]
    ranked = [run for run in runs if run["status"] == "finished"]
    found: Summary = {
        "format": storage.FORMAT,
        "name": sweep.name if sweep else "Comparison",
        "differing": differing,
        "runs": runs,
        "comparable": not obstacles,
        "obstacles": obstacles,
        "doubts": [] if obstacles else fairness.doubts(scored),
        "best": None if obstacles else _best(ranked),
        "epsilon": _total(runs, "epsilon"),
        "delta": _total(runs, "delta"),
    }
    if sweep:
        found |= {"sweep": sweep.axes, "status": sweep.status}
        found |= {"reason": sweep.reason} if sweep.reason else {}
    return found


def _differing(entries: Sequence[ComparedRun]) -> list[str]:
    """Give the keys whose values differ, less the defaults of tables that only some runs have."""

    def differs(key: str) -> bool:
        values = [entry.summary["settings"].get(key) for entry in entries]
        is_given = any(key in entry.given for entry in entries)
        counted = values if is_given else [value for value in values if value is not None]
        return any(value != counted[0] for value in counted)

    every = dict.fromkeys(key for entry in entries for key in entry.summary["settings"])
    return [key for key in every if differs(key) and not key.startswith("network.")]


def _row(entry: ComparedRun, differing: Sequence[str]) -> dict[str, Any]:
    run = entry.summary
    folds = run.get(_CROSS_VALIDATED)
    return {
        "name": entry.name,
        "folder": str(entry.folder),
        "status": run["status"],
        "reason": run.get("reason"),
        "kind": run["kind"],
        "protection": run.get("protection"),
        "settings": {key: run["settings"].get(key) for key in differing},
        "metrics": {key: run["metrics"][key] for key in figures.metric_keys(run)},
        "intervals": _intervals(run),
        "scored_on": run.get("scored_on"),
        _CROSS_VALIDATED: folds and {key: folds[key] for key in ("metrics", "intervals")},
        "epsilon": run.get("epsilon"),
        "delta": run.get("delta"),
        "steps": run.get("steps"),
        "bytes_sent": sum(party["bytes_sent"] for party in run["parties"].values()),
        "seconds": run["seconds"],
        **({"simulated": run["simulated"]} if "simulated" in run else {}),
    }


def _intervals(run: Summary) -> dict[str, Any]:
    """Give the intervals of a run's metrics. A vertical model has them with its last sample."""
    if samples := run.get("validation_tables", {}).get("samples"):
        scored = samples[-1]
        known = (key for key in run["metrics"] if scored.get(f"{key}_low") is not None)
        return {key: [scored[f"{key}_low"], scored[f"{key}_high"]] for key in known}
    return dict(run.get("validation", {}).get("intervals", {}))


def _total(runs: Sequence[dict[str, Any]], key: str) -> float | None:
    """Add up what the runs have spent. There is no bound if any has trained without noise."""
    worked = [run for run in runs if run["status"] == "finished" or run["steps"] or run["epsilon"]]
    spent = [run[key] for run in worked]
    return sum(spent) if spent and None not in spent else None


def _best(runs: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Find the best of comparable runs, by cross-validation if all have it, and else by test rows.

    Training rows favour whichever model has learnt them by heart, so they choose nothing.
    Nor does a score that is mostly noise.
    """
    runs = [run for run in runs if run["metrics"] and not figures.swamped(run)]
    if len(runs) < 2:
        return None
    on = _CROSS_VALIDATED if all(run[_CROSS_VALIDATED] for run in runs) else "test"
    if on == "test" and runs[0]["scored_on"]["set"] != "test":
        return None
    scores = {run["name"]: run if on == "test" else run[on] for run in runs}
    shared = (k for k in figures.METRICS if all(k in one["metrics"] for one in scores.values()))
    key = next(shared, None)
    if not key:
        return None
    values = {name: one["metrics"][key] for name, one in scores.items()}
    best = (min if figures.is_error(key) else max)(values, key=values.__getitem__)
    low, high = scores[best]["intervals"].get(key) or (values[best], values[best])
    close = [name for name, value in values.items() if name != best and low <= value <= high]
    return {"run": best, "metric": key, "on": on, "among": len(runs), "close": close}
