"""How figures are named and written, so that the terminal and the report agree."""

from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from typing import Any

from hanse.tasks import ERRORS

Summary = dict[str, Any]
"""What `summary.json` holds."""
Row = dict[str, str | int | float | None]
"""A row of a table that is written as a sheet, by column."""

METRICS = {
    "auc": "AUC",
    "gini": "Gini",
    "c_index": "C-index",
    "ks": "KS",
    "accuracy": "Accuracy",
    "top_3": "Top 3",
    "perplexity": "Perplexity",
    "deviance": "Deviance",
    "rmse": "RMSE",
    "return": "Return",
}
"""The title of each metric, with the most telling first."""
SWAMPED = "lost in noise"
"""This stands in place of a metric that is mostly noise."""
_UNBOUNDED = *ERRORS, "return"
_REPORTED = {"reported": "with their last updates", "joint": "of the joint model"}

# These limits are chosen so that a sentence stays readable, and a table fits a screen or two.
MOST_PARTIES_LISTED = 12
MOST_COLUMNS_LISTED = 40


def metric_keys(summary: Summary) -> list[str]:
    """Give the keys of the run's metrics, with the most telling first."""
    known = dict.fromkeys([*METRICS, *summary.get("reported", ())])
    return [key for key in known if key in summary["metrics"] and is_headline(summary, key)]


def is_headline(summary: Summary, key: str) -> bool:
    """Say whether a figure is worth showing. A model that ranks rows by risk has a KS statistic.

    Its accuracy is no guide: where 2% are positive, always saying no has 0.98.
    """
    return not (key == "accuracy" and summary["kind"] == "vertical" and "ks" in summary["metrics"])


def share(value: float | None) -> str:
    """Write a share as a percentage, with two digits of a small one."""
    if value is None:
        return "-"
    return f"{value:.2%}" if 0 < value < 0.0995 else f"{value:.1%}"


def title(key: str) -> str:
    """Give a metric's title. One that a script has named keeps that name."""
    return METRICS.get(key, key)


def is_error(key: str) -> bool:
    """Say whether less of the metric is better."""
    return key in ERRORS


def full_bar(key: str, scores: Iterable[Mapping[str, float]]) -> float:
    """Give the value of the metric that a bar of full width stands for."""
    return max([0, *(one.get(key, 0) for one in scores)]) if key in _UNBOUNDED else 1


def metric(key: str, value: float | None) -> str:
    if value is None:
        return "-"
    is_unbounded = key in _UNBOUNDED or key not in METRICS
    return number(value) if is_unbounded else f"{value:.3f}"


def with_interval(key: str, value: float, interval: Sequence[float] | None) -> str:
    """Write a metric, with its interval if it has one."""
    if not interval:
        return metric(key, value)
    low, high = interval
    return f"{metric(key, value)} ({metric(key, low)} to {metric(key, high)})"


def swamped(run: Mapping[str, Any]) -> list[str]:
    """Give the keys of a run's metrics that are mostly noise."""
    return list((run.get("scored_on") or {}).get("swamped", ()))


def change(key: str, by: float) -> str:
    """Write a change in a metric, with its sign."""
    return f"{'+' if by >= 0 else '-'}{metric(key, abs(by))}"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def amount(value: float) -> str:
    """Write an amount of money for reading. The ledger has every digit."""
    return f"{value:,.2f}" if value >= 1 or not value else f"{value:.6f}"


def epsilon(value: float) -> str:
    """Write an epsilon, rounded up so that it never claims more privacy than there is."""
    return f"{ceil(round(value * 100, 6)) / 100:,.2f}"


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def first_few(items: list[str]) -> str:
    """List the first items, and count the rest."""
    shown = ", ".join(items[:MOST_PARTIES_LISTED])
    rest = len(items) - MOST_PARTIES_LISTED
    return f"{shown} and {rest} more" if rest > 0 else shown


def positive_class(label: str, value: str) -> str:
    return f"The positive class of {label!r} is {value!r}."


def scored_on(summary: Summary) -> str:
    """Say which rows the metrics are of."""
    rows = summary["scored_on"]["rows"]
    if whose := _REPORTED.get(summary["scored_on"]["set"]):
        return f"The scripts reported these {whose}, weighted by {rows:,} rows in all."
    return f"Scored on {rows:,} {scored_set(summary)}."


def scored_set(summary: Summary) -> str:
    """Name the set of rows that was scored, with the reason if it is not the test set."""
    if summary["scored_on"]["set"] == "training":
        whose = "those who train have" if "test_only" in summary else "the job has"
        return f"training rows, as {whose} no test rows"
    return "validation rows" if summary["scored_on"]["set"] == "validation" else "test rows"
