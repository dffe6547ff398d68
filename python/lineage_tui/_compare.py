"""Where an ONNX export leaves PyTorch. The module's parts are recorded, and the program looks for them in the graph."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _program
from ._record import Recording
from ._recorder import Recorder, Session
from ._torch_values import arrays, by_parameter, copied
from ._values import Held, describe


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
    unchecked: tuple[str, ...] = ()
    """The outputs that could not be held to one of the other side's, such as a cache that was not exported."""

    def __str__(self) -> str:
        return f"{self.headline}; `lineage-tui {self.path}` shows each"


def _hook(recorder: Recorder, name: str, part: Any) -> list[Any]:
    """Gives the handles that remove the hooks."""
    import torch

    session = recorder.begin_session({"module": name})
    if isinstance(part, torch.jit.ScriptModule):
        # It takes no hooks, so it counts as code of the module around it.
        return []
    waiting = []

    def before(_: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        waiting.append(arrays("", by_parameter(part, args, kwargs), with_numbers=True))

    def after(_: object, __: object, output: object) -> None:
        _write_call(recorder, session, part, waiting.pop(), arrays("output", output))

    return [part.register_forward_pre_hook(before, with_kwargs=True), part.register_forward_hook(after)]


def _write_call(
    recorder: Recorder, session: Session | None, part: Any, inputs: dict[str, Any], outputs: dict[str, Any]
) -> None:
    """Once it has ended, so that a module comes after the modules inside it."""
    held: Held = []
    fed, given = ([(name, describe(value, held)) for name, value in ports.items()] for ports in (inputs, outputs))
    call = session and recorder.begin_call(session, type(part).__name__, fed, held, list(outputs), [])
    if call:
        recorder.end_call(call, given)


def _record(recorder: Recorder, module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    import torch

    root = recorder.begin_session({"module": ""})
    inputs = arrays("", by_parameter(module, args, kwargs), with_caches=True, with_numbers=True)
    args, kwargs = copied(args, kwargs)
    with ExitStack() as stack:
        for name, part in module.named_modules():
            for handle in _hook(recorder, name, part) if name else []:
                stack.callback(handle.remove)
        # The exporters never take this path, which gives zeros where the input is padded.
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        with torch.no_grad():
            output = module(*args, **kwargs)
    _write_call(recorder, root, module, inputs, arrays("output", output, with_caches=True, with_numbers=True))


def _text(finding: Mapping[str, Any]) -> str:
    return "; ".join(part for part in (finding["message"], finding.get("help")) if part)


def _comparison(report: Mapping[str, Any], path: Path) -> Comparison:
    messages = [_text(finding) for finding in report["findings"] if finding["severity"] == "error"]
    if "modules" not in report:
        raise RuntimeError("; ".join(messages))
    first = None if report["first"] is None else Difference(report["first"]["module"], messages[0])
    if first is None and not any(output["verdict"] == "passed" for output in report["outputs"]):
        raise RuntimeError("; ".join(f"{item['what']} is unchecked: {item['why']}" for item in report["unchecked"]))
    unmatched = dict.fromkeys(row["module"] for row in report["modules"] if row["verdict"] == "unmatched")
    unheld = [output for output in report["outputs"] if output["verdict"] == "unchecked"]
    unchecked = tuple(output["module"] or output["graph"] for output in unheld)
    return Comparison(first, tuple(unmatched), path, report["headline"], unchecked)


def compare(
    module: Any,
    model: str | os.PathLike[str],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    save: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Runs `module(*args, **kwargs)` and the exported `model` on the same inputs, and compares them module by module.

    The record goes to `save`, or else beside the model as `NAME.modules.run`. It raises RuntimeError if the two
    cannot be compared, as on inputs that the graph does not accept.
    """
    if any(part.training for part in module.modules()):
        raise ValueError("the module is in training mode, and an export is not; call module.eval() first")
    graph = Path(model).resolve(strict=True)
    path = graph.with_suffix(".modules.run") if save is None else Path(save).absolute()
    recording = Recording(path, f"--export={graph}")
    try:
        _record(recording.recorder, module, args if isinstance(args, (tuple, list)) else (args,), kwargs or {})
    except BaseException as error:
        recording.end(error)
        raise
    is_written, message = recording.end()
    if not is_written:
        raise RuntimeError(message.strip())
    return _comparison(json.loads(_program.run("diff", str(path), str(graph), "--json").stdout), path)
