"""FOLDER PROMPT COUNT: prints when onnxruntime-genai began and ended so many tokens."""

import sys
import time

import onnxruntime_genai as genai

folder, prompt, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
model = genai.Model(folder)
tokens = genai.Tokenizer(model).encode(prompt)
parameters = genai.GeneratorParams(model)
length = len(tokens) + count
parameters.set_search_options(min_length=length, max_length=length, do_sample=False)
generator = genai.Generator(model, parameters)
started = time.perf_counter()
generator.append_tokens(tokens)
while not generator.is_done():
    generator.generate_next_token()
print(started, time.perf_counter())
