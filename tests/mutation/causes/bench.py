"""The folder and the random numbers of one case, with the means to write its model and to record its program."""

from __future__ import annotations

import json
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
from onnx.numpy_helper import from_array

from ..healthy import Arrays
from ..program import SECONDS

FEEDER = Path(__file__).with_name("feeder.py")
FIXTURES = Path(__file__).parents[3] / "fixtures"


@dataclass(frozen=True)
class Bench:
    binary: Path
    exports: Path
    """The folder of the suite's healthy models."""
    folder: Path
    random: np.random.Generator

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    def noise(self, *shape: int, scale: float = 1) -> np.ndarray:
        return self.random.normal(0, scale, shape).astype(np.float32)

    def write_model(self, text: str, **weights: np.ndarray) -> None:
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
        model.graph.initializer.extend(from_array(values, name) for name, values in weights.items())
        onnx.save(model, self.model)

    def write_json(self, name: str, content: object) -> None:
        (self.folder / name).write_text(json.dumps(content))

    def input_flags(self, inputs: Arrays) -> list[str]:
        """For one call, with no program around it."""
        for name, values in inputs.items():
            np.save(self.folder / f"{name}.npy", values)
        return [f"--input={name}={self.folder / name}.npy" for name in inputs]

    def session(self) -> ort.InferenceSession:
        """Plain ONNX Runtime, from which a loop gets what it feeds to its next call."""
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        return ort.InferenceSession(self.model, options)

    def record(self, calls: list[Arrays]) -> Path:
        """Records a program that makes these calls of the model."""
        record, script = self.folder / "a.run", self.folder / "calls.pickle"
        script.write_bytes(pickle.dumps(calls))
        command = [self.binary, "record", "--write", record, "--", sys.executable, FEEDER, self.model, script]
        done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, timeout=SECONDS)
        # The status says nothing, since some mistakes end the program.
        if not record.exists():
            raise RuntimeError(f"no record was written: {done.stderr.decode()}")
        return record
