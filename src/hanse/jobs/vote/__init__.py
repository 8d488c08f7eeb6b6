"""Parties that share no model answer a query together, by a secret ballot."""

from hanse.jobs.same_columns import loading
from hanse.jobs.vote import builder, prediction, report, settings
from hanse.kind import Kind

KIND = Kind(
    settings=settings.Vote,
    disclose=builder.disclose,
    columns=loading.columns_used,
    own_tables=builder.own_tables,
    build_roles=builder.build_roles,
    predict=prediction.predict,
    may_change=lambda key, before, after: False,
    sections=report.SECTIONS,
    wording=report.WORDING,
)
