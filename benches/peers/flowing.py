"""A transformer of SD 3 Medium's architecture with random weights, against the same calls from Python."""

import json
import shutil
from pathlib import Path

from measure import Command, Setup, fastest, in_turns, row, sizes

ROUNDS = 3
STEPS = 4
SIDE = 256
# Of 24. More do not fit one file.
BLOCKS = 4
CLIP_WIDTHS = [("", 768), ("_2", 1280)]


def make(folder: Path) -> None:
    """The text encoders have their real widths and few layers, and there is no T5."""
    import diffusers
    import transformers
    from optimum.exporters.onnx import main_export
    from tokenizers import Tokenizer
    from tokenizers.models import Unigram

    tokenizer = transformers.CLIPTokenizer.from_pretrained(Path(__file__).parents[2] / "fixtures/export/tokenizer")
    # Optimum exports no such pipeline without a T5, so it gets a stand-in, which is then taken out.
    stand_in = transformers.T5Config(vocab_size=len(tokenizer), d_model=4096, d_ff=16, num_layers=1, num_heads=1)
    parts: dict[str, object] = {
        "text_encoder_3": transformers.T5EncoderModel(stand_in),
        "tokenizer_3": transformers.T5TokenizerFast(tokenizer_object=Tokenizer(Unigram()), extra_ids=0),
    }
    for suffix, width in CLIP_WIDTHS:
        sizes_of = {"hidden_size": width, "projection_dim": width, "intermediate_size": 4 * width}
        config = transformers.CLIPTextConfig(vocab_size=len(tokenizer), num_hidden_layers=4, **sizes_of)
        parts |= {f"text_encoder{suffix}": transformers.CLIPTextModelWithProjection(config)}
        parts |= {f"tokenizer{suffix}": tokenizer}
    parts["transformer"] = diffusers.SD3Transformer2DModel(
        num_layers=BLOCKS, num_attention_heads=24, caption_projection_dim=1536, pos_embed_max_size=192
    )
    parts["vae"] = diffusers.AutoencoderKL(
        block_out_channels=[32] * 4,
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        latent_channels=16,
        sample_size=SIDE,
        shift_factor=0.0609,
    )
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0)
    pipeline = diffusers.StableDiffusion3Pipeline(scheduler=scheduler, **parts)
    pipeline.transformer.register_to_config(sample_size=SIDE // 8)
    pipeline.save_pretrained("sd3-torch")
    main_export("sd3-torch", folder, task="text-to-image", do_validation=False)
    index = json.loads((folder / "model_index.json").read_text())
    for name in ["text_encoder_3", "tokenizer_3"]:
        index[name] = [None, None]
        shutil.rmtree(folder / name)
    (folder / "model_index.json").write_text(json.dumps(index))


def measure(setup: Setup) -> None:
    folder = setup.folder / "sd3"
    if not (folder / "model_index.json").exists():
        make(folder)
    request: Command = ["--prompt", "a cat", "--steps", STEPS, "--size", f"{SIDE}x{SIDE}"]
    baseline = setup.program("denoise_sd3", folder, SIDE, STEPS)
    ours, theirs = in_turns(ROUNDS, [setup.binary, "run", folder, *request], baseline)
    row(f"{BLOCKS} blocks at {SIDE}x{SIDE}, {STEPS} guided steps: time", fastest(ours), fastest(theirs), "s")
    sizes("the same: peak", ours[0].peak_bytes, theirs[0].peak_bytes)
