"""Mistakes in preparing an input, of which `diff` must name just the steps; and other changes, which have none."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from .program import Program
from .tally import Outcome, Result

CHECK = "diff's relation"
MEANS = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
DEVIATIONS = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]

Array = NDArray[Any]
Case = tuple[str, Array, Array, set[str]]

# In the order in which a program makes them.
MISTAKES: dict[str, Callable[[Array], Array]] = {
    "channels": lambda pixels: pixels[:, ::-1],
    "flip": lambda pixels: pixels[:, :, ::-1],
    "scale": lambda pixels: (pixels - MEANS) / DEVIATIONS,
    "layout": lambda pixels: pixels.transpose(0, 2, 3, 1).reshape(pixels.shape),
    "bytes": lambda pixels: np.ascontiguousarray(pixels).byteswap(),
}


def scene(random: np.random.Generator) -> Image.Image:
    """Patches of colour at three scales."""
    patches = [Image.fromarray(random.integers(0, 86, (cells, cells, 3), np.uint8)) for cells in (4, 16, 90)]
    return Image.fromarray(
        np.sum([each.resize((240, 180), Image.Resampling.BICUBIC) for each in patches], 0).clip(0, 255).astype(np.uint8)
    )


def planar(picture: Image.Image) -> Array:
    return np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / 255


def mistaken(right: Array) -> Iterator[Case]:
    for count in range(1, len(MISTAKES) + 1):
        for steps in itertools.combinations(MISTAKES, count):
            wrong = right
            for step in steps:
                wrong = MISTAKES[step](wrong)
            yield " and ".join(steps), right, wrong, set(steps)


def unrelated(picture: Image.Image, random: np.random.Generator) -> Iterator[Case]:
    right = planar(picture)
    one_off = right[:, ::-1].copy()
    one_off[0, 1, 20, 30] += 0.5
    patched = right[:, ::-1].copy()
    patched[..., 20:24, 20:24] = 0
    others = {
        "another picture": planar(scene(random).resize(picture.size)),
        "noise": right + random.normal(0, 0.03, right.shape).astype(np.float32),
        "gamma": right**2.2,
        "grey": planar(picture.convert("L").convert("RGB")),
        "a strong blur": planar(picture.filter(ImageFilter.GaussianBlur(6))),
        "a turn": planar(picture.rotate(7)),
        "zeros": np.zeros_like(right),
        "a shuffle": random.permutation(right.ravel()).reshape(right.shape),
        "swapped channels but for one element": one_off,
        "swapped channels but for a patch": patched,
    }
    for name, other in others.items():
        yield name, right, other, set()
    # Few distinct values lie on some line in many arrangements.
    solid = np.broadcast_to(np.array([0.8, 0.1, 0.3], np.float32)[:, None, None], right.shape).copy()
    yield "one colour against another", (solid - MEANS) / DEVIATIONS, solid, set()
    yield "one-hot against another", np.eye(10, dtype=np.float32)[[2]], np.eye(10, dtype=np.float32)[[8]], set()


def judge(program: Program, case: Case, folder: Path) -> Result:
    name, right, wrong, steps = case
    text = f"g (float{list(right.shape)} x) => (float{list(right.shape)} y) {{ y = Neg(x) }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'), folder / "model.onnx")
    np.save(folder / "x.npy", right)
    np.savez(folder / "mine.npz", x=wrong)
    answer, report = program.report("diff", folder / "model.onnx", folder / "mine.npz", "--input", folder / "x.npy")
    first = report.get("first")
    is_right = first is not None and set(first["relation"]) == steps and not first["resampled"]
    good, bad = (Outcome.CAUGHT, Outcome.MISSED) if steps else (Outcome.SOUND, Outcome.FALSE_ALARM)
    return Result(
        CHECK,
        f"{list(right.shape)}: {name}",
        good if is_right else bad,
        first["explanation"] if first else answer.detail,
    )


def try_all(binary: Path, seed: int) -> list[Result]:
    random = np.random.default_rng(seed)
    pictures = [scene(random).resize(size, Image.Resampling.BILINEAR) for size in [(64, 64), (80, 48)]]
    cases = [case for picture in pictures for case in [*mistaken(planar(picture)), *unrelated(picture, random)]]
    with tempfile.TemporaryDirectory() as scratch:
        return [judge(Program(binary), case, Path(scratch)) for case in cases]
