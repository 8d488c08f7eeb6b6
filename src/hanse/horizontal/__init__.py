"""Parties with the same columns and different rows train one model, through a coordinator."""

from hanse.common import model_file
from hanse.horizontal import casting, settings
from hanse.kind import Kind

KIND = Kind(
    settings=settings.Horizontal,
    disclose=casting.disclose,
    columns=casting.used,
    cast=casting.cast,
    predict=model_file.predict,
    serve=model_file.service,
    may_change=settings.may_change,
)
