"""ONNX Runtime as the programs call it."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import onnxruntime

Tensors = dict[str, np.ndarray]


@lru_cache(maxsize=4)
def session(graph: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])


def input_names(graph: Path) -> list[str]:
    return [port.name for port in session(graph).get_inputs()]


def call(graph: Path, tensors: Tensors) -> Tensors:
    """Feeds those of the tensors that the graph takes."""
    feed = {name: np.ascontiguousarray(tensors[name]) for name in input_names(graph)}
    names = [port.name for port in session(graph).get_outputs()]
    return dict(zip(names, session(graph).run(None, feed), strict=True))
