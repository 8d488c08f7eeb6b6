"""Boosted trees add this event and report section."""

import msgspec

from hanse.events import Event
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
