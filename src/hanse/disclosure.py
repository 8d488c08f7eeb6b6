"""A plain statement of who learns what. Each kind of job writes its own."""

import msgspec

UNAUDITED = "This software has had no independent security audit."
SERVED = "With hanse serve, whoever may send requests can copy the model from its answers."


class Fact(msgspec.Struct, frozen=True):
    """One thing that a role learns."""

    text: str
    messages: tuple[str, ...] = ()
    """The types of message that teach it. Tests hold recorded runs against these."""


class View(msgspec.Struct, frozen=True):
    """What one role learns, what it never receives, and what that rests on."""

    role: str
    learns: list[Fact]
    never_receives: list[str]
    assumes: list[str]


class Disclosure(msgspec.Struct, frozen=True, omit_defaults=True):
    """Who learns what in a job. It is stored with each run."""

    job: str
    protection: str
    headline: str
    views: list[View]
    limits: list[str]
    """The limits that hold for every job that is set up in this way."""
    warnings: list[str]
    """The choices that make this job weaker than most."""
    cost: str = ""
    """An estimate of the job's time and traffic, where it has one."""
