"""A decoder's KV cache is broken, while one pass over the whole text stays right."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np
import onnx
from onnx import helper

from ..healthy import Healthy
from .fault import Area, Fault, Kind, add_constants, reroute

LENGTH_AXIS = 2


def pasts(model: onnx.ModelProto) -> list[str]:
    return [port.name for port in model.graph.input if port.name.startswith("past_key_values")]


def scaled(factor: float, model: onnx.ModelProto) -> Iterator[Fault]:
    def plant(past: str, model: onnx.ModelProto) -> None:
        add_constants(model, planted_factor=np.array(factor, np.float32))
        reroute(model, past, [helper.make_node("Mul", [past, "planted_factor"], ["planted_past"])])

    return (Fault(past, partial(plant, past)) for past in pasts(model))


def coarse(model: onnx.ModelProto) -> Iterator[Fault]:
    """Only the cache is rounded, to whole numbers. That is a fault, and no excuse for one."""

    def plant(past: str, model: onnx.ModelProto) -> None:
        reroute(model, past, [helper.make_node("Round", [past], ["planted_past"])])

    return (Fault(past, partial(plant, past)) for past in pasts(model))


def crossed(model: onnx.ModelProto) -> Iterator[Fault]:
    """Keys with values, or one layer with another."""

    def plant(first: str, second: str, model: onnx.ModelProto) -> None:
        other = {first: second, second: first}
        for node in model.graph.node:
            node.input[:] = [other.get(name, name) for name in node.input]

    return (Fault(f"{one} and {other}", partial(plant, one, other)) for one, other in combinations(pasts(model), 2))


def lost_late(model: onnx.ModelProto) -> Iterator[Fault]:
    """As a window that was fixed at export: the cache is right until it has a certain length."""

    def plant(past: str, length: int, model: onnx.ModelProto) -> None:
        add_constants(model, planted_axis=np.array(LENGTH_AXIS), planted_limit=np.array(length))
        nodes = [
            helper.make_node("Shape", [past], ["planted_shape"]),
            helper.make_node("Gather", ["planted_shape", "planted_axis"], ["planted_length"]),
            helper.make_node("Less", ["planted_length", "planted_limit"], ["planted_fits"]),
            helper.make_node("Cast", ["planted_fits"], ["planted_factor"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [past, "planted_factor"], ["planted_past"]),
        ]
        reroute(model, past, nodes)

    for past in pasts(model):
        for length in range(8, 24):
            yield Fault(f"{past} from length {length}", partial(plant, past, length))


def restarted_positions(model: onnx.ModelProto) -> Iterator[Fault]:
    """Each call counts its positions from 0."""

    def plant(model: onnx.ModelProto) -> None:
        nodes = [
            helper.make_node("ReduceMin", ["position_ids"], ["planted_first"]),
            helper.make_node("Sub", ["position_ids", "planted_first"], ["planted_positions"]),
        ]
        reroute(model, "position_ids", nodes)

    if any(port.name == "position_ids" for port in model.graph.input):
        yield Fault("position_ids", plant)


def is_decoder(healthy: Healthy) -> bool:
    return healthy.is_decoder


KINDS = [
    Kind("cache dropped", Area.CACHE, partial(scaled, 0.0), suits=is_decoder),
    Kind("cache scaled", Area.CACHE, partial(scaled, 1.5), suits=is_decoder),
    Kind("cache rounded coarsely", Area.CACHE, coarse, suits=is_decoder),
    Kind("caches crossed", Area.CACHE, crossed, per_model=2, suits=is_decoder),
    Kind("cache lost past a length", Area.CACHE, lost_late, per_model=2, suits=is_decoder),
    Kind("positions restart", Area.CACHE, restarted_positions, suits=is_decoder),
]
