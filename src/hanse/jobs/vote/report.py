"""The report sections of a vote."""

from hanse.results import shared
from hanse.results.sections import Section, Wording

_WHERE_ANSWERS_ARE = "The answers to any query are in predictions.csv, in the asker's folder."

WORDING = Wording(step=lambda summary: "poll", model=lambda summary: "The vote")
SECTIONS = (
    shared.POSITIVE,
    shared.PRIVACY_SPENT,
    shared.comparison(WORDING),
    shared.learning_curves(WORDING),
    Section(
        key="metrics",
        when=lambda summary: not summary["metrics"],
        sentences=lambda summary: [_WHERE_ANSWERS_ARE],
    ),
)
