"""`[graph]`: who is whose neighbour, and how much of each other's model they take."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, compress
from typing import Annotated

import msgspec
import numpy as np

from hanse.core import seeds
from hanse.core.errors import InputError, listing, suggestion
from hanse.core.settings import Choice

Edge = tuple[str, str]

_RINGS_TRIED = 100  # As a rule of thumb, one of this many repeats few edges or none.


class Ring(Choice, frozen=True, tag="ring"):
    """Each peer's neighbours are the two whose names come before and after its own."""

    def edges_of(self, peers: Sequence[str], seed: int) -> Iterable[Edge]:
        return zip(peers, [*peers[1:], peers[0]], strict=True)


class Complete(Choice, frozen=True, tag="complete"):
    """Every peer is every other's neighbour."""

    def edges_of(self, peers: Sequence[str], seed: int) -> Iterable[Edge]:
        return combinations(peers, 2)


class Random(Choice, frozen=True, tag="random"):
    """The graph is a union of random rings, in which a peer has up to `degree` neighbours."""

    degree: Annotated[int, msgspec.Meta(ge=2, le=100, multiple_of=2)] = 4

    def edges_of(self, peers: Sequence[str], seed: int) -> Iterable[Edge]:
        """Join random rings. Each is the one of several tries that repeats the fewest edges."""
        if self.degree >= len(peers) - 1:
            return combinations(peers, 2)
        random = seeds.generator(seed, "graph")
        edges: set[Edge] = set()
        for _ in range(self.degree // 2):
            orders = (random.permutation(peers).tolist() for _ in range(_RINGS_TRIED))
            edges = max((edges | _sorted(Ring().edges_of(one, seed)) for one in orders), key=len)
        return edges


class Listed(Choice, frozen=True, tag="listed"):
    """The job lists the edges."""

    edges: list[Edge]

    def edges_of(self, peers: Sequence[str], seed: int) -> Iterable[Edge]:
        if strangers := sorted({name for edge in self.edges for name in edge}.difference(peers)):
            raise InputError(
                f"graph.edges names {strangers[0]!r}. {suggestion(strangers[0], peers)}"
            )
        return self.edges


Layout = Random | Ring | Complete | Listed


@dataclass(frozen=True)
class Graph:
    """This is the swarm's undirected graph, which every peer works out from the job."""

    peers: Sequence[str]
    edges: Sequence[Edge]
    _trees: dict[str, dict[str, str]] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, layout: Layout, names: Iterable[str], seed: int) -> "Graph":
        """Lay the peers out, and refuse a graph that is not connected."""
        peers = sorted(names)
        graph = cls(peers, sorted(_sorted(layout.edges_of(peers, seed))))
        is_unreachable = np.isinf(graph._distances()[0])
        if apart := list(compress(peers, is_unreachable)):
            raise InputError(
                f"The graph is not connected: no path leads from {peers[0]!r} to {listing(apart)}. "
                "Add to graph.edges."
            )
        return graph

    @cached_property
    def neighbours(self) -> dict[str, list[str]]:
        result: dict[str, list[str]] = {peer: [] for peer in self.peers}
        for one, other in self.edges:
            result[one].append(other)
            result[other].append(one)
        return result

    def weight(self, one: str, other: str) -> float:
        """Give the Metropolis-Hastings weight of an edge.

        It is the same both ways and a peer keeps the rest, so the average of all models stays as it
        is, whoever is away.
        """
        return 1 / (1 + max(len(self.neighbours[one]), len(self.neighbours[other])))

    def near(self, peer: str) -> list[str]:
        """Give the peers with which this one has a neighbour in common."""
        reached = {far for between in self.neighbours[peer] for far in self.neighbours[between]}
        return sorted(reached - {peer})

    def tree(self, root: str) -> dict[str, str]:
        """Give each other peer's parent in a tree of shortest paths from the root."""
        if root not in self._trees:
            self._trees[root] = self._search(root, set(self.peers))
        return self._trees[root]

    def tree_among(self, members: Sequence[str]) -> dict[str, str]:
        """Do as `tree` from the first of these peers, for those that it reaches through them."""
        return self._search(members[0], set(members))

    def _search(self, root: str, members: set[str]) -> dict[str, str]:
        parents, reached = {}, [root]
        left = members - {root}
        for peer in reached:  # The list grows as the search goes on.
            for other in self.neighbours[peer]:
                if other in left:
                    left.remove(other)
                    parents[other] = peer
                    reached.append(other)
        return parents

    @cached_property
    def diameter(self) -> int:
        return int(self._distances().max())

    @cached_property
    def hops(self) -> int:
        """The number of hops that gossip travels.

        It is enough to get round any one peer that is away, and as a rule round several. There is
        one hop to spare, in which a cheat may hand its claim to only some of its neighbours.
        """
        detours = (np.nan_to_num(self._distances(gone), posinf=0).max() for gone in self.peers)
        longest = max(2 * self.diameter, *map(int, detours))
        return min(longest + 1, len(self.peers) - 1)

    def _distances(self, gone: str | None = None) -> np.ndarray:
        """Give the number of hops between every two peers, leaving out the one that is `gone`."""
        from scipy.sparse.csgraph import shortest_path

        is_there = np.array([peer != gone for peer in self.peers])
        return np.asarray(shortest_path(self._links[np.ix_(is_there, is_there)], unweighted=True))

    @cached_property
    def _links(self) -> np.ndarray:
        return np.array([np.isin(self.peers, self.neighbours[one]) for one in self.peers])


def _sorted(edges: Iterable[Edge]) -> set[Edge]:
    return {(min(edge), max(edge)) for edge in edges if edge[0] != edge[1]}
