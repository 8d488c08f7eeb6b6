"""The events and report sections of federated averaging: personal models and reputation."""

from collections.abc import Mapping, Sequence
from math import ceil
from statistics import fmean
from typing import Any, Literal

import msgspec

from hanse.events import Event
from hanse.jobs.horizontal.algorithms.fedavg.payments import report as payments
from hanse.results import figures
from hanse.results.figures import Summary
from hanse.results.sections import Section, read_template

# A member whose reputation is below a half has been far from the others more often than not.
_SUSPECT_BELOW = 0.5


class Personalised(Event, frozen=True, tag="personalised"):
    """A member has scored the joint model and its personal one on its own rows."""

    joint: dict[str, float]
    own: dict[str, float]
    on: Literal["test", "training"]

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["parties"][party]["personal"] = msgspec.structs.asdict(self)

    @classmethod
    def complete(cls, summary: Summary, by_party: Mapping[str, Sequence[Event]]) -> None:
        """Add one metric's mean over the members, and its mean over the worst tenth of them."""
        members = [one["personal"] for one in summary["parties"].values() if "personal" in one]
        metric = next(key for key in ("rmse", "return", "accuracy") if key in members[0]["own"])
        overall: dict[str, Any] = {"metric": metric, "on": members[0]["on"]}
        for model in ("joint", "own"):
            values = (member[model][metric] for member in members)
            worst_first = sorted(values, reverse=figures.is_error(metric))
            worst_tenth = worst_first[: ceil(len(members) / 10)]
            overall[model] = {"mean": fmean(worst_first), "worst_tenth": fmean(worst_tenth)}
        summary["personal"] = overall


class Standing(msgspec.Struct, frozen=True):
    """A member's reputation, with how often it took part and how often it was far from the rest."""

    score: float
    turns: int
    strikes: int
    shut_out: bool


class Rated(Event, frozen=True, tag="rated"):
    """The coordinator has rated each member by how far its updates were from the others'."""

    members: dict[str, Standing]

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["reputation"] = msgspec.to_builtins(self.members)
        summary["suspects"] = [
            name for name, standing in self.members.items() if standing.score < _SUSPECT_BELOW
        ]


def _personal(summary: Summary) -> list[str]:
    found = summary["personal"]

    def said(model: str) -> str:
        mean, worst = (figures.metric(found["metric"], value) for value in found[model].values())
        return f"{mean} (worst tenth {worst})" if len(summary["parties"]) > 1 else mean

    rows = f"{figures.METRICS[found['metric']]} on each party's own {found['on']} rows"
    return [f"{rows}: {said('joint')} with the joint model, and {said('own')} with its own."]


def _suspects(summary: Summary) -> list[str]:
    names = summary["suspects"]
    if not names:
        return ["No member's changes were mostly far from the others'."]
    shut_out = sum(standing["shut_out"] for standing in summary["reputation"].values())
    return [f"Mostly far from the others: {figures.first_few(names)}. {shut_out} shut out."]


EVENTS = (Personalised, Rated, *payments.EVENTS)
SECTIONS = (
    Section(key="personal", sentences=_personal, template=read_template(__file__, "personal.html")),
    Section(
        key="reputation", sentences=_suspects, template=read_template(__file__, "reputation.html")
    ),
    *payments.SECTIONS,
)
