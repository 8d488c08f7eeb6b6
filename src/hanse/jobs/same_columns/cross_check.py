"""Each party holds its own columns against the joint figures, and stops if it is the odd one.

Who learns what. Each party: each numeric column's joint count of values, and the classes that only
one party has. The coordinator, or in a swarm the peers: who has stopped, and when. A party that
stops before `Confirm` is surely the odd one, and one that stops after it has found a difference
that may be another's. Nobody is told the column, or any of its values.
"""

from dataclasses import dataclass
from itertools import compress

from hanse.core.errors import ProblemList
from hanse.core.words import name_key
from hanse.data.rows import Rows
from hanse.data.schema import Schema
from hanse.events import Warned
from hanse.jobs.same_columns import text_values
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.jobs.same_columns.settings import JointTraining
from hanse.kind import Emit
from hanse.net.wire import Message
from hanse.preparation import disagreement
from hanse.preparation.disagreement import ColumnFinding


class CrossCheck(Message, frozen=True):
    """A member holds its own columns against these joint figures."""

    statistics: JointStatistics
    lone_classes: list[str]
    """Only one member has each of these classes."""


class Confirm(Message, frozen=True):
    """No member is surely the odd one, so any that has found a difference now stops."""


@dataclass(frozen=True)
class Findings:
    """What one party has found, in two lists that are raised in turn."""

    sure: ProblemList
    unsure: ProblemList


def findings(
    job: JointTraining, rows: Rows, draft: Schema, joint: CrossCheck, emit: Emit
) -> Findings:
    """Compare a party's rows with the joint figures.

    Under `[privacy]` it is only warned: the figures have noise, and to stop would tell the others
    something about its rows that no budget covers.
    """
    statistics = joint.statistics
    schema = statistics.schema
    is_compared = [
        name_key(column.name) in rows.names and column.name not in statistics.blurred
        for column in schema.numeric
    ]
    columns = list(compress(schema.numeric, is_compared))
    counts = list(compress(statistics.counts, is_compared))
    found: list[ColumnFinding] = [*disagreement.of_units(job.data, rows, columns, counts)]
    common = text_values.threshold(job, len(job.trainers)).rows
    found += disagreement.of_spellings(job.data, rows, draft, schema, joint.lone_classes, common)
    if job.privacy:
        for finding in (one for one in found if one.is_sure):
            differs = f"{rows.source}: {finding.column!r} differs from the other parties'."
            emit(Warned(differs, private=str(finding.error)))
        found = []
    return Findings(
        ProblemList(one.error for one in found if one.is_sure),
        ProblemList(one.error for one in found if not one.is_sure),
    )
