"""The keys of a vertical job, and what follows from them."""

from typing import cast

import msgspec

from hanse import tasks
from hanse.core.words import for_column
from hanse.incentives.settings import Contribution
from hanse.jobs.engines import Encryption, Lattice, PaillierEngine
from hanse.jobs.vertical.settings.tables import (
    Linear,
    Matching,
    Protocol,
    RowPrivacy,
    Scorecard,
    Screening,
    SecretShares,
    Trend,
    Twin,
    VerticalData,
    VerticalValidation,
)
from hanse.kind import Job, Party
from hanse.models.boosting import Trees
from hanse.net.settings import Contact

_STOPPING_FRACTION = 0.2  # Early stopping holds out this share of the training ids by default.


class VerticalKeys(Job, frozen=True):
    """The tables of a vertical job. `job.Vertical` holds them to the `checks`."""

    data: VerticalData = msgspec.field(default_factory=VerticalData)
    parties: dict[str, Party] = {}
    coordinator: Contact | None = None
    alignment: Matching = Matching()
    features: Screening | None = None
    model: Trees | Linear | Scorecard | None = None
    protection: SecretShares | PaillierEngine | Lattice | Twin = SecretShares()
    privacy: RowPrivacy | None = None
    incentives: Contribution | None = None
    validation: VerticalValidation | None = None

    @property
    def validation_settings(self) -> VerticalValidation:
        return self.validation or VerticalValidation()

    def only_with_encryption(self) -> dict[str, str]:
        """Give the settings in use that only Paillier and the lattice engine have, and why."""
        settings = {
            "[coordinator]": (self.coordinator, "nobody holds a key to anything"),
            "[privacy]": (self.privacy, "its noise is for sums and gradients, and none is opened"),
            "model.gradient_sampling": (
                getattr(self.model, "gradient_sampling", None),
                "nobody can sort the gradients, though model.row_fraction works",
            ),
            "model.batch_size": (
                getattr(self.model, "batch_size", None),
                "Newton's method takes all rows at once",
            ),
            "protection.key_bits": (
                getattr(self.protection, "key_bits", None),
                "it has no such key",
            ),
        }
        return {setting: reason for setting, (value, reason) in settings.items() if value}

    @property
    def protocol(self) -> Protocol:
        """Name the protection whose steps the job takes, even if it takes them in the clear."""
        if not isinstance(self.protection, Twin):
            return cast(Protocol, self.protection.kind)
        return self.protection.twin_of or ("lattice" if self.only_with_encryption() else "shares")

    def twin(self) -> Twin:
        """Give the protection that takes this job's steps in the clear."""
        if isinstance(self.protection, Twin) and not self.privacy:
            return self.protection
        return Twin(self.protocol, getattr(self.protection, "keeper", None))

    @property
    def on_shares(self) -> bool:
        return self.protocol == "shares"

    @property
    def encryption(self) -> Encryption:
        """Give the engine of encrypted products. On shares, only screening uses one."""
        return Lattice() if isinstance(self.protection, SecretShares) else self.protection

    @property
    def joins_rows(self) -> bool:
        """Say whether the label holder may have several rows for an id.

        Only on shares can the others' columns be copied to those rows without their knowing.
        """
        return self.on_shares or not self.model

    @property
    def left_joins(self) -> bool:
        """Say whether the label holder's rows are all kept, whoever else has their ids."""
        return self.alignment.join == "left"

    @property
    def screens_with_noise(self) -> bool:
        return isinstance(self.protection, SecretShares)

    @property
    def keeper(self) -> str:
        """Give the feature holder that keeps shares with the label holder."""
        return getattr(self.protection, "keeper", None) or self.feature_holders[0]

    @property
    def feeders(self) -> list[str]:
        """Give the feature holders that keep no shares."""
        return [name for name in self.feature_holders if name != self.keeper]

    @property
    def validation_fraction(self) -> float:
        """Give the share of the training ids that is held out as validation rows."""
        if self.data.validation_fraction is not None:
            return self.data.validation_fraction
        return _STOPPING_FRACTION if getattr(self.model, "early_stopping", None) else 0.0

    @property
    def label_holder(self) -> str:
        """Give the party that leads. In a job with no label, that is the first by name."""
        return self.data.label_holder or min(self.parties)

    @property
    def feature_holders(self) -> list[str]:
        return sorted(self.parties.keys() - {self.label_holder})

    @property
    def holders(self) -> list[str]:
        """Give all parties that have data, with the label holder first."""
        return [self.label_holder, *self.feature_holders]

    @property
    def uses_columns(self) -> bool:
        """Say whether the job screens or trains. Otherwise it only matches ids."""
        return bool(self.model or self.features)

    @property
    def label(self) -> str | None:
        return self.data.label if self.uses_columns else None

    @property
    def screening(self) -> Screening | None:
        """Give what is done to the columns ahead of any model. A scorecard implies some of it."""
        if isinstance(self.model, Scorecard):
            chosen = self.features or Screening(correlations=False)
            return msgspec.structs.replace(chosen, encode="woe")
        return self.features

    def trend(self, column: str) -> Trend:
        """Say how the risk must go over a column's intervals."""
        return self._stated_trend(column) or ("none" if self.keeps_edges(column) else "either")

    @property
    def is_monotone(self) -> bool:
        """Say whether the model's score may only rise, or only fall, along some column."""
        if isinstance(self.model, Scorecard):
            return self.model.monotone is not False
        return isinstance(self.model, Trees) and bool(self.model.monotone)

    def keeps_edges(self, column: str) -> bool:
        """Say whether a column has no trend only because the job gives its edges."""
        has_edges = self.features and for_column(self.features.edges, column)
        return bool(has_edges) and not self._stated_trend(column)

    def _stated_trend(self, column: str) -> Trend | None:
        if not isinstance(self.model, Scorecard) or self.model.monotone is False:
            return "none"
        if self.model.monotone is True:
            return "either"
        return for_column(self.model.monotone, column)

    @property
    def has_binary_label(self) -> bool:
        """Say whether the label has two classes, so that bins have a weight of evidence."""
        return bool(self.label) and tasks.named(self.data.task).has_positive_class
