"""MODEL INPUTS.npz COUNT: prints the seconds that so many calls take."""

import sys
import time

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
inputs = dict(np.load(sys.argv[2]))
started = time.perf_counter()
for _ in range(int(sys.argv[3])):
    session.run(None, inputs)
print(time.perf_counter() - started)
