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


def with_gain(nodes: str, gain: float, bench: Bench) -> Arguments:
    bench.write_model(LAYERS % nodes, before=bench.noise(8, 8, scale=gain), after=bench.noise(8, 8))
    return [bench.model, *bench.input_flags({"x": bench.noise(3, 8)})]


def cases() -> Iterator[Case]:
    yield Case("the squares of a norm", partial(with_gain, NORM, 300), OVERFLOW)
    yield Case("healthy norm", partial(with_gain, NORM, 1))
    yield Case("healthy sigmoid that saturates", partial(with_gain, SIGMOID, 5))
