"""A sound program: each call has another part of a photograph, other tokens, and the state of the call before."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

model, calls = Path(sys.argv[1]), int(sys.argv[2])
session = onnxruntime.InferenceSession(model)
photograph = np.load(model.with_name("pixels.npy"))
random = np.random.default_rng(0)
memory = np.zeros((1, 8), np.float32)
for _ in range(calls):
    top, left = (random.integers(side - 64) for side in photograph.shape[:2])
    pixels = photograph[top : top + 64, left : left + 64].transpose(2, 0, 1)[None].astype(np.float32) / 127.5 - 1
    tokens = {"input_ids": random.integers(1, 1000, (1, 16)), "attention_mask": np.ones((1, 16), np.int64)}
    _, memory = session.run(None, {"pixel_values": pixels, "memory": memory} | tokens)
