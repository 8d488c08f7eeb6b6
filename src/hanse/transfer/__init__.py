"""A source with labels helps a target that has few or none, and shares few rows or columns."""

from hanse.kind import Kind
from hanse.transfer import casting, prediction, settings

KIND = Kind(
    settings=settings.Transfer,
    disclose=casting.disclose,
    columns=casting.used,
    cast=casting.cast,
    predict=prediction.predict,
    serve=prediction.service,
    may_change=settings.may_change,
)
