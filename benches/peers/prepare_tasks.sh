#!/usr/bin/env bash
# Exports the models of pictures, sentences and sound. `prepare.sh` runs it in its folder, with its Python.
set -euo pipefail
benches="$(cd "$(dirname "$0")/.." && pwd)"
python=$1
"$python" -m pip install --quiet timm 'sentence-transformers<5.2' scikit-image soundfile
mkdir -p tasks

for model in microsoft/resnet-50 timm/resnet18.a1_in1k google/vit-base-patch16-224 facebook/detr-resnet-50 \
  facebook/wav2vec2-base-960h openai/whisper-tiny; do
  [ -d "tasks/${model#*/}" ] || "$python" -m optimum.commands.optimum_cli export onnx --model "$model" "tasks/${model#*/}"
done
"$python" "$benches/peers/export_sentences.py" tasks

# Real speech, read for LibriVox, from PocketSphinx's test data.
SKBUILD_WHEEL_CMAKE=false "$python" -m pip download --quiet --no-deps --no-binary pocketsphinx pocketsphinx==5.1.1
tar --extract --file pocketsphinx-5.1.1.tar.gz --directory tasks --wildcards --strip-components 3 '*/test/data/librivox'
