"""MODEL INPUTS.npz OUT: onnxconverter-common's search, for the 40 dB that `repair` asks for."""

import sys

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxconverter_common.auto_mixed_precision import auto_convert_mixed_precision

Outputs = list[NDArray[np.float32]]


def is_close(expected: Outputs, found: Outputs) -> bool:
    return all(np.linalg.norm(a - b) <= 0.01 * np.linalg.norm(a) for a, b in zip(expected, found, strict=True))


model, inputs = onnx.load(sys.argv[1]), dict(np.load(sys.argv[2]))
onnx.save(auto_convert_mixed_precision(model, inputs, validate_fn=is_close, keep_io_types=True), sys.argv[3])
