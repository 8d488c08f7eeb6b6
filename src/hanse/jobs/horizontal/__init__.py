"""Parties with the same columns and different rows train one model, through a coordinator."""

from hanse.jobs.horizontal import builder, settings
from hanse.kind import Kind
from hanse.training import model_file

KIND = Kind(
    settings=settings.Horizontal,
    disclose=builder.disclose,
    columns=builder.used,
    build_roles=builder.build_roles,
    predict=model_file.predict,
    serve=model_file.service,
    may_change=settings.may_change,
)
