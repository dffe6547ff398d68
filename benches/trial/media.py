"""The pictures, speech and sentences of the trial."""

from functools import partial
from pathlib import Path

import numpy as np
import skimage
import soundfile
from PIL import ExifTags, Image, ImageDraw, ImageOps

from trial.case import Places

# From Austen, Melville, Dickens and Darwin, and then as people type them.
SENTENCES = [
    "It is a truth universally acknowledged, that a single man in possession of a good fortune, must want a wife.",
    "Call me Ishmael.",
    "It was the best of times, it was the worst of times.",
    "When on board H.M.S. Beagle, as naturalist, I was much struck with certain facts.",
    "How do I reset my Wi-Fi router?",
    "Berlin has about 3.7 million inhabitants and is the capital of Germany.",
]


def screenshot() -> Image.Image:
    picture = Image.new("RGB", (800, 500), "white")
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 0, 800, 40), "#2b579a")
    pen.rectangle((0, 40, 150, 500), "#eeeeee")
    for row, sentence in enumerate(SENTENCES * 2):
        pen.text((170, 60 + 34 * row), sentence, "black", font_size=16)
    return picture


def terminal() -> Image.Image:
    picture = Image.new("RGB", (640, 400), "black")
    for row, sentence in enumerate(SENTENCES * 3):
        ImageDraw.Draw(picture).text((8, 20 * row), f"$ {sentence}", "#33ff33", font_size=14)
    return picture


def drawing() -> Image.Image:
    picture = Image.new("RGB", (500, 400), "skyblue")
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 300, 500, 400), "green")
    pen.rectangle((150, 180, 330, 320), "white", "black", 3)
    pen.polygon([(130, 180), (240, 90), (350, 180)], "red", "black")
    pen.ellipse((390, 30, 460, 100), "yellow")
    return picture


def shipped(file: str) -> Image.Image:
    return Image.open(Path(skimage.data_dir) / file).convert("RGB")


MADE_PICTURES = {
    "screenshot": screenshot,
    "terminal": terminal,
    "drawing": drawing,
    "night": lambda: shipped("coffee.png").point(lambda level: level // 12),
    "fog": lambda: shipped("rocket.jpg").point(lambda level: 170 + level // 6),
    "sepia": lambda: ImageOps.colorize(shipped("camera.png").convert("L"), "#201000", "#ffe8c0"),
    "black": lambda: Image.new("RGB", (320, 240), "black"),
    "white": lambda: Image.new("RGB", (320, 240), "white"),
    "grey": lambda: Image.new("RGB", (320, 240), "grey"),
    "blue": lambda: Image.new("RGB", (320, 240), "#1040d0"),
    "thumbnail": lambda: shipped("chelsea.png").resize((48, 32)),
    "portrait": lambda: shipped("astronaut.png").crop((90, 0, 370, 512)),
}


def picture(places: Places, name: str) -> Path:
    if name in MADE_PICTURES:
        return places.once(f"{name}.png", lambda path: MADE_PICTURES[name]().save(path))
    return next(Path(skimage.data_dir).glob(f"{name}.*g"))


def phone_picture(places: Places, name: str) -> Path:
    """Stored on its side, with a tag that says how to turn it."""
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    stored = Image.open(picture(places, name)).convert("RGB").transpose(Image.Transpose.ROTATE_90)
    return places.once(f"{name}-phone.jpg", partial(stored.save, exif=tags, quality=95))


def resample(samples: np.ndarray, old: int, new: int) -> np.ndarray:
    """By the Fourier transform, so nothing aliases."""
    count = round(len(samples) * new / old)
    return np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)


def speech(places: Places, clip: str, rate: int = 16000, channels: int = 1, gain: float = 1) -> Path:
    original = places.task("librivox") / f"sense_and_sensibility_01_austen_64kb-{clip}.wav"
    if (rate, channels, gain) == (16000, 1, 1):
        return original

    def write(path: Path) -> None:
        samples = gain * resample(soundfile.read(original)[0], 16000, rate)
        # The second microphone is further from the reader.
        tracks = np.stack([samples, 0.8 * samples][:channels], axis=1)
        soundfile.write(path, tracks.clip(-1, 1), rate, "PCM_16")

    return places.once(f"{clip}-{rate}-{channels}-{gain}.wav", write)
