"""Runs llama.cpp's converter on each checkpoint. Usage: python -m mutation.make.converting FOLDER"""

import runpy
import sys
from pathlib import Path

import transformers

from ..gguf_keys.healthy import CONVERTER, PRE_TOKENIZERS, SAVED_BY_VERSION_5, HealthyGguf, catalogue


def save_again(model: HealthyGguf) -> None:
    transformers.AutoConfig.from_pretrained(model.checkpoint).save_pretrained(model.checkpoint)
    # Of a SentencePiece tokenizer as version 5 saves it, the converter writes the special tokens as plain text.
    if PRE_TOKENIZERS[model.family]:
        transformers.AutoTokenizer.from_pretrained(model.checkpoint).save_pretrained(model.checkpoint)


def convert(model: HealthyGguf) -> None:
    from conversion.base import TextModel

    # The converter knows a pre-tokenizer by the hash of a real vocabulary's tokens, so it must be told ours.
    TextModel.get_vocab_base_pre = lambda *_: PRE_TOKENIZERS[model.family]
    for file in (model.file, model.quantised):
        sys.argv[1:] = [str(model.checkpoint), "--outtype", file.stem, "--outfile", str(file)]
        runpy.run_path(str(CONVERTER / "convert_hf_to_gguf.py"), run_name="__main__")


sys.path[:0] = [str(CONVERTER), str(CONVERTER / "gguf-py")]
for model in catalogue(Path(sys.argv[1])):
    if model.family in SAVED_BY_VERSION_5:
        save_again(model)
    convert(model)
