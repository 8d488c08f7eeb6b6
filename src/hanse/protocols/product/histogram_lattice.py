"""Encrypted histograms on the lattice engine, whose sums are opened to the asker.

Steps 0 to 2 are those of `hints`, with a vector v that is zero outside its group. Then:

3. The holder returns its result plus a flood, which is large uniform noise. Without it the asker
   would read M^T e, which tells of M since it knows e.
4. The asker adds the mask, and rounds off what is below the scale.

Assumes. Both follow these steps, and Ring-LWE is hard.

Who learns what. The asker: the sums. A holder: how many groups there are, but not their rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hanse.core.arrays import Array, Integers, Words
from hanse.crypto import stream
from hanse.crypto.lattices import lattice
from hanse.crypto.lattices.lattice import Scheme
from hanse.crypto.lattices.polynomials import Ring, centred
from hanse.net.channel import Channel, broadcast
from hanse.net.wire import Large, Message
from hanse.protocols.product import LATTICE_ROWS, check_integers, hints, histogram
from hanse.protocols.product.hints import HiddenValues, Hint, HintKey, MaskedHint, PublicMatrix
from hanse.protocols.product.histogram import (
    LANES,
    NOISE_ROWS,
    VALUE_BITS,
    Indicators,
    Noise,
    no_noise,
)

FLOOD_BITS = 56
"""The flood lies within 2^FLOOD_BITS of zero, which is just under half the smallest scale."""

_MOST_GROUPS = 2**12


@dataclass(frozen=True)
class Rings:
    """A pair of rings that take up to `most_rows` rows, and still leave room for the flood."""

    inner: Ring
    outer: Scheme
    most_rows: int

    @property
    def scale(self) -> int:
        """The largest factor for v at which no sum, with its noise, wraps round."""
        return self.inner.modulus // (2 * (self.most_rows + NOISE_ROWS << VALUE_BITS) + 1)


RINGS = (
    Rings(lattice.INNER, lattice.OUTER, 950_000),
    Rings(lattice.WIDE_INNER, lattice.WIDE_OUTER, LATTICE_ROWS),
)


def rings_for(rows: int) -> Rings:
    """Return the smallest rings that take this many rows."""
    if rows > LATTICE_ROWS:
        raise ValueError(f"the lattice engine takes up to {LATTICE_ROWS:,} rows")
    return next(rings for rings in RINGS if rows <= rings.most_rows)


class Question(Message, frozen=True):
    """The number of groups that follow, and the columns to sum them over."""

    groups: int
    columns: Words


class FloodedSums(Large, frozen=True):
    """Step 3: the holder's reply, as lanes x primes x bins."""

    words: Words


class Asker:
    """The lattice engine's `histogram.Asker`. Making one receives every holder's hint."""

    def __init__(
        self, holders: Mapping[str, Channel], widths: Mapping[str, Integers], rows: int
    ) -> None:
        self._holders = holders
        self._values = np.zeros((rows, LANES), np.int64)
        seed = stream.new_seed()
        broadcast(holders.values(), PublicMatrix(seed))
        self._rings = rings = rings_for(rows)
        self._setting = hints.Setting.of(rings.inner, rings.outer, rows, seed)
        self._hints = {}
        for name, holder in holders.items():
            with holder.blamed():
                hint = hints.EncryptedHint(self._setting, widths[name], holder.receive(HintKey))
                for _ in range(hints.count_bands(widths[name])):
                    hint.add(holder.receive(Hint))
            self._hints[name] = hint

    def share(self, rows: Integers, values: Integers) -> None:
        """Keep the values. Nothing is sent yet, as each group is hidden afresh among all rows."""
        check_integers(values, VALUE_BITS, LATTICE_ROWS)
        self._values[rows] = values

    def ask(
        self, groups: Sequence[Integers], columns: Mapping[str, Integers]
    ) -> dict[str, Integers]:
        for name, holder in self._holders.items():
            holder.send(Question(len(groups), columns[name].astype(np.uint32)))
        sums: dict[str, list[Integers]] = {name: [] for name in self._holders}
        # Sending one group ahead keeps both ends busy, with at most two groups in memory.
        sent = (self._send_group(group, columns) for group in groups)
        masks = next(sent, None)
        while masks is not None:
            following = next(sent, None)
            for name, holder in self._holders.items():
                sums[name].append(_unmasked(self._rings, holder, masks[name]))
            masks = following
        return {name: np.array(each, np.int64) for name, each in sums.items()}

    def _send_group(self, group: Integers, columns: Mapping[str, Integers]) -> dict[str, Array]:
        """Run step 1 for one group. Return the masks of the bins that each holder is asked
        about."""
        inner = self._rings.inner
        values = np.zeros_like(self._values)
        values[group] = self._values[group]
        secret = hints.Secret(self._setting)
        scaled = inner.times(inner.residues(values.T), self._rings.scale)
        broadcast(self._holders.values(), secret.hide(scaled))
        masks = {}
        for name, holder in self._holders.items():
            masked, masks[name] = self._hints[name].times(secret, columns[name])
            holder.send(masked)
        return masks


def _unmasked(rings: Rings, holder: Channel, masks: Array) -> Integers:
    """Run step 4: receive a holder's reply, and return its sums as bins x lanes."""
    inner = rings.inner
    scale = rings.scale
    with holder.blamed():
        words = holder.receive(FloodedSums).words
        reply = lattice.checked(inner, words, LANES, len(inner.primes), masks.shape[1])
    scaled = centred(inner.integers(reply) + masks, inner.modulus)
    return np.array((scaled + scale // 2) // scale, np.int64).T


class Answerer:
    """The lattice engine's `histogram.Answerer`. Making one computes and sends the hint."""

    def __init__(self, asker: Channel, matrix: Indicators) -> None:
        self._asker = asker
        self._matrix = matrix
        rows = matrix.bins.shape[1]
        self._rings = rings = rings_for(rows)
        setting = hints.Setting.of(rings.inner, rings.outer, rows, asker.receive(PublicMatrix).seed)
        self._holder = hints.Holder(setting, matrix)
        asker.send(self._holder.key)
        for band in self._holder.hint():
            asker.check()
            asker.send(band)

    def accept(self) -> None:
        """Do nothing, since the values come with each question."""

    def answer(self, noise: Noise = no_noise) -> None:
        asker = self._asker
        matrix = self._matrix
        question = asker.receive(Question)
        most_groups = min(matrix.bins.shape[1], _MOST_GROUPS)
        asker.require(0 <= question.groups <= most_groups, "it asked about too many groups")
        columns = histogram.checked_columns(asker, matrix, question.columns)
        for added in noise((question.groups, int(matrix.widths[columns].sum()), LANES)):
            hidden = asker.receive(HiddenValues)
            with asker.blamed():
                reply = self._holder.sums(hidden, asker.receive(MaskedHint), columns)
            reply += self._rings.scale * added.T.astype(object)
            reply += lattice.flood(FLOOD_BITS, *reply.shape)
            asker.send(FloodedSums(self._rings.inner.residues(reply)))
