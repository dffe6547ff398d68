"""What a program sets on a `SessionOptions`. Most of it cannot be read back, so it is noted as it is set."""

from __future__ import annotations

import copy
import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

_SHOWN = ("execution_mode", "intra_op_num_threads", "inter_op_num_threads")


@dataclass
class Options:
    """Each method that adds or registers takes the arguments of its namesake there."""

    config: dict[str, str] = field(default_factory=dict)
    dimensions_by_name: dict[str, int] = field(default_factory=dict)
    dimensions_by_denotation: dict[str, int] = field(default_factory=dict)
    # The name, whether it stands for external data, and the value.
    initializers: list[tuple[str, bool, Any]] = field(default_factory=list)
    # By location: a buffer and its length.
    files: dict[str, tuple[Any, int]] = field(default_factory=dict)
    custom_ops: list[str] = field(default_factory=list)
    is_partly_known: bool = False

    def copy(self) -> Options:
        return Options(**{name: copy.copy(value) for name, value in vars(self).items()})

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.config[_text(key)] = _text(value)

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        self.dimensions_by_name[_text(name)] = int(extent)

    def add_free_dimension_override_by_denotation(self, denotation: str, extent: int) -> None:
        self.dimensions_by_denotation[_text(denotation)] = int(extent)

    def add_initializer(self, name: str, value: Any) -> None:
        self.initializers.append((_text(name), False, value))

    def add_external_initializers(self, names: list[str], values: list[Any]) -> None:
        self.initializers += [(_text(name), True, value) for name, value in zip(names, values)]

    def add_external_initializers_from_files_in_memory(
        self, names: list[str], buffers: list[Any], lengths: list[int]
    ) -> None:
        self.files.update(zip(map(_text, names), zip(buffers, map(int, lengths))))

    def register_custom_ops_library(self, path: str) -> None:
        self.custom_ops.append(_text(path))


NOTED_METHODS = [name for name in vars(Options) if name.startswith(("add_", "register_"))]


def _text(name: Any) -> str:
    """ONNX Runtime takes bytes and paths too."""
    return os.fsdecode(name)


def read_back(options: Any, config_keys: list[str]) -> Options:
    """Of options that are older than the recording."""
    notes = Options(is_partly_known=True)
    for key in config_keys:
        with suppress(RuntimeError):
            notes.config[key] = options.get_session_config_entry(key)
    return notes


def setup_of(options: Any, notes: Options, disabled_optimizers: Any) -> dict[str, Any]:
    """As the record has it, but for the weights."""
    return {
        "optimization_level": int(options.graph_optimization_level),
        "disabled_optimizers": sorted(map(str, disabled_optimizers or ())),
        "config": notes.config,
        "dimensions_by_name": notes.dimensions_by_name,
        "dimensions_by_denotation": notes.dimensions_by_denotation,
        "custom_ops": notes.custom_ops,
        "is_partly_known": notes.is_partly_known,
    }


def shown_of(session: Any) -> dict[str, str]:
    """What is only shown of a session that has loaded."""
    options = session.get_session_options()
    shown = {name: str(getattr(options, name)).rpartition(".")[2] for name in _SHOWN}
    for provider, own in session.get_provider_options().items():
        shown.update({f"{provider}.{key}": str(value) for key, value in own.items()})
    return shown
