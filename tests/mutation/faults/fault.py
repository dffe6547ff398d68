"""What a fault is, and the edits of a graph that several kinds share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import onnx
from onnx import numpy_helper

from ..healthy import Healthy


class Area(Enum):
    """Where a fault lies, which decides the checks that claim to cover it."""

    WEIGHT = auto()
    NONFINITE = auto()
    GRAPH = auto()
    OVERFLOW = auto()
    LATENT_OVERFLOW = auto()
    """It shows only on inputs that are larger than the sample."""
    CACHE = auto()
    OPTIMISER = auto()


@dataclass(frozen=True)
class Fault:
    place: str
    plant: Callable[[onnx.ModelProto], None]


@dataclass(frozen=True)
class Kind:
    name: str
    area: Area
    places: Callable[[onnx.ModelProto], Iterator[Fault]]
    per_model: int = 1
    """How many places that change the outputs are taken from each model."""
    suits: Callable[[Healthy], bool] = lambda _: True


def stored(model: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    """The initializers and the tensors of `Constant` nodes, by the names that nodes read."""
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    return tensors


def change_stored(name: str, change: Callable[[np.ndarray], np.ndarray], model: onnx.ModelProto) -> None:
    tensor = stored(model)[name]
    values = numpy_helper.to_array(tensor)
    with np.errstate(over="ignore"):
        changed = np.array(change(values), values.dtype, order="C")
    tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))


def add_constants(model: onnx.ModelProto, **constants: np.ndarray) -> None:
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())


def reroute(model: onnx.ModelProto, value: str, nodes: list[onnx.NodeProto]) -> None:
    """Whatever read `value` reads the result of the last of the new nodes."""
    graph = model.graph
    for node in graph.node:
        node.input[:] = [nodes[-1].output[0] if name == value else name for name in node.input]
    after = next((index + 1 for index, node in enumerate(graph.node) if value in node.output), 0)
    for node in reversed(nodes):
        graph.node.insert(after, node)


def activations(model: onnx.ModelProto) -> Iterator[str]:
    """The results of layers with weights. They are floats, and depend on the inputs."""
    results = {output.name for output in model.graph.output}
    for node in model.graph.node:
        is_layer = node.op_type in ("MatMul", "Gemm", "Conv", "ConvTranspose", "LayerNormalization")
        if is_layer and node.output[0] not in results and "rotary" not in node.name:
            yield node.output[0]
