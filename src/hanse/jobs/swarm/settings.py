"""The keys of a swarm."""

from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, Any

import msgspec

from hanse.aggregation.protections import Clear
from hanse.aggregation.protections.base import MIN_ROWS, Range
from hanse.core.errors import InputError, listing
from hanse.core.settings import Choice, Count, Positive, Settings
from hanse.jobs.same_columns.settings import JointTraining
from hanse.jobs.swarm.graph import Graph, Layout, Random
from hanse.models.boosting import Portion
from hanse.models.catalogue import Classic, Linear
from hanse.net.settings import Contact
from hanse.simulation.settings import Simulate
from hanse.training.parts.strategies import FedBuff, Scaffold

FEWEST_PEERS = 2
MOST_PEERS = 100
"""Each peer stores every other's claims, and after a failure they are gossiped to all."""


class Kill(Settings, frozen=True):
    """`simulate.kill`: a fraction of the peers die in one round, and may come back in another."""

    fraction: Portion = 0.25
    round: Count = 2
    back: Count | None = None

    def __post_init__(self) -> None:
        if self.back and self.back <= self.round:
            raise InputError("simulate.kill.back must come after simulate.kill.round.")


class SimulateSwarm(Simulate, frozen=True):
    """A swarm's `[simulate]` can also kill peers."""

    kill: Kill | None = None


class MaskedAveraging(Choice, frozen=True, tag="masked"):
    """A peer gets its neighbours' models only as one sum."""

    min_parties: Annotated[int, msgspec.Meta(ge=2)] | None = None
    min_rows: Count = MIN_ROWS
    range: Range = 16.0


class Choosing(Settings, frozen=True):
    """`[choice]`: a peer takes only the models that do well on rows which it holds out."""

    validation_fraction: Annotated[float, msgspec.Meta(gt=0, le=0.5)] = 0.1
    tolerance: Positive = 0.5


class Swarm(JointTraining, frozen=True, tag="swarm"):
    """This is a decentralised job, in which each peer averages models with its neighbours."""

    simulate: SimulateSwarm = SimulateSwarm()
    model: Classic = Linear()
    graph: Layout = Random()
    protection: MaskedAveraging | Clear = MaskedAveraging()
    choice: Choosing | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.parties:
            self.graph_of(self.parties)

    def refusals(self) -> Iterator[str]:
        if not self.task.has_label:
            yield f'data.task {self.data.task!r} needs kind = "horizontal".'
        if (self.choice or self.defence) and self.is_masked:
            yield (
                f"[{'choice' if self.choice else 'defence'}] needs each neighbour's model in the "
                'clear, so the job must say so. Set protection.kind = "none".'
            )
        privacy = self.privacy
        if privacy and (privacy.unit != "row" or privacy.noise not in (None, "local")):
            yield "Each peer adds its own noise, for rows. Remove privacy.unit and noise."
        for key in self._keys_for_a_coordinator():
            yield f"{key} needs a coordinator. Remove it."
        yield from super().refusals()

    def _keys_for_a_coordinator(self) -> Iterator[str]:
        for key in ("parties_per_round", "spare_parties", "quorum", "tolerance"):
            if getattr(self.training, key):
                yield f"training.{key}"
        if self.model.start:
            yield "model.start"
        if self.simulate.slow:
            yield "simulate.slow"
        if self.simulate.coordinator:
            yield "simulate.coordinator"
        if isinstance(self.strategy, Scaffold | FedBuff):
            yield f"strategy.kind {self.strategy.kind!r}"

    def graph_of(self, names: Collection[str]) -> Graph:
        """Give the graph of these peers, and refuse too few or too many."""
        if not FEWEST_PEERS <= len(names) <= MOST_PEERS:
            raise InputError(
                f"A swarm takes {FEWEST_PEERS} to {MOST_PEERS} peers, not {len(names):,}."
            )
        return Graph.of(self.graph, names, self.seed)

    def contacts(self) -> dict[str, Contact]:
        return dict(sorted(self.parties.items()))

    def mesh(self, parties: Sequence[str]) -> list[tuple[str, str]]:
        return list(self.graph_of(parties).edges)

    def fewest_masked(self, graph: Graph, peer: str) -> int:
        """Give the fewest models in this peer's sum, or 0 if it gets them in the clear."""
        return self.fewest_in_a_sum if len(graph.neighbours[peer]) >= self.fewest_in_a_sum else 0

    @property
    def fewest_in_a_sum(self) -> int:
        """The fewest neighbours in a masked sum, or 0 without masks.

        The default of two makes three parties, with the peer that gets the sum.
        """
        if isinstance(self.protection, MaskedAveraging):
            return self.protection.min_parties or 2
        return 0

    def check_hidden(self, graph: Graph) -> None:
        """Refuse a peer with one neighbour, unless the job sets `protection.min_parties`.

        This is not among the `refusals`, since the stored job of an earlier run must still open.
        """
        if not isinstance(self.protection, MaskedAveraging) or self.protection.min_parties:
            return
        if lonely := [peer for peer in graph.peers if not self.fewest_masked(graph, peer)]:
            raise InputError(
                f"With one neighbour, {listing(lonely)} would get that neighbour's model in the "
                "clear. Give every peer two or more, or accept that with "
                "protection.min_parties = 2."
            )

    @property
    def is_masked(self) -> bool:
        return isinstance(self.protection, MaskedAveraging)

    @property
    def protected_by(self) -> str:
        return self.protection.kind

    @property
    def min_rows(self) -> int:
        return self.protection.min_rows


def may_change(key: str, before: Any, after: Any) -> bool:
    """Say whether a resumed run may change that key from the one value to the other."""
    return key == "protection.range" or (key == "training.rounds" and after > before)
