"""MODEL INPUTS.npz COUNT: prints when so many calls began and ended."""

import sys
import time

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
inputs = dict(np.load(sys.argv[2]))
started = time.perf_counter()
for _ in range(int(sys.argv[3])):
    session.run(None, inputs)
print(started, time.perf_counter())
