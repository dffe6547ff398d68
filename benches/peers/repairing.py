"""`repair` against onnxconverter-common's search, and against quantising again for each layer."""

import json
from pathlib import Path

import numpy as np
import onnx
from measure import Command, Setup, cost, row, sizes
from models import save_sentences
from onnxruntime.quantization import quantize_dynamic

GAIN = 2.0**17
OVERFLOWING_LAYERS = [1, 4]


def measure(setup: Setup) -> None:
    save_sentences(setup.folder / "minilm", "sentences.npz")
    model = setup.folder / "minilm/onnx/model.onnx"
    float16(setup, model)
    ranking(setup, model)


def with_overflows(path: Path) -> onnx.ModelProto:
    """Scales some values past float16's range and back, so that a converter has to search."""
    model = onnx.load(path)
    for layer in OVERFLOWING_LAYERS:
        for name, factor in [(f"gain{layer}", GAIN), (f"loss{layer}", 1 / GAIN)]:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(factor, np.float32), name))
        wanted = f"/encoder/layer.{layer}/output/dense/Add"
        index, node = next(pair for pair in enumerate(model.graph.node) if pair[1].name == wanted)
        result, node.output[0] = node.output[0], f"plain{layer}"
        up = onnx.helper.make_node("Mul", [f"plain{layer}", f"gain{layer}"], [f"large{layer}"], f"up{layer}")
        down = onnx.helper.make_node("Mul", [f"large{layer}", f"loss{layer}"], [result], f"down{layer}")
        model.graph.node.insert(index + 1, up)
        model.graph.node.insert(index + 2, down)
    return model


def without_cast(model: onnx.ModelProto) -> onnx.ModelProto:
    """With its mask as floats. onnxconverter-common makes an invalid model of a Cast to float32."""
    cast = next(node for node in model.graph.node if node.name == "/Cast")
    cast.op_type = "Identity"
    del cast.attribute[:]
    del model.graph.value_info[:]
    mask = next(port for port in model.graph.input if port.name == "attention_mask")
    mask.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    inputs = dict(np.load("sentences.npz"))
    inputs[mask.name] = inputs[mask.name].astype(np.float32)
    np.savez("floats.npz", **inputs)
    return model


def float16(setup: Setup, model: Path) -> None:
    onnx.save(without_cast(with_overflows(model)), "overflowing.onnx")
    source: Command = [setup.binary, "repair", "overflowing.onnx", "--input", "floats.npz"]
    ours = cost([*source, "--to", "float16", "--write", "ours.onnx"])
    theirs = cost(setup.program("mixed_precision", "overflowing.onnx", "floats.npz", "theirs.onnx"))
    row("float16: time", ours.seconds, theirs.seconds, "s")
    sizes("float16: the result", Path("ours.onnx").stat().st_size, Path("theirs.onnx").stat().st_size)
    sizes("float16: peak, against the model's size", ours.peak_bytes, model.stat().st_size)


def ranking(setup: Setup, model: Path) -> None:
    quantize_dynamic(model, "int8.onnx")
    ours = cost([setup.binary, "repair", "int8.onnx", "--reference", model, "--input", "sentences.npz", "--json"])
    ranked = [layer["node"] for layer in json.loads(ours.output)["sensitivity"]]
    theirs = cost(setup.program("requantise", model, "sentences.npz", *sorted(ranked)))
    row(f"int8, {len(ranked)} layers: time", ours.seconds, theirs.seconds, "s")
    row("int8: the top three in common", len(set(ranked[:3]) & set(theirs.output.split()[:3])), 3)
    sizes("int8: peak, against the model's size", ours.peak_bytes, model.stat().st_size)
