"""Parties with different columns about the same people. One of them holds the label."""

from hanse.kind import Kind
from hanse.vertical import casting, prediction, serving, settings

KIND = Kind(
    settings=settings.Vertical,
    disclose=casting.disclose,
    columns=casting.used,
    cast=casting.cast,
    predict=prediction.predict,
    serve=serving.service,
    may_change=settings.may_change,
)
