"""Mistakes in preparing a picture, and right ways that may look like them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

from . import scenes
from .case import Case, Cause
from .picture_program import DEVIATIONS, MEANS, SIDE, PictureProgram, Step, centre, normalised, shrunk, unchanged

RIGHT = PictureProgram()
WITH_IMAGE = PictureProgram(names_image=True)
SCALE, LAYOUT, CHANNELS, BYTES = (
    Cause(f"input/{rule}", port="pixel_values") for rule in ("scale", "layout", "channels", "bytes")
)

WRONG_SCALES: dict[str, Step] = {
    "from 0 to 255": unchanged,
    "from 0 to 1": lambda levels: levels / 255,
    "from -1 to 1": lambda levels: levels / 127.5 - 1,
    "normalised without the division by 255": lambda levels: (levels - MEANS) / DEVIATIONS,
    "divided by 255 twice": lambda levels: normalised(levels / 255),
    "normalised twice": lambda levels: (normalised(levels) - MEANS) / DEVIATIONS,
    "only the mean taken off": lambda levels: levels - 255 * MEANS,
}


def blue_first(levels: np.ndarray) -> np.ndarray:
    return levels[..., ::-1]


def without_colour(levels: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(levels).convert("L").convert("RGB"))


def byte_swapped(batch: np.ndarray) -> np.ndarray:
    return batch.byteswap()


def as_raw_bytes(batch: np.ndarray) -> np.ndarray:
    """One byte a level fills the first quarter of the buffer."""
    return np.frombuffer(batch.astype(np.uint8).tobytes().ljust(batch.nbytes, b"\0"), batch.dtype).reshape(batch.shape)


def resized_as_floats(picture: Image.Image) -> np.ndarray:
    """Its values lie between the 256 levels."""
    return centre(np.stack([shrunk(plane.convert("F"), Image.Resampling.BILINEAR) for plane in picture.split()], -1))


def with_blank_margin(batch: np.ndarray) -> np.ndarray:
    """Detectors pad with zeros after they have normalised."""
    return np.pad(batch[..., :44, :], [(0, 0), (0, 0), (0, SIDE - 44), (0, 0)])


def with_blank_last_row(batch: np.ndarray) -> np.ndarray:
    return np.concatenate([batch, np.zeros_like(batch[:1])])


def with_alpha(levels: np.ndarray) -> np.ndarray:
    pixels = np.pad(levels, [(0, 0), (0, 0), (0, 1)], constant_values=255)
    return pixels.ravel()[: levels.size].reshape(levels.shape)


def with_mirrored_row(batch: np.ndarray) -> np.ndarray:
    return np.concatenate([batch, batch[..., ::-1]])


def mistakes_seen_in_the_values() -> Iterator[Case]:
    for name, scale in WRONG_SCALES.items():
        yield Case(name, replace(RIGHT, scale=scale), SCALE)
    interleaved = replace(RIGHT, arrange=unchanged)
    yield Case("interleaved for a planar port", interleaved, LAYOUT)
    yield Case("planar for an interleaved port", replace(RIGHT, is_port_planar=False), LAYOUT)
    yield Case("RGBA read as RGB", replace(RIGHT, edit=with_alpha), LAYOUT)
    yield Case("big-endian", replace(RIGHT, write=byte_swapped), BYTES)
    yield Case("bytes in a buffer of floats", replace(RIGHT, scale=unchanged, write=as_raw_bytes), BYTES)
    yield Case("unscaled in float16", replace(RIGHT, scale=unchanged, is_port_float16=True), SCALE)
    yield Case("unscaled after a warm-up", replace(RIGHT, scale=unchanged, warms_up=True), replace(SCALE, iteration=1))
    yield Case("an unscaled screenshot", replace(RIGHT, scale=unchanged, scene=scenes.screenshot), SCALE)
    unscaled = replace(interleaved, scale=unchanged)
    yield Case("interleaved and unscaled", unscaled, replace(LAYOUT, other_rules=(SCALE.rule,)))
    yield Case(
        "big-endian, interleaved and unscaled",
        replace(unscaled, write=byte_swapped),
        replace(BYTES, other_rules=(LAYOUT.rule, SCALE.rule)),
    )


def mistakes_seen_against_the_image() -> Iterator[Case]:
    yield Case("blue first", replace(WITH_IMAGE, edit=blue_first), CHANNELS)
    yield Case("divided as integers", replace(WITH_IMAGE, edit=lambda levels: levels // 255), SCALE)
    yield Case("colours lost", replace(WITH_IMAGE, edit=without_colour), CHANNELS)
    yield Case("upside down", replace(WITH_IMAGE, edit=np.flipud), LAYOUT)
    yield Case("mirrored", replace(WITH_IMAGE, edit=np.fliplr), LAYOUT)
    yield Case("a quarter turn", replace(WITH_IMAGE, edit=np.rot90), LAYOUT)
    yield Case("rows for columns", replace(WITH_IMAGE, edit=lambda levels: levels.swapaxes(0, 1)), LAYOUT)
    yield Case("squashed", replace(WITH_IMAGE, crop=lambda picture: np.asarray(picture.resize((SIDE, SIDE)))), LAYOUT)
    yield Case("cropped at the left", replace(WITH_IMAGE, crop=lambda picture: shrunk(picture)[:, :SIDE]), LAYOUT)
    yield Case("cropped and not resized", replace(WITH_IMAGE, crop=lambda picture: centre(np.asarray(picture))), LAYOUT)
    # From its values alone, this may be a pale picture that was normalised.
    yield Case(
        "resized as floats and not normalised",
        replace(WITH_IMAGE, crop=resized_as_floats, scale=WRONG_SCALES["from 0 to 1"]),
        SCALE,
    )
    yield Case(
        "blue first and unscaled",
        replace(WITH_IMAGE, edit=blue_first, scale=unchanged),
        replace(CHANNELS, other_rules=(SCALE.rule,)),
    )


def healthy() -> Iterator[Case]:
    yield Case("healthy photograph", WITH_IMAGE)
    for scene in scenes.UNUSUAL:
        yield Case(f"healthy {scene.__name__}", replace(WITH_IMAGE, scene=scene))
    yield Case("healthy float resizing", replace(RIGHT, crop=resized_as_floats))
    yield Case("healthy float resizing at night", replace(RIGHT, crop=resized_as_floats, scene=scenes.night))
    yield Case(
        "healthy nearest neighbour",
        replace(WITH_IMAGE, crop=lambda picture: centre(shrunk(picture, Image.Resampling.NEAREST))),
    )
    yield Case(
        "healthy Lanczos", replace(WITH_IMAGE, crop=lambda picture: centre(shrunk(picture, Image.Resampling.LANCZOS)))
    )
    yield Case("healthy after a warm-up", replace(WITH_IMAGE, warms_up=True))
    yield Case("healthy augmentation", replace(WITH_IMAGE, write=with_mirrored_row))
    yield Case("healthy scaling in the graph", replace(RIGHT, scale=WRONG_SCALES["from 0 to 1"], is_scaled_inside=True))
    yield Case("healthy float16", replace(RIGHT, is_port_float16=True))
    yield Case("healthy interleaved port", replace(WITH_IMAGE, arrange=unchanged, is_port_planar=False))
    yield Case("healthy batch that is filled up", replace(RIGHT, rows=2, write=with_blank_last_row))
    yield Case("healthy margin of zeros", replace(RIGHT, write=with_blank_margin))


def cases() -> list[Case]:
    return [*mistakes_seen_in_the_values(), *mistakes_seen_against_the_image(), *healthy()]
