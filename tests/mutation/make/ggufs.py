"""Tiny language models with random weights, as llama.cpp's converter writes them."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from ..gguf_keys.healthy import LLAMA_CPP, PRE_TOKENIZERS, HealthyGguf, catalogue
from . import trained_tokenizers
from .modules import randomise_vectors
from .pretrained import LAYERS, ROTARY, TEXT

COMMON = TEXT | LAYERS | ROTARY | {"vocab_size": trained_tokenizers.SIZE, "max_position_embeddings": 256}
LLAMA_3_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
STRETCHED = {"original_max_position_embeddings": 64}
EXPERTS = {"num_experts_per_tok": 2}
GEMMA = {"sliding_window": 8, "query_pre_attn_scalar": 16, "eos_token_id": 1, "bos_token_id": 2}
# By family: its `model_type`, and what it has otherwise than the rest.
CONFIGURATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("llama", {}),
    "llama3": ("llama", {"rope_theta": 500_000.0, "rope_scaling": LLAMA_3_ROPE | STRETCHED}),
    "mixtral": ("mixtral", EXPERTS | {"num_local_experts": 4}),
    "qwen2": ("qwen2", {"rope_theta": 1e6, "rope_scaling": {"rope_type": "yarn", "factor": 4.0} | STRETCHED}),
    "qwen3": ("qwen3", {"head_dim": 32, "rope_theta": 1e6}),
    "qwen3moe": ("qwen3_moe", EXPERTS | {"num_experts": 4, "moe_intermediate_size": 32, "norm_topk_prob": True}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 5.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", GEMMA | {"num_hidden_layers": 6, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}),
    "phi3": ("phi3", {"original_max_position_embeddings": 256}),
    "gpt2": ("gpt2", {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256, "n_ctx": 256}),
}


def save_checkpoint(model: HealthyGguf) -> None:
    model_type, own = CONFIGURATIONS[model.family]
    common = TEXT | {"vocab_size": trained_tokenizers.SIZE} if model_type == "gpt2" else COMMON
    torch.manual_seed(0)
    module = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(model_type, **common | own)
    )
    randomise_vectors(module)
    module.save_pretrained(model.checkpoint)
    with tempfile.TemporaryDirectory() as scratch:
        if pre := PRE_TOKENIZERS[model.family]:
            tokenizer = trained_tokenizers.byte_level(pre)
        else:
            tokenizer = trained_tokenizers.of_sentencepiece(model.family.startswith("gemma"), Path(scratch))
        tokenizer.save_pretrained(model.checkpoint)


def compile_oracle(program: Path) -> None:
    source = Path(__file__).parents[1] / "gguf_keys/oracle.c"
    library = LLAMA_CPP / "lib"
    # The system's C++ library is too old for the linker to follow llama.cpp's into it.
    linking = [f"-L{library}", f"-Wl,-rpath,{library},--allow-shlib-undefined", "-lllama", "-lggml"]
    subprocess.run(["cc", "-O1", f"-I{LLAMA_CPP / 'include'}", source, "-o", program, *linking], check=True)


def make_all(root: Path, genai_python: str) -> None:
    """The converter needs transformers 5, and so runs in the genai builder's Python."""
    models = catalogue(root)
    if models[0].oracle.exists():
        return
    for model in models:
        shutil.rmtree(model.folder, ignore_errors=True)
        save_checkpoint(model)
    subprocess.run([genai_python, "-m", "mutation.make.converting", root], check=True)
    compile_oracle(models[0].oracle)
