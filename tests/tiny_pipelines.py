"""Tiny diffusers pipelines with random weights, one for each family and variant that we run."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import tokenizers
import transformers

CLIP_TOKENIZER = Path(__file__).resolve().parent.parent / "fixtures/export/tokenizer"
CLIP_WIDTH, T5_WIDTH = 16, 48
WORDS = ["a", "red", "blue", "circle", "square", "on", "snow", "fog"]
BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}

Parts = dict[str, Any]


def clip(suffix: str, projects: bool) -> Parts:
    tokenizer = transformers.CLIPTokenizer.from_pretrained(CLIP_TOKENIZER)
    config = transformers.CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=CLIP_WIDTH,
        projection_dim=CLIP_WIDTH,
        intermediate_size=24,
        num_hidden_layers=2,
        num_attention_heads=2,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = transformers.CLIPTextModelWithProjection if projects else transformers.CLIPTextModel
    return {f"text_encoder{suffix}": model(config).eval(), f"tokenizer{suffix}": tokenizer}


def t5(suffix: str) -> Parts:
    pieces = [(piece, -1.0) for piece in ["<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in WORDS)]]
    inner = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, unk_id=2))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    inner.post_processor = tokenizers.processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    tokenizer = transformers.T5TokenizerFast(tokenizer_object=inner, extra_ids=0, model_max_length=512)
    config = transformers.T5Config(vocab_size=len(pieces), d_model=T5_WIDTH, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    return {f"text_encoder{suffix}": transformers.T5EncoderModel(config).eval(), f"tokenizer{suffix}": tokenizer}


def vae(channels: int, **settings: float) -> diffusers.AutoencoderKL:
    return diffusers.AutoencoderKL(
        block_out_channels=[8, 8],
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
        latent_channels=channels,
        norm_num_groups=2,
        **settings,
    ).eval()


def unet(**settings: object) -> diffusers.UNet2DConditionModel:
    usual = {
        "sample_size": 16,
        "block_out_channels": [8, 16],
        "layers_per_block": 1,
        "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D"],
        "up_block_types": ["CrossAttnUpBlock2D", "UpBlock2D"],
        "cross_attention_dim": CLIP_WIDTH,
        "attention_head_dim": 2,
        "norm_num_groups": 2,
    }
    return diffusers.UNet2DConditionModel(**usual | settings).eval()


def with_one_clip(pipeline: type, scheduler: object, **settings: object) -> diffusers.DiffusionPipeline:
    unchecked = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
    return pipeline(vae=vae(4), unet=unet(**settings), scheduler=scheduler, **clip("", False), **unchecked)


def pndm() -> diffusers.PNDMScheduler:
    return diffusers.PNDMScheduler(**BETAS, skip_prk_steps=True, steps_offset=1)


def sdxl() -> diffusers.DiffusionPipeline:
    denoiser = unet(
        cross_attention_dim=2 * CLIP_WIDTH,
        addition_embed_type="text_time",
        addition_time_embed_dim=4,
        projection_class_embeddings_input_dim=6 * 4 + CLIP_WIDTH,
    )
    scheduler = diffusers.EulerDiscreteScheduler(**BETAS, timestep_spacing="leading", steps_offset=1)
    encoders = clip("", False) | clip("_2", True)
    return diffusers.StableDiffusionXLPipeline(vae=vae(4), unet=denoiser, scheduler=scheduler, **encoders)


def sd3() -> diffusers.DiffusionPipeline:
    """With the attention of SD 3.5."""
    transformer = diffusers.SD3Transformer2DModel(
        sample_size=16,
        num_layers=2,
        attention_head_dim=8,
        num_attention_heads=2,
        joint_attention_dim=T5_WIDTH,
        caption_projection_dim=16,
        pooled_projection_dim=2 * CLIP_WIDTH,
        pos_embed_max_size=24,
        dual_attention_layers=(0,),
        qk_norm="rms_norm",
    )
    return diffusers.StableDiffusion3Pipeline(
        transformer=transformer.eval(),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0),
        vae=vae(16, scaling_factor=1.5305, shift_factor=0.0609),
        **clip("", True) | clip("_2", True) | t5("_3"),
    )


def flux(is_schnell: bool) -> diffusers.DiffusionPipeline:
    transformer = diffusers.FluxTransformer2DModel(
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=T5_WIDTH,
        pooled_projection_dim=CLIP_WIDTH,
        axes_dims_rope=(4, 4, 8),
        guidance_embeds=not is_schnell,
    )
    return diffusers.FluxPipeline(
        transformer=transformer.eval(),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=not is_schnell),
        vae=vae(16, scaling_factor=0.3611, shift_factor=0.1159),
        **clip("", False) | t5("_2"),
    )


PIPELINES: dict[str, Callable[[], diffusers.DiffusionPipeline]] = {
    "sd": lambda: with_one_clip(diffusers.StableDiffusionPipeline, pndm()),
    "sd-inpainting": lambda: with_one_clip(diffusers.StableDiffusionInpaintPipeline, pndm(), in_channels=9),
    "lcm": lambda: with_one_clip(
        diffusers.LatentConsistencyModelPipeline, diffusers.LCMScheduler(), time_cond_proj_dim=8
    ),
    "sdxl": sdxl,
    "sd3": sd3,
    "flux-dev": lambda: flux(is_schnell=False),
    "flux-schnell": lambda: flux(is_schnell=True),
}
