"""`bisect` against `polygraphy debug reduce`, on a real fault among healthy nodes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from measure import Cost, Setup, cost, row, sizes
from models import parse

# ONNX Runtime 1.32 fuses these two wrongly when the second operand is a vector.
FAULT = "[turn] turned = Transpose<perm=[1,0]>(before) [dense] after = MatMul(turned, v)"
WIDTH = 8192
LARGE_LAYERS = 9


def healthy(source: str, target: str, count: int) -> str:
    """A chain that hands any error on."""
    values = [source, *(f"{source}{index}" for index in range(count - 1)), target]
    steps = ["Neg({})", "Add({}, shift)"]
    return " ".join(f"{values[index + 1]} = {steps[index % 2].format(values[index])}" for index in range(count))


def bisect(setup: Setup, model: str) -> tuple[Cost, Any]:
    spent = cost([setup.binary, "bisect", model, "--json"], status=1)
    report = json.loads(spent.output)
    assert report["culprits"] and report["nodes"] == ["turn", "dense"], report
    return spent, report


def measure(setup: Setup) -> None:
    trials = []
    for count in (500, 5000):
        body = f"{healthy('x', 'before', count // 3)} {FAULT} {healthy('after', 'y', count - count // 3)}"
        ports = "(float[3,3] x, float[3] v) => (float[3] y) <float shift = {0.25}>"
        onnx.save(onnx.shape_inference.infer_shapes(parse(f"g {ports} {{ {body} }}")), "model.onnx")
        ours, report = bisect(setup, "model.onnx")
        polygraphy = setup.folder / "optimum/bin/polygraphy"
        check = setup.program("check_levels")
        theirs = cost([polygraphy, "debug", "reduce", "model.onnx", "--output", "reduced.onnx", "--check", *check])
        row(f"{count} nodes: time", ours.seconds, theirs.seconds, "s")
        row(f"{count} nodes: those left", len(report["nodes"]), len(onnx.load("reduced.onnx").graph.node))
        trials.append(report["trials"])
    row("trials at 5000 nodes, against 500", trials[1], trials[0])
    large_model(setup)


def large_model(setup: Setup) -> None:
    layers = " ".join(f"h{index + 1} = MatMul(h{index}, w{index})" for index in range(LARGE_LAYERS))
    ports = f"(float[3,{WIDTH}] h0, float[3] v) => (float[3] after)"
    head = f"square = Gemm<transB=1>(h{LARGE_LAYERS}, h0) before = Sin(square)"
    model = parse(f"g {ports} {{ {layers} {head} {FAULT} }}")
    random = np.random.default_rng(0)
    for index in range(LARGE_LAYERS):
        weight = random.standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{index}"))
    onnx.save(model, "large.onnx", save_as_external_data=True, location="large.data")
    spent, _ = bisect(setup, "large.onnx")
    size = Path("large.data").stat().st_size
    sizes(f"a large model, in {spent.seconds:.0f} s: written, against its size", spent.written_bytes, size)
