"""How figures are named and written, so that the terminal and the report agree."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import ceil
from operator import itemgetter
from statistics import median
from typing import Any

from hanse.events import Positive
from hanse.runtime.summary import Summary
from hanse.tasks import ERRORS

METRICS = {
    "auc": "AUC",
    "ks": "KS",
    "accuracy": "Accuracy",
    "top_3": "Top 3",
    "perplexity": "Perplexity",
    "rmse": "RMSE",
    "return": "Return",
}
_UNBOUNDED = *ERRORS, "return"
GROUPS = "Price", "Members", "Rho", "Pay", "Utility", "Epsilon"
MOST_PARTIES_LISTED = 12


@dataclass(frozen=True)
class Contender:
    name: str
    group: str  # federated, alone or pooled
    metrics: dict[str, float]


def metric_keys(summary: Summary) -> list[str]:
    """The run's metrics, with the most telling first."""
    return [key for key in METRICS if key in summary["metrics"]]


def is_error(key: str) -> bool:
    return key in ERRORS


def full_bar(key: str, scores: Iterable[Mapping[str, float]]) -> float:
    return max([0, *(one.get(key, 0) for one in scores)]) if key in _UNBOUNDED else 1


def contenders(summary: Summary) -> list[Contender]:
    peers = "The peers, on average" if len(summary["parties"]) > 1 else "This peer"
    name = {"vote": "The vote", "swarm": peers}.get(summary["kind"], "Federated")
    rows = [Contender(name, "federated", summary["metrics"])]
    if not (comparison := summary.get("comparison")):
        return rows
    alone = comparison["alone"]
    if len(alone) <= MOST_PARTIES_LISTED:
        rows += [Contender(f"{name} alone", "alone", scores) for name, scores in alone.items()]
    elif keys := metric_keys(summary):
        scored = [scores for scores in alone.values() if scores]
        ranked = {
            k: sorted((one[k] for one in scored), reverse=is_error(k)) for k in keys if scored
        }
        for word, pick in (("Best", itemgetter(-1)), ("Median", median), ("Worst", itemgetter(0))):
            picked = {key: pick(values) for key, values in ranked.items()}
            rows.append(Contender(f"{word} of {len(alone)} alone", "alone", picked))
    if "untuned" in comparison:
        rows.append(Contender("Before tuning", "pooled", comparison["untuned"]))
    if comparison["pooled"]:
        rows.append(Contender("Pooled", "pooled", comparison["pooled"]))
    return rows


def step_name(summary: Summary) -> str:
    if summary["kind"] != "vertical":
        return {"transfer": "step", "vote": "poll"}.get(summary["kind"], "round")
    return "tree" if summary["settings"].get("model.kind") == "trees" else "epoch"


def steps(summary: Summary) -> str:
    made = summary["history"][-1]["step"]
    kept = summary.get("steps", made)
    early = f" ({kept} kept)" if summary["status"] == "finished" and kept != made else ""
    return f"{made} {step_name(summary)}{'s' * (made != 1)}{early}"


def aligned(summary: Summary) -> str:
    rows, test = summary["aligned_rows"], summary["aligned_test_rows"]
    return f"{rows:,} ids{f' and {test:,} test ids' if test else ''} are common to all."


def gain(summary: Summary) -> str:
    """What the others add to the one party that the model is for."""
    ((party, alone),), key = summary["comparison"]["alone"].items(), metric_keys(summary)[0]
    size = change(key, summary["metrics"][key] - alone[key])
    return f"Against {party} alone, {METRICS[key]} changes by {size}."


def change(key: str, by: float) -> str:
    return f"{'+' if by >= 0 else '-'}{metric(key, abs(by))}"


def weighting(summary: Summary) -> str:
    effective, rows = summary["weighting"].values()
    return f"Weighted toward the target's, the source's {rows:,} rows are worth {effective:,}."


def screened(summary: Summary) -> str:
    features = summary["features"]
    kept, own = sum("dropped" not in one for one in features), "shown_as" in features[0]
    whose = "this party's " * own
    return (
        f"Screening keeps {kept:,} of {whose}{len(features):,} column{'s' * (len(features) > 1)}."
    )


def verdict(feature: Mapping[str, Any]) -> str:
    reason = {"missing": "missing values"}.get(test := feature.get("dropped", ""), test)
    return f"dropped for {reason}" if reason else "kept"


def scored_on(summary: Summary) -> str:
    rows, kind = summary["scored_on"]["rows"], summary["scored_on"]["set"]
    caveat = ", as the job has no test rows" if kind == "training" else ""
    if summary["kind"] == "swarm" and len(summary["parties"]) > 1:
        return f"Each peer's own model is scored on its {kind} rows{caveat}."
    return f"Scored on {rows:,} {kind} rows{caveat}."


def positive(summary: Summary) -> str:
    return str(Positive(**summary["positive"]))


def doubts(summary: Summary) -> list[str]:
    """What noise does to the figures shown."""
    if columns := [one for one in summary.get("statistics", {}).values() if "noise" in one]:
        each = max(one["noise"] for one in columns)
        whole = max(one["noise"] * len(one.get("counts", ())) ** 0.5 for one in columns)
        return [f"Noise moves each count by about {each:,.0f}, and a total by up to {whole:,.0f}."]
    if (noise := summary.get("scored_on", {}).get("noise", 0)) < 0.005:
        return []
    size = f"moves these metrics by about {noise:.2f}" if noise < 0.3 else "DROWNS these metrics"
    return [f"Noise {size}. Score the model on rows of your own, with hanse predict."]


def personal(summary: Summary) -> str:
    found = summary["personal"]

    def said(model: str) -> str:
        mean, worst = (metric(found["metric"], value) for value in found[model].values())
        return f"{mean} (worst tenth {worst})" if len(summary["parties"]) > 1 else mean

    rows = f"{METRICS[found['metric']]} on each party's own {found['on']} rows"
    return f"{rows}: {said('joint')} with the joint model, and {said('own')} with its own."


def suspects(summary: Summary) -> str:
    if not (names := summary["suspects"]):
        return "No member's changes were mostly far from the others'."
    out = sum(one["shut_out"] for one in summary["reputation"].values())
    return f"Mostly far from the others: {_some(names)}. {out} shut out."


def attackers(summary: Summary) -> list[str]:
    if not (hostile := [party for party in summary["parties"].values() if "attack" in party]):
        return []
    said = f"The simulation had {len(hostile)} members attack by {hostile[0]['attack']}."
    if rates := [party["backdoor_success"] for party in hostile if "backdoor_success" in party]:
        said += f" The backdoor works on {sum(rates) / len(rates):.0%} of their marked rows."
    return [said]


def signers(summary: Summary) -> str:
    expected = sum(one["members"] for one in summary["contracts"])
    return f"The menu is designed for {expected:,} members, and {summary['signers']:,} have signed."


def payments(summary: Summary) -> str:
    owed = summary["payments"]
    if len(owed) == 1:
        return f"{next(iter(owed))} is owed {amount(*owed.values())}."
    paid = [pay for pay in owed.values() if pay]
    said = f"{amount(sum(paid))} is owed in all, to {len(paid):,} of the parties."
    riders = summary.get("free_riders")
    return f"{said} Shut out as free riders, and unpaid: {_some(list(riders))}." if riders else said


def contribution(summary: Summary) -> str:
    found = summary["contribution"]
    if found["gain"] <= 0:
        return "The model has gained nothing to share out."
    shares = [f"{name} {one['share']:.1%}" for name, one in found["parties"].items()]
    return f"Shares of the gain: {_some(shares)}."


def planned(plan: Summary) -> str:
    return (
        f"Of the members, {plan['signers']:,} would sign, for at most "
        f"{amount(plan['budget'])} a round. "
        f"With {plan['invited']:,} in each of {plan['rounds']:,} rounds, expect to pay "
        f"{amount(plan['expected_cost'])}. The sum of their 1 / rho is {plan['noise']:.6g}."
    )


def group(one: Mapping[str, float]) -> list[str]:
    who = [number(one["theta"]), f"{one['members']:,}"]
    if not one["rho"]:
        return [*who, "stays out", "", "", ""]
    terms = f"{one['rho']:.5g}", amount(one["pay"]), amount(one["utility"])
    return [*who, *terms, epsilon(one["epsilon"])]


def amount(value: float) -> str:
    """To be read. The ledger has every digit."""
    return f"{value:,.2f}" if value >= 1 or not value else f"{value:.6f}"


def spent(summary: Summary) -> str:
    said = f"Privacy spent: epsilon {epsilon(summary['epsilon'])}, at delta {summary['delta']:g}."
    if replaced := summary.get("epsilon_replaced"):
        said += f" Against one's data being replaced, not left out, it is {epsilon(replaced)}."
    return said


def epsilon(value: float) -> str:
    """Rounded up."""
    return f"{ceil(round(value * 100, 6)) / 100:,.2f}"


def metric(key: str, value: float | None) -> str:
    if value is None:
        return "-"
    return number(value) if key in _UNBOUNDED else f"{value:.3f}"


def _some(items: list[str]) -> str:
    shown, rest = items[:MOST_PARTIES_LISTED], len(items[MOST_PARTIES_LISTED:])
    return ", ".join(shown) + f" and {rest} more" * bool(rest)


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
