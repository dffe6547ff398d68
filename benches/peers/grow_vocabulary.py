"""`grow_vocabulary.py FROM TO` copies SmolLM2 at about the size of Qwen2.5-0.5B, with 150,000 tokens."""

import json
import shutil
import sys
from itertools import islice, product
from pathlib import Path

from safetensors.torch import load_file, save_file

TOKENS = 150_000
COPIES_OF_LAYERS = 4
EMBEDDING = "model.embed_tokens.weight"


def grow_tokenizer(file: Path) -> None:
    """Each new token joins two words, which no text has in one piece. So the converter still knows the tokenizer."""
    tokenizer = json.loads(file.read_text())
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    words = [token for token in vocabulary if token.startswith("Ġ") and token[1:].isascii() and token[1:].isalpha()]
    for first, second in islice(product(words[:400], repeat=2), TOKENS - len(vocabulary)):
        vocabulary[first + second] = len(vocabulary)
        merges.append(f"{first} {second}")
    file.write_text(json.dumps(tokenizer, ensure_ascii=False))


def main(source: Path, target: Path) -> None:
    shutil.copytree(source, target, dirs_exist_ok=True)
    grow_tokenizer(target / "tokenizer.json")
    config = json.loads((source / "config.json").read_text())
    layers = config["num_hidden_layers"]
    tensors = load_file(source / "model.safetensors")
    tensors[EMBEDDING] = tensors[EMBEDDING].repeat(4, 1)[:TOKENS].clone()
    for name in [name for name in tensors if name.startswith("model.layers.")]:
        _, _, index, rest = name.split(".", 3)
        for copy in range(1, COPIES_OF_LAYERS):
            tensors[f"model.layers.{int(index) + copy * layers}.{rest}"] = tensors[name].clone()
    save_file(tensors, target / "model.safetensors")
    grown = {"vocab_size": TOKENS, "num_hidden_layers": COPIES_OF_LAYERS * layers}
    (target / "config.json").write_text(json.dumps(config | grown))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
