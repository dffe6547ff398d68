"""How a GGUF behaves: in llama.cpp, and its template in Python's Jinja. Our program has no part in it."""

from __future__ import annotations

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

from ..oracle import CHANGED_BELOW_DB, decibels
from .files import read_keys
from .healthy import HealthyGguf

TEXTS = [
    "The Licensor's terms, and conditions of the Work.\n\n  You may 1234567 copy it in 2004",
    "I'M SURE it's 12 or 345... (see: x+y=z) café Über 你好",
    "<|im_start|>user\nSuch notices<|im_end|><start_of_turn>model<end_of_turn></s><s><|endoftext|>",
]
CONVERSATION = [
    {"role": "user", "content": "Where?"},
    {"role": "assistant", "content": "Here."},
    {"role": "user", "content": "Why?"},
]
VARIABLES = {"add_generation_prompt": True, "enable_thinking": True, "tools": [{"name": "add"}], "eos_token": "</s>"}


@dataclass(frozen=True)
class Behaviour:
    tokens: list[str]
    ends: set[str]
    pieces: str
    logits: np.ndarray
    chat: str | None

    def has_other_logits(self, sound: Behaviour) -> bool:
        return decibels(sound.logits, self.logits) < CHANGED_BELOW_DB

    def has_other_text(self, sound: Behaviour) -> bool:
        # One more special token that ends a text does no harm.
        stops_at_text = any(self.pieces.split(",")[int(id)] for id in self.ends - sound.ends)
        has_other_ends = stops_at_text or not sound.ends <= self.ends
        return has_other_ends or (self.tokens, self.pieces, self.chat) != (sound.tokens, sound.pieces, sound.chat)

    def differs_from(self, sound: Behaviour) -> bool:
        return self.has_other_logits(sound) or self.has_other_text(sound)


def rendered(file: Path) -> str | None:
    template = read_keys(file).get("tokenizer.chat_template")
    if template is None:
        return None
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    try:
        return environment.from_string(template).render(messages=CONVERSATION, **VARIABLES)
    except jinja2.TemplateError:
        return None


def behaviour(healthy: HealthyGguf, file: Path) -> Behaviour | None:
    """None if llama.cpp refuses the file, or aborts on it."""
    # PyTorch's libraries must not come before llama.cpp's own.
    environment = os.environ | {"LD_LIBRARY_PATH": "", "GGML_NO_BACKTRACE": "1"}
    with tempfile.NamedTemporaryFile() as logits:
        command = [str(healthy.oracle), str(file), logits.name, *TEXTS]
        done = subprocess.run(command, env=environment, capture_output=True, timeout=60)
        if done.returncode != 0:
            return None
        *tokens, ends, pieces = done.stdout.decode().splitlines()
        return Behaviour(tokens, set(ends.split()), pieces, np.fromfile(logits.name, np.float32), rendered(file))
