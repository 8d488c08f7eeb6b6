"""Silent oblivious transfer: random transfers for about a bit and a half of traffic each.

Source. Yang, Weng, Lan, Zhang and Wang, "Ferret: Fast Extension for Correlated OT with Small
Communication" (2020), in its semi-honest form with regular noise.

In a *correlated* transfer, the sender has a block q and one offset D for all transfers, and the
receiver has a random bit b and the block q ^ b D. One extension turns 143,942 of those into
2,396,160, and keeps enough of them for the next. IKNP makes the very first ones.

1. The sender grows a tree of seeds for each stretch of outputs. For each level it offers the sums
   of the two sides, by one earlier transfer. It also sends D ^ the XOR of the leaves.
2. So the receiver has the same leaves, but for one in each tree, where it has the leaf ^ D. Those
   are correlated transfers whose bits are sparse: the noise of LPN.
3. Both add the LPN encoding of their other earlier transfers, which makes the bits look random.
4. Hashing q and q ^ D gives the sender two independent pads, of which the receiver has pad b.

The lowest bit of D is 1 and that of every q is 0, so the receiver's block carries b with it. Trees
are grown a batch at a time, as their transfers are needed.

Assumes. Both follow these steps, and ask for the same numbers of transfers in the same order. LPN
with regular noise is hard, and AES under a public key acts as a random permutation.

Who learns what. The receiver: one random pad of each pair, and which it is. The sender: both pads.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from hanse.core.arrays import Array
from hanse.crypto import ggm, lpn, stream
from hanse.crypto.garbled_circuits import blocks
from hanse.crypto.garbled_circuits.blocks import Blocks, Permutation
from hanse.net.channel import Channel
from hanse.net.wire import Message
from hanse.protocols.mpc import oblivious
from hanse.protocols.mpc.oblivious import Longs

# These are `ferret_b11` in `tuning.h` of emp-ot, the authors' implementation. It chooses them for
# 128-bit security against the attacks on regular LPN that have been found since the paper.
SECRET_LENGTH = 2**17
TREES = 1170
DEPTH = 11

_KEPT = SECRET_LENGTH + TREES * DEPTH
"""An extension uses up so many transfers."""
_BATCH_TREES = 78
"""This is the smallest divisor of `TREES` whose batch is enough for the next extension."""
_BLOCKS_AT_ONCE = 2**13  # So many are hashed together, which keeps them in the processor's cache.
_LOWEST_BIT = np.uint64(1)


class PublicSeed(Message, frozen=True):
    """The sender draws the seed of the LPN matrix and of all public AES keys."""

    seed: stream.Seed


class TreeSums(Message, frozen=True):
    """Step 1, for a batch of trees: the padded sums of each level, and each tree's correction."""

    levels: Longs
    corrections: Longs


class _Extension(ABC):
    """This is what both ends do alike: steps 3 and 4, and keeping transfers for the next time."""

    def __init__(self, seed: bytes, first_transfers: Blocks) -> None:
        self._seed = seed
        self._keys = stream.Stream(stream.derive(seed, "keys"))
        self._kept = first_transfers
        self._next_tree = 0
        self._unused = first_transfers[:0]
        self._permutation = self._new_permutation()

    @abstractmethod
    def _sparse_transfers(self, earlier: Blocks, sides: ggm.Sides) -> Blocks:
        """Run steps 1 and 2 for a batch, with one earlier transfer for each level and tree."""

    def _taken(self, count: int, words: int) -> Iterator[tuple[slice, Blocks]]:
        """Yield correlated transfers in pieces, each with its place among the `count`."""
        done = 0
        while done < count:
            if not len(self._unused):
                self._unused = self._next_batch()
            size = min(count - done, max(_BLOCKS_AT_ONCE // words, 1))
            piece = self._unused[:size]
            self._unused = self._unused[size:]
            yield slice(done, done + len(piece)), piece
            done += len(piece)

    def _next_batch(self) -> Blocks:
        # A fresh key for each batch keeps one guess from being tried against all transfers at once.
        self._permutation = self._new_permutation()
        sides = self._new_permutation(), self._new_permutation()
        earlier = self._kept[SECRET_LENGTH + self._next_tree * DEPTH :][: _BATCH_TREES * DEPTH]
        batch = self._sparse_transfers(earlier, sides).reshape(-1, 2)
        matrix_seed = stream.derive(self._seed, f"matrix {self._next_tree}")
        lpn.add_encoding(batch, self._kept[:SECRET_LENGTH], matrix_seed)
        self._next_tree = (self._next_tree + _BATCH_TREES) % TREES
        if self._next_tree:
            return batch
        self._kept = batch[:_KEPT]
        return batch[_KEPT:]

    def _new_permutation(self) -> Permutation:
        return Permutation(self._keys.read(blocks.KEY_BYTES))

    def _hashed(self, transfers: Blocks, words: int) -> Longs:
        """Stretch each block x to a pad, whose j-th block is P(x ^ j) ^ x ^ j.

        That is correlation robust, by Guo, Katz, Wang and Yu (2020).
        """
        inputs = transfers
        if words > 2:
            inputs = np.repeat(transfers, -(-words // 2), axis=0).reshape(len(transfers), -1, 2)
            inputs[..., 1] ^= np.arange(inputs.shape[1], dtype=np.uint64)
        pads = self._permutation(inputs)
        pads ^= inputs
        return pads.reshape(len(transfers), -1)[:, :words]


class SilentSender(_Extension):
    """This end gets both pads of each transfer. Making one needs a `SilentReceiver`."""

    def __init__(self, receiver: Channel) -> None:
        self._receiver = receiver
        self._offset = blocks.random() | np.array([1, 0], np.uint64)
        # NumPy is quicker to XOR two flat arrays than to repeat a short one.
        self._offsets = np.tile(self._offset, (_BLOCKS_AT_ONCE, 1))
        seed = stream.new_seed()
        receiver.send(PublicSeed(seed))
        first = oblivious.Sender(receiver, self._offset).correlated(_KEPT)
        first[:, 0] &= ~_LOWEST_BIT
        super().__init__(seed, first)

    def pads(self, count: int, words: int = 1) -> tuple[Longs, Longs]:
        """Return pads 0 and pads 1 of the next transfers, each as transfers x 64-bit words."""
        pads_0, pads_1 = np.empty((2, count, words), np.uint64)
        for place, piece in self._taken(count, words):
            pads_0[place] = self._hashed(piece, words)
            pads_1[place] = self._hashed(piece ^ self._offsets[: len(piece)], words)
        return pads_0, pads_1

    def _sparse_transfers(self, earlier: Blocks, sides: ggm.Sides) -> Blocks:
        leaves, sums = ggm.grow(sides, blocks.random(_BATCH_TREES), DEPTH)
        leaves[..., 0] &= ~_LOWEST_BIT
        pads = np.stack([self._hashed(earlier, 2), self._hashed(earlier ^ self._offset, 2)], axis=1)
        corrections = np.bitwise_xor.reduce(leaves) ^ self._offset
        self._receiver.send(TreeSums(sums.reshape(pads.shape) ^ pads, corrections))
        return leaves


class SilentReceiver(_Extension):
    """This end gets one pad of each transfer. Making one needs a `SilentSender`."""

    def __init__(self, sender: Channel) -> None:
        self._sender = sender
        seed = sender.receive(PublicSeed).seed
        choices = stream.secret_words(_KEPT) & _LOWEST_BIT
        first = oblivious.Receiver(sender).correlated(choices)
        first[:, 0] = (first[:, 0] & ~_LOWEST_BIT) | choices
        super().__init__(seed, first)

    def pads(self, count: int, words: int = 1) -> tuple[Array, Longs]:
        """Return the random choices of the next transfers, and the pads that they have chosen."""
        choices = np.empty(count, bool)
        pads = np.empty((count, words), np.uint64)
        for place, piece in self._taken(count, words):
            choices[place] = piece[:, 0] & _LOWEST_BIT
            pads[place] = self._hashed(piece, words)
        return choices, pads

    def _sparse_transfers(self, earlier: Blocks, sides: ggm.Sides) -> Blocks:
        sent = self._sender.receive(TreeSums)
        fits = len(sent.levels) == 4 * len(earlier) and len(sent.corrections) == 2 * _BATCH_TREES
        self._sender.require(fits, "its trees of seeds have another size")
        known = (earlier[:, 0] & _LOWEST_BIT).astype(np.intp)
        sums = sent.levels.reshape(-1, 2, 2)[np.arange(len(known)), known]
        sums ^= self._hashed(earlier, 2)
        leaves, missing = ggm.regrow(sides, known.reshape(DEPTH, -1), sums.reshape(DEPTH, -1, 2))
        leaves[..., 0] &= ~_LOWEST_BIT
        filled = sent.corrections.reshape(-1, 2) ^ np.bitwise_xor.reduce(leaves)
        leaves[missing, np.arange(_BATCH_TREES)] = filled
        return leaves
