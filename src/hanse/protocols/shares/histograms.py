"""Sums of shared values over the bins of every party's columns, which stay shared.

A column's owner adds up its own share in the clear. Each keeper's share meets the other parties'
bins through `product.hints`, with no reply: the asker's mask and the owner's result are already
shares of the sum, once each is rounded to a word. A feeder then inputs its part.

Assumes. All follow these steps, and Ring-LWE is hard.

Who learns what. Nobody learns anything but the numbers of bins and of vectors.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hanse.core.arrays import Array, Integers
from hanse.crypto import stream
from hanse.crypto.compiling import compiled
from hanse.crypto.lattices import words
from hanse.crypto.lattices.lattice import INNER, OUTER
from hanse.protocols.product import hints
from hanse.protocols.product.hints import HiddenValues, Hint, HintKey, MaskedHint, PublicMatrix
from hanse.protocols.product.histogram import LANES, Indicators
from hanse.protocols.shares.arithmetic import Shares
from hanse.protocols.shares.computation import Computation
from hanse.protocols.shares.join import Join

Columns = Mapping[str, Integers]
"""These are the indices of some columns of each party."""


class Histograms:
    """This is one party's part. Making one sends each party's hint to the keepers."""

    def __init__(
        self, joint: Computation, matrix: Indicators, widths: Mapping[str, Integers]
    ) -> None:
        """`matrix` has this party's bins, and `widths` every party's numbers of bins."""
        self._joint = joint
        self._matrix = matrix
        self._widths = widths
        self._hinted = None if joint.is_clear else _Hinted(joint, matrix, widths)

    def sums(self, values: Shares, columns: Columns) -> Shares:
        """Turn rows x 2 lanes into the bins of these columns, party after party, x 2 lanes."""
        joint = self._joint
        asked = {party: some for party, some in columns.items() if len(some)}
        if self._hinted:
            parts = self._hinted.others_shares(values, asked)
        else:
            values = joint.publish(values)
            parts = {party: _no_sums(self._widths[party][some]) for party, some in asked.items()}
        sums = []
        for party, part in parts.items():
            own = None
            if party == joint.me:
                own = part + self._own_sums(values, asked[party])
                part = np.zeros_like(part)
            sums.append(part + joint.input(party, own, part.shape))
        return np.concatenate(sums)

    def _own_sums(self, values: Shares, columns: Integers) -> Integers:
        starts = np.cumsum([0, *self._matrix.widths[columns]])
        lanes = np.ascontiguousarray(values).view(np.uint64)
        return _add(self._matrix.bins, columns, starts, lanes).view(np.int64)


class JoinedHistograms:
    """This sums over the first party's bins by row, and over every other party's by id."""

    def __init__(
        self, joint: Computation, matrix: Indicators, widths: Mapping[str, Integers], join: Join
    ) -> None:
        self._joint = joint
        self._join = join

        def of_parties(names: Sequence[str], rows: int) -> Histograms:
            none = np.zeros(0, np.int64)
            own = matrix if joint.me in names else Indicators(np.zeros((0, rows), np.uint8), none)
            return Histograms(joint, own, {n: widths[n] if n in names else none for n in widths})

        first, *others = joint.parties
        self._by_row = of_parties([first] if join.repeats else joint.parties, join.rows)
        self._by_id = of_parties(others, join.ids) if join.repeats else None

    def sums(self, nodes: Shares, columns: Columns) -> Shares:
        """Do as `Histograms.sums` for each node, given nodes x rows x 2 lanes."""
        if not self._by_id:
            return np.array([self._by_row.sums(values, columns) for values in nodes])
        first = self._joint.first
        parts = []
        if len(columns.get(first, ())):
            parts.append([self._by_row.sums(values, {first: columns[first]}) for values in nodes])
        others = {party: some for party, some in columns.items() if party != first and len(some)}
        if others:
            of_ids = self._join.collect(self._joint, nodes.swapaxes(0, 1)).swapaxes(0, 1)
            parts.append([self._by_id.sums(values, others) for values in of_ids])
        return np.concatenate(parts, axis=1)


class _Hinted:
    """This holds a party's own key, and at a keeper every other party's encrypted hint."""

    def __init__(
        self, joint: Computation, matrix: Indicators, widths: Mapping[str, Integers]
    ) -> None:
        self._joint = joint
        self._widths = widths
        circle = joint.circle
        seed = joint.announce(joint.first, PublicMatrix, PublicMatrix(stream.new_seed())).seed
        self._setting = hints.Setting.of(INNER, OUTER, matrix.bins.shape[1], seed)
        self._holder = hints.Holder(self._setting, matrix)
        self._hints: dict[str, hints.EncryptedHint] = {}
        for party in joint.parties:
            if key := circle.carry(HintKey, party, self._askers(party), self._holder.key):
                with circle.source(party).blamed():
                    self._hints[party] = hints.EncryptedHint(self._setting, widths[party], key)
        # The parties take turns band by band, so that all compute their hints at the same time.
        own_bands = self._holder.hint()
        counts = {party: hints.count_bands(widths[party]) for party in joint.parties}
        for number in range(max(counts.values())):
            own = next(own_bands, None)
            for party in (party for party, count in counts.items() if number < count):
                if band := circle.carry(
                    Hint, party, self._askers(party), own, self._setting.band_bytes
                ):
                    with circle.source(party).blamed():
                        self._hints[party].add(band)

    def others_shares(self, values: Shares, columns: Columns) -> dict[str, Shares]:
        """Share the sums, over each owner's bins, of the shares that the owner does not hold."""
        joint = self._joint
        circle = joint.circle
        parts = {party: _no_sums(self._widths[party][some]) for party, some in columns.items()}
        own_hidden = None
        own_products = {}
        if asked := [party for party in columns if party in self._hints]:
            secret = hints.Secret(self._setting)
            own_hidden = secret.hide(words.encode(INNER, values.T))
            for party in asked:
                own_products[party], masks = self._hints[party].times(secret, columns[party])
                # Negated twice, the masks are rounded up, which undoes the owner's rounding down.
                parts[party] -= _floor_to_words(-masks)
        for asker in joint.keepers:
            owners = [party for party in columns if party != asker]
            hidden = circle.carry(
                HiddenValues, asker, owners, own_hidden, self._setting.hidden_bytes
            )
            for owner in owners:
                most = self._setting.masked_bytes(self._widths[owner])
                product = circle.carry(MaskedHint, asker, [owner], own_products.get(owner), most)
                if hidden and product:
                    with circle.source(asker).blamed():
                        parts[owner] += _floor_to_words(
                            self._holder.sums(hidden, product, columns[owner])
                        )
        return parts

    def _askers(self, owner: str) -> list[str]:
        return [keeper for keeper in self._joint.keepers if keeper != owner]


def _no_sums(widths: Integers) -> Shares:
    return np.zeros((widths.sum(), LANES), np.int64)


def _floor_to_words(integers: Array) -> Shares:
    """Round lanes x bins of the inner ring's numbers down to words, as bins x lanes."""
    return words.decode(INNER, INNER.residues(integers)).T


@compiled
def _add(bins: Array, columns: Integers, starts: Integers, lanes: Array) -> Array:
    sums = np.zeros((starts[-1], LANES), np.uint64)
    for index, column in enumerate(columns):
        for row in range(len(lanes)):
            for lane in range(LANES):
                sums[starts[index] + bins[column, row], lane] += lanes[row, lane]
    return sums
