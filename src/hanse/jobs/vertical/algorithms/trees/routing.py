"""Walking trees whose splits lie with several parties, from both sides.

Level by level, for all trees at once, the label holder sends each feature holder its records with
the rows that have reached them. The holder answers left or right for those rows alone: answering
for every row would tell much more about its columns. So the round trips are the trees' depth.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hanse.core.arrays import Array, Doubles, Integers, Words
from hanse.jobs.vertical.algorithms.trees.splits import LocalColumns
from hanse.jobs.vertical.bins import Feature
from hanse.jobs.vertical.row_flags import RowFlags, receive_flags
from hanse.jobs.vertical.shares import LocalModel, Share
from hanse.models import trees
from hanse.models.trees import SplitNode, Tree
from hanse.net.channel import Channel
from hanse.net.wire import Large, Message
from hanse.protocols.product.histogram import RowSets


class Route(Large, frozen=True):
    records: Words
    rows: RowSets


class Routed(Message, frozen=True):
    pass


def add_outputs(
    forest: Sequence[Tree],
    margins: Doubles,
    own: LocalColumns,
    holders: Mapping[str, Channel],
    places: Mapping[str, Integers],
) -> None:
    """The label holder's side. `places` has each row's number at each holder, or else -1. One that
    is not among `holders` has no row."""

    def route(forks: Sequence[SplitNode], rows: Sequence[Integers]) -> list[Array]:
        sides, questions = dict[int, Array](), {}
        for name, holder in holders.items():
            theirs = [index for index, fork in enumerate(forks) if fork.party == name]
            known = [places[name][rows[index]] for index in theirs]
            asked = known if name in whole else [at[at >= 0] for at in known]
            records = np.array([forks[index].record for index in theirs], np.uint32)
            holder.send(Route(records, RowSets.of(asked)))
            questions[name] = theirs, known, asked
        for index, (fork, at) in enumerate(zip(forks, rows, strict=True)):
            if fork.party not in places:
                sides[index] = own.goes_left(fork.record, at)
            elif fork.party not in whole:
                sides[index] = np.full(len(at), np.nan)
        for name, (theirs, known, asked) in questions.items():
            answers = receive_flags(holders[name], asked)
            for index, at, answer in zip(theirs, known, answers, strict=True):
                if name in whole:
                    sides[index] = answer
                else:
                    sides[index][at >= 0] = answer
        return [sides[index] for index in range(len(forks))]

    whole = {name for name in holders if (places[name] >= 0).all()}
    trees.add_outputs(forest, margins, route)
    for holder in holders.values():
        holder.send(Routed())


def local_margins(
    model: LocalModel | Share, party: str, features: Sequence[Feature], values: Doubles
) -> Doubles:
    """Walk the trees with one party's columns. At any other party's split a row goes both ways."""
    columns = LocalColumns(features, values, model.rules)

    def goes_left(node: SplitNode, rows: Array) -> Array:
        return columns.goes_left(node.record, rows) if node.party == party else rows * np.nan

    margins = np.tile(model.start, (values.shape[1], 1))
    trees.add_outputs(model.trees, margins, lambda nodes, rows: list(map(goes_left, nodes, rows)))
    return margins


def answer(label_holder: Channel, own: LocalColumns) -> None:
    """A feature holder's side."""
    while isinstance(route := label_holder.receive_any(Route, Routed), Route):
        rows = route.rows.checked(label_holder, own.values.shape[1])
        sound = len(rows) == len(route.records) and (route.records < len(own.rules)).all()
        label_holder.require(sound, "it named a record that does not exist")
        label_holder.send(RowFlags.of(list(map(own.goes_left, route.records.tolist(), rows))))
