"""A picture classifier, and a program that prepares pictures for it. Each step can be done in another way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from . import scenes
from .bench import Bench
from .case import Arguments

SIDE = 64
MEANS = np.array([0.485, 0.456, 0.406])
DEVIATIONS = np.array([0.229, 0.224, 0.225])
PREPROCESSOR = {
    "image_processor_type": "CLIPImageProcessor",
    "do_resize": True,
    "size": {"shortest_edge": SIDE},
    "resample": 3,
    "do_center_crop": True,
    "crop_size": {"height": SIDE, "width": SIDE},
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": MEANS.tolist(),
    "image_std": DEVIATIONS.tolist(),
}
# The head reads each place by itself, so that a flip changes the answer.
CLASSIFIER = """classifier ({dtype}[batch,{shape}] pixel_values) => (float[batch,5] logits) <float two = {{2}}> {{
    {first_nodes}
    planes = Transpose<perm={axes}>(wide)
    edges = Conv<strides=[4,4]>(planes, kernel)
    active = Relu(edges)
    features = Flatten(active)
    logits = MatMul(features, head)
}}"""

Step = Callable[[np.ndarray], np.ndarray]


def unchanged(values: np.ndarray) -> np.ndarray:
    return values


def shrunk(picture: Image.Image, resampler: int = Image.Resampling.BICUBIC, height: int = SIDE) -> np.ndarray:
    return np.asarray(picture.resize((picture.width * height // picture.height, height), resampler))


def centre(levels: np.ndarray) -> np.ndarray:
    top, left = ((extent - SIDE) // 2 for extent in levels.shape[:2])
    return levels[top : top + SIDE, left : left + SIDE]


def centre_crop(picture: Image.Image) -> np.ndarray:
    return centre(shrunk(picture))


def normalised(levels: np.ndarray) -> np.ndarray:
    return np.asarray((levels / 255 - MEANS) / DEVIATIONS)


def planar(values: np.ndarray) -> np.ndarray:
    return values.transpose(2, 0, 1)


@dataclass(frozen=True)
class PictureProgram:
    """With its defaults it does all as the model's folder says. The steps are in the order in which they are done."""

    scene: scenes.Scene = scenes.photograph
    crop: Callable[[Image.Image], np.ndarray] = centre_crop
    edit: Step = unchanged
    scale: Step = normalised
    arrange: Step = planar
    write: Step = unchanged
    """Is given the whole batch, in the port's type."""
    rows: int = 1
    is_port_planar: bool = True
    is_port_float16: bool = False
    is_scaled_inside: bool = False
    """Whether the graph does a part of the scaling, which its folder does not say."""
    warms_up: bool = False
    """Whether a call with random levels comes first."""
    names_image: bool = False
    """Whether `diagnose` gets the first picture with `--image`."""

    def __call__(self, bench: Bench) -> Arguments:
        shape = (3, SIDE, SIDE) if self.is_port_planar else (SIDE, SIDE, 3)
        self.write_classifier(bench, shape)
        pictures = [self.scene(bench.random) for _ in range(self.rows)]
        rows = [self.arrange(self.scale(self.edit(self.crop(picture)))).reshape(shape) for picture in pictures]
        batch = np.ascontiguousarray(rows, np.float16 if self.is_port_float16 else np.float32)
        dummies = [bench.random.integers(0, 255, batch.shape).astype(batch.dtype)] if self.warms_up else []
        record = bench.record([{"pixel_values": values} for values in (*dummies, self.write(batch))])
        if not self.names_image:
            return [record]
        pictures[0].save(bench.folder / "picture.png")
        return [record, "--image", bench.folder / "picture.png"]

    def write_classifier(self, bench: Bench, shape: tuple[int, ...]) -> None:
        text = CLASSIFIER.format(
            dtype="float16" if self.is_port_float16 else "float",
            shape=",".join(map(str, shape)),
            first_nodes="wide = Div(pixel_values, two)" if self.is_scaled_inside else "wide = Cast<to=1>(pixel_values)",
            axes=[0, 1, 2, 3] if self.is_port_planar else [0, 3, 1, 2],
        )
        kernel, head = bench.noise(4, 3, 4, 4, scale=0.2), bench.noise(4 * (SIDE // 4) ** 2, 5, scale=0.05)
        bench.write_model(text, kernel=kernel, head=head)
        bench.write_json("preprocessor_config.json", PREPROCESSOR)
        bench.write_json("config.json", {"architectures": ["ViTForImageClassification"], "model_type": "vit"})
