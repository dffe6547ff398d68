"""Programs that decode with SmolLM2, token by token."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from trial.case import Case, Kind, Places, faulty, kind
from trial.runtime import Tensors, call, input_names

NEW_TOKENS = 8
PAD = 2
STORY = "Once upon a time, in a small village by the sea, there lived"
FACT = "The three largest cities of France are"
SHORT = "Water boils at"
CHAT = "<|im_start|>user\nName a red fruit.<|im_end|>\n<|im_start|>assistant\n"


def counted(mask: np.ndarray, new: int) -> np.ndarray:
    return (mask.cumsum(axis=1) - 1).clip(0)[:, -new:]


def by_column(mask: np.ndarray, new: int) -> np.ndarray:
    """Padding is counted too. Rotary positions are relative, so that changes no answer."""
    return counted(np.ones_like(mask), new)


def by_name(past: Tensors, present: Tensors) -> Tensors:
    return {name: present[name.replace("past_key_values", "present")] for name in past}


@dataclass(frozen=True)
class Decoder:
    """Each field is one step of the loop, so a fault replaces one field."""

    folder: Path
    split: Callable[[Tokenizer, str], list[int]] = lambda tokenizer, text: tokenizer.encode(text).ids
    # From the mask of the whole text and the number of new tokens.
    positions: Callable[[np.ndarray, int], np.ndarray] = counted
    mask: Callable[[np.ndarray, int], np.ndarray] = lambda mask, new: mask
    # The next past, from the last one and the outputs.
    carry: Callable[[Tensors, Tensors], Tensors] = by_name
    # Whether each step is given the whole text, and not only the last token.
    rereads: bool = False
    pads_left: bool = True
    new_tokens: int = NEW_TOKENS

    def __call__(self, *prompts: str) -> str:
        graph = self.folder / "model.onnx"
        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        rows = [self.split(tokenizer, prompt) for prompt in prompts]
        width = max(map(len, rows))
        margins = [(width - len(row), 0) if self.pads_left else (0, width - len(row)) for row in rows]
        text = np.stack([np.pad(row, margin, constant_values=PAD) for row, margin in zip(rows, margins, strict=True)])
        mask = np.stack([np.pad(np.ones_like(row), margin) for row, margin in zip(rows, margins, strict=True)])
        empty = np.zeros((len(rows), 3, 0, 64), np.float32)
        past = {name: empty for name in input_names(graph) if name.startswith("past")}
        for step in range(self.new_tokens):
            ids = text if step == 0 or self.rereads else text[:, -1:]
            new = ids.shape[1]
            seen = next(iter(past.values())).shape[2] + new
            # The mask is as long as the graph needs, whatever the loop has done to the cache.
            fitted = np.pad(mask, ((0, 0), (max(0, seen - mask.shape[1]), 0)), constant_values=1)[:, -seen:]
            tensors = {"input_ids": ids, "attention_mask": self.mask(fitted, new)}
            outputs = call(graph, tensors | {"position_ids": self.positions(mask, new)} | past)
            past = self.carry(past, outputs)
            text = np.hstack([text, outputs["logits"][:, -1:].argmax(axis=-1)])
            mask = np.hstack([mask, np.ones((len(rows), 1), np.int64)])
        return " | ".join(tokenizer.decode_batch(text[:, width:].tolist(), skip_special_tokens=False))


def never(past: Tensors, present: Tensors) -> Tensors:
    return past


def first_only(past: Tensors, present: Tensors) -> Tensors:
    return past if next(iter(past.values())).size else by_name(past, present)


def in_sorted_order(past: Tensors, present: Tensors) -> Tensors:
    """Sorted as text, layer 10 comes before layer 2."""
    return dict(zip(past, (present[name] for name in sorted(present) if name != "logits"), strict=True))


def restarted(mask: np.ndarray, new: int) -> np.ndarray:
    return counted(np.ones_like(mask[:, :new]), new)


def jumped(mask: np.ndarray, new: int) -> np.ndarray:
    """The prompt's length is added twice, so the first new token lands far from it."""
    return counted(mask, new) + (0 if new > 1 else 13)


def forgotten(mask: np.ndarray, new: int) -> np.ndarray:
    return mask if new > 1 else np.ones_like(mask)


def spelled_out(tokenizer: Tokenizer, text: str) -> list[int]:
    """The template's markers are split as ordinary text."""
    tokenizer.encode_special_tokens = True
    return tokenizer.encode(text).ids


def by_letter(tokenizer: Tokenizer, text: str) -> list[int]:
    """No merge is applied."""
    return [token for letter in text for token in tokenizer.encode(letter).ids]


UNFED = kind("state-not-carried", "Denys88/rl_games/issues/316", "record/unfed-cache", "input/cache")
SORTED = kind("outputs-sorted", "onnxsim/onnxsim/pull/1455", "input/cache")
RESTARTED = kind("positions-restart", "huggingface/transformers/pull/47597", "input/positions")
JUMPED = kind("positions-jump", "skyzh/tiny-llm/pull/46", "input/positions")
FORGOTTEN = kind("mask-first-step-only", "OpenNMT/OpenNMT-py/pull/2532", "input/mask")
UNMASKED = kind("prompt-padding-not-masked", "turboderp/exllama/pull/101", "input/mask")
BAD_BPE = kind("own-bpe", "SKaiNET-developers/SKaiNET/issues/463", "input/tokens")


def faults(places: Places) -> Iterator[Case]:
    # Optimum's graph takes position ids, and onnxruntime-genai's counts them from the mask.
    optimum, genai = Decoder(places.models / "smol"), Decoder(places.models / "smol-int4")
    table: list[tuple[Kind, str, Decoder, dict, list[str], bool]] = [
        (UNFED, "empty", optimum, {"carry": never}, [FACT], False),
        (UNFED, "empty-int4", genai, {"carry": never}, [STORY], True),
        (UNFED, "stale", optimum, {"carry": first_only}, [STORY], False),
        (SORTED, "float", optimum, {"carry": in_sorted_order}, [STORY], True),
        (SORTED, "int4", genai, {"carry": in_sorted_order}, [FACT], False),
        (RESTARTED, "story", optimum, {"positions": restarted}, [STORY], False),
        (RESTARTED, "chat", optimum, {"positions": restarted}, [CHAT], True),
        (JUMPED, "story", optimum, {"positions": jumped}, [STORY], False),
        (FORGOTTEN, "batch", optimum, {"mask": forgotten}, [STORY, "My name is", "Dear"], False),
        (UNMASKED, "batch", optimum, {"mask": lambda mask, new: np.ones_like(mask)}, [STORY, SHORT], False),
        (BAD_BPE, "markers", genai, {"split": spelled_out}, [CHAT], True),
        (BAD_BPE, "letters", genai, {"split": by_letter}, [FACT], True),
    ]
    for fault, label, sound, steps, texts, is_told in table:
        flags = ["--prompt", texts[0]] if is_told else []
        yield faulty(fault, label, partial(replace(sound, **steps), *texts), partial(sound, *texts), flags)


def healthy(places: Places) -> Iterator[Case]:
    optimum, genai, int4 = (Decoder(places.models / name) for name in ["smol", "smol-fp32", "smol-int4"])
    yield Case("healthy.positions", partial(optimum, STORY), ["--prompt", STORY])
    yield Case("healthy.chat", partial(optimum, CHAT), ["--prompt", CHAT])
    yield Case("healthy.left-padded", partial(optimum, STORY, SHORT))
    yield Case("healthy.left-padded-by-column", partial(replace(optimum, positions=by_column), STORY, SHORT))
    # One pass over a batch, as for scoring texts.
    yield Case("healthy.right-padded", partial(replace(optimum, pads_left=False, new_tokens=1), STORY, SHORT))
    # Slow, but right.
    yield Case("healthy.no-cache", partial(replace(optimum, carry=never, rereads=True, new_tokens=4), FACT))
    yield Case("healthy.no-positions", partial(genai, FACT), ["--prompt", FACT])
    yield Case("healthy.int4", partial(int4, STORY))
    yield Case("healthy.int4-one-token", partial(int4, "Hello"), ["--prompt", "Hello"])
    # The user gives the message, and not the text that the template has made of it.
    yield Case("healthy.int4-message", partial(int4, CHAT), ["--prompt", "Name a red fruit."])
    yield Case("healthy.int4-two-requests", lambda: [replace(int4, new_tokens=4)(text) for text in (FACT, SHORT)])

    length = ["--max-new-tokens", str(NEW_TOKENS)]
    checkpoint = str(places.models / "smol-checkpoint")
    yield Case("healthy.folder-optimum", optimum.folder, ["--prompt", FACT, *length])
    yield Case("healthy.folder-genai", genai.folder, ["--prompt", SHORT, *length, "--reference", checkpoint])
    yield Case("healthy.folder-int4", int4.folder, ["--prompt", "Name a red fruit.", "--chat", *length])
    yield Case("healthy.folder-int4-traced", int4.folder, ["--prompt", FACT, *length, "--reference", checkpoint])


def cases(places: Places) -> Iterator[Case]:
    yield from healthy(places)
    yield from faults(places)
