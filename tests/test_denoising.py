"""Optimum's exports of each family draw what diffusers draws in PyTorch: from noise, from a picture, and in a mask."""

import functools
import json
import os
import shutil
import subprocess
import sys

import diffusers
import numpy as np
import pytest
import torch
from optimum.exporters.onnx import main_export
from PIL import Image, ImageDraw
from tiny_pipelines import PIPELINES

PROMPT = "a red circle on snow"
SCHEDULERS = {
    "ddim": diffusers.DDIMScheduler,
    "euler": diffusers.EulerDiscreteScheduler,
    "euler-ancestral": diffusers.EulerAncestralDiscreteScheduler,
    "lms": diffusers.LMSDiscreteScheduler,
    "dpmpp-2m": diffusers.DPMSolverMultistepScheduler,
}
FLAGS = {"num_inference_steps": "steps", "guidance_scale": "guidance"}
FEW = {"num_inference_steps": 7}
SMALL = {"width": 32, "height": 48}


def tui(*words):
    done = subprocess.run([os.environ["LINEAGE_TUI"], *map(str, words), "--json"], capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return done.returncode, json.loads(done.stdout)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def export(name):
        torch.manual_seed(0)
        pipeline, folder = PIPELINES[name](), tmp_path_factory.mktemp(name)
        pipeline.save_pretrained(folder / "torch")
        task = "inpainting" if name == "sd-inpainting" else "text-to-image"
        main_export(str(folder / "torch"), folder / "onnx", task=task, do_validation=False)
        return pipeline, folder / "onnx"

    return export


def pictures(folder, job):
    """Neither has the size that is drawn."""
    levels = np.random.default_rng(0).integers(0, 256, (10, 8, 3), dtype=np.uint8)
    given = {"image": Image.fromarray(levels).resize((33, 41), Image.BICUBIC)} if job else {}
    if job == "mask":
        given["mask_image"] = Image.new("L", (50, 50))
        ImageDraw.Draw(given["mask_image"]).ellipse((5, 12, 38, 44), fill=255)
    flags = []
    for (name, picture), flag in zip(given.items(), ("--image", "--mask"), strict=False):
        picture.save(folder / f"{name}.png")
        flags += [flag, folder / f"{name}.png"]
    return given, flags


def drawn_by_diffusers(pipeline, monkeypatch, arguments):
    """Gives the last latent, the picture, and each noise that was drawn. The encoder gives its mean."""
    draws, latents = [], []

    def draw(shape, **_):
        draws.append(torch.randn(tuple(shape), generator=torch.Generator().manual_seed(len(draws))))
        return draws[-1]

    def keep(_pipeline, _step, _timestep, tensors):
        latents.append(tensors["latents"])
        return {}

    for part in (pipeline, pipeline.scheduler):
        module = sys.modules[type(part).__module__]
        monkeypatch.setattr(module, "randn_tensor", draw, raising=False)
        monkeypatch.setattr(module, "retrieve_latents", lambda made, **_: made.latent_dist.mode(), raising=False)
    pipeline.set_progress_bar_config(disable=True)
    image = pipeline(prompt=PROMPT, output_type="pt", callback_on_step_end=keep, **arguments).images
    return latents[-1].numpy(), image.numpy(), [each.numpy() for each in draws]


def compare(base, folder, tmp_path, monkeypatch, job, arguments, scheduler=None, settings=None):
    automatic = {"image": diffusers.AutoPipelineForImage2Image, "mask": diffusers.AutoPipelineForInpainting}
    pipeline = automatic.get(job, diffusers.AutoPipelineForText2Image).from_pipe(base)
    config = {key: value for key, value in base.scheduler.config.items() if not key.startswith("_")}
    pipeline.scheduler = SCHEDULERS.get(scheduler, type(base.scheduler)).from_config(config | (settings or {}))
    given, flags = pictures(tmp_path, job)
    latent, image, (noise, *step_noise) = drawn_by_diffusers(pipeline, monkeypatch, given | arguments)

    np.save(tmp_path / "noise.npy", noise)
    flags += ["--input", f"noise={tmp_path / 'noise.npy'}", *(["--scheduler", scheduler] if scheduler else [])]
    flags += [f"--scheduler-config={key}={value}" for key, value in (settings or {}).items()]
    for name, value in arguments.items():
        if name not in SMALL:
            flags += [f"--{FLAGS.get(name, name).replace('_', '-')}", value]
    if step_noise:
        # LCM draws none for its last step.
        rows = step_noise + [noise] * isinstance(pipeline.scheduler, diffusers.LCMScheduler)
        np.save(tmp_path / "step_noise.npy", np.stack(rows))
        flags += ["--input", f"step_noise={tmp_path / 'step_noise.npy'}"]
    status, report = tui("run", folder, "--prompt", PROMPT, *flags, "--out", tmp_path / "out")
    assert status == 0, report
    if isinstance(pipeline, diffusers.StableDiffusion3InpaintPipeline):
        # That pipeline alone decodes without the VAE's shift.
        np.testing.assert_allclose(np.load(tmp_path / "out/latents.npy"), latent, atol=1e-3)
    else:
        np.testing.assert_allclose(np.load(tmp_path / "out/image.npy"), image, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "job", "arguments"),
    [
        ("sd", "image", FEW),
        ("sd", "image", FEW | {"strength": 1.0}),
        ("sd", "mask", FEW),
        ("sd", "mask", FEW | {"strength": 0.6}),
        ("sd-inpainting", "mask", FEW),
        ("sd-inpainting", "mask", FEW | {"strength": 0.5}),
        ("lcm", "image", {}),
        ("sdxl", "image", {}),
        ("sdxl", "mask", FEW),
        ("sd3", None, {}),
        ("sd3", None, FEW | SMALL | {"negative_prompt": "blue fog", "max_sequence_length": 4}),
        ("sd3", None, FEW | {"guidance_scale": 1.0}),
        ("sd3", "image", {}),
        ("sd3", "mask", FEW),
        ("flux-dev", None, SMALL),
        ("flux-dev", "image", SMALL | FEW),
        ("flux-dev", "mask", SMALL | FEW | {"strength": 0.9}),
        ("flux-schnell", None, SMALL | {"num_inference_steps": 4, "max_sequence_length": 256}),
        ("flux-schnell", None, SMALL | {"num_inference_steps": 1}),
    ],
)
def test_each_job_of_each_family(exported, tmp_path, monkeypatch, name, job, arguments):
    compare(*exported(name), tmp_path, monkeypatch, job, arguments)


@pytest.mark.parametrize("job", ["image", "mask"])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_each_scheduler_starts_part_of_the_way(exported, tmp_path, monkeypatch, scheduler, job):
    compare(*exported("sd"), tmp_path, monkeypatch, job, FEW | {"strength": 0.75}, scheduler)


@pytest.mark.parametrize(
    "settings",
    [
        {"use_dynamic_shifting": True},
        {"use_dynamic_shifting": True, "time_shift_type": "linear"},
        {"shift_terminal": 0.1},
        {"use_karras_sigmas": True},
        {"use_exponential_sigmas": True},
        {"stochastic_sampling": True},
    ],
)
def test_each_setting_of_flow_matching(exported, tmp_path, monkeypatch, settings):
    compare(*exported("sd3"), tmp_path, monkeypatch, None, FEW, settings=settings)


def test_sd3_without_t5(exported, tmp_path, monkeypatch):
    base, whole = exported("sd3")
    folder = shutil.copytree(whole, tmp_path / "lean", ignore=shutil.ignore_patterns("*_3"))
    index = json.loads((folder / "model_index.json").read_text())
    absent = ["text_encoder_3", "tokenizer_3"]
    (folder / "model_index.json").write_text(json.dumps(index | {part: [None, None] for part in absent}))
    lean = diffusers.StableDiffusion3Pipeline(**base.components | dict.fromkeys(absent))
    compare(lean, folder, tmp_path, monkeypatch, None, FEW)


@pytest.mark.parametrize("name", ["sd3", "flux-dev"])
def test_a_sound_export_of_flow_matching_has_no_cause_and_converts_to_float16(exported, tmp_path, name):
    _, folder = exported(name)
    request = ["--prompt", PROMPT, "--steps", 3, "--size", "32x32", "--max-sequence-length", 16]
    status, report = tui("diagnose", folder, *request)
    assert (status, report["cause"]) == (0, None)
    status, report = tui("repair", folder, *request, "--to", "float16", "--min-snr", 30, "--write", tmp_path / "half")
    assert status == 0, report["findings"]
    assert tui("run", tmp_path / "half", *request, "--emulate", "float16", "--break", "nonfinite")[0] == 0
