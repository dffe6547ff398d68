"""The check that Polygraphy needs: it fails while its model gives other results with the optimisers on."""

import sys

import numpy as np
import onnxruntime

levels = onnxruntime.GraphOptimizationLevel
results = []
for level in (levels.ORT_DISABLE_ALL, levels.ORT_ENABLE_ALL):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    session = onnxruntime.InferenceSession("polygraphy_debug.onnx", options)
    random = np.random.default_rng(0)
    inputs = {port.name: random.standard_normal(port.shape, np.float32) for port in session.get_inputs()}
    results.append(session.run(None, inputs))
sys.exit(not all(np.allclose(a, b, 1e-3, 1e-3) for a, b in zip(*results, strict=True)))
