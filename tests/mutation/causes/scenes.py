"""Pictures of many kinds. All but the photograph lack something that a judge of pictures might rely on."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT = 200, 140

Scene = Callable[[np.random.Generator], Image.Image]


def of_levels(levels: np.ndarray) -> Image.Image:
    return Image.fromarray(np.broadcast_to(levels, (HEIGHT, WIDTH, 3)).clip(0, 255).astype(np.uint8))


def any_colour(random: np.random.Generator) -> tuple[int, ...]:
    return tuple(random.integers(256, size=3).tolist())


def photograph(random: np.random.Generator) -> Image.Image:
    """As in nature, slow waves are the strongest, and brightness varies more than colour."""
    frequencies = np.hypot(np.fft.fftfreq(HEIGHT)[:, None], np.fft.fftfreq(WIDTH))
    frequencies[0, 0] = np.inf
    fields = np.fft.ifft2(np.fft.fft2(random.normal(size=(4, HEIGHT, WIDTH))) / frequencies**1.5).real
    brightness, *colours = fields / fields.std((1, 2), keepdims=True)
    return of_levels(120 + 45 * brightness[..., None] + 25 * np.stack(colours, -1))


def night(random: np.random.Generator) -> Image.Image:
    return of_levels(np.asarray(photograph(random)) // 12)


def lens_cap(random: np.random.Generator) -> Image.Image:
    """Its levels are 0 and 1, and so span no more than those of a picture that was divided by 255 twice."""
    return of_levels(np.asarray(photograph(random)) // 128)


def grey(random: np.random.Generator) -> Image.Image:
    return photograph(random).convert("L").convert("RGB")


def flat(random: np.random.Generator) -> Image.Image:
    return Image.new("RGB", (WIDTH, HEIGHT), any_colour(random))


def gradient(random: np.random.Generator) -> Image.Image:
    return of_levels(np.linspace(any_colour(random), any_colour(random), WIDTH))


def stripes(random: np.random.Generator) -> Image.Image:
    """Once it is resized, every third column is alike, as in colours that lie interleaved."""
    colours = np.array([any_colour(random) for _ in range(3)])
    return of_levels(colours[np.arange(WIDTH) * 64 // HEIGHT % 3])


def drawing(random: np.random.Generator) -> Image.Image:
    picture = Image.new("RGB", (WIDTH, HEIGHT), "white")
    for _ in range(8):
        ImageDraw.Draw(picture).line(random.integers(WIDTH, size=4).tolist(), any_colour(random), width=2)
    return picture


def screenshot(random: np.random.Generator) -> Image.Image:
    picture = Image.new("RGB", (WIDTH, HEIGHT), (245, 245, 245))
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 0, WIDTH, 16), any_colour(random))
    for top in range(20, HEIGHT, 12):
        pen.text((4, top), " ".join(map(str, random.integers(10_000, size=8))), "black")
    return picture


UNUSUAL: list[Scene] = [night, lens_cap, grey, flat, gradient, stripes, drawing, screenshot]
