"""Encrypted histograms on the lattice engine.

A precomputed hint, as in Henzinger et al., "SimplePIR" (2023), leaves only plain additions to be
done for each row. The composition is unpublished and unaudited, and `docs/lattice.md` argues its
security.

A is a public matrix: the rotations of one uniform polynomial for each stretch of rows, which is as
long as the polynomial.

0. Once, a holder works out the hint H = M^T A, and sends it encrypted under a key of its own.
1. For each vector v, which is zero outside its group, the asker draws a secret s, and sends c = A s
   + e + scale v. From the hint it makes Enc(H s + mask), and releases that too.
2. The holder decrypts, and returns M^T c - (H s + mask) + flood. The flood is large uniform noise.
   Without it the asker would read M^T e, which tells of M since it knows e.
3. The asker adds the mask, and rounds off what is below the scale.

Assumes. Both follow these steps, and Ring-LWE is hard.

Who learns what. The asker: the sums. A holder: how many groups there are, but not their rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hanse.core import workers
from hanse.core.arrays import Array, Integers, Words
from hanse.crypto import stream
from hanse.crypto.lattices import lattice
from hanse.crypto.lattices.lattice import PublicKey, Released, Scheme, SecretKey, Seeded
from hanse.crypto.lattices.polynomials import Ring, centred, compiled, mirrored, reduced
from hanse.net.channel import Channel, broadcast
from hanse.net.wire import Large, Message
from hanse.protocols.product import LATTICE_ROWS, check_integers, histogram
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

_TILE_BINS, _TILE_WIDTH = 64, 128
"""A *tile* of the hint, with this many bins and coefficients, fills one polynomial of the outer
ring. A *band* is all the tiles of the same bins."""
_MOST_GROUPS = 2**12
_PRIMES = 4  # Either inner ring has this many primes.
_WORDS = LANES * _PRIMES  # One row's hidden values take this many words.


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

    @property
    def tiles(self) -> int:
        """How many polynomials of the outer ring a band of the hint takes."""
        return self.inner.size // _TILE_WIDTH


RINGS = (
    Rings(lattice.INNER, lattice.OUTER, 950_000),
    Rings(lattice.WIDE_INNER, lattice.WIDE_OUTER, LATTICE_ROWS),
)


def rings_for(rows: int) -> Rings:
    """Return the smallest rings that take this many rows."""
    if rows > LATTICE_ROWS:
        raise ValueError(f"the lattice engine takes up to {LATTICE_ROWS:,} rows")
    return next(rings for rings in RINGS if rows <= rings.most_rows)


class PublicMatrix(Message, frozen=True):
    """The seed of A."""

    seed: bytes


class HintKey(Message, frozen=True):
    """The public key under which a holder encrypts its hint."""

    zero: Seeded


class Hint(Large, frozen=True):
    """Step 0: one band of the encrypted hint."""

    band: Seeded


class Question(Message, frozen=True):
    """The number of groups that follow, and the columns to sum them over."""

    groups: int
    columns: Words


class HiddenValues(Large, frozen=True):
    """Step 1: c, as rows x lanes x primes."""

    words: Words


class MaskedHint(Large, frozen=True):
    """Step 1: Enc(H s + mask)."""

    product: Released


class FloodedSums(Large, frozen=True):
    """Step 2: the holder's reply, as lanes x primes x bins."""

    words: Words


class Asker:
    """The lattice engine's `histogram.Asker`. Making one receives every holder's hint."""

    def __init__(
        self, holders: Mapping[str, Channel], widths: Mapping[str, Integers], rows: int
    ) -> None:
        self._holders = holders
        self._widths = widths
        self._rows = rows
        self._values = np.zeros((rows, LANES), np.int64)
        seed = stream.new_seed()
        broadcast(holders.values(), PublicMatrix(seed))
        self._rings = rings = rings_for(rows)
        self._public = _public_matrix(rings.inner, seed, rows)[:, None]
        self._keys = {}
        self._hints = {}
        for name, holder in holders.items():
            with holder.blamed():
                self._keys[name] = PublicKey(rings.outer, holder.receive(HintKey).zero)
                self._hints[name] = [
                    holder.receive(Hint)
                    .band.expanded(rings.outer, rings.tiles)
                    .swapaxes(0, 1)
                    .copy()
                    for _ in range(0, widths[name].sum(), _TILE_BINS)
                ]

    def share(self, rows: Integers, values: Integers) -> None:
        """Keep the values. Nothing is sent yet, as each group is hidden afresh among all rows."""
        check_integers(values, VALUE_BITS, LATTICE_ROWS)
        self._values[rows] = values

    def ask(
        self, groups: Sequence[Integers], columns: Mapping[str, Integers]
    ) -> dict[str, Integers]:
        bins = {name: _bins_of(self._widths[name], columns[name]) for name in self._holders}
        for name, holder in self._holders.items():
            holder.send(Question(len(groups), columns[name].astype(np.uint32)))
        sums: dict[str, list[Integers]] = {name: [] for name in self._holders}
        # Sending one group ahead keeps both ends busy, with at most two groups in memory.
        sent = (self._send_group(group, bins) for group in groups)
        masks = next(sent, None)
        while masks is not None:
            following = next(sent, None)
            for name, holder in self._holders.items():
                sums[name].append(_unmasked(self._rings, holder, masks[name]))
            masks = following
        return {name: np.array(each, np.int64) for name, each in sums.items()}

    def _send_group(self, group: Integers, bins: Mapping[str, Integers]) -> dict[str, Array]:
        """Run step 1 for one group. Return the masks of the bins that each holder is asked
        about."""
        inner = self._rings.inner
        outer = self._rings.outer
        tiles = self._rings.tiles
        secrets = lattice.ternary(LANES, inner.size)
        values = np.zeros_like(self._values)
        values[group] = self._values[group]
        hiding = inner.restore(inner.products(self._public, inner.of(secrets[:, None])))
        scale = inner.residues(np.array([self._rings.scale], object))[:, 0]
        words = _hide(hiding, lattice.noise(*values.shape), values, scale, inner.primes)
        broadcast(self._holders.values(), HiddenValues(words.ravel()))

        pieces = np.zeros((LANES, tiles, outer.size), np.int64)
        pieces[..., :_TILE_WIDTH] = secrets.reshape(LANES, tiles, _TILE_WIDTH)
        factors = mirrored(outer.ring.of(pieces))
        masks = {}
        for name, holder in self._holders.items():
            bands, places = _bands_of(bins[name])
            products = np.empty((LANES, len(bands), 2, *outer.ring.shape), np.uint32)
            for index, band in enumerate(bands):
                product = outer.ring.products(self._hints[name][band], factors)
                products[:, index] = product.swapaxes(0, 1)
            released, drawn = self._keys[name].release(
                products.reshape(-1, 2, *outer.ring.shape), _TILE_WIDTH
            )
            holder.send(MaskedHint(released))
            masks[name] = drawn.reshape(LANES, len(bands) * _TILE_BINS)[:, places]
        return masks


def _unmasked(rings: Rings, holder: Channel, masks: Array) -> Integers:
    """Run step 3: receive a holder's reply, and return its sums as bins x lanes."""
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
        self._key = SecretKey(rings.outer)
        seed = asker.receive(PublicMatrix).seed
        asker.require(len(seed) == stream.SEED_BYTES, "its seed is malformed")
        asker.send(HintKey(self._key.public))
        for band in _hint(rings.inner, matrix, _public_matrix(rings.inner, seed, rows)):
            asker.check()
            tiles = band.reshape(_TILE_BINS, -1, rings.tiles, _TILE_WIDTH).transpose(2, 1, 0, 3)
            asker.send(Hint(self._key.encrypt(tiles.reshape(rings.tiles, -1, rings.outer.size))))

    def accept(self) -> None:
        """Do nothing, since the values come with each question."""

    def answer(self, noise: Noise = no_noise) -> None:
        asker = self._asker
        matrix = self._matrix
        inner = self._rings.inner
        question = asker.receive(Question)
        rows = matrix.bins.shape[1]
        asker.require(
            0 <= question.groups <= min(rows, _MOST_GROUPS), "it asked about too many groups"
        )
        columns = histogram.checked_columns(asker, matrix, question.columns)
        bands, places = _bands_of(_bins_of(matrix.widths, columns))
        starts = np.cumsum([0, *matrix.widths[columns]])
        for added in noise((question.groups, len(places), LANES)):
            words = asker.receive(HiddenValues).words
            asker.require(len(words) == rows * _WORDS, "its values do not fit the rows")
            sums = _add(matrix.bins, columns.astype(np.int64), starts, words.reshape(rows, _WORDS))
            with asker.blamed():
                masked = asker.receive(MaskedHint).product
                hint = self._key.decrypt(masked, LANES * len(bands), _TILE_WIDTH)
            reply = inner.integers(sums.T.reshape(LANES, len(inner.primes), len(places)))
            reply -= hint.reshape(LANES, len(bands) * _TILE_BINS)[:, places]
            reply += self._rings.scale * added.T.astype(object)
            reply += lattice.flood(FLOOD_BITS, *reply.shape)
            asker.send(FloodedSums(inner.residues(reply)))


def _public_matrix(inner: Ring, seed: bytes, rows: int) -> Words:
    return lattice.uniform(inner, seed, -(-rows // inner.size))


def _hint(inner: Ring, matrix: Indicators, public: Words) -> Iterator[Words]:
    """Compute the hint a band at a time. With m a bin's indicator, its row of H is m(x) a(1/x)."""
    factors = mirrored(public)[None]
    rows = matrix.bins.shape[1]
    every_bin = [(column, at) for column, width in enumerate(matrix.widths) for at in range(width)]
    indicator = np.zeros((len(public), 1, inner.size), bool)
    polynomials = np.empty_like(public)
    for some in workers.pieces(every_bin, _TILE_BINS):
        band = np.zeros((_TILE_BINS, *inner.shape), np.uint32)
        for place, (column, at) in enumerate(some):
            np.equal(matrix.bins[column], at, out=indicator.reshape(-1)[:rows])
            polynomials[:] = indicator
            band[place] = inner.products(inner.transform(polynomials)[None], factors)
        yield inner.restore(band)


def _bins_of(widths: Integers, columns: Array) -> Integers:
    """Return the indices, among all bins, of those that belong to these columns."""
    return np.flatnonzero(np.repeat(np.isin(np.arange(len(widths)), columns), widths))


def _bands_of(bins: Integers) -> tuple[Integers, Integers]:
    """Return the hint's bands that hold these bins, and each bin's index within those bands."""
    bands, which = np.unique(bins // _TILE_BINS, return_inverse=True)
    return bands, which * _TILE_BINS + bins % _TILE_BINS


@compiled
def _hide(hiding: Words, noise: Integers, values: Integers, scale: Words, primes: Words) -> Words:
    """Return A s + e + scale v, with the residues of each row side by side."""
    size = hiding.shape[-1]
    words = np.empty((len(values), LANES, len(primes)), np.uint32)
    for row in range(len(values)):
        block, at = divmod(row, size)
        for lane in range(LANES):
            for index in range(len(primes)):
                shown = noise[row, lane] + values[row, lane] * scale[index]
                words[row, lane, index] = reduced(
                    hiding[block, lane, index, at] + shown, primes[index]
                )
    return words


@compiled
def _add(bins: Array, columns: Integers, starts: Integers, words: Words) -> Integers:
    """Return M^T c. The 64-bit sums cannot overflow, so they are not reduced."""
    sums = np.zeros((starts[-1], _WORDS), np.int64)
    for row in range(len(words)):
        for index in range(len(columns)):
            at = starts[index] + bins[columns[index], row]
            for word in range(_WORDS):
                sums[at, word] += words[row, word]
    return sums
