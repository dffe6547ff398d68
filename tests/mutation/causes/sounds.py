"""Mistakes in feeding the samples of a sound, and right ways that may look like them."""

from __future__ import annotations

import wave
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .bench import Bench
from .case import Arguments, Case, Cause

MODEL_RATE = 16_000
FILE_RATE = 48_000
SECONDS = 2
FULL_SCALE = 32_768
PREPROCESSOR = {
    "feature_extractor_type": "Wav2Vec2FeatureExtractor",
    "sampling_rate": MODEL_RATE,
    "do_normalize": False,
}
LISTENER = """listener (float[1,samples] input_values) => (float[1,8] logits) <int64[1] channels = {1}> {
    mono = Unsqueeze(input_values, channels)
    bands = Conv<strides=[32]>(mono, filters)
    loudness = Abs(bands)
    means = GlobalAveragePool(loudness)
    logits = Flatten(means)
}"""


def speech(random: np.random.Generator) -> np.ndarray:
    """A gliding voice in uneven syllables. It has no high tones, so leaving out samples resamples it."""
    times = np.linspace(0, 1, SECONDS * FILE_RATE)
    pitch = np.interp(times, np.linspace(0, 1, 9), random.uniform(110, 240, 9))
    loudness = np.interp(times, np.linspace(0, 1, 24), random.uniform(0, 1, 24) ** 2)
    phase = 2 * np.pi * pitch.cumsum() / FILE_RATE
    return np.asarray(0.3 * loudness * sum(np.sin(overtone * phase) / overtone for overtone in range(1, 9)))


def write_wave(path: Path, frames: np.ndarray) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((frames.shape[1], 2, FILE_RATE, 0, "NONE", ""))
        file.writeframes(frames.astype("<i2").tobytes())


@dataclass(frozen=True)
class SoundProgram:
    """With its defaults it feeds a file rightly, in one call."""

    volume: float = 1
    channels: int = 1
    rate: int = MODEL_RATE
    mixes_down: bool = True
    divisor: int = FULL_SCALE
    chunks: int = 1
    is_big_endian: bool = False
    reads_as_integers: bool = False
    """Whether the floats' bytes are taken for 16-bit samples."""
    warms_up: bool = False
    """Whether a call with silence comes first."""
    should_normalise: bool = False
    names_audio: bool = True
    """Whether `diagnose` gets the file with `--audio`."""

    def __call__(self, bench: Bench) -> Arguments:
        bench.write_model(LISTENER, filters=bench.noise(8, 1, 64, scale=0.3))
        bench.write_json("preprocessor_config.json", PREPROCESSOR | {"do_normalize": self.should_normalise})
        frames = np.outer(speech(bench.random), [1, 0.7][: self.channels])
        frames = np.round(self.volume * FULL_SCALE * frames)
        write_wave(bench.folder / "sound.wav", frames)
        if self.is_big_endian:
            frames = frames.astype(np.int16).byteswap()
        frames = frames[:: FILE_RATE // self.rate] / self.divisor
        samples = (frames.mean(1) if self.mixes_down else frames.ravel()).astype(np.float32)
        if self.reads_as_integers:
            samples = (samples.view(np.int16) / FULL_SCALE).astype(np.float32)
        chunks = [np.zeros_like(samples)] * self.warms_up + np.split(samples, self.chunks)
        record = bench.record([{"input_values": chunk[None]} for chunk in chunks])
        return [record, "--audio", bench.folder / "sound.wav"] if self.names_audio else [record]


def cases() -> Iterator[Case]:
    scale, rate, layout = (Cause(f"input/{rule}", port="input_values") for rule in ("scale", "rate", "layout"))
    yield Case("unscaled 16-bit samples", SoundProgram(divisor=1, names_audio=False), scale)
    yield Case("unscaled and quiet", SoundProgram(divisor=1, volume=0.05, names_audio=False), scale)
    yield Case("not normalised, after silence", SoundProgram(warms_up=True, should_normalise=True), scale)
    yield Case("scaled twice", SoundProgram(divisor=FULL_SCALE**2), scale)
    yield Case("not resampled", SoundProgram(rate=FILE_RATE), rate)
    yield Case("at 8 kHz, in chunks", SoundProgram(rate=8000, chunks=20), rate)
    yield Case("interleaved stereo", SoundProgram(channels=2, mixes_down=False), layout)
    yield Case("big-endian samples", SoundProgram(is_big_endian=True, names_audio=False), Cause("input/bytes"))
    yield Case("floats read as integers", SoundProgram(reads_as_integers=True), Cause("input/bytes"))

    yield Case("healthy stereo, mixed down", SoundProgram(channels=2))
    yield Case("healthy and quiet", SoundProgram(volume=0.003))
    yield Case("healthy silence", SoundProgram(volume=0))
    yield Case("healthy chunks", SoundProgram(chunks=20))
