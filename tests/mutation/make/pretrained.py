"""Tiny models of transformers with random weights, as Optimum, dynamo and the genai builder export them."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from optimum.exporters.onnx import main_export

from ..healthy import HEAD_WIDTH, Healthy
from .modules import randomise_vectors

TOKENIZER = Path(__file__).parents[3] / "fixtures/text/t5-merged"
TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json"]
# Weights as small as the default give logits that hardly depend on the text.
TEXT = {"vocab_size": 320, "initializer_range": 0.2, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
LAYERS = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
ROTARY = {"num_key_value_heads": 2, "head_dim": HEAD_WIDTH, "max_position_embeddings": 64}
TASKS = {"bert": "text-classification", "resnet": "image-classification"}


def build(family: str) -> transformers.PreTrainedModel:
    torch.manual_seed(0)
    if family == "llama":
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(**TEXT, **LAYERS, **ROTARY))
    if family == "gemma":
        return transformers.GemmaForCausalLM(transformers.GemmaConfig(**TEXT, **LAYERS, **ROTARY))
    if family == "gpt2":
        config = transformers.GPT2Config(**TEXT, n_embd=32, n_layer=2, n_head=4, n_positions=64)
        return transformers.GPT2LMHeadModel(config)
    if family == "bert":
        config = transformers.BertConfig(**TEXT, **LAYERS, max_position_embeddings=64, num_labels=16)
        return transformers.BertForSequenceClassification(config)
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 32], depths=[2, 1], num_labels=16)
    return transformers.ResNetForImageClassification(config)


def save_checkpoint(model: Healthy) -> None:
    module = build(model.family)
    randomise_vectors(module)
    module.save_pretrained(model.checkpoint)
    random = np.random.default_rng(0)
    if model.is_decoder:
        copy_tokenizer(model.checkpoint)
    elif model.family == "bert":
        ids = random.integers(320, size=(2, 12))
        np.savez(model.inputs, input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=ids % 2)
    else:
        np.savez(model.inputs, pixel_values=random.standard_normal((2, 3, 32, 32), np.float32))


def copy_tokenizer(folder: Path) -> None:
    for name in TOKENIZER_FILES:
        shutil.copyfile(TOKENIZER / name, folder / name)


def export_with_optimum(model: Healthy) -> None:
    save_checkpoint(model)
    main_export(str(model.checkpoint), model.folder, task=TASKS.get(model.family, "text-generation-with-past"))


def export_at_one_length(model: Healthy) -> None:
    """The dynamo exporter then keeps only the rows of the position embedding that this length reads."""
    module = transformers.AutoModelForSequenceClassification.from_pretrained(model.checkpoint)
    inputs = {name: torch.from_numpy(values) for name, values in model.sample().items()}
    torch.onnx.export(module, (), model.graph, kwargs=inputs, output_names=["logits"], dynamo=True, external_data=False)


def build_with_genai(model: Healthy, python: str) -> None:
    """The builder needs transformers 5 and Optimum needs 4, so it has a Python of its own."""
    precision = "int4" if model.tool == "genai-int4" else "fp32"
    with tempfile.TemporaryDirectory() as cache:
        places = ["-i", str(model.checkpoint), "-o", str(model.folder), "-c", cache]
        subprocess.run(
            [python, "-m", "onnxruntime_genai.models.builder", *places, "-p", precision, "-e", "cpu"], check=True
        )
