"""What plain ONNX Runtime says of a model. Nothing here asks our program."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator
from tokenizers import Tokenizer

from .healthy import HEAD_WIDTH, NEW_TOKENS, PROMPT, Arrays, Healthy

# An output has changed if its signal to noise is under this. Rounding in float32 stays far above it.
CHANGED_BELOW_DB = 40.0
UNCHANGED_ABOVE_DB = 80.0
# Dynamic quantisation rounds a cached call otherwise than a fresh pass, and there a cache is broken under this.
DESTROYED_BELOW_DB = 3.0
END_TOKEN = 2


class DoesNotLoad(Exception):
    pass


class DoesNotRun(Exception):
    pass


class Session:
    def __init__(self, model: onnx.ModelProto, is_optimised: bool = False) -> None:
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        if not is_optimised:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        # ONNX Runtime's errors have no common class below `Exception`.
        try:
            self.inner = ort.InferenceSession(model.SerializeToString(), options, enable_fallback=0)
        except Exception as error:
            raise DoesNotLoad from error

    def run(self, inputs: Arrays) -> Arrays:
        """In the order of the graph's outputs."""
        try:
            outputs = self.inner.run(None, inputs)
        except Exception as error:
            raise DoesNotRun from error
        return {port.name: output for port, output in zip(self.inner.get_outputs(), outputs, strict=True)}

    def decoder_inputs(self, tokens: list[int], seen: int, cache: Arrays) -> Arrays:
        """`seen` of the tokens are in the cache."""
        text = {
            "input_ids": np.array([tokens[seen:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(seen, len(tokens))[None],
        }
        inputs = {}
        for port in self.inner.get_inputs():
            if port.name in text:
                inputs[port.name] = text[port.name]
            elif seen > 0:
                inputs[port.name] = cache[port.name.replace("past_key_values", "present")]
            else:
                _, heads, _, width = port.shape
                width = width if isinstance(width, int) else HEAD_WIDTH
                inputs[port.name] = np.zeros((1, heads, 0, width), np.float32)
        return inputs

    def decode(self, tokens: list[int], seen: int, cache: Arrays) -> tuple[np.ndarray, Arrays]:
        """The logits of the next token, and the new cache."""
        outputs = self.run(self.decoder_inputs(tokens, seen, cache))
        return outputs["logits"][0, -1], outputs


def decibels(reference: np.ndarray, other: np.ndarray) -> float:
    if reference.shape != other.shape or not np.isfinite(other).all():
        return -np.inf
    signal = reference.astype(float)
    noise = other.astype(float) - signal
    return float(10 * np.log10((np.sum(signal**2) + 1e-300) / (np.sum(noise**2) + 1e-300)))


def worst_decibels(reference: Arrays, other: Arrays) -> float:
    """Outputs are paired by place, as a program that calls `run(None, inputs)` gets them."""
    return min(decibels(*pair) for pair in zip(reference.values(), other.values(), strict=True))


def prompt_tokens(healthy: Healthy) -> list[int]:
    tokens: list[int] = Tokenizer.from_file(str(healthy.folder / "tokenizer.json")).encode(PROMPT).ids
    return tokens


def outputs(healthy: Healthy, model: onnx.ModelProto, is_optimised: bool = False) -> Arrays:
    """Of `model`, on the healthy model's inputs. Of a decoder, the logits after the prompt."""
    session = Session(model, is_optimised)
    if healthy.is_decoder:
        return {"logits": session.decode(prompt_tokens(healthy), 0, {})[0]}
    return session.run(healthy.sample())


@dataclass(frozen=True)
class CacheVerdict:
    is_broken: bool
    first_token: int | None
    """None if there is none, or if an earlier token differs by so little that either would be right."""


def judge_cache(healthy: Healthy, model: onnx.ModelProto) -> CacheVerdict:
    """Decodes greedily with the cache, and holds each token against a fresh pass over the text up to it."""
    session = Session(model)
    tokens = prompt_tokens(healthy)
    seen = 0
    cache: Arrays = {}
    broken_below_db = DESTROYED_BELOW_DB if healthy.tool == "dynamic" else CHANGED_BELOW_DB
    is_clear = True
    for index in range(NEW_TOKENS):
        cached, cache = session.decode(tokens, seen, cache)
        fresh, _ = session.decode(tokens, 0, {})
        agreement = decibels(fresh, cached)
        if agreement < broken_below_db:
            return CacheVerdict(is_broken=True, first_token=index if is_clear else None)
        is_clear = is_clear and agreement > UNCHANGED_ABOVE_DB
        seen = len(tokens)
        tokens.append(int(cached.argmax()))
        if tokens[-1] == END_TOKEN:
            break
    return CacheVerdict(is_broken=False, first_token=None)


def outputs_in_true_float16(model: onnx.ModelProto, inputs: Arrays) -> Arrays:
    """ONNX Runtime's CPU provider would compute float16 in float32. ONNX's own evaluator does not."""
    evaluator = ReferenceEvaluator(model)
    with np.errstate(all="ignore"):
        return dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))
