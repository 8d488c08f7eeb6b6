"""Rows are counted by bands of their scores on shares here, so that no row's score is opened.

The label holder inputs the edges of the bands, less its own part of each row's score. Each row's
shared total is compared with those, and the rows' weights and labels are added up on shares.

Who learns what. The label holder: each band's weight and total of the label, rounded to whole rows
of the mean weight, and a numeric label's mean loss. It does not learn which rows are in a band.
A binary label's AUC and KS are worked out on shares from finer bands, and then opened.
"""

from dataclasses import dataclass

import numpy as np

from hanse.core.arrays import Doubles, Integers, slices
from hanse.jobs.vertical.algorithms.on_shares.labels import Labels
from hanse.jobs.vertical.algorithms.on_shares.losses import MARGIN_BITS, as_margins
from hanse.jobs.vertical.party import VerticalParty
from hanse.jobs.vertical.shares import Share
from hanse.jobs.vertical.validation import bands
from hanse.jobs.vertical.validation.assessing import AssessedRows, Ruler
from hanse.jobs.vertical.validation.samples import Banded
from hanse.protocols.shares.arithmetic import MOST_WIDTH, Bits, Shares
from hanse.protocols.shares.functions import clip, max_by_first, rounded
from hanse.tasks.base import Metrics

_REACH_BITS = 7  # Totals are compared out to 2^7 units, and those beyond count as being there.
_FRACTION_BITS = 16  # A row's weight and label are added up in such steps.
_SCALE_BITS = 60  # A class's total is scaled to this, which leaves room in a word.
_SHARE_BITS = 22  # A band's share of a class has so many bits, so that the product of two fits.
_SHOWN_BITS = 14  # An AUC is opened to its fourth decimal.
_ENTRIES_AT_ONCE = 2**19  # So many rows times bands are compared together, which bounds the memory.


@dataclass(frozen=True)
class Banding:
    """This is one party's part in counting some rows. The label holder's inputs are its alone."""

    party: VerticalParty
    labels: Labels
    share: Share
    part: AssessedRows
    totals: Shares
    """This is the shared part of the rows' margins."""
    own: Doubles
    """This is the rest of their margins, which is zero at a feature holder."""

    def opened(self, ruler: Ruler | None, levels: list[float]) -> Banded:
        """Open the totals of the bands between these levels. Only the label holder has a ruler."""
        joint = self.labels.loss.joint
        outputs = self.labels.outputs
        is_binary = self.party.job.has_binary_label
        counted = bands.FINEST if is_binary else levels
        edges = ruler.edges(counted) if ruler else counted
        count = outputs if outputs > 1 else len(edges) + 1
        sums = np.zeros((count, 2), np.int64)
        for rows in slices(len(self.totals), max(_ENTRIES_AT_ONCE // count, 1)):
            sums += self._by_class(rows) if outputs > 1 else self._by_band(rows, edges)
        shown = sums
        if is_binary:
            shown = np.add.reduceat(sums, [0, *(counted.index(level) + 1 for level in levels)])
        weights, observed = joint.open(rounded(joint, shown, _FRACTION_BITS), joint.first).T * 1.0
        if is_binary:
            return Banded(weights, observed, self._ranking(sums))
        if outputs > 1:
            return Banded(
                weights, observed, {"accuracy": float(observed.sum() / max(weights.sum(), 1))}
            )
        observed = observed * self.labels.unit + weights * self.labels.mean
        return Banded(weights, observed, {"rmse": (2 * max(self._mean_loss(), 0)) ** 0.5})

    def _ranking(self, sums: Shares) -> Metrics:
        """Open the AUC and KS of these bands, within each of which rows count as tied."""
        joint = self.labels.loss.joint
        weight, positive = (
            self._whole(slice(None), self._targets(slice(None))[:, None]).sum(axis=(0, 1)).tolist()
        )
        of_classes = weight - positive, positive
        scales = joint.input(
            joint.first, [(1 << _SCALE_BITS) // max(one, 1) for one in of_classes], (2,)
        )
        by_class = np.stack([sums[:, 0] - sums[:, 1], sums[:, 1]])
        scaled = joint.multiply(scales, by_class, _SCALE_BITS + 1)
        negatives, positives = rounded(joint, scaled, _SCALE_BITS - _SHARE_BITS)
        twice_below = 2 * negatives.cumsum() - negatives
        area = joint.multiply(positives, twice_below, _SHARE_BITS + 1).sum(keepdims=True)
        gaps = (negatives - positives).cumsum()
        widest = max_by_first(joint, np.append(gaps, -gaps)[:, None], _SHARE_BITS + 1)
        both = np.append(area, widest << (_SHARE_BITS + 1))
        shown = joint.open(rounded(joint, both, 2 * _SHARE_BITS + 1 - _SHOWN_BITS), joint.first)
        auc, ks = np.ldexp(shown, -_SHOWN_BITS).tolist()
        return {"auc": auc, "gini": 2 * auc - 1, "ks": ks} if min(of_classes) else {}

    def _by_band(self, rows: slice, edges: list[float]) -> Shares:
        """Add up the rows above each edge. Totals are rounded first, as those of test rows are."""
        joint = self.labels.loss.joint
        bits = self.share.total_bits
        width = bits + _REACH_BITS
        steps = rounded(joint, self.totals[rows], MARGIN_BITS - bits)
        steps = clip(joint, steps, -(1 << width), 1 << width, MOST_WIDTH - 1)
        limits = np.floor(np.ldexp((edges - self.own[rows]) / self.share.unit, bits))
        limits = limits.clip(-(1 << width) - 1, 1 << width).astype(np.int64)
        room = joint.input(joint.first, limits, limits.shape) - steps
        targets = (self._targets(rows) - self.labels.mean) / self.labels.unit
        values = self._values(rows, targets[:, None])
        above = self._sums(joint.is_negative(room, width + 2), values)
        return np.asarray(-np.diff(above, axis=0, prepend=values.sum(axis=0), append=0))

    def _by_class(self, rows: slice) -> Shares:
        """Add up the rows by their largest margin, of which the first wins a tie."""
        joint = self.labels.loss.joint
        outputs = self.labels.outputs
        reach = 1 << (MARGIN_BITS + _REACH_BITS)
        shift = MARGIN_BITS - self.share.total_bits
        margins = (rounded(joint, self.totals[rows], shift) << shift) + self._own_margins(rows, 0)
        margins = clip(joint, margins, -reach, reach, MOST_WIDTH - 1)
        ranks = margins * outputs - joint.constant(np.arange(outputs))
        width = (reach * outputs).bit_length() + 1
        best = max_by_first(joint, ranks[..., None], width)
        is_best = joint.negated(joint.is_negative(ranks - best, width + 1))
        is_class = self._targets(rows)[:, None] == np.arange(outputs)
        return self._sums(is_best, self._values(rows, is_class * 1.0))

    def _mean_loss(self) -> float:
        margins = self.totals + self._own_margins(slice(None), self.labels.mean)
        found = self.labels.loss.derivatives(margins, self.part.joined, MOST_WIDTH - 2)
        return self.labels.mean_loss(found.losses)

    def _own_margins(self, rows: slice, mean: float) -> Shares:
        joint = self.labels.loss.joint
        own = as_margins((self.own[rows] - mean) / self.share.unit)
        return joint.input(joint.first, own, own.shape)

    def _targets(self, rows: slice) -> Doubles:
        if not self.party.is_label_holder:
            return np.zeros(len(self.totals[rows]))
        return np.asarray(self.party.table.targets[self.part.rows][rows], np.float64)

    def _values(self, rows: slice, outcomes: Doubles) -> Shares:
        joint = self.labels.loss.joint
        whole = self._whole(rows, outcomes)
        return joint.input(joint.first, whole, whole.shape)

    def _whole(self, rows: slice, outcomes: Doubles) -> Integers:
        """Give each row's weight and its weighted outcomes, as rows x outcomes x 2."""
        weights = (
            self.party.table.weights_of(self.part.rows) if self.party.is_label_holder else None
        )
        each = np.ones((len(outcomes), 1)) if weights is None else weights[rows, None]
        values = np.stack(np.broadcast_arrays(each, each * outcomes), axis=-1)
        return np.asarray(np.rint(np.ldexp(values, _FRACTION_BITS)), np.int64)

    def _sums(self, counts: Bits, values: Shares) -> Shares:
        lanes = np.broadcast_to(values, (*counts.shape, 2))
        return np.asarray(self.labels.loss.joint.select(counts, lanes).sum(axis=0))
