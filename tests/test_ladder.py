"""What `repair` writes on each rung, held against ONNX Runtime with and without its optimisers.

LINEAGE_TUI=BINARY pytest tests/test_ladder.py
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

WIDTH = 64


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(*shape, scale=1.0, seed=0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def matrix(seed, rows=WIDTH, columns=WIDTH):
    return noise(rows, columns, scale=rows**-0.5, seed=seed)


def save(text, path="m.onnx", opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    onnx.save(model, path)


def repair(*arguments, inputs, status=0):
    np.savez("inputs.npz", **inputs)
    command = [os.environ["LINEAGE_TUI"], "repair", *map(str, arguments), "--input", "inputs.npz"]
    done = subprocess.run([*command, "--write", "out.onnx", "--json"], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    assert Path("out.onnx").exists() == (status == 0)
    return json.loads(done.stdout) if status < 2 else done.stderr


def smallest(*flags, inputs, status=0):
    return repair("m.onnx", "--to", "smallest", *flags, inputs=inputs, status=status)


def output(path, inputs, is_optimised=True):
    options = ort.SessionOptions()
    if not is_optimised:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(path, options).run(None, inputs)[0].astype(float)


def decibels(inputs, path="out.onnx"):
    """The worse of the two ways to load it."""
    onnx.checker.check_model(path, full_check=True)
    exact = output("m.onnx", inputs)
    errors = [((output(path, inputs, is_optimised) - exact) ** 2).sum() for is_optimised in (True, False)]
    return 10 * np.log10((exact**2).sum() / max(*errors, 1e-300))


def share_of_size():
    return Path("out.onnx").stat().st_size / Path("m.onnx").stat().st_size


def with_outlier(x):
    return x * np.where(np.arange(x.shape[-1]) == 3, 30, 1).astype(np.float32)


X = {"x": with_outlier(noise(16, 128))}
READERS = {
    "MatMul": ("g (float[n,128] x) => (float[n,96] y) { [layer] y = MatMul(x, w) }", {"w": matrix(1, 128, 96)}, X),
    "Gemm": (
        "g (float[n,128] x) => (float[n,96] y) { [layer] y = Gemm<transB=1>(x, w, b) }",
        {"w": matrix(1, 96, 128), "b": noise(96)},
        X,
    ),
    "scaled Gemm": (
        "g (float[n,128] x) => (float[n,96] y) { [layer] y = Gemm<alpha=2.0>(x, w) }",
        {"w": matrix(1, 128, 96)},
        X,
    ),
    "Gather": (
        "g (int64[n,m] ids) => (float[n,m,64] y) { [layer] y = Gather(w, ids) }",
        {"w": noise(200, 64)},
        {"ids": np.arange(-20, 20).reshape(4, 10)},
    ),
    "Conv": (
        "g (float[1,32,8,8] x) => (float[1,48,6,6] y) { [layer] y = Conv(x, w) }",
        {"w": noise(48, 32, 3, 3)},
        {"x": noise(1, 32, 8, 8, seed=1)},
    ),
    "LSTM": (
        "g (float[3,2,96] x) => (float[3,1,2,32] y) { [layer] y = LSTM<hidden_size=32>(x, w, r) }",
        {"w": noise(1, 128, 96, scale=0.1), "r": noise(1, 128, 32, scale=0.1, seed=1)},
        {"x": noise(3, 2, 96, seed=2)},
    ),
}
# The least decibels, and the largest share of the size.
RUNGS = {
    "int4-block": (15, 0.19),
    "int4-weights": (15, 0.19),
    "int8-channel": (30, 0.29),
    "int8-weights": (35, 0.29),
    "int8-block": (35, 0.31),
    "int8-block-weights": (35, 0.31),
    "float16": (60, 0.52),
}
OF_PRODUCTS = ["int4-block", "int8-channel", "int8-weights", "int8-block", "float16"]
OF_OTHERS = ["int4-weights", "int8-weights", "int8-block-weights", "float16"]


@pytest.mark.parametrize(
    "reader, rung",
    [(reader, rung) for reader in READERS for rung in (OF_PRODUCTS if reader in ("MatMul", "Gemm") else OF_OTHERS)],
)
def test_each_rung_of_each_reader(reader, rung):
    text, weights, inputs = READERS[reader]
    least, most = RUNGS[rung]
    save(text, **weights)
    report = smallest("--min-snr", least, "--precisions", rung, inputs=inputs)
    assert report["precisions"] == {"model": {"layer": rung}}
    assert decibels(inputs) >= least and share_of_size() < most
    assert report["bytes"] == Path("out.onnx").stat().st_size


@pytest.mark.parametrize("dtype, opset", [(np.float16, 18), (np.float32, 9)])
def test_float16_weights_and_old_opsets(dtype, opset):
    name = "float16" if dtype == np.float16 else "float"
    text = f"g (int64[n] ids) => ({name}[n,96] y) {{ x = Gather(table, ids)  y = MatMul(x, w) }}"
    save(text, opset=opset, table=noise(100, 128).astype(dtype), w=matrix(1, 128, 96).astype(dtype))
    inputs = {"ids": np.arange(50)}
    smallest("--min-snr", 30, inputs=inputs)
    assert decibels(inputs) > 29.5 and share_of_size() < 1.2 / np.dtype(dtype).itemsize


@pytest.mark.parametrize("head", ["head = Transpose(table)", "head = Identity(copy)"])
@pytest.mark.parametrize("snr", [12, 33, 120])
def test_tied_weights_are_stored_once(head, snr):
    table = with_outlier(noise(400, WIDTH))
    text = f"""g (int64[n] ids) => (float[n,400] y) {{
        [embed] x = Gather(table, ids)  {head}  [project] y = MatMul(x, head) }}"""
    save(text, table=table, copy=table.T.copy())
    inputs = {"ids": np.arange(50)}
    rungs = smallest("--min-snr", snr, inputs=inputs)["precisions"]["model"]
    large = [stored for stored in onnx.load("out.onnx").graph.initializer if np.prod(stored.dims) >= table.size / 2]
    assert len(large) == 1 and rungs["embed"] == rungs["project"]
    assert decibels(inputs) > snr - 0.5


LOOP = """g (float[16,64] x) => (float[16,64] y) <int64 count = {3}, bool yes = {1}> {
    [repeat] y = Loop(count, yes, x) <body = b (int64 i, bool on, float[16,64] h) => (bool next, float[16,64] out) {
        next = Identity(on)  [sturdy] a = MatMul(h, w0)  t = Tanh(a)  [fragile] c = MatMul(t, w1)  out = Tanh(c) }> }"""


def test_layers_inside_a_loop_are_ranked_and_repaired():
    fragile = matrix(2)
    fragile[:, 0] *= 60
    save(LOOP, w0=matrix(1), w1=fragile)
    quantization.quantize_dynamic("m.onnx", "q.onnx", extra_options={"EnableSubgraph": True})
    inputs = {"x": noise(16, WIDTH)}
    assert decibels(inputs, "q.onnx") < 15
    report = repair("q.onnx", "--reference", "m.onnx", "--min-snr", 25, inputs=inputs)
    assert [row["node"] for row in report["sensitivity"]] == ["fragile", "sturdy"] and report["unchecked"] == []
    assert decibels(inputs) > 24.5 and share_of_size() < 0.4


BLOCK_NODES = "".join(
    f"""n{i} = LayerNormalization(h{i}, gain{i})  [up{i}] u{i} = MatMul(n{i}, wu{i})  r{i} = Relu(u{i})
    [down{i}] d{i} = MatMul(r{i}, wd{i})  h{i + 1} = Add(h{i}, d{i}) """
    for i in range(2)
)
BLOCKS = f"g (float[32,64] h0) => (float[32,64] h2) {{ {BLOCK_NODES} }}"


def test_a_model_that_was_rescaled_first_is_compared_by_its_blocks():
    weights = {f"gain{i}": np.ones(WIDTH, np.float32) for i in range(2)}
    weights |= {"wu0": matrix(1), "wd0": matrix(2), "wu1": matrix(3), "wd1": 0.01 * matrix(4)}
    save(BLOCKS, **weights)
    for i in range(2):
        of_input, of_hidden = (np.exp(noise(WIDTH, scale=0.5, seed=seed + i)) for seed in (10, 20))
        weights[f"gain{i}"] = weights[f"gain{i}"] / of_input
        weights[f"wu{i}"] = of_input[:, None] * weights[f"wu{i}"] / of_hidden
        weights[f"wd{i}"] = of_hidden[:, None] * weights[f"wd{i}"]
    save(BLOCKS, "rescaled.onnx", **weights)
    quantiser = MatMulNBitsQuantizer(onnx.load("rescaled.onnx"), block_size=32)
    quantiser.process()
    quantiser.model.save_model_to_file("q.onnx")
    inputs = {"h0": noise(32, WIDTH)}
    assert decibels(inputs, "rescaled.onnx") > 100

    report = repair("q.onnx", "--reference", "m.onnx", "--min-snr", 35, "--precisions", "int8-block", inputs=inputs)
    assert report["precisions"]["model"] == {
        "up0": "int8-block",
        "down0": "int8-block",
        "up1": "unchanged",
        "down1": "unchanged",
    }
    assert abs(report["sensitivity"][0]["snr"] - decibels(inputs, "q.onnx")) < 0.5
    assert decibels(inputs) > 34.5


def save_classifier(output="logits"):
    text = f"""g (float[n,64] x) => (float[n,32] {output}) {{
        [first] a = MatMul(x, w0)  t = Tanh(a)  [second] b = MatMul(t, w1)  u = Tanh(b)
        [head] {output} = MatMul(u, w2) }}"""
    save(text, w0=matrix(1, 64, 128), w1=matrix(2, 128, 128), w2=4 * matrix(3, 128, 32))


def divergence(inputs):
    logs = [
        rows - np.log(np.exp(rows).sum(1, keepdims=True))
        for rows in (output(path, inputs) for path in ("m.onnx", "out.onnx"))
    ]
    return (np.exp(logs[0]) * (logs[0] - logs[1])).sum(1).mean()


ROWS, UNSEEN = {"x": noise(400, WIDTH, seed=7)}, {"x": noise(4000, WIDTH, seed=8)}


@pytest.mark.parametrize("name", ["logits", "y"])
def test_a_divergence_is_met_and_reported_as_it_is(name):
    save_classifier(name)
    report = smallest("--max-kl", 0.01, inputs=ROWS)
    assert report["kl"] == pytest.approx(divergence(ROWS), rel=0.01) and report["kl"] <= 0.01
    assert [model["name"] for model in report["models"]] == ["original", "repaired"] and share_of_size() < 0.3


def test_an_agreement_holds_on_other_rows_and_few_rows_cannot_show_it():
    save_classifier()
    assert smallest("--min-agreement", "97%", inputs=ROWS)["unchecked"] == []
    assert np.mean(output("m.onnx", UNSEEN).argmax(1) == output("out.onnx", UNSEEN).argmax(1)) > 0.96
    assert "it takes 100" in smallest("--min-agreement", 0.99, inputs={"x": ROWS["x"][:8]})["unchecked"][0]["why"]


def test_a_size_alone_gives_the_best_model_that_fits():
    save_classifier()
    reached = []
    for size in (20_000, 27_000, 34_000):
        smallest("--max-size", size, inputs=ROWS)
        assert Path("out.onnx").stat().st_size <= size
        reached.append(decibels(UNSEEN))
    assert reached == sorted(reached) and reached[-1] > reached[0] + 10


@pytest.mark.parametrize(
    "flags, subject",
    [
        (["--max-size", "5kB"], "--max-size"),
        (["--min-snr", 55, "--max-size", "35kB"], "--max-size"),
        (["--min-snr", 30, "--max-time", 0.01], "--max-time"),
    ],
)
def test_a_limit_that_cannot_be_kept_writes_nothing(flags, subject):
    save_classifier()
    assert [finding["subject"] for finding in smallest(*flags, inputs=ROWS, status=1)["findings"]] == [subject]


def test_a_divergence_needs_logits_and_the_smallest_model_a_float_one():
    text, weights, inputs = READERS["Conv"]
    save(text, **weights)
    assert "about the logits" in smallest("--max-kl", 0.01, inputs=inputs, status=1)["findings"][0]["message"]
    smallest("--min-snr", 30, inputs=inputs)
    os.replace("out.onnx", "m.onnx")
    assert "quantised already" in smallest(inputs=inputs, status=1)["findings"][0]["message"]


def test_with_the_list_that_is_offered_the_quantiser_meets_the_target():
    save_classifier()
    quantization.quantize_dynamic("m.onnx", "q.onnx")
    goal = ["q.onnx", "--reference", "m.onnx", "--min-snr", decibels(ROWS, "q.onnx") + 2]
    names = repair(*goal, inputs=ROWS)["nodes_to_exclude"]["model"]
    quantization.quantize_dynamic("m.onnx", "theirs.onnx", nodes_to_exclude=names)
    assert decibels(ROWS, "theirs.onnx") >= goal[-1]
    report = repair(*goal, "--precisions", "float32", inputs=ROWS)
    quantization.quantize_dynamic("m.onnx", "theirs.onnx", nodes_to_exclude=report["nodes_to_exclude"]["model"])
    assert np.array_equal(output("theirs.onnx", UNSEEN), output("out.onnx", UNSEEN))


@pytest.mark.parametrize("weight, sign", [("w1", 1), ("w2", -1)])
def test_a_weight_that_is_no_rounding_of_the_reference_is_named(weight, sign):
    save_classifier()
    quantization.quantize_dynamic("m.onnx", "q.onnx")
    model = onnx.load("m.onnx")
    stored = next(stored for stored in model.graph.initializer if stored.name == weight)
    stored.raw_data = (2 * sign * onnx.numpy_helper.to_array(stored)).tobytes()
    onnx.save(model, "m.onnx")
    report = repair("q.onnx", "--reference", "m.onnx", "--min-snr", 30, inputs=ROWS)
    assert report["sensitivity"][0]["why"] == f"its weights are no rounding of `{weight}`"
    assert [finding["rule"] for finding in report["findings"]] == ["repair/reference"] and decibels(ROWS) > 29.5


def test_a_reference_with_another_operator_is_refused():
    save_classifier()
    quantization.quantize_dynamic("m.onnx", "q.onnx")
    model = onnx.load("m.onnx")
    model.graph.node[1].op_type = "Sigmoid"
    onnx.save(model, "m.onnx")
    report = repair("q.onnx", "--reference", "m.onnx", inputs=ROWS, status=1)
    assert "not quantised compute something else" in report["findings"][0]["message"]


def test_four_bits_behind_dequantize_linear():
    save_classifier()
    quantiser = MatMulNBitsQuantizer(onnx.load("m.onnx"), block_size=32, quant_format=quantization.QuantFormat.QDQ)
    quantiser.process()
    quantiser.model.save_model_to_file("q.onnx")
    repair("q.onnx", "--reference", "m.onnx", "--min-snr", 22, inputs=ROWS)
    assert decibels(ROWS) > 21.5


def test_weights_that_must_stay_exact_or_stay_in_the_file_are_left_alone():
    text = """g (int64[n] ids) => (float[n,64,64] y) {
        [index] places = Gather(indices, ids)  rows = Cast<to=7>(places)  [lookup] x = Gather(table, rows)
        [shared] p = MatMul(x, w)  mean = ReduceMean(w)  y = Add(p, mean) }"""
    indices = np.random.default_rng(0).integers(0, 100, (40, WIDTH)).astype(np.float32)
    save(text, indices=indices, table=noise(100, WIDTH), w=matrix(1))
    report = smallest("--min-snr", 30, inputs={"ids": np.arange(40)})
    rungs = report["precisions"]["model"]
    assert rungs["index"] == "float32" and rungs["lookup"].startswith("int8") and "shared" not in rungs


def test_an_error_too_small_to_square_in_float32_counts():
    text, weights, inputs = READERS["MatMul"]
    save(text, w=weights["w"] * np.float32(1e-25))
    assert smallest("--min-snr", 25, inputs=inputs)["snr"] == pytest.approx(decibels(inputs), abs=1.5)


def test_diagnose_finds_no_fault_in_a_written_model():
    save_classifier()
    smallest("--min-snr", 25, "--precisions", "int8-block", inputs=ROWS)
    command = [os.environ["LINEAGE_TUI"], "diagnose", "out.onnx", "--reference", "m.onnx", "--input", "inputs.npz"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("order, axis", [([0, 1, 2, 3], 1), ([0, 2, 3, 1], 3)])
def test_the_divergence_of_a_segmentation_is_over_its_classes(order, axis):
    nodes = f"maps = Conv(x, w)  logits = Transpose<perm={order}>(maps)"
    save(f"g (float[1,64,16,24] x) => (float[a,b,c,d] logits) {{ {nodes} }}", w=noise(20, 64, 1, 1))
    inputs = {"x": noise(1, 64, 16, 24, scale=0.3, seed=1)}
    report = smallest("--max-kl", 0.002, inputs=inputs)
    exact, small = (output(path, inputs) for path in ("m.onnx", "out.onnx"))
    exact, small = (logits - np.log(np.exp(logits).sum(axis, keepdims=True)) for logits in (exact, small))
    by_pixel = (np.exp(exact) * (exact - small)).sum(axis)
    assert by_pixel.mean() <= 0.002 and by_pixel.mean() == pytest.approx(report["kl"], rel=0.02)


@pytest.mark.parametrize("snr, share", [(12, 0.16), (30, 0.29)])
def test_a_matrix_that_is_read_in_both_directions_is_stored_once(snr, share):
    graph = "g (float[n,256] x) => (float[n,256] y) { code = Gemm<transB=1>(x, w)  y = MatMul(code, w) }"
    save(graph, w=matrix(0, 128, 256))
    inputs = {"x": noise(40, 256, seed=1)}
    smallest("--min-snr", snr, inputs=inputs)
    assert decibels(inputs) >= snr and share_of_size() < share


def test_an_input_with_a_default_can_still_be_fed():
    graph = "g (float[n,64] x, float[64,64] a) => (float[n,64] y) { h = MatMul(x, a)  y = MatMul(h, b) }"
    save(graph, a=matrix(0), b=matrix(1))
    inputs = {"x": noise(40, 64, seed=2)}
    smallest("--min-snr", 30, inputs=inputs)
    assert share_of_size() < 0.7 and decibels({**inputs, "a": matrix(3)}) > 28


def test_the_scores_of_a_sigmoid_count_as_shares_of_their_sum():
    save("g (float[n,64] x) => (float[n,64] y) { h = MatMul(x, w)  y = Sigmoid(h) }", w=3 * matrix(0))
    inputs = {"x": noise(200, 64, seed=1)}
    report = smallest("--max-kl", 0.001, inputs=inputs)
    exact, small = (output(path, inputs) for path in ("m.onnx", "out.onnx"))
    exact, small = (scores / scores.sum(1, keepdims=True) for scores in (exact, small))
    assert report["kl"] == pytest.approx((exact * np.log(exact / small)).sum(1).mean(), rel=0.05)
