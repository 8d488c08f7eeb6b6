"""These are the tables of a vertical job's file. Each checks what it can by itself."""

from typing import Annotated, Literal

import msgspec

from hanse import tasks
from hanse.core.errors import InputError
from hanse.core.settings import (
    Choice,
    Count,
    Positive,
    Settings,
    Share,
)
from hanse.jobs.engines import Alignment
from hanse.jobs.validation.settings import FEWEST_ROWS, FoldCount, GroupRows, Validation
from hanse.models.boosting import Penalty
from hanse.preparation import settings as common
from hanse.privacy.settings import PrivacyBudget

FEW_ROWS = 10
"""A sum over fewer rows than this is taken to show them."""
_MOST_TO_DOUBLE = 500  # A point is then 90 units of a shared margin, so totals come out exact.

Portion = Annotated[float, msgspec.Meta(ge=0, le=1)]
Protocol = Literal["shares", "paillier", "lattice"]
Trend = Literal["increasing", "decreasing", "either", "none"]
"""This says how the risk must go as a column's value rises."""
# With the missing values, these leave a column at most 256 bins.
_Edges = Annotated[tuple[common.Bound, ...], msgspec.Meta(min_length=1, max_length=200)]
_SpecialValues = Annotated[tuple[common.Bound, ...], msgspec.Meta(min_length=1, max_length=50)]


class VerticalData(common.Data, frozen=True):
    """This is the `[data]` table, which also names the label holder."""

    task: tasks.LabelledName = "binary"
    label_holder: str | None = None
    validation_fraction: Share | None = None
    target_encode: common.Names | None = None
    """These columns of the label holder's are target encoded, however few categories they have."""

    @property
    def named_as_text(self) -> tuple[str, ...]:
        return *self.categorical, *(self.target_encode or ())

    def named_columns(self) -> list[tuple[str, str]]:
        encoded = [("target_encode", name) for name in self.target_encode or ()]
        return super().named_columns() + encoded


class Matching(Alignment, frozen=True):
    """This is the `[alignment]` table, which also says which rows are kept."""

    join: Literal["inner", "left"] | None = None
    """By default those are kept that all parties have. `left` keeps all of the label holder's."""


class Screening(Settings, frozen=True):
    """This is the `[features]` table: how columns are binned, and which are dropped."""

    binning: Literal["quantile", "width"] = "quantile"
    bins: Annotated[int, msgspec.Meta(ge=2, le=255)] = 10
    min_bin_rows: Annotated[int, msgspec.Meta(ge=FEW_ROWS, le=10**9)] = 50
    correlations: bool = True
    min_information_value: Penalty = 0.0
    max_correlation: Portion = 1.0
    max_missing: Portion = 1.0
    encode: Literal["woe"] | None = None
    edges: dict[str, _Edges] | None = None
    special: dict[str, _SpecialValues] | None = None

    def __post_init__(self) -> None:
        for name, edges in (self.edges or {}).items():
            if list(edges) != sorted(set(edges)):
                raise InputError(f"features.edges.{name} must rise from each number to the next.")
        if self.max_correlation < 1 and not self.correlations:
            raise InputError("features.max_correlation needs features.correlations.")


class Linear(Choice, frozen=True, tag="linear"):
    """This is the `[model]` table of a linear or logistic regression."""

    l2: Penalty | None = None
    epochs: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 50
    tolerance: Share = 1e-10
    batch_size: Count | None = None
    evaluate_every: Count | None = None


class Stepwise(Settings, frozen=True):
    """This is the `[model.stepwise]` table, by which a scorecard keeps only significant terms."""

    max_p_value: Annotated[float, msgspec.Meta(ge=1e-100, lt=1)] = 0.05


class Scorecard(Linear, frozen=True, tag="scorecard"):
    """A scorecard is a logistic regression on weights of evidence, scaled to points."""

    base_points: Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)] = 600.0
    base_odds: Positive = 50.0
    points_to_double: Positive = 20.0
    whole_points: bool | None = None
    """Points are whole numbers unless this is false."""
    monotone: bool | dict[str, Trend] | None = None
    drop_wrong_signs: bool | None = None
    """A term that runs against its weights of evidence goes, unless this is false."""
    stepwise: Stepwise | None = None

    def __post_init__(self) -> None:
        if self.has_whole_points and self.points_to_double > _MOST_TO_DOUBLE:
            raise InputError(
                f"With whole points, model.points_to_double can be up to {_MOST_TO_DOUBLE}. Lower "
                "it, or set model.whole_points = false."
            )

    @property
    def has_whole_points(self) -> bool:
        return self.whole_points is not False

    @property
    def selects_terms(self) -> bool:
        return self.drop_wrong_signs is not False or bool(self.stepwise)


class VerticalValidation(Validation, frozen=True):
    """This is the `[validation]` table of a vertical job."""

    group_rows: GroupRows = FEWEST_ROWS
    """The label holder cannot tell who is in a band, so bands may be smaller than over members."""
    folds: FoldCount | None = None
    by: str | None = None
    open_scores: bool | None = None


class RowPrivacy(PrivacyBudget, frozen=True):
    """This is the `[privacy]` table. Its differential privacy protects one row at a time."""

    unit: Literal["row"] = "row"


class SecretShares(Choice, frozen=True, tag="shares"):
    """Models are trained and applied on secret shares, and only their results are opened."""

    keeper: str | None = None
    """This feature holder keeps the shares with the label holder. By default it is the first."""
    key_bits: Literal[2048, 3072] | None = None
    """This belongs to Paillier. It is read so that it can be refused with the way out."""


class Twin(common.Unprotected, frozen=True, tag="none"):
    """The steps of another protection run in the clear, and give the same model.

    Only the noise of screening on shares is left out.
    """

    twin_of: Protocol | None = None
    """By default this is `shares`, unless the job has a setting that only the others have."""
    keeper: str | None = None
    """The twin of `shares` has the fallbacks that this second keeper would give."""
