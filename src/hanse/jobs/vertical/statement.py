"""What one stage of a vertical job adds to its disclosure."""

from dataclasses import dataclass, field

from hanse.disclosure import Fact
from hanse.jobs.engines import Lattice, Paillier
from hanse.jobs.vertical.settings import Vertical


@dataclass(frozen=True)
class Statement:
    purpose: str
    label_holder: list[Fact]
    feature_holder: list[Fact]
    hidden_from_label_holder: list[str] = field(default_factory=list)
    hidden_from_feature_holder: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ModelDisclosure:
    """All that an algorithm adds to a job's disclosure, apart from any noise."""

    training: Statement
    encrypted_values: str
    """What travels under encryption, as the headline names it."""
    seen_without_protection: str
    """What feature holders see with `protection.kind = "none"`, as the headline names it."""
    served: str
    """What the label holder learns from a feature holder about an id that it has served."""
    hides_label_counts: bool
    """Whether training keeps a feature holder from counting the labels in its own bins."""


def encrypted(job: Vertical) -> bool:
    return isinstance(job.protection, Paillier | Lattice)


def histogram_messages(job: Vertical) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Those that the label holder gets, and those that a feature holder gets."""
    return {
        "none": (("ClearSums",), ("ClearValues", "Groups")),
        "paillier": (("EncryptedSums",), ("PaillierKey", "EncryptedValues", "Groups")),
        "lattice": (
            ("HintKey", "Hint", "FloodedSums"),
            ("PublicMatrix", "Question", "HiddenValues", "MaskedHint"),
        ),
    }[job.protection.kind]
