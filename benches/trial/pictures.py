"""Programs that classify pictures."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import skimage
from PIL import Image, ImageOps

from trial.case import Case, Kind, Places, faulty, kind
from trial.media import phone_picture, picture
from trial.runtime import call

SIDE = 224
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
IMAGENET_STD = np.array([0.229, 0.224, 0.225])
Step = Callable[[np.ndarray], np.ndarray]
Size = tuple[int, int]


def upright(file: Path) -> np.ndarray:
    return np.asarray(ImageOps.exif_transpose(Image.open(file)).convert("RGB"))


def as_stored(file: Path) -> np.ndarray:
    return np.asarray(Image.open(file).convert("RGB"))


def blue_first(file: Path) -> np.ndarray:
    return cv2.imread(str(file))


def pillow(resampler: Image.Resampling, pixels: np.ndarray, size: Size) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).resize(size, resampler))


RESIZERS: dict[str, Callable[[np.ndarray, Size], np.ndarray]] = {
    "bicubic": partial(pillow, Image.Resampling.BICUBIC),
    "bilinear": partial(pillow, Image.Resampling.BILINEAR),
    "lanczos": partial(pillow, Image.Resampling.LANCZOS),
    "opencv": lambda pixels, size: cv2.resize(pixels, size),
    "opencv-area": lambda pixels, size: cv2.resize(pixels, size, interpolation=cv2.INTER_AREA),
    # Nothing clips its overshoot, so some levels are under 0 or over 255.
    "float-cubic": lambda pixels, size: cv2.resize(pixels.astype(np.float32), size, interpolation=cv2.INTER_CUBIC),
    "float": lambda pixels, size: skimage.transform.resize(pixels, size[::-1], preserve_range=True),
}


def imagenet(pixels: np.ndarray) -> np.ndarray:
    return (pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD


def symmetric(pixels: np.ndarray) -> np.ndarray:
    return pixels / 127.5 - 1


def planes(pixels: np.ndarray) -> np.ndarray:
    return pixels.transpose(2, 0, 1)


def middle(pixels: np.ndarray) -> np.ndarray:
    top, left = ((extent - SIDE) // 2 for extent in pixels.shape[:2])
    return pixels[top : top + SIDE, left : left + SIDE]


@dataclass(frozen=True)
class Classifier:
    """Each field is one step of the program, so a fault replaces one field."""

    graph: Path
    resizer: str
    # The shorter side before the crop. With none, the picture is stretched to the square.
    shorter: int | None
    normalise: Step
    read: Callable[[Path], np.ndarray] = upright
    crop: Step = middle
    arrange: Step = planes

    def prepare(self, file: Path) -> np.ndarray:
        pixels = self.read(file)
        height, width = pixels.shape[:2]
        size = (SIDE, SIDE)
        if self.shorter:
            size = (width * self.shorter // min(height, width), height * self.shorter // min(height, width))
        pixels = self.crop(RESIZERS[self.resizer](pixels, size))
        return self.arrange(self.normalise(pixels).astype(np.float32))

    def __call__(self, *files: Path) -> np.ndarray:
        logits = call(self.graph, {"pixel_values": np.stack([self.prepare(file) for file in files])})["logits"]
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)


def classifiers(places: Places) -> dict[str, Classifier]:
    return {
        "resnet": Classifier(places.task("resnet-50/model.onnx"), "bicubic", 256, imagenet),
        "vit": Classifier(places.task("vit-base-patch16-224/model.onnx"), "bilinear", None, symmetric),
        "timm": Classifier(places.task("resnet18.a1_in1k/model.onnx"), "bicubic", 235, imagenet),
    }


def freed(pixels: np.ndarray) -> np.ndarray:
    """The allocator has given the start of the buffer to something else."""
    buffer = planes(pixels).copy()
    buffer.view(np.uint8).reshape(-1)[:4096] = np.random.default_rng(0).integers(0, 256, 4096)
    return buffer


BGR = kind("bgr", "Geekgineer/YOLOs-CPP/pull/122", "input/channels")
RAW_LEVELS = kind("raw-levels", "onnx/onnx/issues/1440", "input/scale")
NOT_NORMALISED = kind("not-normalised", "JunkyByte/easy_ViTPose/issues/12", "input/scale")
NOT_DIVIDED = kind("not-divided", "lukemelas/EfficientNet-PyTorch/issues/255", "input/scale")
DIVIDED_TWICE = kind("divided-twice", "4uiiurz1/pytorch-nested-unet/issues/62", "input/scale")
OTHER_STATISTICS = kind("other-statistics", "staghado/vit.cpp/issues/18", "input/scale")
PRECEDENCE = kind("precedence", "wkentaro/osam/issues/83", "input/scale")
INTERLEAVED = kind("interleaved-pixels", "microsoft/onnxruntime/issues/19226", "input/layout")
TRANSPOSED = kind("transposed", "microsoft/onnxruntime/issues/5819", "input/layout")
BIG_ENDIAN = kind("big-endian", "microsoft/onnxruntime/issues/26408", "input/bytes")
FREED = kind("freed-buffer", "microsoft/onnxruntime/issues/15009", "input/bytes", "input/scale")
STRETCHED = kind("resize-and-crop", "cqylunlun/GLASS/issues/61", "input/layout")
ORIENTATION = kind("orientation-tag", "mflux-community/mflux/pull/497", "input/layout")


def faults(places: Places) -> Iterator[Case]:
    # A row is a kind, the steps that it replaces, and its cases: a model, a picture, and `+` for `--image`.
    table: list[tuple[Kind, dict, list[str]]] = [
        (BGR, {"read": blue_first}, ["resnet chelsea +", "vit astronaut +", "resnet astronaut"]),
        (BGR, {"read": blue_first, "resizer": "opencv"}, ["resnet motorcycle_left +", "timm chelsea +"]),
        (RAW_LEVELS, {"normalise": lambda x: x}, ["resnet chelsea", "vit coffee +", "resnet night"]),
        (NOT_NORMALISED, {"normalise": lambda x: x / 255}, ["resnet astronaut", "resnet rocket +", "vit rocket"]),
        (NOT_DIVIDED, {"normalise": lambda x: imagenet(x * 255.0)}, ["resnet coffee", "timm camera"]),
        (DIVIDED_TWICE, {"normalise": lambda x: imagenet(x / 255)}, ["resnet chelsea", "resnet rocket +"]),
        (OTHER_STATISTICS, {"normalise": imagenet}, ["vit astronaut", "vit chelsea +"]),
        (OTHER_STATISTICS, {"normalise": symmetric}, ["resnet astronaut +"]),
        (PRECEDENCE, {"normalise": lambda x: x / 255 - IMAGENET_MEAN / IMAGENET_STD}, ["resnet astronaut"]),
        (
            INTERLEAVED,
            {"arrange": lambda x: x.reshape(3, SIDE, SIDE)},
            ["resnet chelsea", "vit coffee", "resnet camera", "timm astronaut +"],
        ),
        (TRANSPOSED, {"arrange": lambda x: x.transpose(2, 1, 0)}, ["resnet motorcycle_left +", "resnet astronaut +"]),
        (BIG_ENDIAN, {"arrange": lambda x: planes(x).byteswap()}, ["resnet coffee", "vit chelsea +"]),
        (FREED, {"arrange": freed}, ["resnet chelsea"]),
        (STRETCHED, {"shorter": None}, ["resnet portrait +", "resnet rocket +"]),
        (STRETCHED, {"shorter": 256}, ["vit portrait +"]),
    ]
    models = classifiers(places)
    for fault, steps, rows in table:
        for model, name, *given in map(str.split, rows):
            file = picture(places, name)
            broken = partial(replace(models[model], **steps), file)
            flags: list[str | Path] = ["--image", file] if given else []
            yield faulty(fault, f"{model}-{name}", broken, partial(models[model], file), flags)

    resnet = models["resnet"]
    for name in ["chelsea", "motorcycle_left"]:
        file = phone_picture(places, name)
        broken = partial(replace(resnet, read=as_stored), file)
        yield faulty(ORIENTATION, name, broken, partial(resnet, file), ["--image", file])

    files = [picture(places, name) for name in ["chelsea", "coffee", "rocket"]]
    broken = partial(replace(resnet, arrange=lambda x: x.reshape(3, SIDE, SIDE)), *files)
    yield faulty(INTERLEAVED, "batch", broken, partial(resnet, *files))


def healthy(places: Places) -> Iterator[Case]:
    models = classifiers(places)
    # A row is a model, another resizer than its own or none, and the pictures, with `+` for `--image`.
    table = [
        ("resnet", None, "chelsea+ coffee astronaut rocket+ motorcycle_left retina ihc hubble_deep_field"),
        ("resnet", None, "camera+ moon page brick horse+ logo color chessboard_RGB microaneurysms"),
        ("resnet", None, "screenshot+ terminal drawing night fog sepia black white+ grey blue thumbnail+"),
        ("resnet", "opencv", "chelsea+ grass+ retina+ screenshot+ astronaut"),
        ("resnet", "opencv-area", "motorcycle_left+"),
        ("resnet", "float-cubic", "astronaut+ terminal"),
        ("resnet", "float", "coffee+ night"),
        ("resnet", "lanczos", "portrait+"),
        ("vit", None, "chelsea+ hubble_deep_field+ fog text white"),
        ("vit", "opencv", "coffee+"),
        ("vit", "float", "drawing"),
        ("timm", None, "astronaut+ clock_motion night+"),
    ]
    for model, resizer, names in table:
        program = replace(models[model], resizer=resizer or models[model].resizer)
        for entry in names.split():
            name = entry.rstrip("+")
            file = picture(places, name)
            flags: list[str | Path] = ["--image", file] if entry.endswith("+") else []
            yield Case(f"healthy.{model}-{program.resizer}-{name}", partial(program, file), flags)

    resnet = models["resnet"]
    cat, cup, dark, black = (picture(places, name) for name in ["chelsea", "coffee", "night", "black"])
    phone = phone_picture(places, "chelsea")
    yield Case("healthy.phone", partial(resnet, phone), ["--image", phone])
    yield Case("healthy.batch", partial(resnet, cat, cup, dark, black))
    yield Case("healthy.batch-second-given", partial(resnet, cat, cup), ["--image", cup])
    yield Case("healthy.calls-last-given", lambda: [resnet(file) for file in (cup, dark, cat)], ["--image", cat])

    def warmed_up() -> np.ndarray:
        call(resnet.graph, {"pixel_values": np.zeros((1, 3, SIDE, SIDE), np.float32)})
        return resnet(cat)

    yield Case("healthy.warm-up", warmed_up, ["--image", cat])
    reference = places.record("pictures", "healthy.resnet-bicubic-chelsea")
    yield Case("healthy.same-as-reference", partial(resnet, cat), ["--reference", reference])

    for model, name in [("resnet", "chelsea"), ("resnet", "black"), ("vit", "coffee"), ("timm", "screenshot")]:
        yield Case(f"healthy.folder-{model}-{name}", models[model].graph.parent, ["--image", picture(places, name)])
    yield Case("healthy.folder-detr", places.task("detr-resnet-50"), ["--image", cup])
    tensor = places.once("chelsea.npy", lambda path: np.save(path, resnet.prepare(cat)[None].copy()))
    yield Case("healthy.lone-graph", resnet.graph, ["--input", f"pixel_values={tensor}"])


def cases(places: Places) -> Iterator[Case]:
    yield from healthy(places)
    yield from faults(places)
