"""Applying a vertical model to rows that have been lined up, from both sides."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Self

import numpy as np

from hanse.core import storage
from hanse.core.arrays import Array, Doubles, Integers
from hanse.data import sources
from hanse.data.rows import Rows
from hanse.jobs.vertical import tables
from hanse.jobs.vertical.algorithms import fallback
from hanse.jobs.vertical.algorithms.regression import terms
from hanse.jobs.vertical.algorithms.trees import routing
from hanse.jobs.vertical.algorithms.trees.splits import LocalColumns
from hanse.jobs.vertical.bins import Feature
from hanse.jobs.vertical.shares import Share
from hanse.kind import Emit, Table
from hanse.net.channel import Channel
from hanse.training import answers


def load(models: Mapping[str, Path]) -> dict[str, tuple[Share, Path]]:
    """By party."""
    read = ((storage.read_tensors(path, Share)[0], path) for path in models.values())
    return {share.party: (share, path) for share, path in read}


def read(share: Share, source: sources.Source) -> Rows:
    needs = [share.reading.id or "", *(column.name for column in share.schema.columns)]
    return sources.read(source, replace(share.reading, needs=needs), share.party)[0]


def ask(
    share: Share,
    rows: Rows,
    holders: Mapping[str, Channel],
    known: Mapping[str, Integers],
    emit: Emit,
    remarks: Mapping[str, Array],
) -> Table:
    """The label holder's side. `known` has the rows that each of `holders` is ready for, in its
    order. Any others go without that party."""
    values, features = _values(share, rows), _features(share)
    places = {name: np.full(len(rows), -1) for name in share.feature_holders}
    remarks = answers.unseen(share.schema, rows) | dict(remarks)
    for name, holder in holders.items():
        places[name][known[name]] = np.arange(len(known[name]))
        remarks[f"unseen category at {name}"] = unseen = np.zeros(len(rows), bool)
        (unseen[known[name]],) = routing.receive_sides(holder, [known[name]])

    margins = np.tile(share.start, (len(rows), 1))
    if share.terms is None:
        own = LocalColumns(features, values, share.rules)
        routing.add_outputs(share.trees, margins, own, holders, places)
    else:
        margins += terms.scores(share.terms, values, share.outputs)
        for name, holder in holders.items():
            theirs = terms.receive_scores(holder, len(known[name]), share.outputs)
            margins[known[name]] += theirs @ share.slopes if share.slopes else theirs
    drawn_on = np.array(list(places.values())).T >= 0
    if (lacking := ~drawn_on.all(axis=1)).any():
        margins[lacking] = fallback.margins(
            share, features, values[:, lacking], margins[lacking], drawn_on[lacking]
        )

    more = {"points": share.points.of(margins[:, 0])} if share.points else {}
    names = np.array(share.feature_holders)
    more["parties"] = np.array([" ".join([share.party, *names[some]]) for some in drawn_on], object)
    named = {share.reading.id or "id": np.asarray(rows.ids)}
    return answers.table(share.schema, margins, named, remarks, share.protection, emit, more)


@dataclass(frozen=True)
class FeatureRows:
    """A feature holder's rows, as its share takes them."""

    share: Share
    values: Doubles
    unseen: Array

    @classmethod
    def of(cls, share: Share, rows: Rows) -> Self:
        unseen = reduce(or_, answers.unseen(share.schema, rows).values(), np.zeros(len(rows), bool))
        return cls(share, _values(share, rows), unseen)

    def assist(self, label_holder: Channel, asked: Integers) -> None:
        share, values = self.share, self.values[:, asked]
        label_holder.send(routing.Sides.of([self.unseen[asked]]))
        if share.terms is None:
            routing.answer(label_holder, LocalColumns(_features(share), values, share.rules))
        else:
            exact = terms.scores(share.terms, values, share.outputs)
            label_holder.send(terms.PartialScores(terms.rounded(exact, share.resolution)))


def _values(share: Share, rows: Rows) -> Doubles:
    own = share.schema.columns
    return tables.encoded(own, share.encodings, tables.values_of(own, rows))


def _features(share: Share) -> list[Feature]:
    return tables.as_encoded(share.schema.columns, share.encodings)
