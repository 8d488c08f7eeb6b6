"""The keys of a swarm. Each peer trains as the member of a horizontal job does."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import msgspec

from hanse.aggregation.protections import MIN_ROWS, Clear, Range
from hanse.core.errors import InputError, listing
from hanse.core.settings import Choice, Count, Positive, Settings
from hanse.data.sheet import Reading
from hanse.jobs.horizontal import settings as horizontal
from hanse.jobs.horizontal.settings import Horizontal, Privacy, Training
from hanse.jobs.swarm.graph import Graph, Layout, Random
from hanse.kind import Job, Party
from hanse.models.boosting import Portion
from hanse.models.catalogue import Classic, Linear
from hanse.net.settings import Contact
from hanse.preparation.settings import Data
from hanse.tasks import LABELLED
from hanse.training.parts.defences import Defence
from hanse.training.parts.strategies import FedBuff, Scaffold, Strategy

FEWEST_PEERS, MOST_PEERS = 2, 100


class Kill(Settings, frozen=True):
    fraction: Portion = 0.25
    round: Count = 2
    back: Count | None = None

    def __post_init__(self) -> None:
        if self.back and self.back <= self.round:
            raise InputError("simulate.kill.back must come after simulate.kill.round.")


class Simulate(horizontal.Simulate, frozen=True):
    kill: Kill | None = None


class Masked(Choice, frozen=True, tag="masked"):
    min_parties: Annotated[int, msgspec.Meta(ge=2)] | None = None
    min_rows: Count = MIN_ROWS
    range: Range = 16.0


class Choosing(Settings, frozen=True):
    validation_fraction: Annotated[float, msgspec.Meta(gt=0, le=0.5)] = 0.1
    tolerance: Positive = 0.5


class Swarm(Job, frozen=True, tag="swarm"):
    data: Data = msgspec.field(default_factory=Data)
    parties: dict[str, Party] = {}
    simulate: Simulate = Simulate()
    graph: Layout = Random()
    model: Classic = Linear()
    training: Training = Training()
    strategy: Strategy | None = None
    protection: Masked | Clear = Masked()
    privacy: Privacy | None = None
    choice: Choosing | None = None
    defence: Defence | None = None

    def __post_init__(self) -> None:
        if refusal := next(self._unsound(), None):
            raise InputError(refusal)
        self.at_a_peer()
        if self.parties:
            self.graph_of(self.parties)

    def _unsound(self) -> Iterator[str]:
        if self.data.task not in LABELLED:
            yield f'data.task {self.data.task!r} needs kind = "horizontal".'
        if (self.choice or self.defence) and isinstance(self.protection, Masked):
            yield (
                f"[{'choice' if self.choice else 'defence'}] needs each neighbour's model in the "
                'clear, so the job must say so. Set protection.kind = "none".'
            )
        if self.privacy and (
            self.privacy.unit != "row" or self.privacy.noise not in (None, "local")
        ):
            yield "Each peer adds its own noise, for rows. Remove privacy.unit and noise."
        training = self.training
        central = {
            "training.parties_per_round": training.parties_per_round,
            "training.spare_parties": training.spare_parties,
            "training.quorum": training.quorum,
            "training.tolerance": training.tolerance,
            "model.start": self.model.start,
            "simulate.slow": self.simulate.slow,
            f"strategy.kind {self.strategy and self.strategy.kind!r}": isinstance(
                self.strategy, Scaffold | FedBuff
            ),
        }
        yield from (f"{key} needs a coordinator. Remove it." for key in central if central[key])

    def at_a_peer(self) -> Horizontal:
        shared = "seed", "data", "parties", "simulate", "model", "training", "strategy", "privacy"
        keys = {key: getattr(self, key) for key in shared}
        clear = Clear(min_rows=self.protection.min_rows)
        return Horizontal(**keys, defence=self.defence, protection=clear)

    def graph_of(self, names: Sequence[str] | dict[str, Party]) -> Graph:
        if not FEWEST_PEERS <= len(names) <= MOST_PEERS:
            raise InputError(
                f"A swarm takes {FEWEST_PEERS} to {MOST_PEERS} peers, not {len(names):,}."
            )
        return Graph.of(self.graph, names, self.seed)

    def contacts(self) -> dict[str, Contact]:
        return dict(sorted(self.parties.items()))

    def mesh(self, parties: Sequence[str]) -> list[tuple[str, str]]:
        return list(self.graph_of(parties).edges)

    def masks(self, graph: Graph, peer: str) -> int:
        """The fewest in a masked sum for that peer, or 0 if it gets the models in the clear."""
        return self.fewest_in_a_sum if len(graph.neighbours[peer]) >= self.fewest_in_a_sum else 0

    @property
    def fewest_in_a_sum(self) -> int:
        """Of a peer's neighbours. With the peer itself, the default makes three parties."""
        return (self.protection.min_parties or 2) if isinstance(self.protection, Masked) else 0

    def check_hidden(self, graph: Graph) -> None:
        """Refuse a peer with one neighbour, unless the job asks for that. A stored job may."""
        lonely = [peer for peer in graph.peers if not self.masks(graph, peer)]
        if lonely and isinstance(self.protection, Masked) and not self.protection.min_parties:
            raise InputError(
                f"With one neighbour, {listing(lonely)} would get that neighbour's model in the "
                "clear. Give every peer two or more, or accept that with "
                "protection.min_parties = 2."
            )

    @property
    def protected_by(self) -> str:
        return self.protection.kind

    def reading(self) -> Reading:
        return self.at_a_peer().reading()


def may_change(key: str, before: Any, after: Any) -> bool:
    return key == "protection.range" or (key == "training.rounds" and after > before)
