"""For the benchmark of a real UNet.

`make FOLDER` writes an export with SD 1.x's UNet in random weights, and needs torch, diffusers and transformers.
`run FOLDER WxH STEPS` makes the calls of such a run straight to ONNX Runtime, and prints the UNet's times.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime


def make(folder: Path) -> None:
    import onnx
    import torch
    from diffusers import UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModel

    shutil.copytree(Path(__file__).resolve().parent.parent / "fixtures/export", folder)
    (folder / "unet/weights.pb").unlink()
    config = CLIPTextConfig(hidden_size=768, num_hidden_layers=1, num_attention_heads=12, vocab_size=2048)
    config._attn_implementation = "eager"
    torch.set_grad_enabled(False)
    torch.onnx.export(
        CLIPTextModel(config).eval(),
        (torch.zeros(1, 77, dtype=torch.int32),),
        folder / "text_encoder/model.onnx",
        input_names=["input_ids"],
        output_names=["last_hidden_state", "pooler_output"],
        dynamo=False,
    )
    with tempfile.TemporaryDirectory() as scratch:
        torch.onnx.export(
            UNet2DConditionModel(sample_size=64, cross_attention_dim=768).eval(),
            (torch.randn(1, 4, 8, 8), torch.ones(1), torch.randn(1, 77, 768)),
            f"{scratch}/model.onnx",
            input_names=["sample", "timestep", "encoder_hidden_states"],
            output_names=["out_sample"],
            dynamic_axes={"sample": {0: "batch", 2: "height", 3: "width"}, "encoder_hidden_states": {0: "batch"}},
            opset_version=14,
            dynamo=False,
        )
        model = onnx.load(f"{scratch}/model.onnx")
        onnx.save(model, folder / "unet/model.onnx", save_as_external_data=True, location="weights.pb")


def run(folder: Path, size: str, steps: int) -> None:
    width, height = (int(side) // 8 for side in size.split("x"))
    encoder, unet, decoder = (
        onnxruntime.InferenceSession(folder / name / "model.onnx") for name in ("text_encoder", "unet", "vae_decoder")
    )
    states = [encoder.run(None, {"input_ids": np.full((1, 77), token, np.int32)})[0] for token in (1, 2)]
    sample = np.random.default_rng(0).standard_normal((1, 4, height, width), np.float32)
    for side in states * steps:
        started = time.perf_counter()
        unet.run(None, {"sample": sample, "timestep": np.ones(1, np.float32), "encoder_hidden_states": side})
        print(time.perf_counter() - started)
    decoder.run(None, {"latent_sample": sample})


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(Path(sys.argv[2]))
    else:
        run(Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
