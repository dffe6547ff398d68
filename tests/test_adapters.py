"""A package's adapters, against transformers' processors and against NumPy."""

import json
import os
import subprocess

import numpy as np
import pytest
import soundfile
import transformers
from PIL import Image

MEDIA = {
    "contract": {"dtype": "uint8", "rank": 1},
    "role": {"kind": "runtime", "version": "1.0", "role": "media"},
    "source": {"kind": "request"},
}
TO_UNIT = [{"op": "rescale", "scale": 1 / 255}, {"op": "normalize", "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.25]}]


def adapter(abi, inputs, outputs, **contract):
    """Each port has a dtype and a rank."""
    inputs, outputs = (
        {port: {"dtype": dtype, "rank": rank} for port, (dtype, rank) in side.items()} for side in (inputs, outputs)
    )
    component = {
        "implementation": {"kind": "adapter", "abi": f"onnx-genai.{abi}", "version": "1"},
        "ports": {"inputs": inputs, "outputs": outputs},
    }
    return component | ({"contract": {"id": f"onnx-genai.{abi}", "version": "1"} | contract} if contract else {})


def run(folder, inputs, components, steps, outputs, flags, **sections):
    """Gives the report, and each output that was written."""
    abis = {component["implementation"]["abi"]: "1" for component in components.values()}
    workflow = {
        "manifest": {"adapter_abis": abis},
        "inputs": inputs,
        "outputs": {
            name: {"contract": {"dtype": dtype, "rank": rank}, "role": "tensor", "stage": "pre_adapter"}
            for name, (dtype, rank) in outputs.items()
        },
        "components": components,
        "steps": steps + [{"kind": "emit", "value": name, "output": name, "mode": "replace"} for name in outputs],
    }
    (folder / "inference_metadata.json").write_text(json.dumps({"pipeline": {"workflow": workflow}} | sections))
    command = [os.environ["LINEAGE_TUI"], "run", folder, *flags, "--out", folder / "out", "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)
    return report, {file.stem: np.load(file) for file in folder.glob("out/*.npy")}


def preprocess(folder, kind, file, transforms, products):
    """`products` gives each output its content, source, dtype and rank."""
    types = {name: (dtype, rank) for name, (_, _, dtype, rank) in products.items()}
    listed = [
        {"name": name, "content": content, "source": source, "dtype": dtype}
        for name, (content, source, dtype, _) in products.items()
    ]
    component = adapter(f"{kind}-preprocess", {"encoded": ("uint8", 1)}, types)
    step = {"kind": "invoke", "component": "it", "inputs": {"encoded": "file"}, "outputs": {n: n for n in types}}
    section = {kind: {"transforms": transforms, "outputs": listed}}
    return run(folder, {"file": MEDIA}, {"it": component}, [step], types, [f"--{kind}", file], preprocessing=section)


def picture(folder, width, height):
    """Smooth, so that two ways of resizing it differ only by their rounding."""
    levels = np.random.default_rng(0).integers(60, 200, (5, 7, 3), dtype=np.uint8)
    made = Image.fromarray(levels).resize((width, height), Image.BICUBIC)
    made.save(folder / "picture.png")
    return made


def prepared(folder, transforms, **products):
    products = {"pixels": ("pixels", None, "float32", 4)} | products
    report, made = preprocess(folder, "image", folder / "picture.png", [{"op": "decode_rgb"}, *transforms], products)
    assert made, report["findings"]
    return made


@pytest.mark.parametrize("size", [(300, 170), (30, 45), (112, 84)])
def test_patches_are_those_of_qwen2_vl(tmp_path, size):
    area = {"min_pixels": 56 * 56, "max_pixels": 28 * 28 * 20}
    processor = transformers.Qwen2VLImageProcessor(image_mean=TO_UNIT[1]["mean"], image_std=TO_UNIT[1]["std"], **area)
    theirs = processor(picture(tmp_path, *size), return_tensors="np")
    resize = {"op": "resize", "mode": "pixel_area", "size_multiple": 28} | area
    patchify = {"op": "patchify", "patch_size": 14, "temporal_patch_size": 2, "merge_size": 2}
    products = {"pixels": ("pixels", None, "float32", 2), "grid": ("grid_dimensions", None, "int64", 2)}
    ours = prepared(tmp_path, [resize, *TO_UNIT, patchify], **products)
    np.testing.assert_array_equal(ours["grid"], theirs["image_grid_thw"])
    np.testing.assert_allclose(ours["pixels"], theirs["pixel_values"], atol=1.1 / 255 / 0.2)


def test_a_picture_is_cropped_or_padded_about_its_centre(tmp_path):
    levels = np.asarray(picture(tmp_path, 40, 20)).transpose(2, 0, 1)[None]
    cropped = prepared(tmp_path, [{"op": "resize", "mode": "crop", "size": 20}])["pixels"]
    np.testing.assert_array_equal(cropped, levels[..., 10:30])
    padded = prepared(tmp_path, [{"op": "resize", "mode": "pad", "size": 40}])["pixels"]
    np.testing.assert_array_equal(padded, np.pad(levels, [(0, 0), (0, 0), (10, 10), (0, 0)]))


def test_tiles_follow_the_thumbnail_and_a_mask_marks_their_padding(tmp_path):
    levels = np.asarray(picture(tmp_path, 32, 16)).transpose(2, 0, 1)
    tile = {"op": "tile", "tile_size": 16, "include_thumbnail": True, "thumbnail_order": "prepend"}
    tiles = prepared(tmp_path, [tile])["pixels"]
    np.testing.assert_array_equal(tiles[1:], [levels[..., :16], levels[..., 16:]])

    picture(tmp_path, 32, 8)
    tile |= {"mode": "dynamic_hd", "mask_patch_size": 8, "canvas_pad_value": 255}
    made = prepared(tmp_path, [tile], mask=("validity_mask", None, "bool", 3))
    assert made["mask"].tolist() == [[[1, 1], [1, 1]], [[1, 1], [0, 0]], [[1, 1], [0, 0]]]
    assert (made["pixels"][1:, :, 8:] == 255).all()


def test_padded_patches_have_their_coordinates(tmp_path):
    levels = np.asarray(picture(tmp_path, 6, 4))
    patchify = {"op": "patchify", "patch_size": 2, "channel_order": "channels_last", "coordinate_order": "xy"}
    made = prepared(
        tmp_path,
        [patchify, {"op": "pad", "target_length": 7}],
        pixels=("pixels", None, "float32", 3),
        places=("patch_coordinates", None, "int64", 3),
    )
    assert made["places"].tolist() == [[[0, 0], [1, 0], [2, 0], [0, 1], [1, 1], [2, 1], [-1, -1]]]
    np.testing.assert_array_equal(made["pixels"][0, [5, 6]], [levels[2:, 4:].ravel(), np.zeros(12)])


@pytest.mark.parametrize(
    ("transform", "named"),
    [
        ({"op": "sharpen"}, "sharpen"),
        ({"op": "resize", "size": 8, "antialias": False}, "antialias"),
        ({"op": "resize", "size": 8, "mode": "mirror"}, "mirror"),
        ({"op": "resize", "size": 100_000}, "limit"),
        ({"op": "patchify", "patch_size": 5}, "5 pixels"),
    ],
)
def test_what_cannot_be_done_to_a_picture_is_named(tmp_path, transform, named):
    picture(tmp_path, 6, 4)
    products = {"pixels": ("pixels", None, "float32", 4)}
    report, made = preprocess(tmp_path, "image", tmp_path / "picture.png", [{"op": "decode"}, transform], products)
    assert not made and named in report["findings"][0]["message"]


def test_a_sound_becomes_the_features_of_whisper_and_the_samples_of_wav2vec2(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).normal(0.1, 0.1, 20_050), 16_000)
    samples, _ = soundfile.read(tmp_path / "a.wav", dtype="float32")
    transforms = [
        {"op": "decode"},
        {"op": "resample", "sample_rate": 16_000, "outputs": ["heard"]},
        {"op": "pad", "mode": "fixed_window", "target_length": 480_000},
        {"op": "log_mel", "num_mel_bins": 80},
        {"op": "normalize", "outputs": ["mel"]},
        {"op": "emit_valid_frames", "outputs": ["count"]},
        {"op": "zero_mean_unit_variance", "inputs": ["heard"], "outputs": ["standard"]},
    ]
    products = {
        "features": ("audio_features", "mel", "float32", 3),
        "frames": ("valid_frames", "count", "int64", 1),
        "wave": ("waveform", "standard", "float32", 2),
    }
    report, made = preprocess(tmp_path, "audio", tmp_path / "a.wav", transforms, products)
    assert made, report["findings"]
    whisper = transformers.WhisperFeatureExtractor()(samples, sampling_rate=16_000, return_attention_mask=True)
    np.testing.assert_allclose(made["features"], whisper["input_features"], atol=1e-4)
    assert made["frames"] == np.sum(whisper["attention_mask"])
    wav2vec2 = transformers.Wav2Vec2FeatureExtractor()(samples, sampling_rate=16_000)
    np.testing.assert_allclose(made["wave"], wav2vec2["input_values"], atol=1e-5)


def test_the_clock_gives_the_time_between_its_two_steps(tmp_path):
    stamp = {"timestamp": ("int64", 0)}
    roles = {"timestamp": "timestamp"}
    components = {
        "start": adapter("telemetry", {}, stamp, bindings=roles, parameters={"action": "start"}),
        "stop": adapter(
            "telemetry",
            stamp,
            {"ms": ("float32", 0)},
            bindings=roles | {"duration_ms": "ms"},
            parameters={"action": "elapsed"},
        ),
    }
    steps = [
        {"kind": "invoke", "component": "start", "outputs": {"timestamp": "before"}},
        {"kind": "invoke", "component": "stop", "inputs": {"timestamp": "before"}, "outputs": {"ms": "took"}},
        {"kind": "invoke", "component": "start", "outputs": {"timestamp": "after"}},
    ]
    outputs = {"before": ("int64", 0), "after": ("int64", 0), "took": ("float32", 0)}
    report, made = run(tmp_path, {}, components, steps, outputs, [])
    assert made, report["findings"]
    assert 0 < made["took"] <= (made["after"] - made["before"]) / 1e6


def overlay(folder, rng, segments):
    """Two overlays of rank 2 on a weight of 3 features. Gives their factors too."""
    artifacts, factors = {}, rng.normal(size=(2, 2, 6))
    for index, (a, b) in enumerate(factors):
        (folder / f"{index}.json").write_text(json.dumps({"targets": {"k": {"a": list(a), "b": list(b)}}}))
        weights = [{"location": f"{index}.json", "format": "json", "scale_encoding": "alpha_over_rank"}]
        bindings = [{"target": "t", "weight_key": "k"}]
        artifacts[f"o{index}"] = {"index": index, "rank": 2, "alpha": 3, "weights": weights, "bindings": bindings}
    target = {"id": "t", "component": "model", "initializer": "w", "input_features": 3, "output_features": 3}
    selection = {"segments": "segments", "adapter_counts": "counts", "scales": "scales"}
    section = {"target_manifest": {"targets": [target]}, "selection": selection, "artifacts": artifacts}
    given = {
        "x": ("float32", 2, [[1, 2, 3], [4, 5, 6]]),
        "segments": ("int64", 2, segments),
        "counts": ("int64", 1, [2, 0]),
        "scales": ("float32", 2, [[0.5, -1], [0, 0]]),
    }
    inputs = {
        name: {
            "contract": {"dtype": dtype, "rank": rank},
            "role": {"kind": "opaque"},
            "source": {"kind": "application", "name": name},
        }
        for name, (dtype, rank, _) in given.items()
    }
    component = adapter(
        "parameter-overlay",
        {"in": ("float32", 2)},
        {"out": ("float32", 2)},
        bindings={"input": "in", "output": "out"},
        parameters={"action": "apply", "component": "model", "parameter": "w"},
    )
    step = {"kind": "invoke", "component": "it", "inputs": {"in": "x"}, "outputs": {"out": "y"}}
    flags = [f"--input={name}={json.dumps(value)}" for name, (_, _, value) in given.items()]
    return factors, *run(folder, inputs, {"it": component}, [step], {"y": ("float32", 2)}, flags, adapters=section)


def test_each_row_gets_its_own_overlays(tmp_path):
    factors, report, made = overlay(tmp_path, np.random.default_rng(0), [[1, 0], [-1, -1]])
    assert made, report["findings"]
    x = np.array([1, 2, 3])
    first, second = (b.reshape(3, 2) @ a.reshape(2, 3) @ x * 3 / 2 for a, b in factors)
    np.testing.assert_allclose(made["y"], [x + 0.5 * second - first, [4, 5, 6]], rtol=1e-5)


@pytest.mark.parametrize(
    ("segments", "named"),
    [([[1, 7], [-1, -1]], "index 7"), ([[1, 1], [-1, -1]], "twice"), ([[1, 0], [0, -1]], "row 1")],
)
def test_a_wrong_choice_of_overlays_is_named(tmp_path, segments, named):
    _, report, made = overlay(tmp_path, np.random.default_rng(0), segments)
    assert not made and named in report["findings"][0]["message"]
