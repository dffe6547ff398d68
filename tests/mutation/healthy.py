"""The healthy models: which tool writes each, and where its files lie. `make` writes them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]

PROMPT = "One day a red fox"
NEW_TOKENS = 8
# Of the rotary decoders' attention heads. The genai builder leaves it out of the graph.
HEAD_WIDTH = 16

# Our own PyTorch modules, and tiny configurations of transformers' models.
MODULES = ["convolutions", "attention", "voice"]
ENCODERS = ["bert", "resnet"]
DECODERS = ["llama", "gemma", "gpt2"]
TAKING_FLOATS = ["convolutions", "voice", "resnet"]

QUANTISERS = ["dynamic", "dynamic-per-channel", "static-qdq", "static-qoperator"]
BLOCK_QUANTISERS = ["nbits", "nbits-rtn", "nbits-k-quant", "nbits-hqq", "nbits-qdq"]
FLOAT16_CONVERTERS = ["float16-common", "float16-runtime"]


@dataclass(frozen=True)
class Healthy:
    root: Path
    family: str
    tool: str
    source: Healthy | None = None
    """The export that an optimiser, a quantiser or a converter started from."""

    @property
    def name(self) -> str:
        return f"{self.family}/{self.tool}"

    @property
    def folder(self) -> Path:
        return self.root / self.family / self.tool

    @property
    def graph(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def checkpoint(self) -> Path:
        return self.root / self.family / "checkpoint"

    @property
    def inputs(self) -> Path:
        """A decoder has none, since it gets the prompt."""
        return self.root / self.family / "inputs.npz"

    def sample(self) -> Arrays:
        return dict(np.load(self.inputs))

    def larger_sample(self) -> Arrays:
        """`repair` promises that squares stay safe up to 16 times the sample."""
        return {name: 12 * values for name, values in self.sample().items()}

    @property
    def is_decoder(self) -> bool:
        return self.family in DECODERS

    @property
    def is_quantised(self) -> bool:
        return self.tool in [*QUANTISERS, *BLOCK_QUANTISERS, "genai-int4"]

    @property
    def is_float32(self) -> bool:
        return not self.is_quantised and self.tool not in FLOAT16_CONVERTERS

    @property
    def has_module(self) -> bool:
        """Whether it is an export of one of our modules, as `compare` takes it."""
        return self.family in MODULES and self.source is None


def catalogue(root: Path) -> list[Healthy]:
    """Each export comes before what is made from it."""
    exports = [Healthy(root, family, tool) for family in MODULES for tool in ["torchscript", "dynamo"]]
    exports += [Healthy(root, family, "optimum") for family in ENCODERS + DECODERS]
    exports += [Healthy(root, "bert", "dynamo")]
    exports += [Healthy(root, "llama", "genai"), Healthy(root, "llama", "genai-int4"), Healthy(root, "gemma", "genai")]
    conversions = {
        "convolutions/torchscript": [*QUANTISERS, *FLOAT16_CONVERTERS, "optimised"],
        "attention/torchscript": [*QUANTISERS, *BLOCK_QUANTISERS, *FLOAT16_CONVERTERS, "optimised"],
        "bert/optimum": ["dynamic", "nbits", "float16-runtime", "optimised"],
        "llama/optimum": ["dynamic", "nbits", "float16-runtime", "optimised"],
    }
    converted = [
        Healthy(root, export.family, tool, source=export)
        for export in exports
        for tool in conversions.get(export.name, [])
    ]
    return exports + converted
