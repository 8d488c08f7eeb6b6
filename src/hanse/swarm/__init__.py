"""Peers with the same columns train together with no coordinator, each with its neighbours."""

from hanse.common import model_file
from hanse.kind import Kind
from hanse.swarm import casting, settings

KIND = Kind(
    settings=settings.Swarm,
    disclose=casting.disclose,
    columns=casting.used,
    cast=casting.cast,
    predict=model_file.predict,
    serve=model_file.service,
    may_change=settings.may_change,
)
