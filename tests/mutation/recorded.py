"""A program that is recorded, and that gets a mutant's weights from outside the model's file."""

from __future__ import annotations

from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import lineage_tui
import numpy as np
import onnx
import onnxruntime as ort
from onnx.numpy_helper import to_array

from .healthy import Arrays, Healthy


def changed_weights(healthy: Healthy, mutant: onnx.ModelProto) -> Arrays:
    """Empty unless the mutant is the healthy model with other values in some weights."""
    own = onnx.load(healthy.graph).graph
    if own.node != mutant.graph.node or own.output != mutant.graph.output:
        return {}
    before = {tensor.name: to_array(tensor) for tensor in own.initializer}
    after = {tensor.name: to_array(tensor) for tensor in mutant.graph.initializer}
    if before.keys() != after.keys() or any(before[name].shape != after[name].shape for name in after):
        return {}
    changed = {name: values for name, values in after.items() if values.tobytes() != before[name].tobytes()}
    # NumPy cannot hand 4-bit numbers to ONNX Runtime.
    return changed if all(values.dtype.kind in "fiu" for values in changed.values()) else {}


def record(path: Path, healthy: Healthy, supplied: Arrays) -> bool:
    """Gives whether the outputs were finite. The optimisers are off, since they may fold the file's own weights."""
    values = {name: ort.OrtValue.ortvalue_from_numpy(np.array(weights)) for name, weights in supplied.items()}
    with redirect_stderr(StringIO()), lineage_tui.record(path):
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        for name, value in values.items():
            options.add_initializer(name, value)
        outputs = ort.InferenceSession(healthy.graph, options).run(None, healthy.sample())
    return all(np.isfinite(output).all() for output in outputs)
