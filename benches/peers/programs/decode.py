"""MODEL COUNT: prints when a bare loop began and ended so many tokens of a decoder from onnxruntime-genai's builder."""

import sys
import time

import numpy as np
import onnxruntime

HEADS, HEAD_SIZE = 3, 64

model, count = sys.argv[1], int(sys.argv[2])
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
presents = [port.name for port in session.get_outputs() if port.name != "logits"]
pasts = [name.replace("present", "past_key_values") for name in presents]
cache = [np.zeros((1, HEADS, 0, HEAD_SIZE), np.float32) for _ in pasts]
token = np.ones((1, 1), np.int64)
started = time.perf_counter()
for length in range(1, count + 1):
    inputs = {"input_ids": token, "attention_mask": np.ones((1, length), np.int64)}
    logits, *cache = session.run(["logits", *presents], inputs | dict(zip(pasts, cache, strict=True)))
    token = logits.argmax(-1)
print(started, time.perf_counter())
