"""Boosted trees as ONNX, by its operator for an ensemble of trees."""

from collections import defaultdict
from typing import Any

import numpy as np
from onnx import numpy_helper

from hanse.core.arrays import Doubles
from hanse.data.schema import Category, Schema
from hanse.exporting.columns import Columns
from hanse.exporting.graph import ML, OnnxGraph, Value
from hanse.models.forest import Branch, Forest, Partition, Rule, Threshold

_BETWEEN_SIDES = 0.5  # The feature of a split of categories is zero or one.
_NODE_FIELDS = (
    "treeids",
    "nodeids",
    "modes",
    "featureids",
    "missing_value_tracks_true",
    "truenodeids",
    "falsenodeids",
)


def margins(graph: OnnxGraph, columns: Columns, schema: Schema, forest: Forest) -> Value:
    """Give the forest's outputs, as doubles."""
    features = _Features(schema)
    fields: dict[str, list[Any]] = defaultdict(list)
    thresholds, leaves = [], []
    for number, tree in enumerate(forest.trees):
        for index, node in enumerate(tree):
            if isinstance(node, Branch):
                threshold = _threshold(node.rule)
                feature, missing_left = features.place(node.rule), int(node.rule.missing_left)
                own = "BRANCH_LT", feature, missing_left, node.left, node.left + 1
            else:
                threshold = 0.0
                own = "LEAF", 0, 0, 0, 0
                leaves.append(node.value)
                fields["target_treeids"].append(number)
                fields["target_nodeids"].append(index)
                fields["target_ids"].append(number % len(forest.start))
            thresholds.append(threshold)
            for name, value in zip(_NODE_FIELDS, (number, index, *own), strict=True):
                fields[f"nodes_{name}"].append(value)
    sums = graph.apply(
        "TreeEnsembleRegressor",
        features.matrix(graph, columns),
        domain=ML,
        n_targets=len(forest.start),
        nodes_values_as_tensor=numpy_helper.from_array(np.array(thresholds, np.float64)),
        target_weights_as_tensor=numpy_helper.from_array(np.array(leaves, np.float64)),
        **fields,
    )
    return graph.apply("Add", graph.cast(sums, np.float64), graph.constant(forest.start))


def _threshold(rule: Rule) -> float:
    if isinstance(rule, Partition):
        return _BETWEEN_SIDES
    return np.inf if rule.below is None else rule.below


class _Features:
    """The numbers that the nodes compare with their thresholds.

    The operator cannot split a set of categories. So each such split has a feature of its own,
    which is zero for the rows that go left and one for the rest.
    """

    def __init__(self, schema: Schema) -> None:
        self._categories = {one.name: one for one in schema.columns if isinstance(one, Category)}
        self._numbers = [one.name for one in schema.columns if one.name not in self._categories]
        self._splits: dict[tuple[str, tuple[bool, ...]], int] = {}

    def place(self, rule: Rule) -> int:
        if isinstance(rule, Threshold):
            return self._numbers.index(rule.column)
        values = self._categories[rule.column].values
        positions = np.append(np.arange(len(values)), np.nan)
        key = rule.column, tuple(rule.goes_left(positions, values).tolist())
        return len(self._numbers) + self._splits.setdefault(key, len(self._splits))

    def matrix(self, graph: OnnxGraph, columns: Columns) -> Value:
        """Give rows x features. Every column is an input, whether or not a tree splits it."""
        parts = [graph.as_column(columns.numbers(name)) for name in self._numbers]
        positions = {name: columns.positions(one) for name, one in self._categories.items()}
        for name, goes_left in self._splits:
            sides: Doubles = 1.0 - np.array(goes_left)[:, None]
            parts.append(graph.apply("Gather", graph.constant(sides), positions[name]))
        if not parts:  # No tree has a split, but the operator needs a feature.
            parts = [graph.as_column(graph.cast(one, np.float64)) for one in positions.values()]
        return graph.apply("Concat", *parts, axis=1)
