"""Small PyTorch modules, and their exports. They are full of square weights and of layers with one shape."""

from __future__ import annotations

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

from ..healthy import Healthy

WIDTH = 64
HEADS = 4


class Convolutions(nn.Module):
    """An exporter folds each BatchNorm into the convolution before it."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU())
        self.first = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.LeakyReLU(0.1))
        self.second = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16))
        self.mix = nn.Conv2d(16, 16, 1)
        self.boxes = nn.Linear(16, 16)
        self.scores = nn.Linear(16, 16)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        stem = self.stem(x)
        block = stem + self.second(self.first(stem))
        pooled = nn.functional.max_pool2d(self.mix(block).clamp(-3, 3), 2).mean((2, 3))
        return self.boxes(pooled), self.scores(pooled)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.norm = nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = (
            project(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for project in (self.query, self.key, self.value)
        )
        weights = (query @ key.transpose(2, 3) * (WIDTH / HEADS) ** -0.5).softmax(-1)
        x = self.norm(x + self.out((weights @ value).transpose(1, 2).flatten(2)))
        return x + self.mlp(x)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(48, WIDTH)
        self.blocks = nn.Sequential(Block(), Block())
        self.starts = nn.Linear(WIDTH, 16)
        self.ends = nn.Linear(WIDTH, 16)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        states = self.blocks(self.embedding(x))
        return self.starts(states), self.ends(states)


class Voice(nn.Module):
    """An exporter folds the weight norms, and reorders the gates of the LSTM."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.utils.parametrizations.weight_norm(nn.Conv1d(8, 16, 4, stride=2))
        self.norm = nn.GroupNorm(4, 16)
        self.memory = nn.LSTM(16, 16, batch_first=True)
        self.up = nn.utils.parametrizations.weight_norm(nn.ConvTranspose1d(16, 16, 4, stride=2))
        self.gate = nn.PReLU(16)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        frames = nn.functional.elu(self.norm(self.down(x)))
        remembered, _ = self.memory(frames.transpose(1, 2))
        return self.gate(self.up(remembered.transpose(1, 2))).tanh()


def randomise_vectors(module: nn.Module) -> None:
    """Gains start as ones and biases as zeros, and so would all look alike."""
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point() and tensor.ndim == 1:
            tensor.add_(0.2 * torch.randn_like(tensor))
        if name.endswith("running_var"):
            tensor.abs_().add_(0.1)
        if name.endswith("weight.original0"):
            tensor.mul_(1 + torch.rand_like(tensor))


def build(family: str) -> tuple[nn.Module, torch.Tensor]:
    """The module and its input, the same each time."""
    torch.manual_seed(0)
    cases: dict[str, tuple[nn.Module, torch.Tensor]] = {
        "convolutions": (Convolutions(), torch.randn(4, 3, 8, 8)),
        "attention": (Attention(), torch.randint(48, (2, 12))),
        "voice": (Voice(), torch.randn(2, 8, 16)),
    }
    module, x = cases[family]
    randomise_vectors(module)
    return module.eval(), x


def export(model: Healthy) -> None:
    module, x = build(model.family)
    model.checkpoint.mkdir(exist_ok=True)
    (model.checkpoint / "config.json").write_text("{}")
    save_file(
        {name: tensor.clone() for name, tensor in module.state_dict().items()}, model.checkpoint / "model.safetensors"
    )
    np.savez(model.inputs, x=x.numpy())
    output_names = ["first", "second"] if isinstance(module(x), tuple) else ["first"]
    torch.onnx.export(
        module,
        (x,),
        model.graph,
        input_names=["x"],
        output_names=output_names,
        dynamo=model.tool == "dynamo",
        external_data=False,
    )
