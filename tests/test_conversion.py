"""`repair` and `--headroom`, where the test needs a recorded program or the runtime's own tools.

`.ci/run` runs it: LINEAGE_TUI=BINARY pytest tests/test_conversion.py
"""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

BINARY = os.environ["LINEAGE_TUI"]
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((4, 64), np.float32)
WEIGHTS = RANDOM.standard_normal((64, 64), np.float32) / 8
# In float16 it loses an input that lies far from 0, though nothing overflows.
CENTRING = "[mean] m = ReduceMean(x, last)  [centre] c = Sub(x, m)  [fc] y = MatMul(c, w)"
NORM = """[square] s = Mul(x, x)  [mean] m = ReduceMean(s, last)  [guard] e = Add(m, epsilon)
    [root] r = Sqrt(e)  [divide] n = Div(x, r)  [fc] y = MatMul(n, w)"""
PROGRAM = """
import numpy as np, onnxruntime as ort
session = ort.InferenceSession("model.onnx")
for x in np.load("calls.npy"):
    session.run(None, {"x": x})
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model_of(nodes, weights=WEIGHTS):
    ports = "g (float[4,64] x) => (float[4,64] y) <int64[1] last = {-1}, float epsilon = {1e-12}>"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {ports} {{ {nodes} }}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, "model.onnx")
    return model


def succeeds(*arguments):
    done = subprocess.run([BINARY, *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def decibels(converted, x):
    """ONNX's evaluator computes float16 in float16."""
    (exact,) = ReferenceEvaluator("model.onnx").run(None, {"x": x})
    (found,) = ReferenceEvaluator(converted).run(None, {"x": x})
    return 10 * np.log10(np.square(exact).sum() / np.square(exact - found).sum())


@pytest.mark.parametrize("odd_calls", [slice(1, None, 2), slice(3, None, 8), slice(37, 38)])
def test_every_call_of_a_record_counts(odd_calls):
    model_of(CENTRING)
    calls = RANDOM.standard_normal((64, 4, 64), np.float32)
    calls[odd_calls] += 1000
    np.save("calls.npy", calls)
    succeeds("record", "--write", "a.run", "--", sys.executable, "-c", PROGRAM)
    succeeds("repair", "a.run", "--to", "float16", "--write", "half.onnx")
    assert min(decibels("half.onnx", x) for x in calls) > 40


def test_a_state_that_a_recorded_program_gives_back_is_followed():
    model_of("[drift] d = MatMul(x, w)  [step] y = Add(x, d)", WEIGHTS * 2e-4)
    np.save("calls.npy", [X])
    loop = PROGRAM.replace('session.run(None, {"x": x})', "for _ in range(300): (x,) = session.run(None, {'x': x})")
    succeeds("record", "--write", "a.run", "--", sys.executable, "-c", loop)
    assert "in a whole run, `y`" in succeeds("repair", "a.run", "--to", "float16", "--write", "half.onnx")
    ends = []
    for evaluator in map(ReferenceEvaluator, ["model.onnx", "half.onnx"]):
        x = X
        for _ in range(300):
            (x,) = evaluator.run(None, {"x": x})
        ends.append(x)
    assert np.linalg.norm(ends[0] - ends[1]) < 0.01 * np.linalg.norm(ends[0])


CONVERTED = {
    "overflow": (NORM, X * 400),
    "epsilon": (NORM, X * [[1], [1], [1], [0]]),
    "cancellation": (CENTRING, X + 1000),
    "cast": (NORM.replace("s = Mul(x, x)", "t = Mul(x, x)  [widen] s = Cast<to=1>(t)"), X * 400),
    "float32 only": ("[bad] b = IsInf(x)  [clean] c = Where(b, epsilon, x)  [fc] y = MatMul(c, w)", X),
}


@pytest.mark.parametrize("kind", CONVERTED)
def test_the_list_of_headroom_works_in_the_runtime_s_converter(kind):
    nodes, x = CONVERTED[kind]
    model = model_of(nodes)
    x = x.astype(np.float32)
    np.save("x.npy", x)
    succeeds("run", "model.onnx", "--input", "x=x.npy", "--headroom", "keep.json")
    kept = json.loads(Path("keep.json").read_text())["model"]
    # These are the steps of OnnxModel's own method, less one that needs sympy.
    converter = OnnxModel(convert_float_to_float16(model, keep_io_types=True, node_block_list=kept))
    converter.remove_cascaded_cast_nodes()
    converter.topological_sort()
    onnx.checker.check_model(converter.model, full_check=True)
    assert "fc" not in kept and decibels(converter.model, x) > 40


@pytest.mark.parametrize("name", ["fc\u00a0one", 'a "b" \\n', "\u202e\x1b\n\U0001f600"])
def test_nodes_to_exclude_is_python(name):
    weights = WEIGHTS.copy()
    weights[0, 0] = 300
    model = model_of("y = MatMul(x, w)", weights)
    model.graph.node[0].name = name
    onnx.save(model, "model.onnx")
    np.save("x.npy", X)
    quantization.quantize_dynamic("model.onnx", "int8.onnx", weight_type=quantization.QuantType.QUInt8)
    text = succeeds("repair", "int8.onnx", "--reference", "model.onnx", "--input", "x=x.npy", "--min-snr", "60")
    (literal,) = [line.partition("=")[2] for line in text.splitlines() if "nodes_to_exclude=" in line]
    assert ast.literal_eval(literal) == [name]


def test_nodes_to_exclude_spares_a_gemm_that_the_quantiser_renames():
    weights = WEIGHTS.copy()
    weights[0, 0] = 300
    model_of("[fc] y = Gemm(x, w)", weights)
    np.save("x.npy", X)
    quantization.quantize_dynamic("model.onnx", "int8.onnx")
    text = succeeds("repair", "int8.onnx", "--reference", "model.onnx", "--input", "x=x.npy", "--json")
    quantization.quantize_dynamic(
        "model.onnx", "b.onnx", nodes_to_exclude=json.loads(text)["nodes_to_exclude"]["model"]
    )
    assert [node.op_type for node in onnx.load("b.onnx").graph.node] == ["MatMul"]
