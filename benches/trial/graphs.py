"""Exports that are wrong in themselves, whatever the program feeds them."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import GraphProto, TensorProto, helper, numpy_helper

from trial.case import Case, Fault, Flags, Kind, Places, Program, faulty, kind
from trial.generation import FACT, Decoder
from trial.media import SENTENCES, picture
from trial.pictures import Classifier, classifiers
from trial.sentences import Encoder, prompts

POOLED = "/classifier/classifier.0/Flatten_output_0"


def constant(graph: GraphProto, value: np.ndarray) -> str:
    name = f"onnx::Constant_{len(graph.initializer)}"
    graph.initializer.append(numpy_helper.from_array(value, name))
    return name


def splice(graph: GraphProto, value: str, *steps: tuple[str, list[str], dict]) -> None:
    """Passes a value through more operators before anything reads it. A step has its further inputs."""
    readers = [(node, slot) for node in graph.node for slot, name in enumerate(node.input) if name == value]
    place = min(index for index, node in enumerate(graph.node) if value in node.input)
    for offset, (operator, inputs, attributes) in enumerate(steps):
        name = f"/{operator}_{len(graph.node)}"
        added = helper.make_node(operator, [value, *inputs], [f"{name}_output_0"], name, **attributes)
        graph.node.insert(place + offset, added)
        value = added.output[0]
    for node, slot in readers:
        node.input[slot] = value


def through_float16(graph: GraphProto, value: str) -> None:
    """The CPU computes in float32, so the casts stand for a device that holds this value in 16 bits."""
    splice(graph, value, ("Cast", [], {"to": TensorProto.FLOAT16}), ("Cast", [], {"to": TensorProto.FLOAT}))


def dropout(value: str, ratio: float, graph: GraphProto) -> None:
    """Spelled out as some exporters do, since ONNX Runtime's optimiser removes a `Dropout` node."""
    dropped, kept = (constant(graph, np.array(share, np.float32)) for share in (ratio, 1 - ratio))
    steps: list[tuple[str, list[str], dict]] = [
        ("RandomUniformLike", [], {}),
        ("GreaterOrEqual", [dropped], {}),
        ("Cast", [], {"to": TensorProto.FLOAT}),
        ("Mul", [value], {}),
        ("Div", [kept], {}),
    ]
    splice(graph, value, *steps)


def batch_statistics(graph: GraphProto) -> None:
    """The first normalisation takes its statistics from the batch, as in training."""
    ones, zeros = (constant(graph, np.full(64, level, np.float32)) for level in (1, 0))
    splice(graph, graph.node[0].output[0], ("BatchNormalization", [ones, zeros, zeros, ones], {"training_mode": 1}))
    graph.node[1].output.extend(["running_mean", "running_var"])


def one_row(graph: GraphProto) -> None:
    splice(graph, POOLED, ("Reshape", [constant(graph, np.array([1, -1]))], {}))


def untrained(name: str, graph: GraphProto) -> None:
    weight = next(tensor for tensor in graph.initializer if tensor.name == name)
    values = np.random.default_rng(0).normal(0, 0.02, list(weight.dims)).astype(np.float32)
    weight.CopyFrom(numpy_helper.from_array(values, name))


def mask_of_ones(graph: GraphProto) -> None:
    """The example at export had no padding, and the tracer kept that branch."""
    splice(graph, "attention_mask", ("Max", [constant(graph, np.array(1))], {}))


def mask_of_eight(graph: GraphProto) -> None:
    """The example at export had eight tokens, and the tracer kept that number."""
    steps: list[tuple[str, list[str], dict]] = [
        ("CumSum", [constant(graph, np.array(1))], {}),
        ("LessOrEqual", [constant(graph, np.array(8))], {}),
        ("Cast", [], {"to": TensorProto.INT64}),
        ("Mul", ["attention_mask"], {}),
    ]
    splice(graph, "attention_mask", *steps)


def mask_overflow(graph: GraphProto) -> None:
    """The lowest float32 becomes an infinity in 16 bits, and zero times that is NaN."""
    node = next(node for node in graph.node if node.name == "/Where_1")
    lowest = node.input[1]
    node.CopyFrom(helper.make_node("Mul", node.input[1:], node.output, "/Mul_1"))
    through_float16(graph, lowest)


def squares_overflow(graph: GraphProto) -> None:
    for value in [node.output[0] for node in graph.node if node.op_type == "Pow"]:
        through_float16(graph, value)


def positions_from_zero(graph: GraphProto) -> None:
    """Each call counts from zero, whatever the cache holds."""
    axis = constant(graph, np.array(1))
    zero, one = constant(graph, np.array(0)), constant(graph, np.array(1))
    splice(graph, "position_ids", ("Mul", [zero], {}), ("Add", [one], {}), ("CumSum", [axis], {"exclusive": 1}))


def misnamed_outputs(graph: GraphProto) -> None:
    for node in graph.node:
        if node.op_type == "GroupQueryAttention":
            node.output[1], node.output[2] = node.output[2], node.output[1]


def copy(source: Path, target: Path) -> None:
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.onnx"))


def edited(source: Path, file: str, edit: Callable[[GraphProto], None], target: Path) -> None:
    copy(source, target)
    model = onnx.load(source / file, load_external_data=False)
    edit(model.graph)
    onnx.save(model, target / file)


def quantised(calibrator: Classifier, pictures: list[Path], target: Path) -> None:
    from onnxruntime.quantization import QuantType, quantize_static

    copy(calibrator.graph.parent, target)
    feeds = ({"pixel_values": calibrator.prepare(file)[None].copy()} for file in pictures)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    options = {"per_channel": True, "reduce_range": True, "activation_type": QuantType.QUInt8}
    quantize_static(calibrator.graph, target / "model.onnx", reader, **options)


def first_token_pooled(source: Path, target: Path) -> None:
    shutil.copytree(source, target)
    file = target / "1_Pooling/config.json"
    modes = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    file.write_text(json.dumps(json.loads(file.read_text()) | modes))


def embedding(places: Places, folder: Path, text: str) -> np.ndarray:
    """As the folder's own files say to pool it."""

    with tempfile.TemporaryDirectory() as out:
        subprocess.run([places.binary, "run", folder, "--prompt", text, "--out", out], capture_output=True, check=True)
        return np.load(Path(out) / "embedding.npy")


def checkpoint(repository: str, target: Path) -> None:
    from huggingface_hub import hf_hub_download

    target.mkdir()
    for file in ["config.json", "model.safetensors"]:
        shutil.copy(hf_hub_download(repository, file), target / file)


DROPOUT = kind("dropout-left-on", "microsoft/onnxruntime/issues/4589", "invariance/repeat")
BATCH_NORM = kind("batch-norm-training", "microsoft/onnxruntime/issues/26584", "invariance/batch")
ONE_ROW = kind("batch-of-one", "pytorch/glow/issues/2247", "invariance/batch", "invariance/size", "census/fixed-axis")
UNLOADED = kind("weights-not-loaded", "MIC-DKFZ/nnUNet/issues/2520", "trace/differs", "trace/no-source")
FROZEN = kind("traced-constant", "xlang-ai/instructor-embedding/pull/92", "invariance/padding", "invariance/size")
SENTINEL = kind("float16-mask", "apple/coremltools/pull/2669", "run/nonfinite", "onnx/nonfinite")
SQUARES = kind("float16-norm", "microsoft/onnxruntime/issues/21345", "run/nonfinite", "diff/parts")
CALIBRATION = kind("calibration", "pytorch/pytorch/issues/45185", "diff/parts")
POOLING = kind("pooling", "qdrant/fastembed/issues/384", "diff/parts")
CACHE_OFFSET = kind("cache-offset", "TransformerLensOrg/TransformerLens/pull/777", "text/cache")
MISNAMED = kind("misnamed-outputs", "pytorch/pytorch/issues/165758", "text/cache", "input/cache")


def given(fault: Kind, label: str, path: Path, flags: Flags, broken: Program, sound: Program) -> Case:
    return Case(f"{fault.name}.{label}", path, flags, Fault(fault, broken, sound))


def of_pictures(places: Places) -> Iterator[Case]:
    resnet = classifiers(places)["resnet"]
    source = resnet.graph.parent
    cat, cup = picture(places, "chelsea"), picture(places, "coffee")
    image: Flags = ["--image", cat]
    traced: Flags = [*image, "--reference", places.once("resnet-source", partial(checkpoint, "microsoft/resnet-50"))]
    compared: Flags = [*image, "--reference", source]
    samples = [picture(places, name) for name in ["chelsea", "coffee", "astronaut", "rocket"]]

    def variant(name: str, write: Callable[[Path], None]) -> Classifier:
        return replace(resnet, graph=places.once(f"resnet-{name}", write) / "model.onnx")

    def broken(name: str, edit: Callable[[GraphProto], None]) -> Classifier:
        return variant(name, partial(edited, source, "model.onnx", edit))

    def folder(fault: Kind, label: str, model: Classifier, flags: Flags) -> Case:
        return given(fault, label, model.graph.parent, flags, partial(model, cat), partial(resnet, cat))

    int8 = variant("int8", partial(quantised, resnet, samples))
    yield Case("healthy.resnet-traced", source, traced)
    yield Case("healthy.resnet-int8", int8.graph.parent, image)
    yield Case("healthy.resnet-int8-record", partial(int8, cat, cup))

    yield folder(DROPOUT, "resnet", broken("dropout", partial(dropout, POOLED, 0.5)), image)
    training = broken("training", batch_statistics)
    yield folder(BATCH_NORM, "folder", training, image)
    yield faulty(BATCH_NORM, "record", partial(training, cat, cup), partial(resnet, cat, cup))
    yield faulty(ONE_ROW, "record", partial(broken("one-row", one_row), cat, cup), partial(resnet, cat, cup))
    yield folder(UNLOADED, "head", broken("new-head", partial(untrained, "classifier.1.weight")), traced)
    for label, normalise in [("raw-levels", lambda x: x), ("tiny-range", lambda x: x / 255 / 255)]:
        model = variant(f"int8-{label}", partial(quantised, replace(resnet, normalise=normalise), samples))
        yield folder(CALIBRATION, label, model, compared)


def of_sentences(places: Places) -> Iterator[Case]:
    minilm = Encoder(places.task("all-MiniLM-L6-v2"))
    texts = SENTENCES[:2]
    source = places.once("minilm-source", partial(checkpoint, "sentence-transformers/all-MiniLM-L6-v2"))

    def broken(name: str, edit: Callable[[GraphProto], None]) -> Encoder:
        return Encoder(places.once(f"minilm-{name}", partial(edited, minilm.folder, minilm.graph, edit)))

    def folder(fault: Kind, label: str, model: Encoder, flags: Flags = ()) -> Case:
        told = [*prompts(*texts), *flags]
        return given(fault, label, model.folder, told, partial(model, *texts), partial(minilm, *texts))

    yield Case("healthy.minilm-traced", minilm.folder, [*prompts(*texts), "--reference", source])
    yield Case("healthy.minilm-itself", minilm.folder, [*prompts(*texts), "--reference", minilm.folder])
    ids = ["input_ids=[[101,2655,2033,1012,102]]", "attention_mask=[[1,1,1,1,1]]", "token_type_ids=[[0,0,0,0,0]]"]
    inputs = [word for entry in ids for word in ("--input", entry)]
    yield Case("healthy.minilm-int8-lone", places.models / "minilm/onnx/model_quantized.onnx", inputs)

    noisy = broken("dropout", partial(dropout, "/embeddings/LayerNorm/LayerNormalization_output_0", 0.3))
    yield folder(DROPOUT, "minilm", noisy)
    yield faulty(DROPOUT, "record", partial(noisy, texts[1]), partial(minilm, texts[1]))
    unmasked = broken("no-mask", mask_of_ones)
    yield folder(FROZEN, "no-mask", unmasked)
    yield faulty(FROZEN, "no-mask-record", partial(unmasked, *texts), partial(minilm, *texts))
    yield folder(
        replace(FROZEN, rules=(*FROZEN.rules, "diff/parts")),
        "eight",
        broken("eight", mask_of_eight),
        ["--reference", minilm.folder],
    )
    overflowing = broken("overflow", mask_overflow)
    yield folder(SENTINEL, "folder", overflowing)
    yield faulty(SENTINEL, "record", partial(overflowing, *texts), partial(minilm, *texts))
    fresh = broken("new-positions", partial(untrained, "embeddings.position_embeddings.weight"))
    yield folder(UNLOADED, "positions", fresh, ["--reference", source])

    pooled = places.once("minilm-first-token", partial(first_token_pooled, minilm.folder))
    answers = (partial(embedding, places, path, texts[0]) for path in (pooled, minilm.folder))
    yield given(POOLING, "first-token", pooled, [*prompts(texts[0]), "--reference", minilm.folder], *answers)


def of_decoders(places: Places) -> Iterator[Case]:
    flags = ["--prompt", FACT, "--max-new-tokens", "8"]
    for fault, name, edit in [
        (CACHE_OFFSET, "smol", positions_from_zero),
        (SQUARES, "smol", squares_overflow),
        (MISNAMED, "smol-int4", misnamed_outputs),
    ]:
        source = places.models / name
        folder = places.once(f"{name}-{fault.name}", partial(edited, source, "model.onnx", edit))
        # Whoever converts a model to float16 still has the original.
        reference = ["--reference", str(source)] if fault is SQUARES else []
        broken, sound = partial(Decoder(folder), FACT), partial(Decoder(source), FACT)
        yield given(fault, name, folder, [*flags, *reference], broken, sound)


def cases(places: Places) -> Iterator[Case]:
    yield from of_pictures(places)
    yield from of_sentences(places)
    yield from of_decoders(places)
