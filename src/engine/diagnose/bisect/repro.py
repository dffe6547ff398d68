"""Runs model.onnx in two ways, and exits with status 1 while the fault shows. It needs numpy, onnx and onnxruntime."""

from __future__ import annotations

import json
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

CASE = json.loads(r"""{}""")
HERE = Path(__file__).resolve().parent
LEVELS = {"none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}


def run(side: dict[str, Any]) -> list[Any]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{LEVELS[side['optimize']]}")
    for key, value in side["config_entries"]:
        options.add_session_config_entry(key, value)
    prefix = side["provider"].lower().replace("directml", "dml")
    providers = [name for name in onnxruntime.get_all_providers() if name.lower().startswith(prefix)]
    path = str(HERE / "model.onnx")
    session = onnxruntime.InferenceSession(path, options, providers[:1], disabled_optimizers=side["disabled"])
    tensors = [onnx.load_tensor(str(file)) for file in (HERE / "test_data_set_0").glob("input_*.pb")]
    return list(session.run(None, {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}))


def show(text: str) -> None:
    """ONNX Runtime quotes the model's names, which must not reach the terminal as control characters."""
    print("".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text))


def run_apart(index: int) -> list[Any] | None:
    """In a process of its own, since it may crash or hang. None if it gives no outputs."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "outputs"
        try:
            command = [sys.executable, __file__, str(index), str(result)]
            done = subprocess.run(command, timeout=CASE["seconds"], capture_output=True, check=False)
            ending = f"status {done.returncode}\n{done.stderr.decode(errors='replace')}".strip()
        except subprocess.TimeoutExpired:
            ending = "no answer in time"
        show(f"{CASE['sides'][index]}: {ending}")
        return pickle.loads(result.read_bytes()) if result.exists() else None


def differs(trusted: object, suspect: object, allowed: float) -> bool:
    """A float's error is measured against its own size plus that of its tensor, and an integer's as it is."""
    if isinstance(trusted, dict) and isinstance(suspect, dict):
        return trusted.keys() != suspect.keys() or differs([*trusted.values()], [*suspect.values()], allowed)
    if isinstance(trusted, list) and isinstance(suspect, list):
        return len(trusted) != len(suspect) or any(differs(a, suspect[at], allowed) for at, a in enumerate(trusted))
    a, b = np.asarray(trusted), np.asarray(suspect)
    if a.shape != b.shape or a.dtype != b.dtype:
        return True
    if a.dtype.kind in "iu" and allowed > 0:
        return bool(np.any(np.abs(a.astype(float) - b.astype(float)) > allowed))
    if a.dtype.kind != "f":
        return not np.array_equal(a, b)
    finite = a[np.abs(a.astype(float)) < 1e8].astype(float)
    size = min(1.0, float(np.sqrt(np.mean(finite**2)))) if finite.any() else 1.0
    return not np.allclose(b.astype(float), a.astype(float), allowed, allowed * size, equal_nan=True)


def main() -> bool:
    print(f"onnxruntime {onnxruntime.__version__}, onnx {onnx.__version__}, numpy {np.__version__}")
    trusted, suspect = run_apart(0), run_apart(1)
    if trusted is None or suspect is None:
        return True
    # These are the outputs that showed the fault, each with what rounding may do to it.
    differing = {place for place, allowed in CASE["allowed"] if differs(trusted[place], suspect[place], allowed)}
    for place in sorted(differing):
        show(f"output {place}: expected\n{trusted[place]}\nbut got\n{suspect[place]}")
    return bool(differing)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        Path(sys.argv[2]).write_bytes(pickle.dumps(run(CASE["sides"][int(sys.argv[1])])))
    elif main():
        sys.exit("the fault shows")
    else:
        print("the fault does not show")
