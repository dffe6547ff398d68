"""The suite's text models with a tokenizer beside them, and texts and padding for them."""

from __future__ import annotations

import shutil

import numpy as np
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

from .bench import FIXTURES, Bench

PAD, START, END = 0, 1, 2
VOCABULARY_SIZE = 320
WORDS = "the quick brown fox opens door nine and system has tensor shape at type".split()


def install(bench: Bench, family: str, framing: TemplateProcessing) -> Tokenizer:
    """Copies the family's export, and gives it a tokenizer that adds these special tokens."""
    for name in ("model.onnx", "config.json"):
        shutil.copy(bench.exports / family / "optimum" / name, bench.folder)
    tokenizer = Tokenizer.from_file(str(FIXTURES / "text/t5-merged/tokenizer.json"))
    tokenizer.post_processor = framing
    tokenizer.save(str(bench.folder / "tokenizer.json"))
    bench.write_json("tokenizer_config.json", {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"})
    return tokenizer


def install_encoder(bench: Bench) -> Tokenizer:
    framing = TemplateProcessing("<s> $A </s>", "<s> $A </s> $B:1 </s>:1", [("<s>", START), ("</s>", END)])
    return install(bench, "bert", framing)


def install_decoder(bench: Bench, family: str) -> Tokenizer:
    return install(bench, family, TemplateProcessing("<s> $A", "<s> $A $B:1", [("<s>", START)]))


def sentence(bench: Bench, words: int) -> str:
    return " ".join(["the", *bench.random.choice(WORDS, words - 1)])


def padded(rows: list[list[int]], on_left: bool = False) -> np.ndarray:
    width = max(map(len, rows))
    return np.array([np.pad(row, (width - len(row), 0) if on_left else (0, width - len(row))) for row in rows])
