"""Parties that share no model answer a query together, by a secret ballot."""

from hanse.kind import Kind
from hanse.vote import casting, prediction, settings

KIND = Kind(
    settings=settings.Vote,
    disclose=casting.disclose,
    columns=casting.used,
    cast=casting.cast,
    predict=prediction.predict,
    may_change=lambda key, before, after: False,
)
