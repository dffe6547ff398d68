"""A decoding loop as people write it by hand. Each of its choices can be made in another way."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnxruntime as ort
from tokenizers import Tokenizer

from ..healthy import Arrays
from . import texts
from .bench import FIXTURES, Bench
from .case import Arguments

CALLS = 6
STORY = "One day the little fox"

Cache = list[np.ndarray]


def counted(mask: np.ndarray, new: int) -> np.ndarray:
    """For each of the new tokens, how many real ones come before it."""
    return np.asarray((mask.cumsum(1) - 1).clip(0)[:, -new:])


def likeliest(logits: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return np.asarray(logits[:, -1].argmax(-1))


def empty_cache(session: ort.InferenceSession, rows: int) -> Arrays:
    pasts = [port for port in session.get_inputs() if port.name.startswith("past")]
    return {port.name: np.zeros((rows, port.shape[1], 0, port.shape[3]), np.float32) for port in pasts}


def blanked(call: Arrays) -> Arrays:
    ones = ("input_ids", "attention_mask")
    return {name: np.full_like(values, name in ones) for name, values in call.items()}


@dataclass(frozen=True)
class DecodingLoop:
    """With its defaults it continues one prompt rightly."""

    family: str = "llama"
    """Of the suite's exports, or `stories`, which is trained and so finds most tokens unlikely."""
    lengths: tuple[int, ...] = (6,)
    """In words, by row."""
    edit_prompt: Callable[[list[int]], list[int]] = list
    pads_on_left: bool = True
    prefill: int | None = None
    """The most tokens of the prompt that one call reads."""
    rereads_text: bool = False
    cache: Callable[[list[Cache]], Cache] = lambda caches: caches[-1]
    """Picks from the empty cache and those that each call so far gave."""
    mask: Callable[[np.ndarray, int], np.ndarray] = lambda mask, new: mask
    positions: Callable[[np.ndarray, int], np.ndarray] = counted
    choose: Callable[[np.ndarray, np.random.Generator], np.ndarray] = likeliest
    prompts: int = 1
    warms_up: bool = False
    """Whether it first tries the shapes of a few steps, with token 1 on a cache of zeros."""
    takes_turns: bool = False
    """Whether the calls of the prompts alternate, as in a server."""

    def __call__(self, bench: Bench) -> Arguments:
        tokenizer = self.install(bench)
        session = bench.session()
        loops = [list(self.decode(bench, session, tokenizer)) for _ in range(self.prompts)]
        groups = map(list, zip(*loops, strict=True)) if self.takes_turns else loops
        calls = [call for group in groups for call in group]
        dummies = [blanked(call) for call in calls[:3]] if self.warms_up else []
        return [bench.record([*dummies, *calls])]

    def install(self, bench: Bench) -> Tokenizer:
        if self.family != "stories":
            return texts.install_decoder(bench, self.family)
        for name in ("model.onnx", "config.json", "tokenizer.json"):
            shutil.copy(FIXTURES / "stories" / name, bench.folder)
        return Tokenizer.from_file(str(bench.folder / "tokenizer.json"))

    def decode(self, bench: Bench, session: ort.InferenceSession, tokenizer: Tokenizer) -> Iterator[Arrays]:
        prompts = [STORY] if self.family == "stories" else [texts.sentence(bench, words) for words in self.lengths]
        rows = [self.edit_prompt(tokenizer.encode(prompt).ids) for prompt in prompts]
        text = texts.padded(rows, self.pads_on_left)
        shown = texts.padded([[1] * len(row) for row in rows], self.pads_on_left)
        empty = empty_cache(session, len(rows))
        caches, start = [list(empty.values())], 0
        for _ in range(CALLS):
            end = min(text.shape[1], start + (self.prefill or text.shape[1]))
            cache, new = self.cache(caches), end - start
            # Programs size the mask by the cache that they feed, so a wrong cache raises no error.
            mask = shown[:, end - new - cache[0].shape[2] : end]
            offered = {
                "input_ids": text[:, start:end],
                "attention_mask": self.mask(mask, new),
                "position_ids": self.positions(shown[:, :end], new),
                **{name: cache[place] for place, name in enumerate(empty)},
            }
            call = {port.name: np.ascontiguousarray(offered[port.name]) for port in session.get_inputs()}
            yield call
            try:
                logits, *present = session.run(None, call)
            except Exception:  # ONNX Runtime's errors have no closer class in common.
                return
            if not self.rereads_text:
                caches.append(present)
                start = end
            if end == text.shape[1]:
                text = np.column_stack([text, self.choose(logits, bench.random)])
                shown = np.pad(shown, [(0, 0), (0, 1)], constant_values=1)
