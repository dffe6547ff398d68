"""Programs that transcribe speech, with Whisper and wav2vec2."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from tokenizers import Tokenizer

from trial.case import Case, Kind, Places, faulty, kind
from trial.media import resample, speech
from trial.runtime import call

RATE = 16000
WINDOW, HOP, FRAMES, BANDS = 400, 160, 3000, 80
START = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def mono(file: Path) -> np.ndarray:
    samples, rate = soundfile.read(file, always_2d=True)
    return resample(samples.mean(axis=1), rate, RATE)


def interpolated(file: Path) -> np.ndarray:
    """The first channel, resampled along straight lines, as small applications do."""
    samples, rate = soundfile.read(file, always_2d=True)
    return np.interp(np.arange(0, len(samples), rate / RATE), np.arange(len(samples)), samples[:, 0])


def as_stored(file: Path) -> np.ndarray:
    return soundfile.read(file)[0].ravel()


def mel_filters() -> np.ndarray:
    """Slaney's: linear up to 1 kHz, and of equal area."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / step, BANDS + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    low, peak, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    triangles = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clip(0)
    return triangles * 2 / (high - low)


def levels(power: np.ndarray) -> np.ndarray:
    logs = np.log10(power)
    return (logs.clip(logs.max() - 8) + 4) / 4


@dataclass(frozen=True)
class Whisper:
    """Each field is one step of the program, so a fault replaces one field."""

    folder: Path
    read: Callable[[Path], np.ndarray] = mono
    compress: Callable[[np.ndarray], np.ndarray] = levels
    # The ids of the multilingual model's markers are one above those of the English model.
    marker_shift: int = 0
    has_cache: bool = True

    def features(self, file: Path) -> np.ndarray:
        samples = self.read(file)[: FRAMES * HOP]
        padded = np.pad(np.pad(samples, (0, FRAMES * HOP - len(samples))), WINDOW // 2, "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:FRAMES]
        power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
        return self.compress((mel_filters() @ power.T).clip(1e-10))[None].astype(np.float32)

    def __call__(self, file: Path) -> str:
        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        heard = call(self.folder / "encoder_model.onnx", {"input_features": self.features(file)})
        tensors = {"encoder_hidden_states": heard["last_hidden_state"]}
        tokens = [tokenizer.token_to_id(marker) + self.marker_shift for marker in START]
        for step in range(8):
            is_cached = self.has_cache and step > 0
            graph = self.folder / ("decoder_with_past_model.onnx" if is_cached else "decoder_model.onnx")
            outputs = call(graph, tensors | {"input_ids": np.array([tokens[-1:] if is_cached else tokens])})
            tensors |= {name.replace("present", "past_key_values"): value for name, value in outputs.items()}
            tokens.append(int(outputs["logits"][0, -1].argmax()))
            if tokens[-1] == tokenizer.token_to_id("<|endoftext|>"):
                break
        return tokenizer.decode(tokens[len(START) :])


@dataclass(frozen=True)
class Wav2Vec:
    folder: Path
    read: Callable[[Path], np.ndarray] = mono

    def __call__(self, file: Path) -> str:
        heard = self.read(file)
        samples = ((heard - heard.mean()) / np.sqrt(heard.var() + 1e-7))[None].astype(np.float32)
        best = call(self.folder / "model.onnx", {"input_values": samples})["logits"][0].argmax(axis=-1)
        letters = {index: letter for letter, index in json.loads((self.folder / "vocab.json").read_text()).items()}
        return "".join(letters[index] for index in best[np.diff(best, prepend=-1) != 0] if index)


OTHER_RATE = kind("sample-rate", "chuachinhon/gradio_nlp/issues/1", "input/rate")
STEREO = kind("interleaved-channels", "screenpipe/screenpipe/pull/534", "input/layout")
UNSCALED = kind("sample-scale", "gaborvecsei/whisper-live-transcription/issues/4", "input/scale")
SAMPLE_TYPE = kind("sample-type", "OpenWhispr/openwhispr/issues/1375", "input/bytes")
LOG_MEL = kind("log-mel", "elbruno/ElBruno.Whisper/pull/6", "input/scale")
MARKERS = kind("start-markers", "elbruno/ElBruno.Whisper/pull/11", "input/tokens")


def floats_as_integers(file: Path) -> np.ndarray:
    return mono(file).astype(np.float32).view(np.int16) / 32768


def faults(places: Places) -> Iterator[Case]:
    whisper, wav2vec = Whisper(places.task("whisper-tiny")), Wav2Vec(places.task("wav2vec2-base-960h"))
    clip = partial(speech, places)
    table: list[tuple[Kind, str, Whisper | Wav2Vec, dict, Path, bool]] = [
        (OTHER_RATE, "whisper-44100", whisper, {"read": as_stored}, clip("0880", 44100), True),
        (OTHER_RATE, "whisper-8000", whisper, {"read": as_stored}, clip("0890", 8000), True),
        (OTHER_RATE, "wav2vec-48000", wav2vec, {"read": as_stored}, clip("0880", 48000), True),
        (STEREO, "whisper", whisper, {"read": as_stored}, clip("0930", channels=2), True),
        (STEREO, "wav2vec", wav2vec, {"read": as_stored}, clip("0880", channels=2), True),
        (UNSCALED, "whisper", whisper, {"read": lambda file: mono(file) * 32768}, clip("0870"), False),
        (UNSCALED, "whisper-told", whisper, {"read": lambda file: mono(file) * 32768}, clip("0880"), True),
        (SAMPLE_TYPE, "wav2vec", wav2vec, {"read": floats_as_integers}, clip("0880"), True),
        (LOG_MEL, "natural", whisper, {"compress": np.log}, clip("0880"), False),
        (LOG_MEL, "unnormalised", whisper, {"compress": np.log10}, clip("0930"), True),
        (MARKERS, "english-ids", whisper, {"marker_shift": -1}, clip("0890"), True),
    ]
    for fault, label, sound, steps, file, is_told in table:
        flags: list[str | Path] = ["--audio", file] if is_told else []
        yield faulty(fault, label, partial(replace(sound, **steps), file), partial(sound, file), flags)


def healthy(places: Places) -> Iterator[Case]:
    whisper, wav2vec = Whisper(places.task("whisper-tiny")), Wav2Vec(places.task("wav2vec2-base-960h"))
    clip = partial(speech, places)
    table: list[tuple[str, Whisper | Wav2Vec, Path, bool]] = [
        ("whisper", whisper, clip("0870"), True),
        ("whisper-untold", whisper, clip("0920"), False),
        ("whisper-stereo-44100", whisper, clip("0880", 44100, 2), True),
        ("whisper-interpolated", replace(whisper, read=interpolated), clip("0930", 44100, 2), True),
        ("whisper-telephone", whisper, clip("0890", 8000), True),
        ("whisper-quiet", whisper, clip("0880", gain=0.02), False),
        ("whisper-clipped", whisper, clip("0930", gain=12), False),
        ("whisper-silence", whisper, clip("0880", gain=0), False),
        ("whisper-no-cache", replace(whisper, has_cache=False), clip("0880"), True),
        ("wav2vec", wav2vec, clip("0880"), True),
        ("wav2vec-untold", wav2vec, clip("0930"), False),
        ("wav2vec-interpolated", replace(wav2vec, read=interpolated), clip("0880", 48000), True),
    ]
    for name, program, file, is_told in table:
        yield Case(f"healthy.{name}", partial(program, file), ["--audio", file] if is_told else [])
    yield Case("healthy.folder-whisper", whisper.folder, ["--audio", clip("0880", 44100, 2), "--max-new-tokens", "8"])
    yield Case("healthy.folder-wav2vec", wav2vec.folder, ["--audio", clip("0930")])


def cases(places: Places) -> Iterator[Case]:
    yield from healthy(places)
    yield from faults(places)
