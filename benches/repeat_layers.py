"""`repeat_layers.py FROM TO` copies a Llama checkpoint, with its layers repeated until it has ten times the values."""

import json
import shutil
import sys
from pathlib import Path

from safetensors.torch import load_file, save_file


def main(source: Path, target: Path) -> None:
    shutil.copytree(source, target, dirs_exist_ok=True)
    config = json.loads((source / "config.json").read_text())
    tensors = load_file(source / "model.safetensors")
    prefix, layers = "model.layers.0.", config["num_hidden_layers"]
    layer = {name.removeprefix(prefix): tensor.numel() for name, tensor in tensors.items() if name.startswith(prefix)}
    added = 9 * sum(tensor.numel() for tensor in tensors.values()) // sum(layer.values())
    for index in range(layers, layers + added):
        for name in layer:
            tensors[f"model.layers.{index}.{name}"] = tensors[f"model.layers.{index % layers}.{name}"].clone()
    save_file(tensors, target / "model.safetensors")
    (target / "config.json").write_text(json.dumps(config | {"num_hidden_layers": layers + added}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
