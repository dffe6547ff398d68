"""An attribute, a constant or the order of the outputs is changed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import onnx
from onnx import AttributeProto, TensorProto

from .fault import Area, Fault, Kind, change_stored, stored

INTEGERS = ("axis", "keepdims", "transA", "do_rotary", "rotary_interleaved")
LISTS = ("perm", "pads", "strides", "dilations", "kernel_shape")


def attributes(model: onnx.ModelProto) -> Iterator[Fault]:
    def change(node: int, index: int, model: onnx.ModelProto) -> None:
        attribute = model.graph.node[node].attribute[index]
        if attribute.type == AttributeProto.FLOAT:
            attribute.f = 2 * attribute.f + 0.25
        elif attribute.type == AttributeProto.INT:
            attribute.i = 1 - attribute.i if attribute.i >= 0 else attribute.i - 1
        elif attribute.name == "perm":
            attribute.ints[-2:] = attribute.ints[:-3:-1]
        else:
            attribute.ints[0] += 1

    for node, proto in enumerate(model.graph.node):
        for index, attribute in enumerate(proto.attribute):
            if attribute.type == AttributeProto.FLOAT or attribute.name in INTEGERS + LISTS:
                yield Fault(f"{attribute.name} of {proto.name}", partial(change, node, index))


def constants(model: onnx.ModelProto) -> Iterator[Fault]:
    for name, tensor in stored(model).items():
        if math.prod(tensor.dims) == 1 and tensor.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16):
            yield Fault(name, partial(change_stored, name, lambda value: 2 * value + 0.25))


def activation_functions(model: onnx.ModelProto) -> Iterator[Fault]:
    def swap(node: int, model: onnx.ModelProto) -> None:
        model.graph.node[node].op_type = "Softplus"

    for node, proto in enumerate(model.graph.node):
        if proto.op_type in ("Relu", "Sigmoid", "Tanh", "Erf"):
            yield Fault(proto.name, partial(swap, node))


def crossed_outputs(model: onnx.ModelProto) -> Iterator[Fault]:
    """Each of two outputs has the other's values under its own name."""

    def cross(model: onnx.ModelProto) -> None:
        first, second = (output.name for output in model.graph.output)
        other = {first: second, second: first}
        for node in model.graph.node:
            node.output[:] = [other.get(name, name) for name in node.output]

    if len(model.graph.output) == 2:
        yield Fault("the outputs", cross)


def reordered_outputs(model: onnx.ModelProto) -> Iterator[Fault]:
    if len(model.graph.output) == 2:
        yield Fault("the outputs", lambda model: model.graph.output.reverse())


KINDS = [
    Kind("attribute changed", Area.GRAPH, attributes, per_model=2),
    Kind("constant changed", Area.GRAPH, constants),
    Kind("activation function changed", Area.GRAPH, activation_functions),
    Kind("outputs crossed", Area.GRAPH, crossed_outputs),
    Kind("outputs reordered", Area.GRAPH, reordered_outputs),
]
