"""A short way to write an ONNX graph, node by node."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

PRODUCER = "hanse"
ML = "ai.onnx.ml"

# These versions date from 2022, so that runtimes of some age can load the file.
_OPERATOR_SETS = {"": 17, ML: 3}
_FILE_FORMAT = 8
_ROWS = "rows"

Value = str
"""ONNX refers to each tensor of a graph by a name."""


class OnnxGraph:
    """A graph whose inputs and outputs all have one entry for each row."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._numbers = count()

    def input(self, name: str, dtype: DTypeLike, meaning: str, shape: Sequence[int] = ()) -> Value:
        self._inputs.append(_declared(name, dtype, meaning, shape))
        return name

    def output(
        self, name: str, value: Value, dtype: DTypeLike, meaning: str, shape: Sequence[int] = ()
    ) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(_declared(name, dtype, meaning, shape))

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.float64) -> Value:
        name = self._new_name()
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def apply(self, operator: str, *operands: Value, **attributes: Any) -> Value:
        name = self._new_name()
        self._nodes.append(helper.make_node(operator, operands, [name], **attributes))
        return name

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        return self.apply("Cast", value, to=_element_type(dtype))

    def as_column(self, value: Value) -> Value:
        """Turn a vector into a matrix of one column."""
        return self.apply("Unsqueeze", value, self.constant([1], np.int64))

    def finished(self, metadata: Mapping[str, str]) -> onnx.ModelProto:
        graph = helper.make_graph(
            self._nodes, "model", self._inputs, self._outputs, self._constants
        )
        model = helper.make_model(
            graph,
            ir_version=_FILE_FORMAT,
            opset_imports=[helper.make_opsetid(*pair) for pair in _OPERATOR_SETS.items()],
            producer_name=PRODUCER,
            producer_version=version("hanse"),
        )
        helper.set_model_props(model, dict(metadata))
        return model

    def _new_name(self) -> Value:
        """A column's name is trimmed when it is read, so none begins with a space as these do."""
        return f" {next(self._numbers)}"


def _declared(
    name: str, dtype: DTypeLike, meaning: str, shape: Sequence[int]
) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _element_type(dtype), [_ROWS, *shape], meaning)


def _element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
