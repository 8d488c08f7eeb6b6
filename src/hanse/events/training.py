"""Events about training: its steps, its scores, and what it has spent and earned."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import msgspec
from msgspec.structs import asdict

from hanse.events.base import Event, comparison, history_entry
from hanse.results import figures
from hanse.results.figures import Summary


class Began(Event, frozen=True, tag="began"):
    """A party has begun an activity, of which `done` steps were made before a resume."""

    activity: str
    steps: int | None = None
    done: int = 0
    may_end_sooner: bool = False
    """Whether `steps` is only a cap, as for a fit that ends once it has converged."""


class Stepped(Event, frozen=True, tag="stepped"):
    """The party that leads has finished a step, such as a round, an epoch or a tree."""

    speaker_only: ClassVar[bool] = True

    step: int
    seconds: float
    parties: int
    loss: float | None = None
    virtual_time: float | None = None

    def add_to(self, summary: Summary, party: str | None) -> None:
        history_entry(summary, self.step).update(_fields_that_are_set(self))


class Trained(Event, frozen=True, tag="trained"):
    """A party that does not lead has done its part of a step."""

    speaker_only: ClassVar[bool] = True

    step: int
    loss: float | None = None
    seconds: float | None = None

    def add_to(self, summary: Summary, party: str | None) -> None:
        history_entry(summary, self.step).update(_fields_that_are_set(self))


def _fields_that_are_set(event: Event) -> dict[str, Any]:
    return {key: value for key, value in asdict(event).items() if value is not None}


class Folded(Event, frozen=True, tag="folded"):
    """A party has finished a fold of a cross-validation, whose own events are in its folder."""

    fold: int


class Scored(Event, frozen=True, tag="scored"):
    """The model has been evaluated after a step."""

    speaker_only: ClassVar[bool] = True

    step: int
    metrics: dict[str, float]
    rows: int
    on: Literal["test", "validation", "training", "reported", "joint"]
    """The last two are a script's own figures: those of a round, and those of the joint model."""
    noise: float = 0.0
    """About how far noise moves the least sure of the metrics, such as an AUC of a rare class."""
    swamped: list[str] = []
    """These metrics are mostly noise, and so are never shown as numbers."""

    @property
    def measured(self) -> dict[str, float]:
        return {key: value for key, value in self.metrics.items() if key not in self.swamped}

    def add_to(self, summary: Summary, party: str | None) -> None:
        if self.step:
            history_entry(summary, self.step).update(self.measured)
        if self.on in ("reported", "joint"):
            summary["reported"] = sorted({*summary.get("reported", ()), *self.metrics})
        scored_on: dict[str, Any] = {"rows": self.rows, "set": self.on}
        if self.noise:
            scored_on["noise"] = self.noise
        if self.swamped:
            scored_on["swamped"] = self.swamped
        summary.update(metrics=self.metrics, scored_on=scored_on, steps=self.step)

    def progress(self) -> str:
        shown = (key for key in self.measured if key != "loss")  # A step shows its own loss.
        return "  ".join(f"{key} {figures.metric(key, self.metrics[key])}" for key in shown)


class Tested(Event, frozen=True, tag="tested"):
    """The mean loss of some held-out rows has been opened after a step."""

    speaker_only: ClassVar[bool] = True

    step: int
    loss: float
    on: Literal["test", "validation"] = "test"

    def add_to(self, summary: Summary, party: str | None) -> None:
        history_entry(summary, self.step)[f"{self.on}_loss"] = self.loss

    def progress(self) -> str:
        return f"{self.on} loss {self.loss:.4f}"


class Compared(Event, frozen=True, tag="compared"):
    """A baseline has been trained and evaluated."""

    party: str | None
    """The party that trained alone, or `None` for all data pooled."""
    metrics: dict[str, float]

    def add_to(self, summary: Summary, party: str | None) -> None:
        if self.party:
            comparison(summary)["alone"][self.party] = self.metrics
        else:
            comparison(summary)["pooled"] = self.metrics


class Misbehaved(Event, frozen=True, tag="misbehaved"):
    """The simulation has made this party an attacker."""

    attack: str
    success: float | None = None
    """The share of a backdoor's marked rows that the final model puts in the backdoor's class."""

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["parties"][party]["attack"] = self.attack
        if self.success is not None:
            summary["parties"][party]["backdoor_success"] = self.success


class Spent(Event, frozen=True, tag="spent"):
    """This much of the privacy budget is spent: a party's own, or the most that it knows of."""

    epsilon: float
    delta: float
    step: int = 0
    replaced: float = 0.0
    """The party's epsilon for the whole run, if one unit were replaced by another."""

    def add_to(self, summary: Summary, party: str | None) -> None:
        if self.replaced:
            _keep_largest(summary, "epsilon_replaced", self.replaced)
        _keep_largest(summary, "epsilon", self.epsilon)
        _keep_largest(summary, "delta", self.delta)
        if self.step:
            _keep_largest(history_entry(summary, self.step), "epsilon", self.epsilon)

    def progress(self) -> str:
        return f"epsilon {figures.epsilon(self.epsilon)}"


def _keep_largest(values: dict[str, Any], key: str, value: float) -> None:
    values[key] = max(value, values.get(key, 0.0))


class Credit(msgspec.Struct, frozen=True):
    """One party's part of what the model has gained."""

    value: float
    error: float
    """The standard error of the value, which comes from sampling."""


class Credited(Event, frozen=True, tag="credited"):
    """What the model has gained has been shared out among the parties."""

    measure: str
    parties: dict[str, Credit]

    @classmethod
    def of(cls, measure: str, values: Mapping[str, tuple[float, float]]) -> "Credited":
        """Make the event from each party's value and its variance."""
        parties = {name: Credit(value, variance**0.5) for name, (value, variance) in values.items()}
        return cls(measure, parties)

    def add_to(self, summary: Summary, party: str | None) -> None:
        ranked = sorted(self.parties.items(), key=lambda item: -item[1].value)
        gain = sum(credit.value for _, credit in ranked)
        parties = {
            name: asdict(credit) | {"share": credit.value / gain if gain > 0 else 0.0}
            for name, credit in ranked
        }
        summary["contribution"] = {"measure": self.measure, "gain": gain, "parties": parties}
