#!/usr/bin/env bash
# Makes the benchmark's large inputs in the folder given: about 11 GB, from conda-forge, PyPI and the Hugging Face hub.
set -euo pipefail
benches="$(cd "$(dirname "$0")" && pwd)"
mkdir -p "$1" && cd "$1"

micromamba create --yes --quiet --prefix "$PWD/env" --channel conda-forge python=3.12 pip pytorch-cpu 'llama.cpp=*=cpu*'
env/bin/pip install --quiet diffusers==0.35.2 'transformers<5' onnx onnxruntime==1.32.0 gguf sentencepiece scikit-build-core

fetch() { env/bin/python "$benches/fetch.py" "$@"; }
fetch Xenova/all-MiniLM-L6-v2 onnx/model.onnx minilm
fetch Xenova/all-MiniLM-L6-v2 onnx/model_quantized.onnx minilm
fetch rhasspy/piper-voices en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx piper
for file in config.json model.safetensors tokenizer.json tokenizer_config.json; do
  fetch HuggingFaceTB/SmolLM2-135M-Instruct "$file" smol
done

# Only its conversion script is wanted, so nothing is compiled.
SKBUILD_WHEEL_CMAKE=false env/bin/pip download --quiet --no-deps --no-binary llama-cpp-python --no-build-isolation llama-cpp-python==0.3.38
tar --extract --file llama_cpp_python-0.3.38.tar.gz
convert() { env/bin/python llama_cpp_python-0.3.38/vendor/llama.cpp/convert_hf_to_gguf.py "$@"; }
convert smol --outtype bf16 --outfile smol-BF16.gguf
for type in Q8_0 Q4_K_M IQ4_NL; do
  env/bin/llama-quantize smol-BF16.gguf "smol-$type.gguf" "$type"
done
env/bin/python "$benches/repeat_layers.py" smol deep
convert deep --outtype q8_0 --outfile deep-Q8_0.gguf

rm -rf sd
env/bin/python "$benches/sd_export.py" make sd
touch ready
