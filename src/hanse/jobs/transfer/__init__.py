"""A source with labels helps a target that has few or none, and shares few rows or columns."""

from hanse.jobs.transfer import builder, prediction, settings
from hanse.kind import Kind

KIND = Kind(
    settings=settings.Transfer,
    disclose=builder.disclose,
    columns=builder.used,
    build_roles=builder.build_roles,
    predict=prediction.predict,
    serve=prediction.service,
    may_change=settings.may_change,
)
