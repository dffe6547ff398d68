"""Mistakes in the tokens, the mask and the type ids that a program gives to BERT."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from . import texts
from .bench import Bench
from .case import Arguments, Case, Cause
from .texts import END, START, VOCABULARY_SIZE

TOKENS = Cause("input/tokens", port="input_ids")
MASK = Cause("input/mask", port="attention_mask")
PORTS = ("input_ids", "attention_mask", "token_type_ids")

Tensors = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class SentenceProgram:
    """With its defaults it feeds one sentence rightly."""

    lengths: tuple[int, ...] = (7,)
    """In words, by row."""
    is_pair: bool = False
    edit_ids: Callable[[list[int]], list[int]] = list
    """Is applied to each row before it is padded."""
    edit_call: Callable[[np.ndarray, np.ndarray, np.ndarray], Tensors] | None = None
    """Takes and gives the ids, the mask and the types."""
    prompt: Callable[[str], str] | None = None
    """Makes `--prompt` of the first row's text."""
    warm_up: Callable[[np.random.Generator], np.ndarray] | None = None
    """Gives the ids of a call before the real one."""

    def __call__(self, bench: Bench) -> Arguments:
        tokenizer = texts.install_encoder(bench)
        sentences = [texts.sentence(bench, length) for length in self.lengths]
        encoded = [tokenizer.encode(text, texts.sentence(bench, 5) if self.is_pair else None) for text in sentences]
        rows = [self.edit_ids(encoding.ids) for encoding in encoded]
        ids, mask = texts.padded(rows), texts.padded([[1] * len(row) for row in rows])
        types = texts.padded([encoding.type_ids for encoding in encoded]) if self.is_pair else np.zeros_like(ids)
        tensors = self.edit_call(ids, mask, types) if self.edit_call else (ids, mask, types)
        calls = [tensors]
        if self.warm_up:
            dummy = self.warm_up(bench.random)
            calls.insert(0, (dummy, np.ones_like(dummy), np.zeros_like(dummy)))
        record = bench.record([dict(zip(PORTS, call, strict=True)) for call in calls])
        return [record, "--prompt", self.prompt(sentences[0])] if self.prompt else [record]


def of_ids(edit: Callable[[list[int]], list[int]]) -> SentenceProgram:
    return SentenceProgram(edit_ids=edit)


def of_padded_batch(edit: Callable[[np.ndarray, np.ndarray, np.ndarray], Tensors]) -> SentenceProgram:
    return SentenceProgram(lengths=(9, 3), edit_call=edit)


def of_prompted_pair(is_swapped: bool, bench: Bench) -> Arguments:
    tokenizer = texts.install_encoder(bench)
    query, passage = texts.sentence(bench, 3), texts.sentence(bench, 8)
    pair = tokenizer.encode(passage, query) if is_swapped else tokenizer.encode(query, passage)
    rows = (pair.ids, pair.attention_mask, pair.type_ids)
    record = bench.record([{port: np.array([row]) for port, row in zip(PORTS, rows, strict=True)}])
    return [record, "--prompt", query, "--prompt", passage]


def ones(random: np.random.Generator) -> np.ndarray:
    return np.ones((1, 16), np.int64)


def any_ids(random: np.random.Generator) -> np.ndarray:
    return random.integers(5, VOCABULARY_SIZE, (1, 24))


def low_ids(random: np.random.Generator) -> np.ndarray:
    return random.integers(5, VOCABULARY_SIZE // 4, (1, 24))


def cases() -> Iterator[Case]:
    yield Case("no special tokens", of_ids(lambda ids: ids[1:-1]), TOKENS)
    yield Case("no end token", of_ids(lambda ids: ids[:-1]), TOKENS)
    yield Case("special tokens twice", of_ids(lambda ids: [START, *ids, END]), TOKENS)
    yield Case("an id out of range", of_ids(lambda ids: [*ids[:-1], VOCABULARY_SIZE + 7, END]), TOKENS)
    yield Case("in capitals, unlike the prompt", SentenceProgram(prompt=str.upper), TOKENS)
    yield Case("a word less than the prompt", SentenceProgram(prompt=lambda text: f"{text} again"), TOKENS)
    yield Case(
        "a pair of one type",
        SentenceProgram(is_pair=True, edit_call=lambda ids, mask, types: (ids, mask, 0 * types)),
        Cause("input/tokens", port="token_type_ids"),
    )
    yield Case("padded before its end token", of_ids(lambda ids: [*ids[:-1], *[0] * 12, END]), MASK)
    yield Case("a pair the wrong way round", partial(of_prompted_pair, True), TOKENS)
    yield Case("a mask of all ones", of_padded_batch(lambda ids, mask, types: (ids, np.ones_like(mask), types)), MASK)
    yield Case("a mask of all zeros", of_padded_batch(lambda ids, mask, types: (ids, 0 * mask, types)), MASK)
    yield Case("an inverted mask", of_padded_batch(lambda ids, mask, types: (ids, 1 - mask, types)), MASK)
    yield Case("mask and types swapped", of_padded_batch(lambda ids, mask, types: (ids, types, mask)), MASK)
    yield Case(
        "no special tokens after a warm-up", SentenceProgram(edit_ids=lambda ids: ids[1:-1], warm_up=ones), TOKENS
    )

    yield Case("healthy after a warm-up with ones", SentenceProgram(warm_up=ones, prompt=str))
    yield Case("healthy after a warm-up with any ids", SentenceProgram(warm_up=any_ids))
    yield Case("healthy after a warm-up with low ids", SentenceProgram(warm_up=low_ids))
    yield Case("healthy with its prompt", SentenceProgram(prompt=str))
    yield Case("healthy padded batch", SentenceProgram(lengths=(4, 9, 1)))
    yield Case("healthy pairs", SentenceProgram(lengths=(7, 3), is_pair=True))
    yield Case("healthy pair with its prompts", partial(of_prompted_pair, False))
