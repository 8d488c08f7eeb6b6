"""Parties with the same columns and different rows train one model, through a coordinator."""

from hanse.jobs.horizontal import builder, settings
from hanse.jobs.horizontal.algorithms import statistics_report
from hanse.jobs.horizontal.algorithms.fedavg import report as fedavg_report
from hanse.kind import Kind
from hanse.results import shared
from hanse.results.sections import Wording
from hanse.training import model_file

KIND = Kind(
    settings=settings.Horizontal,
    disclose=builder.disclose,
    columns=builder.used,
    build_roles=builder.build_roles,
    predict=model_file.predict,
    serve=model_file.service,
    may_change=settings.may_change,
    events=(*fedavg_report.EVENTS, *statistics_report.EVENTS),
    sections=(
        shared.POSITIVE,
        shared.PRIVACY_SPENT,
        shared.comparison(Wording()),
        shared.learning_curves(Wording()),
        *fedavg_report.SECTIONS,
        *statistics_report.SECTIONS,
    ),
)
