"""What a run tells of itself. Progress, the summary and the report are all drawn from these."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from hanse.core.settings import PartyName
from hanse.core.storage import Stored
from hanse.disclosure import Disclosure
from hanse.incentives.menu import Contract


class _Event(msgspec.Struct, frozen=True, tag=str.lower, omit_defaults=True):
    pass


class Started(_Event, frozen=True):
    """The run, or a resumed stretch of it."""

    kind: str
    name: str
    parties: list[PartyName]  # that are played here. The first speaks for the run.
    settings: dict[str, Any]
    disclosure: Disclosure
    defaults: list[str] | None = None
    """The keys of `settings` that the job left out. Version 0.1 did not record them."""


class Loaded(_Event, frozen=True):
    """A party's account of its own data, which goes to its own folder only."""

    rows: int
    test_rows: int
    labels: dict[str, int] = {}


class Positive(_Event, frozen=True):
    """The class of a binary label that probabilities, odds and points are about."""

    label: str
    value: str

    def __str__(self) -> str:
        return f"The positive class of {self.label!r} is {self.value!r}."


class Began(_Event, frozen=True):
    activity: str
    steps: int | None = None
    done: int = 0


class Trained(_Event, frozen=True):
    """The part in a step of a party that does not lead."""

    step: int
    loss: float | None = None
    seconds: float | None = None


class Stepped(_Event, frozen=True):
    step: int
    seconds: float
    parties: int
    loss: float | None = None
    virtual_time: float | None = None


class Attended(_Event, frozen=True):
    """The peers that were missing when the party last wanted them. It tells of each change."""

    missing: dict[str, Literal["late", "away"]]


class Standing(msgspec.Struct, frozen=True):
    score: float
    turns: int
    strikes: int
    shut_out: bool


class Rated(_Event, frozen=True):
    members: dict[str, Standing]


class Personalised(_Event, frozen=True):
    """A member's metrics on its own rows."""

    joint: dict[str, float]
    own: dict[str, float]
    on: Literal["test", "training"]


class Misbehaved(_Event, frozen=True):
    attack: str
    success: float | None = None
    """Of a backdoor: the share of marked rows that the final model puts in its class."""


class Scored(_Event, frozen=True):
    step: int
    metrics: dict[str, float]
    rows: int
    on: Literal["test", "training"]
    noise: float = 0.0
    """About how far noise moves an accuracy."""


class Statistics(msgspec.Struct, frozen=True, omit_defaults=True):
    """One column over all parties. It has either `categories`, or a mean and `edges`."""

    count: int
    missing: int
    mean: float | None = None
    deviation: float | None = None
    edges: list[float] = []
    categories: list[str] = []
    counts: list[int] = []
    """One for each category, or else one below each edge and one from the last edge up."""
    noise: float = 0.0
    """The deviation of the noise in each of those."""


class Described(_Event, frozen=True):
    columns: dict[str, Statistics]


class Compared(_Event, frozen=True):
    party: str | None  # alone, or None for all data pooled
    metrics: dict[str, float]


class Missed(_Event, frozen=True):
    """The metrics of predicting without that party."""

    party: str
    metrics: dict[str, float]


class Unadapted(_Event, frozen=True):
    """The metrics of a model that was handed over, before it was tuned."""

    metrics: dict[str, float]


class Weighted(_Event, frozen=True):
    """The source's rows are worth so many of equal weight."""

    effective: int
    rows: int


class Link(msgspec.Struct, frozen=True):
    target: str
    source: str
    correlation: float


class Related(_Event, frozen=True):
    links: list[Link]


class Aligned(_Event, frozen=True):
    rows: int
    test_rows: int = 0


class Assessed(_Event, frozen=True):
    """Points of the final model's curves."""

    roc: list[tuple[float, float]]
    calibration: list[tuple[float, float]]


class Importance(msgspec.Struct, frozen=True):
    party: str
    feature: str
    gain: float  # as a share of all


class Ranked(_Event, frozen=True):
    features: list[Importance]


class Bin(msgspec.Struct, frozen=True, omit_defaults=True):
    rows: int
    values: str | None = None  # only for the party's own columns
    positives: int | None = None
    woe: float | None = None


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    party: str
    feature: str
    missing: float  # as a share of the rows
    bins: list[Bin]
    information_value: float | None = None
    dropped: str | None = None
    shown_as: str | None = None  # to the label holder


class Screened(_Event, frozen=True):
    """At the label holder every column, with the best first. Elsewhere, the party's own."""

    features: list[Finding]


class Correlated(_Event, frozen=True):
    features: list[str]
    matrix: list[list[float]]


Row = dict[str, str | int | float | None]


class Tabulated(_Event, frozen=True):
    """A party's own part of the model."""

    name: Literal["coefficients", "scorecard"]
    rows: list[Row]


class Spent(_Event, frozen=True):
    """Of the privacy budget, so far: a party's own, or the most that it knows of."""

    epsilon: float
    delta: float
    step: int = 0
    replaced: float = 0.0
    """The party's epsilon for the whole run, if one unit were replaced by another."""


class Offered(_Event, frozen=True):
    contracts: list[Contract]
    signers: int | None = None


class Earned(_Event, frozen=True):
    """A member's pay so far."""

    pay: float


class Barred(_Event, frozen=True):
    party: str
    step: int
    sends: str


class Credit(msgspec.Struct, frozen=True):
    value: float
    error: float  # a standard error, from sampling


class Credited(_Event, frozen=True):
    """Each party's part of what the model has gained."""

    measure: str
    parties: dict[str, Credit]

    @classmethod
    def of(cls, measure: str, values: Mapping[str, tuple[float, float]]) -> "Credited":
        """From values and their variances."""
        return cls(measure, {n: Credit(value, doubt**0.5) for n, (value, doubt) in values.items()})


class Concluded(_Event, frozen=True):
    """A peer's final metrics, if it got so far, and how far it trusts each neighbour."""

    metrics: dict[str, float]
    trust: dict[str, float]


class Booked(_Event, frozen=True):
    """The ledger is closed."""

    entries: int
    head: str
    owed: dict[str, float] = {}


class Warned(_Event, frozen=True):
    text: str
    private: str = ""
    """More about it, which names a party's own values, and so goes into no joint summary."""


class Waited(_Event, frozen=True):
    text: str


class Left(_Event, frozen=True):
    """A party's last word, which accounts for its last bytes."""


class Ended(_Event, frozen=True):
    status: Literal["finished", "failed", "interrupted"]
    reason: str = ""


Event = (
    Started
    | Loaded
    | Positive
    | Began
    | Trained
    | Stepped
    | Attended
    | Scored
    | Described
    | Compared
    | Missed
    | Unadapted
    | Weighted
    | Related
    | Aligned
    | Assessed
    | Ranked
    | Screened
    | Correlated
    | Tabulated
    | Rated
    | Personalised
    | Misbehaved
    | Spent
    | Offered
    | Earned
    | Barred
    | Credited
    | Concluded
    | Booked
    | Warned
    | Waited
    | Left
    | Ended
)


class Record(Stored, frozen=True, kw_only=True):
    """A line of `events.jsonl`."""

    time: float
    event: Event
    bytes_sent: int = 0  # by this party, since its last record
