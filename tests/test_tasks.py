"""Preparation and decoding, against transformers. `.ci/run` runs it beside PyTorch.

LINEAGE_TUI=BINARY target/torch/bin/pytest tests/test_tasks.py
"""

import json
import os
import shutil
import subprocess
import wave
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
import soundfile
import torch
import transformers
from optimum.exporters.onnx import onnx_export_from_model
from PIL import Image

BINARY = os.environ["LINEAGE_TUI"]
TOKENIZER = Path(__file__).resolve().parents[1] / "fixtures/stories/tokenizer.json"
CLASSES = """ViT Siglip Blip Segformer DeiT Beit CLIP Bit MobileNetV1 MobileNetV2 MobileViT ConvNext Detr
ConditionalDetr DeformableDetr RTDetr""".split()
OLD_SPELLINGS = [
    ("ViT", {"size": 96}),
    ("ViT", {"do_normalize": None, "do_flip_channel_order": True}),
    ("MobileViT", {"do_normalize": True}),
    ("ChineseCLIP", {"size": {"height": 70, "width": 70}, "do_center_crop": False}),
    ("CLIP", {"size": 70, "crop_size": 65}),
    ("CLIP", {"size": 40, "crop_size": 65}),
    ("ConvNext", {"size": 64, "crop_pct": 0.9}),
    ("Detr", {"size": 100, "max_size": 130}),
    ("DeiT", {"size": 80, "do_center_crop": False, "image_mean": 0.25, "image_std": 2.0}),
    *[("ViT", {"size": 50, "resample": resample}) for resample in (0, 1, 3, 4, 5)],
]
RATE = 16_000
END, START, NO_TIMESTAMPS = 376, 377, 378


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    command = [BINARY, "run", *map(str, arguments), "--out", "out", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("size", [(151, 100), (90, 133), (60, 300)])
@pytest.mark.parametrize(("name", "settings"), [(name, {}) for name in CLASSES] + OLD_SPELLINGS)
def test_a_picture_is_prepared_as_its_class_does(name, settings, size):
    text = "g (float[1,3,h,w] pixel_values) => (float[1,1,1,1] y) { y = ReduceMean(pixel_values) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'), "model.onnx")
    Path("config.json").write_text("{}")
    Path("preprocessor_config.json").write_text(
        json.dumps({"image_processor_type": f"{name}ImageProcessor", **settings})
    )
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8))
    picture.save("photo.png")
    processor = getattr(transformers, f"{name}ImageProcessor").from_pretrained(".")
    run(".", "--image", "photo.png")
    expected = processor(picture, return_tensors="np").pixel_values
    np.testing.assert_allclose(np.load("out/pixel_values.npy"), expected, atol=1e-5)


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    """Its window is 4 s. With random weights it marks times in every way that the rules allow."""
    torch.manual_seed(0)
    tokens = {"eos_token_id": END, "pad_token_id": END, "bos_token_id": END, "decoder_start_token_id": START}
    sizes = {
        f"{side}_{what}": size
        for side in ("encoder", "decoder")
        for what, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 32)]
    }
    config = transformers.WhisperConfig(
        vocab_size=NO_TIMESTAMPS + 202,
        d_model=32,
        max_source_positions=200,
        max_target_positions=24,
        init_std=0.6,
        **tokens,
        **sizes,
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.generation_config = transformers.GenerationConfig(
        no_timestamps_token_id=NO_TIMESTAMPS,
        max_initial_timestamp_index=50,
        max_length=24,
        is_multilingual=False,
        **tokens,
    )
    folder = tmp_path_factory.mktemp("whisper")
    extractor = transformers.WhisperFeatureExtractor(chunk_length=4)
    onnx_export_from_model(
        model,
        folder,
        task="automatic-speech-recognition-with-past",
        preprocessors=[extractor],
        do_validation=False,
        nb_max_frames=400,
    )
    extractor.save_pretrained(folder)
    # conda-forge's PyTorch fails on some Fourier transforms.
    extractor._torch_extract_fbank_features = extractor._np_extract_fbank_features
    shutil.copyfile(TOKENIZER, folder / "tokenizer.json")
    return folder, model, extractor


@pytest.mark.parametrize("seconds", [3, 9, 21])
def test_whisper_hears_all_of_a_sound_as_transformers_does(whisper, seconds):
    folder, model, extractor = whisper
    random = np.random.default_rng(seconds)
    pitches = np.repeat(random.uniform(0.05, 2, seconds * 5), RATE // 5)
    samples = (9000 * np.sin(np.cumsum(pitches)) + random.normal(0, 200, len(pitches))).astype(np.int16)
    with wave.open("sound.wav", "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    padding = "longest" if seconds > 4 else "max_length"
    inputs = extractor(samples / 32768, sampling_rate=RATE, return_tensors="pt", truncation=False, padding=padding)
    [expected] = model.generate(**inputs, return_timestamps=True, return_segments=True)["segments"]

    segments = run(folder, "--audio", "sound.wav", "--timestamps")["segments"]
    times = [[segment["start"], segment["end"]] for segment in segments]
    np.testing.assert_allclose(times, [[segment["start"], segment["end"]] for segment in expected], atol=1e-3)
    words = [token for segment in expected for token in segment["tokens"].tolist() if token < END]
    assert [token for token in np.load("out/segment_tokens.npy")[0] if token < END] == words


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"do_lower_case": False},
        {"strip_accents": False},
        {"tokenize_chinese_chars": False},
        {"truncation_side": "left"},
        {"padding_side": "left"},
    ],
)
def test_sentences_are_tokenized_as_transformers_does(settings):
    text = """g (int64[n,t] input_ids) => (float[n,t,1] last_hidden_state) <int64[1] axis = {2}> {
        ids = Unsqueeze(input_ids, axis)  last_hidden_state = Cast<to=1>(ids) }"""
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'), "model.onnx")
    Path("config.json").write_text("{}")
    Path("vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ncafe\nhello\n你\n好\n")
    transformers.BertTokenizerFast("vocab.txt", model_max_length=8).save_pretrained(".")
    config = Path("tokenizer_config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    texts = ["Hello café 你好", "hello " * 7 + "cafe", ""]
    run(".", *(word for text in texts for word in ("--prompt", text)))
    expected = transformers.BertTokenizerFast.from_pretrained(".")(texts, padding=True, truncation=True).input_ids
    assert np.load("out/input_ids.npy").tolist() == expected


@pytest.mark.parametrize("kind", ["flac", "mp3", "ogg"])
def test_a_compressed_sound_is_read_whole_and_one_that_is_cut_is_unchecked(kind):
    text = "g (float[1,n] input_values) => (float[1,n] y) { y = Identity(input_values) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'), "model.onnx")
    sound = Path(f"sound.{kind}")
    soundfile.write(sound, np.random.default_rng(0).normal(0, 0.1, (4 * RATE, 2)), RATE)
    flags = ["--audio", sound, "--preprocessor-config", f"sampling_rate={RATE}"]
    assert run("model.onnx", *flags)["unchecked"] == []
    np.testing.assert_allclose(np.load("out/y.npy")[0], soundfile.read(sound)[0].mean(1), atol=1e-4)

    sound.write_bytes(sound.read_bytes()[: sound.stat().st_size * 2 // 3])
    assert [each["what"] for each in run("model.onnx", *flags)["unchecked"]] == ["the end of the sound"]
