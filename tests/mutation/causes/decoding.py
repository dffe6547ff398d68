"""Mistakes in a decoding loop, and the many right ways to write one. Iteration 0 is the call that reads the prompt."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .case import Case, Cause
from .decoding_loop import Cache, DecodingLoop, counted
from .texts import START

ONE = DecodingLoop()
BATCH = DecodingLoop(lengths=(9, 3))
# GPT-2 learns each position by itself, whereas rotary positions may all be shifted alike.
ABSOLUTE = DecodingLoop(family="gpt2")


def keys_for_values(caches: list[Cache]) -> Cache:
    *others, keys, values = caches[-1]
    return [*others, values, keys]


def layers_swapped(caches: list[Cache]) -> Cache:
    return caches[-1][2:] + caches[-1][:2]


def reshaped(caches: list[Cache]) -> Cache:
    """Is kept by token and then by head, and is fed as if it were the other way round."""
    return [part.swapaxes(1, 2).reshape(part.shape) for part in caches[-1]]


def drawn(logits: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Adding Gumbel noise and taking the highest draws from the softmax."""
    return np.asarray((logits[:, -1] + random.gumbel(size=logits[:, -1].shape)).argmax(-1))


def counted_with_padding(mask: np.ndarray, new: int) -> np.ndarray:
    return counted(np.ones_like(mask), new)


def all_ones_after_the_prompt(mask: np.ndarray, new: int) -> np.ndarray:
    return mask if new > 1 else np.ones_like(mask)


def grown_with_zeros(mask: np.ndarray, new: int) -> np.ndarray:
    return mask if new > 1 else np.pad(mask[:, :-1], [(0, 0), (0, 1)])


def wrong_caches() -> Iterator[Case]:
    at_once = Cause("input/cache", iteration=1)
    yield Case("keys and values crossed", replace(ONE, cache=keys_for_values), at_once)
    yield Case("layers crossed", replace(ONE, cache=layers_swapped), at_once)
    yield Case("cache reshaped", replace(ONE, cache=reshaped), at_once)
    yield Case("cache zeroed", replace(ONE, cache=lambda caches: [0 * part for part in caches[-1]]), at_once)
    # One old cache may be a second try, so the call that gives it away is not fixed.
    yield Case("cache of the prompt kept", replace(ONE, cache=lambda caches: caches[:2][-1]), Cause("input/cache"))
    yield Case(
        "cache never fed", replace(ONE, cache=lambda caches: caches[0]), Cause("record/unfed-cache", iteration=1)
    )


def wrong_masks() -> Iterator[Case]:
    first, second = (Cause("input/mask", iteration=iteration) for iteration in (0, 1))
    yield Case("mask shows the padding", replace(BATCH, mask=lambda mask, new: np.ones_like(mask)), first)
    yield Case("mask forgets the padding", replace(BATCH, mask=all_ones_after_the_prompt), second)
    yield Case("mask does not grow", replace(ONE, mask=lambda mask, new: mask if new > 1 else mask[:, 1:]), second)
    yield Case("mask grows by zeros", replace(ONE, mask=grown_with_zeros), second)
    yield Case("padded on the right", replace(BATCH, lengths=(9, 3, 4, 2), pads_on_left=False), second)


def wrong_positions() -> Iterator[Case]:
    first, second = (Cause("input/positions", iteration=iteration, port="position_ids") for iteration in (0, 1))
    yield Case("positions restart", replace(ONE, positions=lambda mask, new: np.arange(new)[None]), second)
    yield Case("positions skip one", replace(ONE, positions=lambda mask, new: counted(mask, new) + (new == 1)), second)
    yield Case("positions all 0", replace(ONE, positions=lambda mask, new: 0 * counted(mask, new)), first)
    yield Case("positions from 1", replace(ABSOLUTE, positions=lambda mask, new: counted(mask, new) + 1), first)
    yield Case(
        "positions count the padding",
        replace(ABSOLUTE, lengths=BATCH.lengths, positions=counted_with_padding),
        first,
    )


def wrong_tokens() -> Iterator[Case]:
    first, second = (Cause("input/tokens", iteration=iteration, port="input_ids") for iteration in (0, 1))
    yield Case("no start token", replace(ONE, edit_prompt=lambda ids: ids[1:]), first)
    yield Case("start token twice", replace(ONE, edit_prompt=lambda ids: [START, *ids]), first)
    yield Case(
        "token of position 0 fed back",
        DecodingLoop(family="stories", choose=lambda logits, random: logits[:, 0].argmax(-1)),
        second,
    )


def healthy() -> Iterator[Case]:
    yield Case("healthy with a cache", ONE)
    yield Case("healthy after a warm-up", replace(ONE, warms_up=True))
    yield Case("healthy without a cache", replace(ONE, rereads_text=True))
    yield Case("healthy left padding", replace(ABSOLUTE, lengths=BATCH.lengths))
    yield Case("healthy rotary positions that count padding", replace(BATCH, positions=counted_with_padding))
    yield Case("healthy sampling", replace(ONE, choose=drawn))
    yield Case("healthy sampling of a trained model", DecodingLoop(family="stories", choose=drawn))
    yield Case("healthy prompt in chunks", replace(ONE, lengths=(10,), prefill=4))
    yield Case("healthy prompts one after another", replace(ONE, prompts=3))
    yield Case(
        "healthy prompts that take turns", replace(ONE, edit_prompt=lambda ids: ids[:5], prompts=2, takes_turns=True)
    )


def cases() -> list[Case]:
    return [*wrong_caches(), *wrong_masks(), *wrong_positions(), *wrong_tokens(), *healthy()]
