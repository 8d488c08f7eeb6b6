"""Sorts every key of a job by what it could do in the hands of another site.

A key that is not listed here is refused, so a new one is safe until someone has thought about it.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from hanse.core.documents import SWEEP
from hanse.core.errors import listing
from hanse.site.approval.review import JobRefused


def _under(**tables: str) -> set[str]:
    return {f"{table}.{key}" for table, keys in tables.items() for key in keys.split()}


def _of_holders(keys: str) -> set[str]:
    return _under(**{"parties.*": keys, "coordinator": keys})


HARMLESS = (
    {"kind", "format", "seed"}
    | _of_holders(
        """dataset attestation.alias_check attestation.firmware attestation.kind
            attestation.measurement attestation.pcrs attestation.root attestation.vmpl"""
    )
    | _under(
        algorithm="kind",
        alignment="kind",
        choice="tolerance validation_fraction",
        compression="bits fraction kind",
        data="""as_given categorical categories dates decimal encoding exposure features id ignore
            image image_size label label_holder missing positive ranges source split_by
            target_encode task test_fraction test_from.column test_from.date time
            validation_fraction""",
        defence="fraction kind norm reputation",
        features="binning bins correlations encode max_correlation max_missing"
        " min_information_value",
        graph="degree edges kind",
        method="alignment keep kind l2 links steps tolerance",
        model="""alpha base_odds base_points bins channels column_fraction depth discount
            drop_wrong_signs early_stopping embedding episodes epochs features freeze hidden kind l2
            last_blocks learning_rate local_trees missing monotone pull rank row_fraction solver
            steps stepwise.max_p_value targets tokens tolerance trees tune whole_points""",
        network="deadline max_message_mb rejoin silence wait",
        personal="epochs kind last pull",
        privacy="answers clip delta epsilon noise scales unit",
        protection="keeper key_bits key_holder kind range twin_of",
        statistics="by",
        strategy="""balance buffer flip kind learning_rate mixup momentum mu second_momentum shift
            tau""",
        text="column length words",
        training="""batch_size epochs evaluate_every learning_rate learning_rate_decay local_epochs
            optimizer parties_per_round patience quorum rounds spare_parties tolerance
            weight_decay""",
        validation="by curves threshold",
        vote="talliers",
        weak="fraction parties width",
    )
)
"""These name nothing outside the job. The rules judge what follows from them, such as the
protection, the attestation, the columns, the rows, the noise and the size of a sum."""

CODE = _under(model="app base environment factory script")
"""These name code or weights, which the site must have allowed."""

LEAST: dict[str, tuple[float | None, str]] = {
    "protection.min_parties": (None, "opens sums over fewer parties"),
    "protection.colluders": (None, "withstands fewer colluding members"),
    "protection.threshold": (None, "lets fewer members unmask or decrypt"),
    "defence.group": (3, "opens sums over fewer parties"),
    "protection.min_rows": (5, "opens figures of fewer rows"),
    "model.rows_per_coefficient": (3, "opens sums over fewer rows for each coefficient"),
    "model.min_child_weight": (1, "grows leaves of fewer rows"),
    "features.min_bin_rows": (50, "opens bins of fewer rows"),
    "validation.group_rows": (100, "opens curves over smaller groups"),
    "text.min_parties": (2, "opens words that fewer parties use"),
    "method.noise": (1, "puts less noise on the labels"),
    "method.rows_per_input": (10, "takes fewer common rows for each input"),
    "vote.min_voters": (None, "counts polls of fewer ballots"),
}
"""A value below the default weakens a safeguard. Without a number, the default is by the job."""

MOST: dict[str, tuple[float, str]] = {
    "method.epsilon": (4, "puts less noise on the means"),
    "model.points_to_double": (20, "makes whole points finer, so that scores show more"),
}
"""A value above the default weakens a safeguard."""

RISKY = {
    "alignment.join": "can show each party its whole overlap with the label holder",
    "data.columns": "gives the columns other names, which the rule on columns cannot follow",
    "data.weight": "weighs rows by a column, so that a few may stand out in a sum",
    "features.edges": "cuts bins where it likes, so that two jobs' bins may differ by one row",
    "features.special": "sets values apart, so that two jobs' bins may differ by one row",
    "model.batch_size": "opens gradients over fewer rows",
    "model.class_weight": "weighs rows by their class, so that a few may stand out in a sum",
    "model.evaluate_every": "scores the model more often, which shows the label holder more",
    "model.gradient_sampling": "samples rows in a way that can give labels away",
    "model.run_config": "passes settings to the app, which may take them for paths or addresses",
    "validation.folds": "opens models of nearly the same rows or members, which can be compared",
    "validation.fold_rows": "sets how few rows a fold may have",
    "validation.open_scores": "shows the label holder each row's score",
    "validation.test_only": "opens the scores of a single party",
    "vote.weights": "lets some voters' ballots decide, and so show",
    "incentives": "pays members, or measures what each one is worth",
}
"""Setting one of these keys or tables at all weakens a safeguard."""

IN_RISKY_TABLES = _under(
    model="gradient_sampling.rest gradient_sampling.top",
    incentives="""budget clip delta exact_up_to free_riders groups information kind members
        permutations prices privacy_price single validation_rows weights""",
)

AT_TIMES = {
    "protection.verify": "has members take the coordinator's sums and models on trust",
    "training.local_steps": "sends updates of so few rows that those can be rebuilt",
    "vote.asker": "sends this site's test rows to every voter, in the clear",
}
"""These weaken a safeguard only at one value, beside other settings, or for one party."""

FORBIDDEN = (
    dict.fromkeys(_of_holders("test") | {"parties.*.data"}, "is a path. Name a registered dataset")
    | dict.fromkeys(_of_holders("certificate address"), "is set by the federation")
    | dict.fromkeys(
        _of_holders("date_order decimal encoding missing query rename sheet table"),
        "says how a site's data is read, which is for its own local file",
    )
    | dict.fromkeys(["model.start", "text.vocabulary"], "is a path")
    | {"simulate": "is for a simulation"}
)
"""A submitted job may not have these keys, or any key under them."""

NUMBERS = _under(
    model="early_stopping l2 last_blocks pull",
    privacy="clip",
    training="learning_rate local_steps",
)
"""These are numbers that are not set by default, and that an approval may still give a range."""

ALLOWED = HARMLESS | AT_TIMES.keys() | CODE | LEAST.keys() | MOST.keys() | RISKY.keys()
ALLOWED |= IN_RISKY_TABLES
_TABLES = {key.rsplit(".", up)[0] for key in ALLOWED for up in range(1, key.count(".") + 1)}


def screen(job: Mapping[str, Any]) -> None:
    """Refuse a submitted table that has any key which is not known to be safe from outside.

    A sweep's points are screened one by one when the job is reviewed.
    """
    own = {key: value for key, value in job.items() if key != SWEEP}
    if refusal := next(_refusals(own, (), ()), None):
        raise JobRefused(refusal)


def _refusals(
    table: Mapping[str, Any], written: tuple[str, ...], pattern: tuple[str, ...]
) -> Iterator[str]:
    """Yield a sentence for each key that is not allowed. In `pattern`, a party's name is `*`."""
    for name, value in table.items():
        path = *written, name
        parts = *pattern, "*" if pattern == ("parties",) else name
        key = ".".join(parts)
        shown = listing([".".join(path)])
        if key in FORBIDDEN:
            yield f"A submitted job cannot have {shown}, which {FORBIDDEN[key]}."
        elif key in _TABLES and isinstance(value, Mapping):
            yield from _refusals(value, path, parts)
        elif key in _TABLES:
            yield f"{shown} must be a table."
        elif key not in ALLOWED or "." in name:
            yield f"A submitted job cannot have {shown}, which this site does not know."
