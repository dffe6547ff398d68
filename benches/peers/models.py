"""Small models and inputs that several parts use."""

from pathlib import Path

import numpy as np
import onnx
from tokenizers import Tokenizer

PROMPT = "Once upon a time"
SENTENCES = [
    "The ferry leaves at dawn, unless the fog is too thick.",
    "Please send the invoice again.",
    "A small dog barked at the postman for most of the morning, and then fell asleep in the sun.",
    "Interest rates rose by a quarter of a point.",
    "She tuned the cello before the second movement.",
    "How long should rice be boiled?",
    "The bridge was closed for repairs after the flood, so the buses took the long road through the hills.",
    "Nobody had the key.",
]


def save_sentences(minilm: Path, path: str) -> None:
    """As one padded batch."""
    tokenizer = Tokenizer.from_file(str(minilm / "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(SENTENCES)
    ids = np.array([each.ids for each in encoded])
    mask = np.array([each.attention_mask for each in encoded])
    np.savez(path, input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))


def parse(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> {graph}')
