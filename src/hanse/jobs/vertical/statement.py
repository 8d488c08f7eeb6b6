"""Each stage of a vertical job, and each algorithm, states its own part of the disclosure."""

from dataclasses import dataclass, field

from hanse.disclosure import Fact
from hanse.jobs.engines import Lattice, PaillierEngine
from hanse.jobs.vertical.settings import Vertical


@dataclass(frozen=True)
class Statement:
    """A statement says what each role learns from one stage, and what stays hidden from it."""

    purpose: str
    label_holder: list[Fact]
    feature_holder: list[Fact]
    hidden_from_label_holder: list[str] = field(default_factory=list)
    hidden_from_feature_holder: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ModelDisclosure:
    """This is all that an algorithm adds to a job's disclosure, apart from any noise."""

    training: Statement
    encrypted_values: str
    """The headline says that these travel under encryption."""
    seen_without_protection: str
    """The headline says that this is seen with `protection.kind = "none"`, and by whom."""
    served: str
    """The label holder learns this from a feature holder, for each id that is served."""
    hides_label_counts: bool
    """This is true if training keeps a feature holder from counting the labels in its bins."""
    assumes: list[str] = field(default_factory=list)
    """Every role relies on this, besides on the others following the protocol."""


def encrypted(job: Vertical) -> bool:
    return isinstance(job.encryption, PaillierEngine | Lattice)


def how_sent(job: Vertical) -> str:
    return "encrypted" if encrypted(job) else "in the clear"


def histogram_messages(job: Vertical) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Name a histogram's messages to the label holder, and those to a feature holder."""
    return {
        "none": (("ClearSums",), ("ClearValues", "Groups")),
        "paillier": (("EncryptedSums",), ("PaillierKey", "EncryptedValues", "Groups")),
        "lattice": (
            ("HintKey", "Hint", "FloodedSums"),
            ("PublicMatrix", "Question", "HiddenValues", "MaskedHint"),
        ),
    }[job.encryption.kind]
