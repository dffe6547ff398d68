"""FOLDER PROMPT COUNT: prints when Optimum began and ended so many tokens."""

import sys
import time

from optimum.onnxruntime import ORTModelForCausalLM
from transformers import AutoTokenizer

folder, prompt, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
model = ORTModelForCausalLM.from_pretrained(folder)
inputs = AutoTokenizer.from_pretrained(folder)(prompt, return_tensors="pt")
started = time.perf_counter()
model.generate(**inputs, min_new_tokens=count, max_new_tokens=count, do_sample=False)
print(started, time.perf_counter())
