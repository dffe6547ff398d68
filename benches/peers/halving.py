"""`repair --to float16` on real exports, from one short input, and then what the result gives for a longer one."""

import json
from pathlib import Path

import numpy as np
import plain
import texts
from measure import Command, Setup, cost, row, sizes

TARGET_DECIBELS = 40
VOICE = "piper/en/en_US/ljspeech/medium"
HELLO_WORLD = "həlˈoʊ wˈɜːld"
LONGER_PHONEMES = "ðə fˈɛɹi lˈiːvz æt dˈɔːn, ʌnlˈɛs ðə fˈɑːɡ ɪz tˈuː θˈɪk."
WITHOUT_NOISE: Command = ["--preprocessor-config", "noise_scale=0", "--preprocessor-config", "noise_w=0"]


def measure(setup: Setup) -> None:
    short: Command = ["--prompt", "Hello", "--max-new-tokens", 8]
    longer: Command = ["--prompt", " ".join(texts.UNSEEN), "--max-new-tokens", 8]
    halve(setup, "flan-t5-small", setup.folder / "flan", short, longer, "logits")
    halve(setup, "SmolLM2", setup.folder / "smol", short, longer, "logits")
    short, longer = (["--phonemes", phonemes, *WITHOUT_NOISE] for phonemes in (HELLO_WORLD, LONGER_PHONEMES))
    halve(setup, "Piper", setup.folder / VOICE, short, longer, "output")


def halve(setup: Setup, title: str, source: Path, short: Command, longer: Command, slot: str) -> None:
    written = Path(f"{title}-half")
    done = cost([setup.binary, "repair", source, "--to", "float16", *short, "--write", written, "--json"])
    report = json.loads(done.output)
    kept = sum(map(len, report["kept"].values()))
    sizes(f"{title}, with {kept:,} nodes in float32: size", report["bytes"], report["source_bytes"])
    row("the same: the worst verified figure, against the target", report["snr"], TARGET_DECIBELS, "dB")

    cost([setup.binary, "run", source, *longer, "--out", f"{title}-exact"])
    cost([setup.binary, "run", written, *longer, "--emulate", "float16", "--out", f"{title}-emulated"])
    exact, emulated = (np.load(f"{title}-{side}/{slot}.npy") for side in ("exact", "emulated"))
    row(f"the same: `{slot}` for a longer input", plain.decibels(exact, emulated), TARGET_DECIBELS, "dB")
