"""Parties with the same columns and different rows work together, through a coordinator."""

from hanse.jobs.horizontal import builder, registry
from hanse.jobs.horizontal.job import HorizontalJob, may_change
from hanse.jobs.horizontal.stages import report as stages_report
from hanse.jobs.same_columns import loading
from hanse.jobs.validation import report as validation_report
from hanse.kind import Kind
from hanse.results import shared
from hanse.results.sections import Wording
from hanse.training import model_file

_WORDING = Wording(
    step=lambda summary: "tree" if summary["settings"].get("model.kind") == "trees" else "round"
)

KIND = Kind(
    settings=HorizontalJob,
    disclose=builder.disclose,
    columns=loading.columns_used,
    own_tables=loading.own_tables,
    build_roles=builder.build_roles,
    predict=model_file.predict,
    serve=model_file.service,
    gives_reasons=True,
    may_change=may_change,
    events=[
        *validation_report.EVENTS,
        *stages_report.EVENTS,
        *(event for algorithm in registry.ALGORITHMS for event in algorithm.events),
    ],
    sections=(
        shared.POSITIVE,
        shared.PRIVACY_SPENT,
        shared.comparison(_WORDING),
        *(section for algorithm in registry.ALGORITHMS for section in algorithm.sections),
        validation_report.FINAL_MODEL,
        *stages_report.SECTIONS,
        validation_report.OWN_ROWS,
        shared.learning_curves(_WORDING),
    ),
    wording=_WORDING,
)
