"""`diagnose` against one plain load and run of the same model, and its input checks against the length of a record."""

from pathlib import Path

import numpy as np
import onnx
from measure import Command, Setup, cost, fastest, in_turns, row
from models import PROMPT, SENTENCES, parse
from PIL import Image

ROUNDS = 3
FEW_CALLS = 500
# The model costs next to nothing, so that what is timed is the judging of its inputs.
TINY = """tiny (float[1,3,64,64] pixel_values, int64[1,16] input_ids, int64[1,16] attention_mask, float[1,8] memory)
    => (float[1,1,1,1] logits, float[1,8] carry) {
    logits = ReduceMean(pixel_values)  flat = Flatten(logits)  mixed = Add(memory, flat)  carry = Sin(mixed) }"""


def against_a_run(setup: Setup, what: str, model: Path, *flags: str) -> None:
    commands: list[Command] = [[setup.binary, verb, model, *flags] for verb in ("diagnose", "run")]
    ours, plain = in_turns(ROUNDS, *commands)
    row(what, fastest(ours), fastest(plain), "s")


def seconds_for(setup: Setup, calls: int) -> float:
    record = f"{calls}.run"
    cost([setup.binary, "record", "--write", record, "--", *setup.program("feed", "tiny/model.onnx", calls)])
    return fastest([cost([setup.binary, "diagnose", record]) for _ in range(ROUNDS)])


def measure(setup: Setup) -> None:
    import skimage.data

    Image.fromarray(skimage.data.chelsea()).save("cat.png")
    tasks = setup.folder / "tasks"
    against_a_run(setup, "ResNet-50, one photograph", tasks / "resnet-50", "--image", "cat.png")
    against_a_run(setup, "MiniLM, one sentence", tasks / "all-MiniLM-L6-v2", "--prompt", SENTENCES[0])
    for what, model in [("float32", "smol-fp32"), ("int4", "smol-int4"), ("Q8_0 GGUF", "smol-Q8_0.gguf")]:
        flags = ["--prompt", PROMPT, "--max-new-tokens", "32"]
        against_a_run(setup, f"SmolLM2 in {what}, 32 tokens", setup.folder / model, *flags)

    Path("tiny").mkdir()
    onnx.save(parse(TINY), "tiny/model.onnx")
    Path("tiny/preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 64}')
    np.save("tiny/pixels.npy", skimage.data.chelsea())
    few, many = (seconds_for(setup, calls) for calls in (FEW_CALLS, 10 * FEW_CALLS))
    row(f"a record of {10 * FEW_CALLS:,} calls, against one of {FEW_CALLS}", many, few, "s")
