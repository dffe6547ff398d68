"""Where an ONNX export leaves PyTorch. The module's parts are recorded, and the program looks for them in the graph."""

from __future__ import annotations

import inspect
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _program
from ._spool import Limits, Spool


@dataclass(frozen=True)
class Difference:
    """A module whose output the graph does not reproduce."""

    module: str
    """Its name in `named_modules()`. That of the whole module is empty."""
    message: str


@dataclass(frozen=True)
class Comparison:
    first: Difference | None
    """The innermost module that differs first, or None if the export gives the module's outputs."""
    unmatched: tuple[str, ...]
    """The modules whose outputs the exporter folded away, so that only what follows from them was checked."""
    path: Path
    """The record. `lineage-tui PATH` opens it."""
    headline: str

    def __str__(self) -> str:
        return f"{self.headline}; `lineage-tui {self.path}` shows each"


def _arrays(name: str, value: object) -> Iterator[tuple[str, Any]]:
    """A copy of each tensor in the value, since a later module may change it in place."""
    import torch

    if isinstance(value, torch.Tensor):
        tensor = value.detach().cpu()
        yield name, (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy().copy()
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _arrays(f"{name}.{key}" if name else str(key), item)
    elif isinstance(value, (tuple, list)):
        for index, item in enumerate(value):
            yield from _arrays(f"{name}.{index}" if name else str(index), item)


def _by_parameter(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
    """In the order of `forward`'s parameters, which is that of the exported graph's inputs."""
    try:
        return inspect.signature(module.forward).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return {**{str(index): value for index, value in enumerate(args)}, **kwargs}


def _hook(spool: Spool, name: str, part: Any) -> list[Any]:
    """Gives the handles that remove the hooks."""
    session = spool.declare({"component": name})
    waiting = []

    def before(_: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        waiting.append(list(_arrays("", _by_parameter(part, args, kwargs))))

    def after(_: object, __: object, output: object) -> None:
        # Written when it ends, so that a module comes after the modules inside it.
        outputs = dict(_arrays("output", output))
        call = spool.begin(session, type(part).__name__, dict(waiting.pop()), [])
        spool.end(call, lambda: outputs)

    return [part.register_forward_pre_hook(before, with_kwargs=True), part.register_forward_hook(after)]


def compare(
    module: Any,
    model: str | os.PathLike[str],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    save: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Runs `module(*args, **kwargs)` and the exported `model` on the same inputs, and compares them module by module.

    The record goes to `save`, or else beside the model as `NAME.modules.run`.
    """
    import torch

    if any(part.training for part in module.modules()):
        raise ValueError("the module is in training mode, and an export is not; call module.eval() first")
    graph = Path(model).resolve(strict=True)
    path = graph.with_suffix(".modules.run") if save is None else Path(save).absolute()
    with tempfile.TemporaryDirectory(prefix=".lineage-tui-", dir=path.parent) as folder:
        spool = Spool(folder, Limits(), follows_growth=False)
        handles = []
        try:
            for name, part in module.named_modules():
                handles += _hook(spool, name, part)
            with torch.no_grad():
                module(*(args if isinstance(args, (tuple, list)) else (args,)), **(kwargs or {}))
        finally:
            for handle in handles:
                handle.remove()
            spool.close()
        written = _program.run("record", f"--from-spool={folder}", f"--write={path}", f"--export={graph}")
    if written.returncode != 0:
        raise RuntimeError(written.stderr.strip())

    report = json.loads(_program.run("diff", str(path), str(graph), "--json").stdout)
    messages = [finding["message"] for finding in report["findings"] if finding["severity"] == "error"]
    if "modules" not in report:
        raise RuntimeError("; ".join(messages))
    first = None if report["first"] is None else Difference(report["first"]["module"], messages[0])
    unmatched = dict.fromkeys(row["module"] for row in report["modules"] if row["verdict"] == "unmatched")
    return Comparison(first, tuple(unmatched), path, report["headline"])
