"""Makes the label holder's tables that compare its training, validation and test rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from hanse import tasks
from hanse.core.arrays import Doubles
from hanse.jobs.vertical.settings import Vertical
from hanse.jobs.vertical.shares import Points
from hanse.jobs.vertical.tables import AlignedTable
from hanse.jobs.vertical.validation import bands, tabulating
from hanse.jobs.vertical.validation.samples import Banded, Sample
from hanse.jobs.vertical.validation.stability import ScoreReference, Shift
from hanse.jobs.vertical.validation.tabulating import Scale
from hanse.protocols.shares.join import Join
from hanse.results.figures import Row

PartName = Literal["training", "validation", "test"]
Known = Mapping[PartName, Doubles | Banded]
"""For each part of the rows, the label holder knows every margin or only the totals of bands."""
Tables = dict[str, list[Row]]


@dataclass(frozen=True)
class AssessedRows:
    """A party's training, validation or test rows, with the join of those rows to their ids."""

    name: PartName
    rows: slice
    join: Join
    joined: slice
    """These are the same rows among the label holder's."""


def parts(table: AlignedTable) -> list[AssessedRows]:
    """List a table's parts. The last is the one that the model's metrics are of."""
    listed = [
        AssessedRows("training", slice(table.training), table.training_join, table.joined_training)
    ]
    if table.validation:
        listed.append(
            AssessedRows(
                "validation", table.stopping, table.validation_join, table.joined_validation
            )
        )
    if table.has_test_rows:
        listed.append(
            AssessedRows(table.held_out, table.scored, table.test_join, table.joined_scored)
        )
    return listed


def by_part(table: AlignedTable, margins: Doubles) -> Known:
    """Split the margins of the table's last rows by part. A part they do not cover is left out."""
    total = table.join.rows
    first = total - len(margins)
    ends = {part.name: part.rows.indices(total) for part in parts(table)}
    return {
        name: margins[start - first : stop - first]
        for name, (start, stop, _) in ends.items()
        if start >= first
    }


@dataclass(frozen=True)
class Ruler:
    """Finds the edges of bands, at quantiles of the scored rows' margins."""

    task: tasks.Task
    margins: Doubles
    weights: Doubles | None

    @classmethod
    def of(cls, job: Vertical, table: AlignedTable, margins: Doubles) -> Self:
        return cls(tasks.named(job.data.task), margins, table.weights_of(table.scored))

    def edges(self, levels: list[float]) -> list[float]:
        if self.task.has_output_per_class:
            return bands.between_classes(self.margins.shape[1])
        return bands.edges_at(levels, self.margins[:, 0], self.weights)


def levels(job: Vertical, table: AlignedTable) -> list[float]:
    """Give the quantiles of the bands, which follow from numbers that every party knows."""
    banded = parts(table)[:-1] or parts(table)  # The last part's own scores are known.
    fewest = min(part.join.ids for part in banded)
    return bands.levels(fewest, job.validation_settings.group_rows)


def sample(
    job: Vertical, table: AlignedTable, part: AssessedRows, known: Doubles | Banded
) -> Sample:
    weights = table.weights_of(part.rows)
    is_later = part.name == "test" and job.data.test_from
    return Sample(
        "out-of-time" if is_later else part.name,
        tasks.supervised(job.data.task),
        table.targets[part.rows],
        np.ones(part.join.rows) if weights is None else weights,
        part.join.id_of_rows(),
        known,
        None if table.segments is None else table.segments[part.rows],
    )


def tables(
    job: Vertical, table: AlignedTable, known: Known, points: Points | None
) -> tuple[Tables, ScoreReference]:
    """Give the tables of the validation, and the reference that later rows are compared with."""
    samples = [
        sample(job, table, one, known[one.name]) for one in parts(table) if one.name in known
    ]
    first, scored = samples[0], samples[-1]
    ruler = Ruler.of(job, table, scored.margins)
    edges = ruler.edges(levels(job, table))
    scale = Scale.of(table.schema, points, edges, scored.banded(edges).weights)
    reference = scale.reference(first, scored)
    expected = np.array(reference.rows)

    found: Tables = {"samples": [tabulating.overview(first, None)], "stability": []}
    for one in samples[1:]:
        weights = scale.joined(one.banded(edges).weights)
        found["samples"].append(tabulating.overview(one, Shift.of(expected, weights)))
        found["stability"] += tabulating.stability(one.name, weights, reference, scale)
    found["gains"] = [row for one in samples for row in tabulating.gains(one, scale)]
    # Each scored row's score is known, so a small validation sample need not coarsen the cut-offs.
    finest = ruler.edges(bands.FINEST)
    fine_scale = Scale.of(table.schema, points, finest, scored.banded(finest).weights)
    found |= of_scores(scored, fine_scale, job.validation_settings.threshold)
    if column := job.validation_settings.by:
        found["segments"] = [
            row
            for one in samples
            if one.is_exact
            for row in tabulating.by_segment(one, column, table.segment_names, reference)
        ]
    return {name: rows for name, rows in found.items() if rows}, reference


def of_scores(scored: Sample, scale: Scale, threshold: float) -> Tables:
    """Give the tables that need each row's score, as far as the task has them."""
    found: Tables = {}
    groups = {"all": scored.weights}
    if scale.task.has_positive_class:
        positives = scored.weights * scored.targets
        groups = {"negatives": scored.weights - positives, "positives": positives}
        found["cut_offs"] = list(tabulating.cut_offs(scored, scale, threshold))
    if not scale.task.has_output_per_class:
        found["score_distribution"] = list(
            tabulating.distribution(scored.name, scored.scores, groups, scale)
        )
    return found
