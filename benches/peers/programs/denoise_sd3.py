"""Makes the calls of a guided run of SD 3 straight to ONNX Runtime: denoise_sd3.py FOLDER SIDE STEPS."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

# 77 of CLIP and 256 of T5.
TEXT_SHAPE = (1, 333, 4096)


def main(folder: Path, side: int, steps: int) -> None:
    names = ["text_encoder", "text_encoder_2", "transformer", "vae_decoder"]
    *encoders, transformer, decoder = (onnxruntime.InferenceSession(folder / name / "model.onnx") for name in names)
    rng = np.random.default_rng(0)
    texts = []
    for token in (1, 2):
        pooled = [each.run(["text_embeds"], {"input_ids": np.full((1, 77), token)})[0] for each in encoders]
        states = rng.standard_normal(TEXT_SHAPE, np.float32)
        texts.append({"encoder_hidden_states": states, "pooled_projections": np.concatenate(pooled, axis=1)})
    latent = rng.standard_normal((1, 16, side // 8, side // 8), np.float32)
    rank = len(next(port for port in transformer.get_inputs() if port.name == "timestep").shape)
    for text in texts * steps:
        transformer.run(None, text | {"hidden_states": latent, "timestep": np.full([1] * rank, 500, np.float32)})
    decoder.run(None, {"latent_sample": latent})


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
