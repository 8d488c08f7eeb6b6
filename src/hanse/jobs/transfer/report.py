"""Transfer learning adds these events and report sections."""

import msgspec

from hanse.events import Event, comparison
from hanse.results import shared
from hanse.results.figures import Summary
from hanse.results.sections import Section, Wording, read_template


class Unadapted(Event, frozen=True, tag="unadapted"):
    """The target has scored the model that was handed over, before tuning it."""

    metrics: dict[str, float]

    def add_to(self, summary: Summary, party: str | None) -> None:
        comparison(summary)["untuned"] = self.metrics


class Weighted(Event, frozen=True, tag="weighted"):
    """The source has weighted its rows, which are now worth `effective` rows of equal weight."""

    effective: int
    rows: int

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["weighting"] = msgspec.structs.asdict(self)


class ColumnLink(msgspec.Struct, frozen=True):
    """This is the correlation of a column of the target with a column of the source."""

    target: str
    source: str
    correlation: float


class Related(Event, frozen=True, tag="related"):
    """These are the strongest correlations between the two parties' columns."""

    links: list[ColumnLink]

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["relations"] = msgspec.to_builtins(self.links)


def _weighting(summary: Summary) -> list[str]:
    effective, rows = summary["weighting"].values()
    return [f"Weighted toward the target's, the source's {rows:,} rows are worth {effective:,}."]


_TERMS_OF_COMPARISON = (
    "Alone, the target learns from its own labelled rows. Every model is scored on the same rows."
)
_WHO_CAN_SCORE = "Only the target can score its model, and only with test rows."

EVENTS = (Unadapted, Weighted, Related)
WORDING = Wording(step=lambda summary: "step", baselines={"untuned": "Before tuning"})
SECTIONS = (
    shared.ALIGNED,
    shared.POSITIVE,
    shared.comparison(WORDING, for_one_party=True, terms=_TERMS_OF_COMPARISON),
    shared.learning_curves(WORDING),
    Section(
        key="weighting", sentences=_weighting, template='<p class="note">{{ sentences[0] }}</p>'
    ),
    Section(key="relations", template=read_template(__file__, "relations.html")),
    shared.PRIVACY_SPENT,
    Section(
        key="metrics",
        when=lambda summary: not summary["metrics"],
        sentences=lambda summary: [_WHO_CAN_SCORE],
    ),
)
