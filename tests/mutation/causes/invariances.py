"""Graphs whose result depends on what it must not. The node to blame is always named `fault`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from .bench import Bench
from .case import Arguments, Case, Cause

BATCH, REPEAT, PADDING, SIZE = (
    Cause(f"invariance/{rule}", node="fault") for rule in ("batch", "repeat", "padding", "size")
)

# Each case gives the nodes that make `b` of `a`.
ROWS = """g (float[batch,8] x) => (float[batch,8] y) <
    int64[1] first = {0}, int64[1] second = {1}, int64[2] by_column = {8, -1}, int64[2] one_row = {1, -1},
    float ratio = {0.3}, bool training = {1}, bool evaluating = {0}
> {
    mixed = MatMul(x, before)
    a = Tanh(mixed)
    %s
    y = MatMul(b, after)
}"""
BY_ROW: dict[str, tuple[str, Cause | None]] = {
    "mean over the batch": ("[fault] mean = ReduceMean(a, first)  b = Sub(a, mean)", BATCH),
    "softmax over the batch": ("[fault] b = Softmax<axis=0>(a)", BATCH),
    "BatchNorm in training mode": (
        "[fault] b, mean, variance = BatchNormalization<training_mode=1>(a, gain, shift, means, variances)",
        BATCH,
    ),
    "a reshape for a transpose": ("[fault] columns = Reshape(a, by_column)  b = Transpose(columns)", BATCH),
    "row 0 taken for all": ("[fault] row = Gather(a, first)  b = Mul(a, row)", BATCH),
    "dropout in training mode": ("[fault] b = Dropout(a, ratio, training)", REPEAT),
    # ONNX Runtime's optimisers take out a Dropout whose mask nothing reads, such as the one above.
    "dropout whose mask is read": ("[fault] c, kept = Dropout(a, ratio, training)  b = Where(kept, c, a)", REPEAT),
    "dropout that is spelt out": (
        "[fault] lots = RandomUniformLike(a)  won = Greater(lots, ratio)  kept = Cast<to=1>(won)  b = Mul(a, kept)",
        REPEAT,
    ),
    "stochastic depth in training mode": (
        "[fault] lots = RandomUniformLike(a)  raised = Add(lots, ratio)  kept = Floor(raised)  b = Mul(a, kept)",
        REPEAT,
    ),
    "healthy mean and softmax": ("mean = ReduceMean(a, second)  c = Sub(a, mean)  b = Softmax<axis=1>(c)", None),
    "healthy BatchNorm and dropout": (
        "c = BatchNormalization(a, gain, shift, means, variances)  b = Dropout(c, ratio, evaluating)",
        None,
    ),
    "healthy noise": ("noise = RandomUniformLike(a)  b = Mul(a, noise)", None),
    "healthy dynamic quantisation": (
        "levels, step, zero = DynamicQuantizeLinear(a)  b = DequantizeLinear(levels, step, zero)",
        None,
    ),
}

# Each case gives the nodes that make `attention` of `scores`, and `pooled` of `states`.
ENCODER = """g (int64[batch,length] input_ids, int64[batch,length] attention_mask) => (float[batch,8] pooled) <
    int64[1] rows = {0}, int64[1] tokens = {1}, int64[1] features = {2}, float one = {1}, float never = {-10000}
> {
    shown = Cast<to=1>(attention_mask)
    weights = Unsqueeze(shown, features)
    keys_shown = Unsqueeze(shown, tokens)
    keys_hidden = Sub(one, keys_shown)
    bias = Mul(keys_hidden, never)
    embedded = Gather(table, input_ids)
    keys = Transpose<perm=[0,2,1]>(embedded)
    scores = MatMul(embedded, keys)
    %s
    states = MatMul(attention, embedded)
    %s
}"""
MASKED_ATTENTION = "masked = Add(scores, bias)  attention = Softmax(masked)"
MASKED_MEAN = """kept = Mul(states, weights)  sum = ReduceSum<keepdims=0>(kept, tokens)
    count = ReduceSum<keepdims=0>(weights, tokens)  pooled = Div(sum, count)"""
BY_TOKEN: dict[str, tuple[str, str, Cause | None]] = {
    "attention that ignores the mask": ("[fault] attention = Softmax(scores)", MASKED_MEAN, PADDING),
    "pooling that ignores the mask": (
        MASKED_ATTENTION,
        "[fault] pooled = ReduceMean<keepdims=0>(states, tokens)",
        PADDING,
    ),
    "the first row's mask taken for all": (
        MASKED_ATTENTION,
        """[fault] of_first = Gather(weights, rows)  kept = Mul(states, of_first)
        pooled = ReduceSum<keepdims=0>(kept, tokens)""",
        BATCH,
    ),
    "healthy attention and pooling": (MASKED_ATTENTION, MASKED_MEAN, None),
}

# A causal decoder never sees padding on the right, so only padding on the left shows its faults.
DECODER = """g (int64[batch,length] input_ids, int64[batch,length] attention_mask) => (float[batch,length,40] logits) <
    int64 tokens = {1}, int64[1] features = {2}
> {
    shown = Cast<to=1>(attention_mask)
    weights = Unsqueeze(shown, features)
    embedded = Gather(table, input_ids)
    %s
    words = Transpose(table)
    logits = MatMul(states, words)
}"""
BY_SIDE: dict[str, tuple[str, Cause | None]] = {
    "a decoder that reads padding on the left": (
        "[fault] sums = CumSum(embedded, tokens)  states = Mul(sums, weights)",
        PADDING,
    ),
    "healthy decoder": ("kept = Mul(embedded, weights)  states = CumSum(kept, tokens)", None),
}

# Each case gives the nodes that enlarge `small` to `large`, which was traced at 10 by 10.
HOURGLASS = """g (float[1,2,height,width] x) => (float[1,2,height,width] y) <
    int64[4] traced_size = {1, 2, 10, 10}, float[4] traced_scale = {1, 1, 2.5, 2.5}
> {
    small = AveragePool<kernel_shape=[3,3], strides=[2,2]>(x)
    %s
    y = Sigmoid(large)
}"""
BY_SIZE: dict[str, tuple[str, Cause | None]] = {
    "a traced size": ("[fault] large = Resize(small, , , traced_size)", SIZE),
    "a traced scale": ("[fault] large = Resize(small, , traced_scale)", SIZE),
    "healthy size": ("size = Shape(x)  large = Resize(small, , , size)", None),
}

# Whole graphs, for which `diagnose` makes up the inputs.
UNUSUAL: dict[str, tuple[str, Cause | None]] = {
    "all rows in one": (
        "g (float[batch,8] x) => (float[batch,n] y) <int64[2] one_row = {1, -1}> { [fault] y = Reshape(x, one_row) }",
        SIZE,
    ),
    "healthy tokens before the batch": (
        "g (int64[T,B] tokens) => (float[T,B] y) <int64 time = {0}> { x = Cast<to=1>(tokens)  y = CumSum(x, time) }",
        None,
    ),
    "healthy frames of a video": (
        "g (float[frames,3,16,16] clip) => (float[frames,3,16,16] y) <int64 time = {0}> { y = CumSum(clip, time) }",
        None,
    ),
    "healthy list of boxes": (
        """g (float[batch,6,4] boxes, float[batch,1,6] scores) => (float[finds,3] y) <int64[1] most = {1}> {
            chosen = NonMaxSuppression(boxes, scores, most)  y = Cast<to=1>(chosen) }""",
        None,
    ),
}

# Each case gives the nodes that make `bias` of the mask, and its values for a real token and for padding.
OTHER_MASK = """g (int64[batch,length] input_ids, %s[batch,length] mask) => (float[batch,length] weights) <
    int64[1] features = {2}, float zero = {0}, float never = {-10000}
> {
    embedded = Gather(table, input_ids)
    scores = ReduceSum<keepdims=0>(embedded, features)
    %s
    masked = Add(scores, bias)
    weights = Softmax(masked)
}"""
BY_CONVENTION: dict[str, tuple[str, str, np.ndarray]] = {
    "healthy mask that is added": ("float", "bias = Identity(mask)", np.array([0, -1e4], np.float32)),
    "healthy mask that is true for padding": (
        "bool",
        "shown = Not(mask)  bias = Where(shown, zero, never)",
        np.array([False, True]),
    ),
}


def with_own_inputs(text: str, bench: Bench) -> Arguments:
    bench.write_model(text)
    return [bench.model]


def with_other_mask(dtype: str, nodes: str, values: np.ndarray, bench: Bench) -> Arguments:
    bench.write_model(OTHER_MASK % (dtype, nodes), table=bench.noise(40, 8, scale=0.5))
    bench.write_json("config.json", {"pad_token_id": 0})
    ids = np.array([[5, 9, 7, 3, 0, 0]])
    return [bench.model, *bench.input_flags({"input_ids": ids, "mask": values[(ids == 0).astype(int)]})]


def with_rows(nodes: str, bench: Bench, fewest: int = 1) -> Arguments:
    of_norm = {name: abs(bench.noise(8)) + 0.5 for name in ("gain", "shift", "means", "variances") if name in nodes}
    bench.write_model(ROWS % nodes, before=bench.noise(8, 8, scale=0.4), after=bench.noise(8, 8), **of_norm)
    return [bench.model, *bench.input_flags({"x": bench.noise(int(bench.random.integers(fewest, 5)), 8)})]


def with_tokens(text: str, architecture: str, bench: Bench) -> Arguments:
    bench.write_model(text, table=bench.noise(40, 8, scale=0.5))
    bench.write_json("config.json", {"architectures": [architecture], "pad_token_id": 0})
    ids = bench.random.integers(1, 40, (1, 7))
    return [bench.model, *bench.input_flags({"input_ids": ids, "attention_mask": np.ones_like(ids)})]


def with_plane(nodes: str, bench: Bench) -> Arguments:
    bench.write_model(HOURGLASS % nodes)
    return [bench.model, *bench.input_flags({"x": bench.noise(1, 2, 10, 10)})]


def cases() -> Iterator[Case]:
    for name, (nodes, cause) in BY_ROW.items():
        yield Case(name, partial(with_rows, nodes), cause)
    yield Case("a batch of one, traced", partial(with_rows, "[fault] b = Reshape(a, one_row)", fewest=2), SIZE)
    for name, (attention, pooling, cause) in BY_TOKEN.items():
        yield Case(name, partial(with_tokens, ENCODER % (attention, pooling), "BertModel"), cause)
    for name, (nodes, cause) in BY_SIDE.items():
        yield Case(name, partial(with_tokens, DECODER % nodes, "MambaForCausalLM"), cause)
    for name, (nodes, cause) in BY_SIZE.items():
        yield Case(name, partial(with_plane, nodes), cause)
    for name, (text, cause) in UNUSUAL.items():
        yield Case(name, partial(with_own_inputs, text), cause)
    for name, convention in BY_CONVENTION.items():
        yield Case(name, partial(with_other_mask, *convention))
