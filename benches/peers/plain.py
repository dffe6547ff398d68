"""What a repaired model gives in plain ONNX Runtime, against its float model."""

from pathlib import Path

import numpy as np
import onnxruntime as ort
from tokenizers import Tokenizer

NEW_TOKENS = 32


def bytes_of_graphs(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*.onnx*"))


def sentence_inputs(tokenizer: Tokenizer, text: str) -> dict[str, np.ndarray]:
    ids = np.array([tokenizer.encode(text).ids])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def decibels(exact: np.ndarray, got: np.ndarray) -> float:
    exact = exact.astype(float)
    return float(10 * np.log10((exact**2).sum() / ((got - exact) ** 2).sum()))


def worst_decibels(original: Path, other: Path, samples: list[dict[str, np.ndarray]]) -> float:
    sessions = [ort.InferenceSession(path) for path in (original, other)]
    pairs = [[session.run(None, inputs)[0] for session in sessions] for inputs in samples]
    return min(decibels(exact, got) for exact, got in pairs)


def empty_cache(session: ort.InferenceSession, heads: int, width: int) -> dict[str, np.ndarray]:
    pasts = [port.name for port in session.get_inputs() if port.name.startswith("past")]
    return {name: np.zeros((1, heads, 0, width), np.float32) for name in pasts}


def log_probabilities(session: ort.InferenceSession, ids: list[int]) -> np.ndarray:
    """Of SmolLM2 as the genai builder writes it, for each position."""
    inputs = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, len(ids)), np.int64)}
    logits = session.run(["logits"], inputs | empty_cache(session, 3, 64))[0][0].astype(float)
    logits -= logits.max(-1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(-1, keepdims=True)))


class Continuations:
    """The float model's greedy texts, on whose new tokens another model's KL divergence is measured."""

    def __init__(self, folder: Path, prompts: list[str]) -> None:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        session = ort.InferenceSession(folder / "model.onnx")
        self.texts = [self.continued(session, tokenizer.encode(prompt).ids) for prompt in prompts]
        self.exact = [log_probabilities(session, ids)[-NEW_TOKENS:] for ids in self.texts]

    @staticmethod
    def continued(session: ort.InferenceSession, ids: list[int]) -> list[int]:
        names = [port.name for port in session.get_outputs()]
        cache, new = empty_cache(session, 3, 64), ids
        for _ in range(NEW_TOKENS - 1):
            inputs = {"input_ids": np.array([new]), "attention_mask": np.ones((1, len(ids)), np.int64)}
            logits, *presents = session.run(names, inputs | cache)
            cache = {
                name.replace("present", "past_key_values"): rows for name, rows in zip(names[1:], presents, strict=True)
            }
            new = [int(logits[0, -1].argmax())]
            ids = ids + new
        return ids

    def divergence(self, folder: Path) -> float:
        session = ort.InferenceSession(folder / "model.onnx")
        others = [log_probabilities(session, ids)[-NEW_TOKENS:] for ids in self.texts]
        rows = [(np.exp(exact) * (exact - other)).sum(-1) for exact, other in zip(self.exact, others, strict=True)]
        return float(np.mean(rows))


def t5_answers(folder: Path, prompts: list[str]) -> list[list[int]]:
    """Greedy, through both branches of the merged decoder."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    encoder, decoder = (
        ort.InferenceSession(folder / f"{name}.onnx") for name in ("encoder_model", "decoder_model_merged")
    )
    names = [port.name for port in decoder.get_outputs()]
    answers = []
    for prompt in prompts:
        ids = np.array([tokenizer.encode(prompt).ids])
        states = encoder.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})[0]
        inputs = {"encoder_hidden_states": states, "encoder_attention_mask": np.ones_like(ids)} | empty_cache(
            decoder, 6, 64
        )
        tokens = [0]
        while len(tokens) <= NEW_TOKENS and tokens[-1] != 1:
            is_cached = len(tokens) > 1
            inputs |= {"input_ids": np.array([tokens[-1:]]), "use_cache_branch": np.array([is_cached])}
            logits, *presents = decoder.run(names, inputs)
            for name, rows in zip(names[1:], presents, strict=True):
                if not is_cached or "encoder" not in name:
                    inputs[name.replace("present", "past_key_values")] = rows
            tokens.append(int(logits[0, -1].argmax()))
        answers.append(tokens)
    return answers
