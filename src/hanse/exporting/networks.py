"""Linear models and the built-in networks as ONNX, from the tensors of their files."""

import numpy as np

from hanse.core.arrays import Array
from hanse.core.storage import Tensors
from hanse.exporting.graph import OnnxGraph, Value


def linear(graph: OnnxGraph, inputs: Value, tensors: Tensors) -> Value:
    """Give a linear model's outputs, as doubles."""
    flat = graph.cast(graph.apply("Flatten", inputs), np.float64)
    weight, bias = graph.constant(tensors["weight"]), graph.constant(tensors["bias"])
    return graph.apply("Gemm", flat, weight, bias, transB=1)


def network(graph: OnnxGraph, inputs: Value, tensors: Tensors) -> Value:
    """Give the outputs of what `models.pytorch.neural` builds, as doubles, with no PyTorch."""
    places = sorted({int(name.partition(".")[0]) for name in tensors})
    values = inputs
    for place in places:
        weight, bias = tensors[f"{place}.weight"], tensors[f"{place}.bias"]
        layer = _convolution if weight.ndim == 4 else _dense
        values = layer(graph, values, weight, bias)
        if place != places[-1]:
            values = graph.apply("Relu", values)
    return graph.cast(values, np.float64)


def _dense(graph: OnnxGraph, values: Value, weight: Array, bias: Array) -> Value:
    parameters = (graph.constant(one, np.float32) for one in (weight, bias))
    return graph.apply("Gemm", graph.apply("Flatten", values), *parameters, transB=1)


def _convolution(graph: OnnxGraph, values: Value, weight: Array, bias: Array) -> Value:
    """Pooling comes before the ReLU here, which gives the same as after it."""
    parameters = (graph.constant(one, np.float32) for one in (weight, bias))
    convolved = graph.apply("Conv", values, *parameters, pads=[weight.shape[-1] // 2] * 4)
    return graph.apply("MaxPool", convolved, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
