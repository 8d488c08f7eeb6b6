"""Attacks the sums that the coordinator opens for joint statistics, Table 1 and survival curves."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from hanse.auditing import advice
from hanse.auditing.cells import differencing
from hanse.auditing.cells.differencing import Bins
from hanse.auditing.findings import FAILED, Attack, Finding
from hanse.data.schema import Schema
from hanse.jobs.horizontal.algorithms.cells.analysis import CellAnalysis
from hanse.jobs.horizontal.algorithms.cells.counting import Answered, Cell, CountCells, TestCells
from hanse.jobs.horizontal.job import HorizontalJob
from hanse.jobs.horizontal.member import Greeting
from hanse.jobs.same_columns import loading
from hanse.kind import Inputs, Job
from hanse.protocols.secure_aggregation.counting import hidden_counts

NAMES = ("small_cells",)
NOTE = (
    "The attack leaves out what hanse explain says that the coordinator is told: how many values a "
    "numeric column lacks, however few, and the means and counts of text values over all rows."
)


def applies(job: Job) -> bool:
    """Say whether the job counts rows in cells, with no noise."""
    if not isinstance(job, HorizontalJob):
        return False
    return isinstance(job.chosen_algorithm, CellAnalysis) and not job.privacy


class Case:
    """Collects the sums that are opened, and holds the rows that guesses are scored by."""

    _schema: Schema

    def __init__(self, job: HorizontalJob, inputs: Inputs) -> None:
        self._job = job
        self._members = loading.load(job, inputs).members
        self._answers: list[Answered] = []

    def see(self, party: str, source: str, thing: object) -> None:
        if isinstance(thing, Answered):
            self._answers.append(thing)
        elif isinstance(thing, Greeting):
            self._schema = thing.statistics.schema

    def attacks(self, run: Path) -> Mapping[str, Attack]:
        return {"small_cells": self._small_cells}

    def _small_cells(self) -> Iterator[Finding]:
        job, analysis = self._job, self._job.chosen_algorithm
        assert isinstance(analysis, CellAnalysis)
        truth = [
            analysis.histograms(job, self._schema, one.train) for one in self._members.values()
        ]
        guesses = right = 0
        for variable, counts in self._readings().items():
            for parts, rows in differencing.small_cells(_in_parts(counts), job.min_rows).items():
                cells = [Cell(variable, (stratum,), ((low, high),)) for stratum, low, high in parts]
                guesses += 1
                right += rows == sum(own.count(cell) for own in truth for cell in cells)
        yield Finding(
            role="The coordinator",
            seen="the sums that it opens",
            leak=right > 0,
            verdict=f"Reads {right:,} cells of under {job.min_rows} rows." if right else FAILED,
            advice=advice.MASK if right and not job.protected else "",
            baseline=0.0,
            rows=right,
            accuracy=right / max(guesses, 1),
            of="small counts",
        )

    def _readings(self) -> dict[int, dict[Cell, int]]:
        """Read every sum as if it had no blinding, and keep the counts that could be true."""
        rows = sum(len(member.train) for member in self._members.values())
        readings: dict[int, dict[Cell, int]] = defaultdict(dict)
        for answer in self._answers:
            for cell, count in self._read(answer):
                if count <= rows:
                    readings[cell.variable][cell] = count
        return readings

    def _read(self, answer: Answered) -> Iterator[tuple[Cell, int]]:
        request, total = answer.request, answer.total
        if isinstance(request, CountCells):
            counts = [int(one) % hidden_counts.MODULUS for one in total.totals]
            yield from zip(request.cells, counts, strict=True)
        elif isinstance(request, TestCells):
            cells = [cell for question in request.questions for cell in question]
            firsts = total.counts.reshape(len(cells), -1)[:, 0] + request.least
            counts = (firsts % hidden_counts.prime(len(self._members))).tolist()
            yield from zip(cells, counts, strict=True)


def _in_parts(counts: Mapping[Cell, int]) -> dict[Bins, int]:
    """Cut one variable's cells wherever any of them begins or ends."""
    ends = sorted({end for cell in counts for span in cell.spans for end in span})
    return {
        frozenset(
            (stratum, low, high)
            for low, high in pairwise(ends)
            if any(first <= low < after for first, after in cell.spans)
            for stratum in cell.strata
        ): rows
        for cell, rows in counts.items()
    }
