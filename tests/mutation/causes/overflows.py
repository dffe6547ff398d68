"""Graphs that hold a value in float16, where it may overflow and yet leave the outputs finite."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from .bench import Bench
from .case import Arguments, Case, Cause

OVERFLOW = Cause("run/nonfinite", node="fault")

# Each case gives the nodes that make `b` of `a`.
LAYERS = """g (float[batch,8] x) => (float[batch,8] y) <int64[1] features = {1}, float one = {1}> {
    a = MatMul(x, before)
    %s
    y = MatMul(b, after)
}"""
NORM = """squares = Mul(a, a)  [fault] halves = Cast<to=10>(squares)  back = Cast<to=1>(halves)
    mean = ReduceMean(back, features)  size = Sqrt(mean)  b = Div(a, size)"""
# An infinity gives the same 0 there as a large number does.
SIGMOID = """power = Exp(a)  halves = Cast<to=10>(power)  back = Cast<to=1>(halves)
    sum = Add(back, one)  b = Reciprocal(sum)"""
# The sigmoid's overflow comes first, and is not the cause.
GATED_NORM = """power = Exp(a)  half_power = Cast<to=10>(power)  wide_power = Cast<to=1>(half_power)
    sum = Add(wide_power, one)  gate = Reciprocal(sum)
    squares = Mul(a, a)  [fault] halves = Cast<to=10>(squares)  back = Cast<to=1>(halves)
    mean = ReduceMean(back, features)  size = Sqrt(mean)  unit = Div(a, size)  b = Add(unit, gate)"""

# One large number hides the others from a plain relative error.
BANNING = """g (float[batch,8] x) => (float[batch,8] y) <
    int64[1] features = {1}, float[8] bans = {-65504, 0, 0, 0, 0, 0, 0, 0}
> {
    a = MatMul(x, before)
    %s
    y = Add(b, bans)
}"""


def with_ban(gain: float, bench: Bench) -> Arguments:
    bench.write_model(BANNING % NORM, before=bench.noise(8, 8, scale=gain))
    return [bench.model, *bench.input_flags({"x": bench.noise(3, 8)})]


def under_emulation(nodes: str, gain: float, bench: Bench) -> Arguments:
    return [*with_gain(nodes, gain, bench), "--emulate", "float16"]


def in_later_calls(bench: Bench) -> Arguments:
    bench.write_model(LAYERS % NORM, before=bench.noise(8, 8), after=bench.noise(8, 8))
    return [bench.record([{"x": bench.noise(1, 8, scale=scale)} for scale in (1, 1000, 1000)])]


def with_gain(nodes: str, gain: float, bench: Bench) -> Arguments:
    bench.write_model(LAYERS % nodes, before=bench.noise(8, 8, scale=gain), after=bench.noise(8, 8))
    return [bench.model, *bench.input_flags({"x": bench.noise(3, 8)})]


def cases() -> Iterator[Case]:
    yield Case("the squares of a norm", partial(with_gain, NORM, 300), OVERFLOW)
    yield Case("a norm after a sigmoid", partial(with_gain, GATED_NORM, 300), OVERFLOW)
    yield Case("a norm beside a banned logit", partial(with_ban, 300), OVERFLOW)
    yield Case("a norm in later calls", in_later_calls, OVERFLOW)
    yield Case("healthy banned logit", partial(with_ban, 1))
    plain_norm = (
        "[fault] squares = Mul(a, a)  mean = ReduceMean(squares, features)  size = Sqrt(mean)  b = Div(a, size)"
    )
    yield Case("a float32 norm under emulation", partial(under_emulation, plain_norm, 300), OVERFLOW)
    yield Case("healthy sigmoid under emulation", partial(under_emulation, SIGMOID, 5))
    yield Case("healthy norm", partial(with_gain, NORM, 1))
    yield Case("healthy sigmoid that saturates", partial(with_gain, SIGMOID, 5))
