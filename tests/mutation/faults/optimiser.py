"""A pattern that ONNX Runtime 1.32's optimisers get wrong is put into a healthy graph."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper

from ..healthy import Healthy
from .fault import Area, Fault, Kind, activations, add_constants, reroute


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


def within_the_model(model: onnx.ModelProto) -> Iterator[Fault]:
    return (Fault(value, partial(inside, value)) for value in activations(model))


def beside_a_noisy_output(model: onnx.ModelProto) -> Iterator[Fault]:
    return (Fault(value, partial(beside_noise, value)) for value in activations(model))


def is_plain(healthy: Healthy) -> bool:
    return healthy.is_float32 and not healthy.is_decoder


KINDS = [
    Kind("optimiser fault", Area.OPTIMISER, within_the_model, suits=is_plain),
    Kind("optimiser fault beside a noisy output", Area.OPTIMISER, beside_a_noisy_output, suits=is_plain),
]
