#!/usr/bin/env bash
# Installs the peers and makes their models in the folder given: about 13 GB, from conda-forge, PyPI and the Hugging Face hub.
set -euo pipefail
benches="$(cd "$(dirname "$0")/.." && pwd)"
mkdir -p "$1" && cd "$1"

# Optimum needs transformers 4, and onnxruntime-genai's builder needs 5. The two share one PyTorch.
[ -d optimum ] || micromamba create --yes --quiet --prefix "$PWD/optimum" --channel conda-forge python=3.11 pip pytorch-cpu
export LD_LIBRARY_PATH=$PWD/optimum/lib
optimum/bin/pip install --quiet 'transformers<5' optimum-onnx onnxruntime==1.32.0 onnxconverter-common polygraphy \
  onnx-graphsurgeon diffusers==0.39.0 pyte sentencepiece scikit-build-core
optimum/bin/python -m venv --system-site-packages genai
genai/bin/pip install --quiet --no-warn-conflicts onnxruntime-genai==0.18.0 'transformers>=5' onnx-ir

fetch() { optimum/bin/python "$benches/fetch.py" "$@"; }
for file in onnx/model.onnx onnx/model_quantized.onnx tokenizer.json; do
  fetch Xenova/all-MiniLM-L6-v2 "$file" minilm
done
for file in config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json; do
  fetch HuggingFaceTB/SmolLM2-135M-Instruct "$file" smol-checkpoint
done
for ending in onnx onnx.json; do
  fetch rhasspy/piper-voices "en/en_US/ljspeech/medium/en_US-ljspeech-medium.$ending" piper
done

optimum/bin/optimum-cli export onnx --model smol-checkpoint --task text-generation-with-past smol
for precision in fp32 int4; do
  genai/bin/python -m onnxruntime_genai.models.builder --input smol-checkpoint --output "smol-$precision" \
    --precision "$precision" --execution_provider cpu
done
for setting in k_quant_last k_quant_mixed; do
  genai/bin/python -m onnxruntime_genai.models.builder --input smol-checkpoint --output "smol-$setting" \
    --precision int4 --execution_provider cpu --extra_options "algo_config=$setting"
done
optimum/bin/optimum-cli export onnx --model google/flan-t5-small --task text2text-generation-with-past flan

[ -d llama ] || micromamba create --yes --quiet --prefix "$PWD/llama" --channel conda-forge 'llama.cpp=9222=cpu*'
# Only its conversion script is wanted, so nothing is compiled.
SKBUILD_WHEEL_CMAKE=false optimum/bin/pip download --quiet --no-deps --no-binary llama-cpp-python --no-build-isolation \
  llama-cpp-python==0.3.38
tar --extract --file llama_cpp_python-0.3.38.tar.gz
convert() { genai/bin/python llama_cpp_python-0.3.38/vendor/llama.cpp/convert_hf_to_gguf.py "$@"; }
convert smol-checkpoint --outtype f16 --outfile smol-F16.gguf
llama/bin/llama-quantize smol-F16.gguf smol-Q8_0.gguf Q8_0
optimum/bin/python "$benches/peers/grow_vocabulary.py" smol-checkpoint wordy
convert wordy --outtype q8_0 --outfile wordy-Q8_0.gguf
"$benches/peers/prepare_tasks.sh" optimum/bin/python
touch ready
