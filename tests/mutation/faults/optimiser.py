"""A pattern that ONNX Runtime 1.32's optimisers get wrong is put into a healthy graph."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper

from ..healthy import Healthy
from .fault import Area, Fault, Kind, activations, add_constants, reroute


def with_branch_shown(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which the oracle can see what a planted `If` gives."""
    shown = onnx.ModelProto()
    shown.CopyFrom(model)
    if any(node.name == "planted/if" for node in model.graph.node):
        shown.graph.output.append(helper.make_tensor_value_info("planted_chosen", TensorProto.FLOAT, None))
    return shown


def reciprocal_nodes(value: str, model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """They give zeros: `(1 / d) * n` in integers, with `d` above 1. `DivMulFusion` makes that `n / d`, which is 1."""
    add_constants(model, planted_one=np.array(1), planted_two=np.array(2))
    return [
        helper.make_node("IsNaN", [value], ["planted_never"], "planted/never"),
        helper.make_node("Cast", ["planted_never"], ["planted_zeros"], "planted/zeros", to=TensorProto.INT64),
        helper.make_node("Add", ["planted_zeros", "planted_two"], ["planted_d"], "planted/d"),
        helper.make_node("Sub", ["planted_two", "planted_zeros"], ["planted_n"], "planted/n"),
        helper.make_node("Div", ["planted_one", "planted_d"], ["planted_inverse"], "planted/inverse"),
        helper.make_node("Mul", ["planted_inverse", "planted_n"], ["planted_count"], "planted/count"),
    ]


def inside(value: str, model: onnx.ModelProto) -> None:
    nodes = [
        *reciprocal_nodes(value, model),
        helper.make_node("Cast", ["planted_count"], ["planted_shift"], "planted/shift", to=TensorProto.FLOAT),
        helper.make_node("Add", [value, "planted_shift"], ["planted_shifted"], "planted/add"),
    ]
    reroute(model, value, nodes)


def beside_noise(value: str, model: onnx.ModelProto) -> None:
    """The wrong integers are one output. Another is a large value's last digits, which any rounding changes."""
    add_constants(model, planted_gain=np.array(1e7, np.float32))
    model.graph.node.extend(reciprocal_nodes(value, model))
    model.graph.node.append(helper.make_node("Mul", [value, "planted_gain"], ["planted_large"], "planted/large"))
    model.graph.node.append(helper.make_node("Sin", ["planted_large"], ["planted_noise"], "planted/noise"))
    model.graph.output.append(helper.make_tensor_value_info("planted_count", TensorProto.INT64, None))
    model.graph.output.append(helper.make_tensor_value_info("planted_noise", TensorProto.FLOAT, None))


def beside_chance(value: str, model: onnx.ModelProto) -> None:
    """The fault is in the model's own outputs, and another output is drawn anew by each run."""
    inside(value, model)
    model.graph.node.append(helper.make_node("RandomNormalLike", [value], ["planted_noise"], "planted/noise"))
    model.graph.output.append(helper.make_tensor_value_info("planted_noise", TensorProto.FLOAT, None))


def in_a_branch(value: str, model: onnx.ModelProto) -> None:
    """The wrong integers are made inside an `If`, and then only feed a noisy output."""

    def branch(name: str, nodes: list[onnx.NodeProto]) -> onnx.GraphProto:
        result = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
        return helper.make_graph(nodes, name, [], [result])

    add_constants(model, planted_gain=np.array(1e7, np.float32))
    taken = [
        *reciprocal_nodes(value, model),
        helper.make_node("Cast", ["planted_count"], ["planted_shift"], "planted/shift", to=TensorProto.FLOAT),
    ]
    other = [helper.make_node("Neg", [value], ["planted_other"], "planted/other")]
    branches = {"then_branch": branch("taken", taken), "else_branch": branch("other", other)}
    nodes = [
        helper.make_node("ReduceMax", [value], ["planted_peak"], "planted/peak", keepdims=0),
        helper.make_node("Less", ["planted_peak", "planted_gain"], ["planted_always"], "planted/always"),
        helper.make_node("If", ["planted_always"], ["planted_chosen"], "planted/if", **branches),
        helper.make_node("Add", [value, "planted_chosen"], ["planted_shifted"], "planted/add"),
        helper.make_node("Mul", ["planted_shifted", "planted_gain"], ["planted_large"], "planted/large"),
        helper.make_node("Sin", ["planted_large"], ["planted_noise"], "planted/noise"),
    ]
    model.graph.node.extend(nodes)
    model.graph.output.append(helper.make_tensor_value_info("planted_noise", TensorProto.FLOAT, None))


def within_the_model(model: onnx.ModelProto) -> Iterator[Fault]:
    return (Fault(value, partial(inside, value)) for value in activations(model))


def beside_a_noisy_output(model: onnx.ModelProto) -> Iterator[Fault]:
    return (Fault(value, partial(beside_noise, value)) for value in activations(model))


def beside_a_random_output(model: onnx.ModelProto) -> Iterator[Fault]:
    return (Fault(value, partial(beside_chance, value)) for value in activations(model))


def within_a_branch(model: onnx.ModelProto) -> Iterator[Fault]:
    return (Fault(value, partial(in_a_branch, value)) for value in activations(model))


def is_plain(healthy: Healthy) -> bool:
    return healthy.is_float32 and not healthy.is_decoder


KINDS = [
    Kind("optimiser fault", Area.OPTIMISER, within_the_model, suits=is_plain),
    Kind("optimiser fault beside a noisy output", Area.OPTIMISER, beside_a_noisy_output, suits=is_plain),
    Kind("optimiser fault beside a random output", Area.OPTIMISER, beside_a_random_output, suits=is_plain),
    Kind("optimiser fault in a branch, behind noise", Area.OPTIMISER, within_a_branch, suits=is_plain),
]
