"""The sections that several kinds of job list, which show the events that they share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from statistics import median

from hanse.results import figures
from hanse.results.charts import Chart, Curve, Scatter
from hanse.results.figures import Summary
from hanse.results.sections import Section, Wording, read_template


@dataclass(frozen=True)
class Contender:
    """A row of the table that sets the run's model against its baselines."""

    name: str
    group: str
    """The class of its bars on the page: federated, alone or pooled."""
    metrics: dict[str, float]
    swamped: Sequence[str] = ()
    """These metrics are mostly noise, and are not among the others."""

    def written(self, key: str) -> str:
        if key in self.swamped:
            return figures.SWAMPED
        return figures.metric(key, self.metrics.get(key))


def contenders(summary: Summary, wording: Wording) -> list[Contender]:
    """Give the run's own model, and then each baseline."""
    swamped = figures.swamped(summary)
    measured = {key: value for key, value in summary["metrics"].items() if key not in swamped}
    rows = [Contender(wording.model(summary), "federated", measured, swamped)]
    baselines = summary.get("comparison")
    if not baselines:
        return rows
    rows += _alone(baselines["alone"], figures.metric_keys(summary))
    for key, name in wording.baselines.items():
        if key in baselines:
            rows.append(Contender(name, "pooled", baselines[key]))
    if baselines["pooled"]:
        rows.append(Contender("Pooled", "pooled", baselines["pooled"]))
    return rows


def _alone(alone: Mapping[str, dict[str, float]], keys: list[str]) -> list[Contender]:
    """Give a row for each party, or of many parties the best, the median and the worst."""
    if len(alone) <= figures.MOST_PARTIES_LISTED:
        return [Contender(f"{name} alone", "alone", scores) for name, scores in alone.items()]
    scored = [scores for scores in alone.values() if scores]
    worst_first = {
        key: sorted((scores[key] for scores in scored), reverse=figures.is_error(key))
        for key in keys
        if scored
    }
    rows = []
    for word, pick in (("Best", itemgetter(-1)), ("Median", median), ("Worst", itemgetter(0))):
        picked = {key: pick(values) for key, values in worst_first.items()}
        rows.append(Contender(f"{word} of {len(alone)} alone", "alone", picked))
    return rows


def comparison(
    wording: Wording,
    *,
    for_one_party: bool = False,
    terms: str = "Every model has the same settings, and is scored on the same rows.",
) -> Section:
    """Declare the bars that set the model against each party alone, and all data pooled.

    If the model is `for_one_party`, the section says what the others add to that party's own.
    `terms` says what makes the comparison fair.
    """

    def context(summary: Summary) -> dict[str, object]:
        has_gain = for_one_party and summary["comparison"]["alone"]
        gain = _gain(summary) if has_gain else ""
        return {"contenders": contenders(summary, wording), "gain": gain, "terms": terms}

    template = read_template(__file__, "comparison.html")
    return Section(key="comparison", when=figures.metric_keys, template=template, context=context)


def _gain(summary: Summary) -> str:
    ((party, alone),) = summary["comparison"]["alone"].items()
    key = figures.metric_keys(summary)[0]
    change = figures.change(key, summary["metrics"][key] - alone[key])
    return f"Against {party} alone, {figures.METRICS[key]} changes by {change}."


def learning_curves(
    wording: Wording, more: Callable[[Summary], Mapping[str, Chart]] = lambda summary: {}
) -> Section:
    """Declare a curve for each figure of the history, followed by any `more` charts."""

    def charts(summary: Summary) -> dict[str, Chart]:
        return {**_curves(summary, wording.step(summary).title()), **more(summary)}

    return Section(
        key="history",
        when=lambda summary: summary["history"] and charts(summary),
        title="Learning curves",
        charts=charts,
    )


def _curves(summary: Summary, step_name: str) -> dict[str, Curve]:
    titles = {
        **figures.METRICS,
        **{key: figures.title(key) for key in summary.get("reported", ())},
        "loss": "Training loss",
        "validation_loss": "Validation loss",
        "test_loss": "Test loss",
        "epsilon": "Privacy spent (epsilon)",
    }
    history = summary["history"]
    fewest_points = 2 if len(history) > 1 else 1
    curves = {}
    for key, title in titles.items():
        entries = [entry for entry in history if key in entry]
        if len(entries) >= fewest_points and figures.is_headline(summary, key):
            steps = [entry["step"] for entry in entries]
            values = [entry[key] for entry in entries]
            curves[title] = Curve(steps, values, step_name, _baselines(summary, key))
    return curves


def _baselines(summary: Summary, key: str) -> dict[str, float]:
    compared = summary.get("comparison", {"alone": {}, "pooled": {}})
    levels = {}
    if key in compared["pooled"]:
        levels["pooled"] = compared["pooled"][key]
    if alone := [scores[key] for scores in compared["alone"].values() if key in scores]:
        name = "best alone" if len(alone) > 1 else "alone"
        levels[name] = min(alone) if figures.is_error(key) else max(alone)
    return levels


def _aligned(summary: Summary) -> list[str]:
    ids = f"{summary['aligned_rows']:,} ids"
    unit = "ids"
    if "aligned_ids" in summary:
        ids = f"{summary['aligned_rows']:,} rows of {summary['aligned_ids']:,} ids"
        unit = "rows"
    if test_rows := summary["aligned_test_rows"]:
        ids += f" and {test_rows:,} test {unit}"
    if overlaps := summary.get("overlaps"):
        each = ", ".join(f"{name} has {count:,}" for name, count in overlaps.items())
        return [f"The label holder has {ids}. Of its training ids, {each}."]
    return [f"{ids} are common to all."]


def _spent(summary: Summary) -> list[str]:
    epsilon = figures.epsilon(summary["epsilon"])
    said = f"Privacy spent: epsilon {epsilon}, at delta {summary['delta']:g}."
    if replaced := summary.get("epsilon_replaced"):
        epsilon = figures.epsilon(replaced)
        said += f" Against one's data being replaced, not left out, it is {epsilon}."
    return [said]


def _contribution(summary: Summary) -> list[str]:
    found = summary["contribution"]
    if found["gain"] <= 0:
        return ["The model has gained nothing to share out."]
    shares = [f"{name} {credit['share']:.1%}" for name, credit in found["parties"].items()]
    return [f"Shares of the gain: {figures.first_few(shares)}."]


def charts_by_price(groups: Sequence[Mapping[str, float]]) -> dict[str, Scatter]:
    """Plot the terms of the groups' contracts against their prices, if there are several."""
    if len(groups) < 2:
        return {}
    titles = {"rho": "Rho, a round", "pay": "Pay, a round", "utility": "Utility, a round"}
    prices = [group["theta"] for group in groups]
    return {
        title: Scatter(prices, [group[key] for group in groups], "The group's price for privacy")
        for key, title in titles.items()
        if key in groups[0]
    }


def owed(summary: Summary) -> str:
    """Say how much the ledger owes, and to how many."""
    payments = summary["payments"]
    if len(payments) == 1:
        ((party, pay),) = payments.items()
        return f"{party} is owed {figures.amount(pay)}."
    paid = [pay for pay in payments.values() if pay]
    return f"{figures.amount(sum(paid))} is owed in all, to {len(paid):,} of the parties."


ALIGNED = Section(key="aligned_rows", sentences=_aligned)
POSITIVE = Section(
    key="positive", sentences=lambda summary: [figures.positive_class(**summary["positive"])]
)
PRIVACY_SPENT = Section(key="epsilon", sentences=_spent)
CONTRIBUTION = Section(key="contribution", sentences=_contribution)
SHAPLEY_VALUES = Section(key="contribution", template=read_template(__file__, "shapley.html"))
PAY = Section(
    key="payments",
    sentences=lambda summary: [owed(summary)],
    template=read_template(__file__, "pay.html"),
    context=lambda summary: {"flagged": {}},
)
"""What each party is owed. Its template marks the parties in `flagged`, each with its reason."""
