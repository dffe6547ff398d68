"""MODEL INPUTS.npz NODE…: quantises one node at a time, and prints the nodes by their damage, the worst first."""

import sys

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnxruntime.quantization import quantize_dynamic

model, inputs = sys.argv[1], dict(np.load(sys.argv[2]))


def output(path: str) -> NDArray[np.float64]:
    """A row for each token that is no padding."""
    states = onnxruntime.InferenceSession(path).run(None, inputs)[0]
    # One channel is so small that its square is 0 in float32.
    return states[inputs["attention_mask"] == 1].astype(np.float64)


expected = output(model)


def damage(node: str) -> float:
    """The mean over the channels of the noise against the signal."""
    quantize_dynamic(model, "one.onnx", nodes_to_quantize=[node])
    noise = float(np.mean(((output("one.onnx") - expected) ** 2).sum(0) / (expected**2).sum(0)))
    assert np.isfinite(noise)
    return noise


print(*sorted(sys.argv[3:], key=damage, reverse=True))
