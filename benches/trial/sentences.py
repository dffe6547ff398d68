"""Programs that embed sentences, or rank passages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from trial.case import Case, Kind, Places, faulty, kind
from trial.media import SENTENCES
from trial.runtime import Tensors, call

PAD, CLS, SEP = 0, 101, 102
Text = str | tuple[str, str]


@dataclass(frozen=True)
class Encoder:
    """Each field is one step of the program, so a fault replaces one field."""

    folder: Path
    graph: str = "onnx/model.onnx"
    # In place of the tokenizer's own way from a text to its ids.
    split: Callable[[Tokenizer, str], list[int]] | None = None
    padded_to: int | None = None
    limit: int = 256
    feed: Callable[[Tensors], Tensors] = dict

    def rows(self, texts: tuple[Text, ...]) -> Iterator[Tensors]:
        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.limit)
        for text in texts:
            encoded = tokenizer.encode_batch([text])[0]
            ids = np.array(self.split(tokenizer, str(text)) if self.split else encoded.ids)
            types = np.zeros_like(ids) if self.split else np.array(encoded.type_ids)
            yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": types}

    def __call__(self, *texts: Text) -> np.ndarray:
        rows = list(self.rows(texts))
        width = self.padded_to or max(len(row["input_ids"]) for row in rows)

        def padded(row: np.ndarray) -> np.ndarray:
            return np.pad(row, (0, width - len(row)), constant_values=PAD)

        tensors = {name: np.stack([padded(row[name]) for row in rows]) for name in rows[0]}
        outputs = call(self.folder / self.graph, self.feed(tensors))
        if "logits" in outputs:
            return outputs["logits"]
        pooled = (outputs["last_hidden_state"] * tensors["attention_mask"][..., None]).sum(axis=1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def bare(tokenizer: Tokenizer, text: str) -> list[int]:
    return tokenizer.encode(text, add_special_tokens=False).ids


def wrapped_twice(tokenizer: Tokenizer, text: str) -> list[int]:
    return tokenizer.encode(f"[CLS] {text} [SEP]").ids


def case_kept(tokenizer: Tokenizer, text: str) -> list[int]:
    tokenizer.normalizer.lowercase = False
    return tokenizer.encode(text).ids


def by_spaces(tokenizer: Tokenizer, text: str) -> list[int]:
    """Punctuation stays on its word, as a continuation of it."""
    pieces = [piece.id for word in text.lower().split() for piece in tokenizer.model.tokenize(word)]
    return [CLS, *pieces, SEP]


def line_lost(tokenizer: Tokenizer, text: str) -> list[int]:
    """The vocabulary's file lacks a line after the special tokens, so every later id is one too low."""
    return [token - 1 if token > 999 else token for token in tokenizer.encode(text).ids]


def changed(**makers: Callable[[np.ndarray], np.ndarray]) -> Callable[[Tensors], Tensors]:
    return lambda tensors: tensors | {name: make(tensors[name]) for name, make in makers.items()}


def alphabetical(tensors: Tensors) -> Tensors:
    return dict(zip(tensors, (tensors[name] for name in sorted(tensors)), strict=True))


def packed_mask(mask: np.ndarray) -> np.ndarray:
    """The rows' ones are written one after another, without the stride of a row."""
    return (np.arange(mask.size) < mask.sum()).astype(np.int64).reshape(mask.shape)


NO_SPECIALS = kind("no-special-tokens", "aosama/astronomical/issues/596", "input/tokens")
DOUBLED = kind("doubled-special-tokens", "huggingface/open-r1/pull/462", "input/tokens")
CASE_KEPT = kind("case-kept", "vllm-project/vllm/issues/11184", "input/tokens")
BY_SPACES = kind("split-by-spaces", "iyulab/lm-supply/issues/12", "input/tokens")
LINE_LOST = kind("shifted-vocabulary", "huggingface/transformers/issues/5777", "input/tokens")
PADDING_SEEN = kind("padding-not-masked", "yg211/bert_nli/pull/3", "input/mask")
ZERO_MASK = kind("zero-mask", "apache/opennlp/pull/1072", "input/mask")
INVERTED = kind("inverted-mask", "nyu-mll/jiant/pull/465", "input/mask")
MASK_STRIDE = kind("mask-stride", "microsoft/onnxruntime-genai/pull/1639", "input/mask")
PORT_ORDER = kind("port-order", "kibae/onnxruntime-server/pull/113", "input/mask", "input/tokens")
NO_SEGMENTS = kind("no-segments", "elixir-nx/bumblebee/pull/444", "input/tokens")

PAIRS = [("How many people live in Berlin?", SENTENCES[5]), ("How many people live in Berlin?", SENTENCES[1])]


def prompts(*texts: str) -> list[str]:
    return [word for text in texts for word in ("--prompt", text)]


def faults(places: Places) -> Iterator[Case]:
    minilm = Encoder(places.task("all-MiniLM-L6-v2"))
    # A row is a kind, the steps that it replaces, and its cases: the sentences' numbers, and `+` for `--prompt`.
    table: list[tuple[Kind, dict, list[str]]] = [
        (NO_SPECIALS, {"split": bare}, ["1", "4+", "025"]),
        (DOUBLED, {"split": wrapped_twice}, ["1", "4+"]),
        (CASE_KEPT, {"split": case_kept}, ["5+", "3"]),
        (BY_SPACES, {"split": by_spaces}, ["4+", "3+"]),
        (LINE_LOST, {"split": line_lost}, ["0+", "5"]),
        (PADDING_SEEN, {"feed": changed(attention_mask=np.ones_like)}, ["014"]),
        (PADDING_SEEN, {"feed": changed(attention_mask=np.ones_like), "padded_to": 128}, ["2+", "5"]),
        (ZERO_MASK, {"feed": changed(attention_mask=np.zeros_like, token_type_ids=np.ones_like)}, ["2", "4+"]),
        (INVERTED, {"feed": changed(attention_mask=lambda mask: 1 - mask), "padded_to": 32}, ["25"]),
        (MASK_STRIDE, {"feed": changed(attention_mask=packed_mask), "padded_to": 32}, ["42"]),
        (PORT_ORDER, {"feed": alphabetical}, ["2", "5+"]),
    ]
    for fault, steps, rows in table:
        for row in rows:
            texts = [SENTENCES[int(digit)] for digit in row.rstrip("+")]
            broken = partial(replace(minilm, **steps), *texts)
            flags = prompts(*texts) if row.endswith("+") else []
            yield faulty(fault, row.rstrip("+"), broken, partial(minilm, *texts), flags)

    ranker = Encoder(places.task("ms-marco-MiniLM-L6-v2"))
    unsegmented = replace(ranker, feed=changed(token_type_ids=np.zeros_like))
    yield faulty(NO_SEGMENTS, "batch", partial(unsegmented, *PAIRS), partial(ranker, *PAIRS))
    yield faulty(NO_SEGMENTS, "one", partial(unsegmented, PAIRS[0]), partial(ranker, PAIRS[0]), prompts(*PAIRS[0]))


def healthy(places: Places) -> Iterator[Case]:
    minilm = Encoder(places.task("all-MiniLM-L6-v2"))
    ranker = Encoder(places.task("ms-marco-MiniLM-L6-v2"))
    e5 = Encoder(places.task("e5-small-v2"))
    quantised = Encoder(places.models / "minilm", "onnx/model_quantized.onnx")
    long = " ".join(SENTENCES * 5)
    # A row is a name, a program, its texts, and whether `diagnose` is told them.
    table: list[tuple[str, Encoder, list[str], bool]] = [
        ("plain", minilm, SENTENCES[:1], True),
        ("short", minilm, SENTENCES[1:2], False),
        ("one-word", minilm, ["bread"], True),
        ("empty", minilm, [""], False),
        ("german", minilm, ["Über den Wolken muss die Freiheit wohl grenzenlos sein."], False),
        ("chinese", minilm, ["学而时习之，不亦说乎？"], False),
        ("emoji", minilm, ["Great job 🎉 🎉 see you soon 👋"], True),
        ("code", minilm, ["for (int i = 0; i < n; ++i) { sum += xs[i] * 0x1F; }"], False),
        ("digest", minilm, ["commit 9fceb02d0ae598e95dc970b74767f19372d61af8"], False),
        ("batch", minilm, SENTENCES, False),
        ("batch-told", minilm, SENTENCES[2:5], True),
        ("fixed-128", replace(minilm, padded_to=128), SENTENCES[4:5], True),
        ("fixed-64-batch", replace(minilm, padded_to=64), SENTENCES[:3], False),
        ("truncated", minilm, [long], True),
        ("truncated-128", replace(minilm, limit=128), [long], False),
        ("quantised", quantised, SENTENCES[3:4], True),
        ("quantised-batch", quantised, SENTENCES[:4], False),
        ("e5", e5, [f"query: {SENTENCES[4]}", f"passage: {SENTENCES[5]}"], True),
    ]
    for name, program, texts, is_told in table:
        yield Case(f"healthy.{name}", partial(program, *texts), prompts(*texts) if is_told else [])
    yield Case("healthy.calls", lambda: [minilm(text) for text in SENTENCES[:3]], prompts(SENTENCES[2]))
    yield Case("healthy.pairs", partial(ranker, *PAIRS))
    yield Case("healthy.pair-told", partial(ranker, PAIRS[0]), prompts(*PAIRS[0]))

    yield Case("healthy.folder-minilm", minilm.folder, prompts(*SENTENCES[:2]))
    yield Case("healthy.folder-e5", e5.folder, prompts(f"query: {SENTENCES[4]}"))
    yield Case("healthy.folder-ranker", ranker.folder, prompts(*PAIRS[0], SENTENCES[1]))


def cases(places: Places) -> Iterator[Case]:
    yield from healthy(places)
    yield from faults(places)
