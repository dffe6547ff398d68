"""The healthy GGUFs, and where their files lie. `make` writes them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

TARGET = Path(__file__).resolve().parents[3] / "target"
LLAMA_CPP = TARGET / "llama"
CONVERTER = TARGET / "converter"

# By family: the pre-tokenizer of its byte-level tokenizer, or None if it has SentencePiece's.
PRE_TOKENIZERS = {
    "llama": "smollm",
    "llama3": "llama-bpe",
    "mixtral": None,
    "qwen2": "qwen2",
    "qwen3": "qwen2",
    "qwen3moe": "qwen2",
    "gemma2": None,
    "gemma3": None,
    "phi3": None,
    "gpt2": "gpt-2",
}
# transformers 5 saves these once more, and spells rope and the tokenizer its own way.
SAVED_BY_VERSION_5 = ["llama3", "qwen3", "gemma3"]


@dataclass(frozen=True)
class HealthyGguf:
    root: Path
    family: str

    @property
    def name(self) -> str:
        return f"{self.family}/gguf"

    @property
    def folder(self) -> Path:
        return self.root / "gguf" / self.family

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint"

    @property
    def file(self) -> Path:
        return self.folder / "f32.gguf"

    @property
    def quantised(self) -> Path:
        return self.folder / "q8_0.gguf"

    @property
    def oracle(self) -> Path:
        """The program that `oracle.c` is compiled to."""
        return self.root / "gguf/oracle"


def catalogue(root: Path) -> list[HealthyGguf]:
    return [HealthyGguf(root, family) for family in PRE_TOKENIZERS]
