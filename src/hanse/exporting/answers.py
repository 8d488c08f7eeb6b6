"""The part of a graph that turns a model's outputs into the columns that `hanse predict` prints."""

import numpy as np

from hanse.data.schema import Schema
from hanse.exporting.columns import Columns
from hanse.exporting.graph import OnnxGraph, Value


def add(graph: OnnxGraph, outputs: Value, schema: Schema, columns: Columns) -> None:
    """Declare the graph's outputs, given the model's as rows x outputs."""
    label = schema.label_spec
    if schema.task == "multiclass":
        _predict_class(graph, graph.apply("ArgMax", outputs, axis=1, keepdims=0), schema)
        meaning = "The probability of each of the file's classes."
        probabilities = graph.apply("Softmax", outputs, axis=1)
        graph.output("probabilities", probabilities, np.float64, meaning, [schema.outputs])
        return
    output = graph.apply("Squeeze", outputs, graph.constant([1], np.int64))
    match schema.task:
        case "binary":
            is_positive = graph.apply("Greater", output, graph.constant(0))
            _predict_class(graph, graph.cast(is_positive, np.int64), schema)
            meaning = f"The probability of {label.classes[-1]!r}."
            graph.output("probability", graph.apply("Sigmoid", output), np.float64, meaning)
        case "regression":
            scaled = graph.apply("Mul", output, graph.constant(label.deviation))
            value = graph.apply("Add", scaled, graph.constant(label.mean))
            graph.output("prediction", value, np.float64, "The expected value of the label.")
        case "count":
            expected = graph.apply("Exp", output)
            if schema.exposure:
                expected = graph.apply("Mul", expected, columns.numbers(schema.exposure))
            graph.output("prediction", expected, np.float64, "The expected count.")
        case "survival":
            graph.output("prediction", output, np.float64, "The logarithm of the relative hazard.")
        case _:
            raise AssertionError(f"No model that can be exported has the task {schema.task}.")


def _predict_class(graph: OnnxGraph, positions: Value, schema: Schema) -> None:
    classes = schema.label_spec.class_values()
    predicted = graph.apply("Gather", graph.constant(classes, classes.dtype), positions)
    graph.output("prediction", predicted, classes.dtype, "The likeliest class.")
