"""Pictures, sentences and speech: our answers against the publishers' own libraries, and what reading them costs."""

import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx.parser
from measure import Command, Setup, cost, fastest, row
from numpy.typing import ArrayLike, NDArray
from PIL import Image

PHOTOGRAPHS = ["astronaut", "chelsea", "coffee", "rocket"]
SENTENCES = [
    "How do I bake bread?",
    "Knead the dough, let it rise, and bake it at 230 °C.",
    "Paris is in France.",
    "yeast " * 900,
]
RATE = 16_000

Report = dict[str, Any]


def run(setup: Setup, model: str, *flags: str) -> Report:
    report: Report = json.loads(
        cost(
            [setup.binary, "run", setup.folder / "tasks" / model.split("/")[1], *flags, "--out", "out", "--json"]
        ).output
    )
    return report


def apart(slot: str, expected: ArrayLike) -> float:
    return float(np.abs(np.load(f"out/{slot}.npy") - np.asarray(expected)).max())


def say(model: str, **differences: object) -> None:
    texts = [
        f"{what.replace('_', ' ')} {amount:.2g}" if isinstance(amount, float) else f"{what.replace('_', ' ')} {amount}"
        for what, amount in differences.items()
    ]
    print(f"| {model} | {'; '.join(texts)} |", flush=True)


def photographs() -> list[tuple[str, Image.Image]]:
    import skimage.data

    pictures = [(f"{name}.png", Image.fromarray(getattr(skimage.data, name)())) for name in PHOTOGRAPHS]
    for file, picture in pictures:
        picture.save(file)
    return pictures


def classifier(setup: Setup, model: str, prepare: Callable[[Image.Image], Any], network: Callable[[Any], Any]) -> None:
    pixels, probabilities, agreeing = [], [], 0
    for file, picture in photographs():
        report = run(setup, model, "--image", file)
        prepared = prepare(picture)
        expected = network(prepared).softmax(-1)
        pixels.append(apart("pixel_values", prepared))
        probabilities.append(apart("probabilities", expected))
        agreeing += report["labels"][0]["class"] == expected.argmax()
    say(model, pixels=max(pixels), probabilities=max(probabilities), same_label=f"{agreeing} of {len(pixels)}")


def of_transformers(setup: Setup, model: str) -> None:
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    processor = AutoImageProcessor.from_pretrained(model, use_fast=False)
    network = AutoModelForImageClassification.from_pretrained(model)
    classifier(
        setup, model, lambda picture: processor(picture, return_tensors="pt").pixel_values, lambda x: network(x).logits
    )


def of_timm(setup: Setup, model: str) -> None:
    import timm

    network = timm.create_model(f"hf-hub:{model}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    classifier(setup, model, lambda picture: transform(picture)[None], network)


def detector(setup: Setup, model: str) -> None:
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    processor = AutoImageProcessor.from_pretrained(model, use_fast=False)
    network = AutoModelForObjectDetection.from_pretrained(model)
    pixels, corners = [], []
    for file, picture in photographs():
        boxes = run(setup, model, "--image", file)["boxes"]
        inputs = processor(picture, return_tensors="pt")
        [found] = processor.post_process_object_detection(network(**inputs), target_sizes=[picture.size[::-1]])
        order = found["scores"].argsort(descending=True)
        assert [box["class"] for box in boxes] == found["labels"][order].tolist()
        pixels.append(apart("pixel_values", inputs.pixel_values))
        corners += [
            float(np.abs(box["box"] - expected.numpy()).max())
            for box, expected in zip(boxes, found["boxes"][order], strict=True)
        ]
    say(model, pixels=max(pixels), corners_in_pixels=max(corners), same_boxes=len(corners))


def prompts() -> list[str]:
    return [word for sentence in SENTENCES for word in ("--prompt", sentence)]


def embedder(setup: Setup, model: str) -> None:
    from sentence_transformers import SentenceTransformer

    run(setup, model, *prompts())
    say(model, embeddings=apart("embedding", SentenceTransformer(model).encode(SENTENCES)))


def reranker(setup: Setup, model: str) -> None:
    from sentence_transformers import CrossEncoder

    ranking = run(setup, model, *prompts())["ranking"]
    expected = CrossEncoder(model).rank(SENTENCES[0], SENTENCES[1:])
    assert [each["index"] for each in ranking] == [each["corpus_id"] for each in expected]
    say(model, scores=max(float(abs(a["score"] - b["score"])) for a, b in zip(ranking, expected, strict=True)))


def speech(setup: Setup, seconds: int) -> NDArray[np.float32]:
    """The recordings over and over, in `speech.flac`."""
    import soundfile

    parts = [soundfile.read(file, dtype="int16")[0] for file in sorted(setup.folder.glob("tasks/librivox/*.wav"))]
    samples = np.resize(np.concatenate(parts), seconds * RATE)
    soundfile.write("speech.flac", samples, RATE)
    return (samples / 32768).astype(np.float32)


def speller(setup: Setup, model: str) -> None:
    from transformers import AutoModelForCTC, AutoProcessor

    processor = AutoProcessor.from_pretrained(model)
    values = processor(speech(setup, 20), sampling_rate=RATE, return_tensors="pt").input_values
    logits = AutoModelForCTC.from_pretrained(model)(values).logits
    text = run(setup, model, "--audio", "speech.flac")["text"]
    is_same = text == processor.batch_decode(logits.argmax(-1))[0]
    say(model, samples=apart("input_values", values), logits=apart("logits", logits), same_text=is_same)


def whisper(setup: Setup, model: str) -> None:
    from transformers import AutoProcessor, WhisperForConditionalGeneration

    processor = AutoProcessor.from_pretrained(model)
    # conda-forge's PyTorch fails on a Fourier transform of this length, so transformers' NumPy code makes the features.
    extractor = processor.feature_extractor
    extractor._torch_extract_fbank_features = extractor._np_extract_fbank_features
    inputs = processor(speech(setup, 120), sampling_rate=RATE, return_tensors="pt", truncation=False, padding="longest")
    made = WhisperForConditionalGeneration.from_pretrained(model).generate(
        **inputs, return_timestamps=True, return_segments=True
    )
    expected = [
        {
            "start": round(float(each["start"]), 2),
            "end": round(float(each["end"]), 2),
            "text": processor.decode(each["tokens"], skip_special_tokens=True),
        }
        for each in made["segments"][0]
    ]
    segments = run(setup, model, "--audio", "speech.flac")["segments"]
    same = sum(ours == theirs for ours, theirs in zip(segments, expected, strict=False))
    say(model, same_segments_and_times=f"{same} of {max(len(expected), len(segments))}")


MODELS: dict[str, Callable[[Setup, str], None]] = {
    "microsoft/resnet-50": of_transformers,
    "timm/resnet18.a1_in1k": of_timm,
    "google/vit-base-patch16-224": of_transformers,
    "facebook/detr-resnet-50": detector,
    "sentence-transformers/all-MiniLM-L6-v2": embedder,
    "intfloat/e5-small-v2": embedder,
    "cross-encoder/ms-marco-MiniLM-L6-v2": reranker,
    "facebook/wav2vec2-base-960h": speller,
    "openai/whisper-tiny": whisper,
}


def compare(setup: Setup) -> None:
    import torch

    print("\n| model | the largest difference |\n|---|---|")
    with torch.no_grad():
        for model, check in MODELS.items():
            check(setup, model)


def mean_model(side: int) -> str:
    """It costs next to nothing."""
    text = f"g (float[1,3,{side},{side}] x) => (float[1,1,1,1] y) {{ y = ReduceMean(x) }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'), "mean.onnx")
    return "mean.onnx"


def in_pillow(file: str) -> float:
    began = time.perf_counter()
    pixels = np.asarray(Image.open(file).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR))
    (pixels / 255).astype(np.float32).transpose(2, 0, 1).copy()
    return time.perf_counter() - began


def relation_time(setup: Setup, side: int) -> float:
    """The whole `diff` of a picture against what OpenCV makes of it."""
    levels = np.asarray(photographs()[0][1].resize((side, side)), np.float32)
    right = np.ascontiguousarray((levels / 255).transpose(2, 0, 1)[None])
    np.save("x.npy", right)
    cost([setup.binary, "run", mean_model(side), "--input", "x.npy", "--record", "a.run"])
    np.savez("wrong.npz", x=levels[..., ::-1].reshape(right.shape))
    diff = partial(cost, [setup.binary, "diff", "a.run", "wrong.npz", "--no-operators"], status=1)
    assert "red and blue swapped" in diff().output
    return fastest([diff() for _ in range(5)])


def measure(setup: Setup) -> None:
    picture = photographs()[0][1]
    grain = np.random.default_rng(0).normal(0, 4, (3000, 4000, 3))
    Image.fromarray((np.asarray(picture.resize((4000, 3000))) + grain).clip(0, 255).astype(np.uint8)).save(
        "large.jpg", quality=92
    )
    command: Command = [setup.binary, "run", mean_model(224), "--image", "large.jpg"]
    turns = [(cost(command).seconds, in_pillow("large.jpg")) for _ in range(7)]
    ours, baseline = (min(side) * 1000 for side in zip(*turns, strict=True))
    row("a JPEG of 12 megapixels to its tensor, against Pillow", ours, baseline, "ms")
    usual, tenfold = (relation_time(setup, side) for side in (1024, 3238))
    row("`diff` that finds three steps at 3×1024×1024, against the limit", usual, 0.2, "s")
    row("the same with ten times the elements", tenfold, usual, "s")
    compare(setup)
