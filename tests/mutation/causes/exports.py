"""The suite's healthy models, given straight to `diagnose`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..healthy import NEW_TOKENS, PROMPT, Healthy, catalogue
from .bench import Bench
from .case import Arguments, Case
from .texts import PAD

# Each of these is much like a tool that is tried.
LEFT_OUT = {"dynamic-per-channel", "nbits-rtn", "nbits-k-quant", "nbits-hqq", "float16-common", "optimised"}


def with_its_sample(healthy: Healthy, bench: Bench) -> Arguments:
    healthy = replace(healthy, root=bench.exports)
    if healthy.is_decoder:
        return [healthy.folder, "--prompt", PROMPT, "--max-new-tokens", NEW_TOKENS]
    sample = healthy.sample()
    if "input_ids" in sample:
        # Its ids are random, and a padding token that the mask shows would be a true fault.
        sample["input_ids"] = sample["input_ids"].clip(PAD + 1)
    return [healthy.graph, *bench.input_flags(sample)]


def cases() -> Iterator[Case]:
    for healthy in catalogue(Path()):
        if healthy.tool not in LEFT_OUT:
            yield Case(healthy.name, partial(with_its_sample, healthy))
