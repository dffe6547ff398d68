"""A value inside the graph leaves the range of float16, though in float32 the model stays sound."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper

from ..healthy import Healthy
from .fault import Area, Fault, Kind, activations, add_constants, reroute

# The value that overflows. The oracle rounds it, as a GPU would.
LARGE = "planted_large"


def gain(value: str, model: onnx.ModelProto) -> None:
    """Times 2^20 and back, in steps that each fit in float16."""
    add_constants(model, planted_gain=np.array(1024, np.float32))
    nodes = [
        helper.make_node("Mul", [value, "planted_gain"], ["planted_up"], "planted/up"),
        helper.make_node("Mul", ["planted_up", "planted_gain"], [LARGE], "planted/large"),
        helper.make_node("Div", [LARGE, "planted_gain"], ["planted_down"], "planted/down"),
        helper.make_node("Div", ["planted_down", "planted_gain"], ["planted_back"], "planted/back"),
    ]
    reroute(model, value, nodes)


def hidden(value: str, model: onnx.ModelProto) -> None:
    """A value is divided by its own magnitude. The square overflows, and the quotient is a harmless-looking zero."""
    add_constants(model, planted_gain=np.array(500, np.float32), planted_one=np.array(1, np.float32))
    nodes = [
        helper.make_node("Mul", [value, "planted_gain"], ["planted_up"], "planted/up"),
        helper.make_node("Mul", ["planted_up", "planted_up"], [LARGE], "planted/square"),
        helper.make_node("Add", [LARGE, "planted_one"], ["planted_guarded"], "planted/guard"),
        helper.make_node("Sqrt", ["planted_guarded"], ["planted_root"], "planted/root"),
        helper.make_node("Div", ["planted_up", "planted_root"], ["planted_sign"], "planted/sign"),
        helper.make_node("Abs", [value], ["planted_size"], "planted/size"),
        helper.make_node("Mul", ["planted_sign", "planted_size"], ["planted_back"], "planted/back"),
    ]
    reroute(model, value, nodes)


def with_rounding(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which the large value goes through float16."""
    rounded = onnx.ModelProto()
    rounded.CopyFrom(model)
    nodes = [
        helper.make_node("Cast", [LARGE], ["oracle_half"], to=TensorProto.FLOAT16),
        helper.make_node("Cast", ["oracle_half"], ["oracle_rounded"], to=TensorProto.FLOAT),
    ]
    reroute(rounded, LARGE, nodes)
    return rounded


def gains(model: onnx.ModelProto) -> Iterator[Fault]:
    return (Fault(value, partial(gain, value)) for value in activations(model))


def hidden_squares(model: onnx.ModelProto) -> Iterator[Fault]:
    return (Fault(value, partial(hidden, value)) for value in activations(model))


def is_float32(healthy: Healthy) -> bool:
    return healthy.is_float32


KINDS = [
    Kind("overflow", Area.OVERFLOW, gains, per_model=2, suits=is_float32),
    Kind("overflow that ends as a zero", Area.OVERFLOW, hidden_squares, per_model=2, suits=is_float32),
]
