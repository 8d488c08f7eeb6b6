"""Puncturable trees of seeds (Goldreich, Goldwasser and Micali, 1986), many side by side.

A seed s has the children P(s) ^ s and Q(s) ^ s, where P and Q are AES under two public keys.
Whoever is given, at each level, the XOR of all children on one side can rebuild every leaf but one:
the leaf whose path always takes the other side.

Nodes are laid out as nodes x trees x 2 words. A level has all left children first, so the side
that a path takes at level i is bit i of its leaf's index.
"""

import numpy as np

from hanse.core.arrays import Array
from hanse.crypto.compiling import compiled
from hanse.crypto.garbled_circuits.blocks import Blocks, Permutation

Sides = tuple[Permutation, Permutation]
"""These are P and Q."""


def grow(sides: Sides, roots: Blocks, depth: int) -> tuple[Blocks, Blocks]:
    """Return all leaves, and the XOR of each side's children as levels x trees x sides."""
    nodes = roots[None]
    sums = np.empty((depth, len(roots), 2, 2), np.uint64)
    for level in range(depth):
        nodes, sums[level] = _children(sides, nodes)
    return nodes, sums


def regrow(sides: Sides, known: Array, sums: Blocks) -> tuple[Blocks, Array]:
    """Rebuild trees from the sums of the `known` sides, both given as levels x trees.

    Return the leaves, and the index of each tree's missing leaf, which is left at zero.
    """
    trees = np.arange(known.shape[1])
    missing = np.zeros_like(trees)
    nodes: Blocks = np.zeros((1, len(trees), 2), np.uint64)
    for level, side in enumerate(known.astype(np.intp)):
        nodes, found = _children(sides, nodes)
        # The missing node's children are wrong, and one of them is all that spoils its side's sum.
        nodes[missing | (side << level), trees] ^= found[trees, side] ^ sums[level]
        missing |= (1 - side) << level
    nodes[missing, trees] = 0
    return nodes, missing


def _children(sides: Sides, parents: Blocks) -> tuple[Blocks, Blocks]:
    rows = parents.reshape(len(parents), -1)
    room = np.empty(2 * rows.size + 2, np.uint64)  # The cipher wants one spare block.
    sums = np.zeros((2, *parents.shape[1:]), np.uint64)
    for side, permutation in enumerate(sides):
        permuted = permutation.into(rows, room[side * rows.size :])
        _feed_forward(rows, permuted, sums[side].reshape(-1))
    return room[:-2].reshape(-1, *parents.shape[1:]), sums.swapaxes(0, 1)


@compiled
def _feed_forward(parents: Blocks, children: Blocks, total: Blocks) -> None:
    """XOR each parent into its child, and each child into its tree's total."""
    for node in range(len(parents)):
        for word in range(len(total)):
            child = children[node, word] ^ parents[node, word]
            children[node, word] = child
            total[word] ^= child
