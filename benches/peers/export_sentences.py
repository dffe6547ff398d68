"""Saves the models of sentences as sentence-transformers publishes them, with an ONNX graph, in the folder given."""

import sys
from pathlib import Path

from sentence_transformers import CrossEncoder, SentenceTransformer

folder = Path(sys.argv[1])
for kind, name in [
    (SentenceTransformer, "sentence-transformers/all-MiniLM-L6-v2"),
    (SentenceTransformer, "intfloat/e5-small-v2"),
    (CrossEncoder, "cross-encoder/ms-marco-MiniLM-L6-v2"),
]:
    kind(name, backend="onnx", model_kwargs={"export": True}).save_pretrained(str(folder / name.split("/")[1]))
