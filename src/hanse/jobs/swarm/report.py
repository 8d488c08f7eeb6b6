"""The events and report sections of a swarm."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from hanse.events import Event, Scored
from hanse.results import figures, shared
from hanse.results.charts import Graph
from hanse.results.figures import Summary
from hanse.results.sections import Section, Wording, read_template


class Concluded(Event, frozen=True, tag="concluded"):
    """A peer has stopped, with its final metrics if it got so far, and its trust in neighbours."""

    metrics: dict[str, float]
    trust: dict[str, float]

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary.setdefault("trust", {})[party] = self.trust
        if self.metrics:
            summary["parties"][party]["metrics"] = self.metrics

    @classmethod
    def complete(cls, summary: Summary, by_party: Mapping[str, Sequence[Event]]) -> None:
        """Make the metrics the means over the honest peers, each of which has its own model."""
        honest = {name: peer for name, peer in summary["parties"].items() if "attack" not in peer}
        histories = [
            {event.step: event.metrics for event in by_party[name] if isinstance(event, Scored)}
            for name in honest
        ]
        for entry in summary["history"]:
            step = entry["step"]
            entry |= _means([history[step] for history in histories if step in history])
        final = [peer["metrics"] for peer in honest.values() if "metrics" in peer]
        summary["metrics"] |= _means(final)


def _means(scores: list[dict[str, float]]) -> dict[str, float]:
    keys = dict.fromkeys(key for metrics in scores for key in metrics)
    return {key: fmean(metrics[key] for metrics in scores if key in metrics) for key in keys}


def _model_name(summary: Summary) -> str:
    return "The peers, on average" if len(summary["parties"]) > 1 else "This peer"


def _scored_on(summary: Summary) -> str:
    if len(summary["parties"]) > 1:
        return f"Each peer's own model is scored on its {figures.scored_set(summary)}."
    return figures.scored_on(summary)


def _graph(summary: Summary) -> dict[str, Graph]:
    peers = summary["parties"].items()
    attackers = [name for name, peer in peers if "attack" in peer]
    unfinished = [name for name, peer in peers if "metrics" not in peer]
    return {"graph": Graph(summary["trust"], red=attackers, hollow=unfinished)}


EVENTS = (Concluded,)
WORDING = Wording(model=_model_name, scored_on=_scored_on)
SECTIONS = (
    shared.POSITIVE,
    shared.PRIVACY_SPENT,
    shared.comparison(WORDING),
    shared.learning_curves(WORDING),
    Section(key="trust", charts=_graph, template=read_template(__file__, "graph.html")),
)
