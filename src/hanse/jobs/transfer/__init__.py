"""In federated transfer learning, a source with labels helps a target that has few or none.

The two need share only a few rows, or a few columns.
"""

from hanse.jobs.transfer import builder, prediction, report, settings
from hanse.kind import Kind

KIND = Kind(
    settings=settings.Transfer,
    disclose=builder.disclose,
    columns=builder.used,
    own_tables=builder.own_tables,
    build_roles=builder.build_roles,
    predict=prediction.predict,
    serve=prediction.service,
    may_change=settings.may_change,
    events=report.EVENTS,
    sections=report.SECTIONS,
    wording=report.WORDING,
)
