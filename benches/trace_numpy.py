"""The baseline for `trace`: the same comparison of a Llama checkpoint with a GGUF, in NumPy with `gguf.quants`."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np

TYPICAL = {"Q8_0": 0.0053, "Q6_K": 0.018, "Q5_K": 0.037, "Q5_1": 0.038, "Q5_0": 0.042, "Q4_K": 0.073, "IQ4_NL": 0.076}


def main(checkpoint: Path, model: Path) -> None:
    config = json.loads((checkpoint / "config.json").read_text())
    file = np.memmap(checkpoint / "model.safetensors", mode="r")
    start = 8 + int(file[:8].view("<u8")[0])
    header = json.loads(file[8:start].tobytes())
    header.pop("__metadata__", None)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    sources = {names.get_name(name, try_suffixes=(".weight",)): entry for name, entry in header.items()}
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    for tensor in gguf.GGUFReader(model).tensors:
        entry = sources[tensor.name]
        first, last = entry["data_offsets"]
        source = (file[start + first : start + last].view("<u2").astype(np.uint32) << 16).view(np.float32)
        if count := heads.get(tensor.name.split(".")[-2]):
            source = source.reshape(count, 2, -1, entry["shape"][1]).swapaxes(1, 2)
        block = gguf.GGML_QUANT_SIZES[tensor.tensor_type][0]
        source = source.reshape(-1, block)
        stored = gguf.quants.dequantize(tensor.data, tensor.tensor_type).reshape(-1, block)
        if block == 1:
            assert np.array_equal(source, stored), tensor.name
        else:
            allowed = 4 * TYPICAL[tensor.tensor_type.name] * np.linalg.norm(source, axis=1) + 0.000125 * block**0.5
            assert np.all(np.linalg.norm(stored - source, axis=1) <= allowed), tensor.name


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
