"""Boosted trees add this event and report section."""

from collections.abc import Mapping

import msgspec

from hanse.events import Credited, Event
from hanse.jobs.vertical.party import VerticalParty
from hanse.results.figures import Summary
from hanse.results.sections import Section, read_template


class Importance(msgspec.Struct, frozen=True):
    """This says how much the splits on one feature have gained."""

    party: str
    feature: str
    gain: float
    """The gain is a share of that of all splits."""


class Ranked(Event, frozen=True, tag="ranked"):
    """The label holder has ranked the features by their gain."""

    features: list[Importance]

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["importance"] = msgspec.to_builtins(self.features)


def announce_gains(party: VerticalParty, gains: Mapping[tuple[str, str], float]) -> None:
    """Rank the features, given by party and caption, and credit each party with its own."""
    total = sum(gains.values())
    ranked = [
        Importance(name, caption, gain / total)
        for (name, caption), gain in sorted(gains.items(), key=lambda item: -item[1])
    ]
    party.context.emit(Ranked(ranked))
    by_party = {
        name: (sum(feature.gain for feature in ranked if feature.party == name), 0.0)
        for name in party.job.holders
    }
    party.context.emit(Credited.of("split gain", by_party))


def credits_split_gain(summary: Summary) -> bool:
    """Say whether the parties' contributions are the gains that the importance section shows."""
    return bool(summary["contribution"]["measure"] == "split gain")


EVENTS = (Ranked,)
SECTIONS = (
    Section(
        key="importance",
        when=lambda summary: summary["importance"],
        template=read_template(__file__, "importance.html"),
    ),
)
