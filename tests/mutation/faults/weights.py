"""A weight is transposed, scaled, shifted, dropped or swapped."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .fault import Area, Fault, Kind, add_constants, change_stored, reroute, stored

Change = Callable[[np.ndarray], np.ndarray]

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
CODES = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4)
LEAST_SIZE = 16
# The genai builder computes these from the configuration.
TABLES = ("cos_cache", "sin_cache")


def weights(model: onnx.ModelProto, types: tuple[int, ...] = FLOATS + CODES) -> Iterator[TensorProto]:
    """With the scales and zero points of quantised ones. A tensor of one value throughout is an exporter's filler."""
    for tensor in model.graph.initializer:
        is_scale = tensor.name.removesuffix("_scale") + "_quantized" in stored(model)
        is_large = math.prod(tensor.dims) >= LEAST_SIZE and len(np.unique(numpy_helper.to_array(tensor))) > 1
        if tensor.data_type in types and (is_large or is_scale) and tensor.name not in TABLES:
            yield tensor


def changed(change: Change, types: tuple[int, ...], model: onnx.ModelProto) -> Iterator[Fault]:
    for tensor in weights(model, types):
        yield Fault(tensor.name, partial(change_stored, tensor.name, change))


def transposed(is_square: bool, model: onnx.ModelProto) -> Iterator[Fault]:
    """One that is not square keeps its shape, as when its bytes are written in the other order."""
    for tensor in weights(model):
        if len(tensor.dims) >= 2 and (tensor.dims[0] == tensor.dims[1]) == is_square:
            turn = partial(change_stored, tensor.name, lambda values: values.swapaxes(0, 1).reshape(values.shape))
            yield Fault(tensor.name, turn)


def read_transposed(model: onnx.ModelProto) -> Iterator[Fault]:
    """The weight is right, and its `Gemm` takes it the other way round."""

    def flip(index: int, model: onnx.ModelProto) -> None:
        (attribute,) = [attribute for attribute in model.graph.node[index].attribute if attribute.name == "transB"]
        attribute.i = 1 - attribute.i

    for index, node in enumerate(model.graph.node):
        if node.op_type == "Gemm" and any(attribute.name == "transB" for attribute in node.attribute):
            yield Fault(node.name, partial(flip, index))


def alike(model: onnx.ModelProto) -> Iterator[tuple[TensorProto, TensorProto]]:
    for first, second in combinations(weights(model), 2):
        if first.dims == second.dims and first.data_type == second.data_type:
            yield first, second


def swapped(model: onnx.ModelProto) -> Iterator[Fault]:
    def swap(first: TensorProto, second: TensorProto, model: onnx.ModelProto) -> None:
        change_stored(first.name, lambda _: numpy_helper.to_array(second), model)
        change_stored(second.name, lambda _: numpy_helper.to_array(first), model)

    for first, second in alike(model):
        yield Fault(f"{first.name} and {second.name}", partial(swap, first, second))


def readers_crossed(model: onnx.ModelProto) -> Iterator[Fault]:
    """Each of two weights keeps its name and its values, and is read where the other should be."""

    def cross(first: str, second: str, model: onnx.ModelProto) -> None:
        other = {first: second, second: first}
        for node in model.graph.node:
            node.input[:] = [other.get(name, name) for name in node.input]

    for first, second in alike(model):
        yield Fault(f"{first.name} and {second.name}", partial(cross, first.name, second.name))


def one_added(model: onnx.ModelProto) -> Iterator[Fault]:
    """As Gemma's code does to a norm's weight, where it should not."""

    def add(name: str, model: onnx.ModelProto) -> None:
        add_constants(model, planted_one=np.array(1, np.float32))
        reroute(model, name, [helper.make_node("Add", [name, "planted_one"], ["planted_sum"], "planted/add")])

    for tensor in weights(model, (TensorProto.FLOAT,)):
        if len(tensor.dims) == 1:
            yield Fault(tensor.name, partial(add, tensor.name))


def skipped_layer(model: onnx.ModelProto) -> Iterator[Fault]:
    """A layer hands on its input. Its weight is still in the file."""

    def skip(index: int, model: onnx.ModelProto) -> None:
        node = model.graph.node[index]
        node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output, node.name))

    matrices = {tensor.name for tensor in weights(model, FLOATS)}
    for index, node in enumerate(model.graph.node):
        if node.op_type in ("MatMul", "Gemm", "Conv") and node.input[1] in matrices:
            yield Fault(node.name, partial(skip, index))


def lost_bias(model: onnx.ModelProto) -> Iterator[Fault]:
    """The graph has neither the tensor nor a reader of it."""

    def remove(index: int, bias: str, model: onnx.ModelProto) -> None:
        node = model.graph.node[index]
        node.input.remove(bias)
        if node.op_type == "Add":
            node.op_type = "Identity"
        model.graph.initializer.remove(stored(model)[bias])

    vectors = {tensor.name for tensor in weights(model, FLOATS) if len(tensor.dims) == 1}
    read = [name for node in model.graph.node for name in node.input]
    for index, node in enumerate(model.graph.node):
        optional = node.input[2:] if node.op_type in ("Gemm", "Conv", "LayerNormalization") else []
        for name in node.input if node.op_type == "Add" else optional:
            if name in vectors and read.count(name) == 1:
                yield Fault(name, partial(remove, index, name))


def with_one(value: float, values: np.ndarray) -> np.ndarray:
    edited = values.copy()
    edited.flat[values.size // 2] = value
    return edited


def without_a_row(values: np.ndarray) -> np.ndarray:
    edited = np.atleast_1d(values.copy())
    edited[len(edited) // 2] = 0
    return edited.reshape(values.shape)


def of_values(name: str, change: Change, types: tuple[int, ...] = FLOATS, area: Area = Area.WEIGHT) -> Kind:
    return Kind(name, area, partial(changed, change, types))


KINDS = [
    Kind("square weight transposed", Area.WEIGHT, partial(transposed, True)),
    Kind("weight in the other order", Area.WEIGHT, partial(transposed, False)),
    Kind("weight read transposed", Area.WEIGHT, read_transposed),
    of_values("weight times 1.5", lambda values: values * 1.5),
    of_values("weight times 1000", lambda values: values * 1000),
    of_values("weight negated", lambda values: -values),
    of_values("weight plus 1", lambda values: values + 1),
    of_values(
        "weight shifted by a row", lambda values: np.roll(values, 1, 0) if values.ndim else values, FLOATS + CODES
    ),
    of_values("weight zeroed", np.zeros_like, FLOATS + CODES),
    of_values("one row zeroed", without_a_row),
    Kind("bias dropped", Area.WEIGHT, lost_bias),
    Kind("weights swapped", Area.WEIGHT, swapped, per_model=2),
    Kind("weights read in each other's place", Area.WEIGHT, readers_crossed),
    Kind("1 added by the graph", Area.WEIGHT, one_added),
    Kind("layer skipped", Area.WEIGHT, skipped_layer),
    of_values("NaN in a weight", partial(with_one, np.nan), area=Area.NONFINITE),
]
