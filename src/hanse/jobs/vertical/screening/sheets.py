"""What screening found becomes an event for the report, and CSV files in the party's folder."""

from collections.abc import Sequence

import numpy as np

from hanse.core.arrays import Doubles, Integers
from hanse.jobs.vertical.bins import Binning
from hanse.jobs.vertical.party import VerticalParty
from hanse.jobs.vertical.screening import evidence
from hanse.jobs.vertical.screening.report import Bin, Correlated, Screened, ScreenedColumn
from hanse.jobs.vertical.screening.selection import Candidate, Reason
from hanse.results.figures import Row

MOST_CORRELATED = 40
"""The summary has the correlations of so many of the best columns. The CSV file has all."""


def of_all(
    party: VerticalParty,
    ranked: Sequence[Candidate],
    correlations: Doubles | None,
    binnings: Sequence[Binning],
    own_candidates: Sequence[Candidate],
) -> None:
    """Report on every party's columns, at the label holder."""
    known = {
        one.caption: _bins(binning) for one, binning in zip(own_candidates, binnings, strict=True)
    }
    findings = []
    for one in ranked:
        each = known[one.caption] if one.party == party.name else []
        if one.counts is not None:
            counts, weights = _evidence(one, one.counts)
            captions = [b.values for b in each] or [None] * len(counts)
            each = [
                Bin(rows, caption, positives, weight)
                for caption, (positives, rows), weight in zip(
                    captions, counts.tolist(), weights.tolist(), strict=True
                )
            ]
        findings.append(
            ScreenedColumn(
                one.party, one.caption, one.missing, each, one.information_value, one.dropped
            )
        )
    _save(party, findings)
    if correlations is not None and len(correlations):
        places = {
            f"{one.party}: {one.caption}": one.place for one in ranked if one.place is not None
        }
        names = list(places)
        indices = list(places.values())
        ordered = correlations[np.ix_(indices, indices)]
        rows = zip(names, ordered.tolist(), strict=True)
        party.save_sheet(
            "correlations", [{"feature": n, **dict(zip(names, r, strict=True))} for n, r in rows]
        )
        best = slice(MOST_CORRELATED)
        party.context.emit(Correlated(names[best], ordered[best, best].tolist()))


def of_own(
    party: VerticalParty,
    binnings: Sequence[Binning],
    missing: Sequence[float],
    dropped: Sequence[Reason | None],
) -> None:
    """Report on a feature holder's own columns, with what the label holder calls each."""
    columns = zip(binnings, missing, dropped, party.table.captions, strict=True)
    findings = [
        ScreenedColumn(
            party.name, binning.feature.name, share, _bins(binning), None, reason, caption
        )
        for binning, share, reason, caption in columns
    ]
    _save(party, findings)


def _evidence(candidate: Candidate, counts: Integers) -> tuple[Integers, Doubles]:
    """Give the counts and weights of the bins that a model takes, or else of those as cut."""
    if candidate.dropped or candidate.groups is None:
        return counts, evidence.weights(counts)
    firsts = np.unique(candidate.groups, return_index=True)[1]
    return candidate.pooled_counts(), np.array(candidate.weights)[firsts]


def _bins(binning: Binning) -> list[Bin]:
    return list(map(Bin, binning.rows.tolist(), binning.captions()))


def _save(party: VerticalParty, findings: list[ScreenedColumn]) -> None:
    features: list[Row] = []
    bins: list[Row] = []
    for one in findings:
        name: Row = {"party": one.party, "feature": one.feature}
        figures: Row = {"shown_as": one.shown_as, "information_value": one.information_value}
        figures = {key: value for key, value in figures.items() if value is not None}
        features.append(name | figures | {"missing": one.missing, "dropped": one.dropped})
        for number, each in enumerate(one.bins, 1):
            labels: Row = {} if each.woe is None else {"positives": each.positives, "woe": each.woe}
            bins.append(name | {"bin": number, "values": each.values, "rows": each.rows} | labels)
    party.save_sheet("features", features)
    party.save_sheet("bins", party.with_positive(bins))
    party.context.emit(Screened(findings))
