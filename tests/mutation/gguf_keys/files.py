"""Reading a GGUF, and writing it again with other keys or weights."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np

# By key: its value, or as a change None to leave it out.
Keys = dict[str, Any]
Tensors = Mapping[str, np.ndarray | None]
ARCHITECTURE = "general.architecture"
TYPES = {
    bool: gguf.GGUFValueType.BOOL,
    int: gguf.GGUFValueType.UINT32,
    float: gguf.GGUFValueType.FLOAT32,
    str: gguf.GGUFValueType.STRING,
    list: gguf.GGUFValueType.ARRAY,
}


def keys_of(reader: gguf.GGUFReader) -> Keys:
    return {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}


def read_keys(file: Path) -> Keys:
    return keys_of(gguf.GGUFReader(file))


@lru_cache
def read_healthy(file: Path) -> tuple[Keys, dict[str, np.ndarray]]:
    """A quantised tensor comes as its bytes."""
    reader = gguf.GGUFReader(file)
    return keys_of(reader), {tensor.name: tensor.data for tensor in reader.tensors}


def rewrite(source: Path, target: Path, changes: Keys, weights: Tensors | None = None) -> Path:
    keys, tensors = read_healthy(source)
    keys = keys | changes
    return write(target, keys.pop(ARCHITECTURE), keys, {**tensors, **(weights or {})})


def write(target: Path, architecture: str, keys: Keys, tensors: Tensors) -> Path:
    writer = gguf.GGUFWriter(target, architecture)
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(key, value, TYPES[type(value)])
    for name, values in tensors.items():
        if values is not None:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target
