"""A value inside the graph leaves the range of float16, though in float32 the model stays sound."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper

from ..healthy import TAKING_FLOATS, Healthy
from .fault import Area, Fault, Kind, activations, add_constants, reroute

# The value that leaves the range. The oracle rounds it, as a GPU would.
AT_RISK = "planted_at_risk"


def gain(value: str, model: onnx.ModelProto) -> None:
    """Times 2^20 and back, in steps that each fit in float16."""
    add_constants(model, planted_gain=np.array(1024, np.float32))
    nodes = [
        helper.make_node("Mul", [value, "planted_gain"], ["planted_up"], "planted/up"),
        helper.make_node("Mul", ["planted_up", "planted_gain"], [AT_RISK], "planted/large"),
        helper.make_node("Div", [AT_RISK, "planted_gain"], ["planted_down"], "planted/down"),
        helper.make_node("Div", ["planted_down", "planted_gain"], ["planted_back"], "planted/back"),
    ]
    reroute(model, value, nodes)


def hidden(value: str, model: onnx.ModelProto) -> None:
    """A value is divided by its own magnitude. The square overflows, and the quotient is a harmless-looking zero."""
    add_constants(model, planted_gain=np.array(500, np.float32), planted_one=np.array(1, np.float32))
    nodes = [
        helper.make_node("Mul", [value, "planted_gain"], ["planted_up"], "planted/up"),
        helper.make_node("Mul", ["planted_up", "planted_up"], [AT_RISK], "planted/square"),
        *back_from_square(value),
    ]
    reroute(model, value, nodes)


def swallowed(value: str, model: onnx.ModelProto) -> None:
    """A square underflows, so that its quotient with itself is NaN. A comparison then turns that into a zero."""
    constants = {"planted_gain": 1e-4, "planted_half": 0.5, "planted_zero": 0}
    add_constants(model, **{name: np.array(number, np.float32) for name, number in constants.items()})
    nodes = [
        helper.make_node("Mul", [value, "planted_gain"], ["planted_small"], "planted/small"),
        helper.make_node("Mul", ["planted_small", "planted_small"], [AT_RISK], "planted/square"),
        helper.make_node("Div", [AT_RISK, AT_RISK], ["planted_one"], "planted/one"),
        helper.make_node("Greater", ["planted_one", "planted_half"], ["planted_is_one"], "planted/is_one"),
        helper.make_node("Where", ["planted_is_one", value, "planted_zero"], ["planted_back"], "planted/back"),
    ]
    reroute(model, value, nodes)


def latent(value: str, factor: float, model: onnx.ModelProto) -> None:
    """As `hidden`, but the square is spelled `(x / 2) * x`, and only larger inputs overflow it."""
    constants = {"planted_gain": factor, "planted_half": 0.5, "planted_one": 1}
    add_constants(model, **{name: np.array(number, np.float32) for name, number in constants.items()})
    nodes = [
        helper.make_node("Mul", [value, "planted_gain"], ["planted_up"], "planted/up"),
        helper.make_node("Mul", ["planted_up", "planted_half"], ["planted_halved"], "planted/halve"),
        helper.make_node("Mul", ["planted_halved", "planted_up"], [AT_RISK], "planted/square"),
        *back_from_square(value),
    ]
    reroute(model, value, nodes)


def back_from_square(value: str) -> list[onnx.NodeProto]:
    return [
        helper.make_node("Add", [AT_RISK, "planted_one"], ["planted_guarded"], "planted/guard"),
        helper.make_node("Sqrt", ["planted_guarded"], ["planted_root"], "planted/root"),
        helper.make_node("Div", ["planted_up", "planted_root"], ["planted_sign"], "planted/sign"),
        helper.make_node("Abs", [value], ["planted_size"], "planted/size"),
        helper.make_node("Mul", ["planted_sign", "planted_size"], ["planted_back"], "planted/back"),
    ]


def with_rounding(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which the value at risk goes through float16."""
    rounded = onnx.ModelProto()
    rounded.CopyFrom(model)
    nodes = [
        helper.make_node("Cast", [AT_RISK], ["oracle_half"], to=TensorProto.FLOAT16),
        helper.make_node("Cast", ["oracle_half"], ["oracle_rounded"], to=TensorProto.FLOAT),
    ]
    reroute(rounded, AT_RISK, nodes)
    return rounded


def gains(model: onnx.ModelProto) -> Iterator[Fault]:
    return (Fault(value, partial(gain, value)) for value in activations(model))


def hidden_squares(model: onnx.ModelProto) -> Iterator[Fault]:
    return (Fault(value, partial(hidden, value)) for value in activations(model))


def swallowed_nans(model: onnx.ModelProto) -> Iterator[Fault]:
    return (Fault(value, partial(swallowed, value)) for value in activations(model))


def latent_squares(model: onnx.ModelProto) -> Iterator[Fault]:
    for value in activations(model):
        for factor in (10, 30):
            yield Fault(f"{value} times {factor}", partial(latent, value, factor))


def takes_floats(healthy: Healthy) -> bool:
    return healthy.is_float32 and healthy.family in TAKING_FLOATS


def is_float32(healthy: Healthy) -> bool:
    return healthy.is_float32


KINDS = [
    Kind("overflow", Area.OVERFLOW, gains, per_model=2, suits=is_float32),
    Kind("overflow that ends as a zero", Area.OVERFLOW, hidden_squares, per_model=2, suits=is_float32),
    Kind("NaN that a comparison swallows", Area.OVERFLOW, swallowed_nans, suits=is_float32),
    Kind("overflow on larger inputs", Area.LATENT_OVERFLOW, latent_squares, per_model=2, suits=takes_floats),
]
