"""Recording small programs, and reading their records as `docs/records.md` describes them."""

import json
import os
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

BINARY = os.environ["LINEAGE_TUI"]
HERE = Path(__file__).resolve().parent
LIBRARY = next((Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so.*"))
NEGATE = "g (float[n] x) => (float[n] y) { [negate] y = Neg(x) }"
START = """
import os, signal, sys, time
import numpy as np, onnxruntime as ort
ort.set_default_logger_severity(4)
options, x = ort.SessionOptions(), np.ones(4, np.float32)
"""


def model(text, **weights):
    opsets = '"" : 18, "ai.onnx.ml" : 3, "com.microsoft" : 1, "own" : 1'
    parsed = onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{opsets}]>{text}")
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return parsed


def save(text=NEGATE, path="m.onnx", **weights):
    onnx.save(model(text, **weights), path)


def python(body, start=START):
    Path("app.py").write_text(start + textwrap.dedent(body))
    return [sys.executable, "app.py"]


def recording(program, *flags, name="a.run"):
    return [BINARY, "record", "--write", name, *flags, "--", *map(str, program)]


def finish(command, status=0, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def record(program, *flags, name="a.run", status=0, **options):
    return finish(recording(program, *flags, name=name), status, **options)


def tui(*arguments, status=0):
    return json.loads(finish([BINARY, *map(str, arguments), "--json"], status).stdout)


def rules(report):
    return [finding["rule"] for finding in report["findings"]]


def replays_exactly(calls, name="a.run", lacks_start=False):
    report = tui("run", name, "--strict", status=int(lacks_start))
    assert (report["invocations"], report["findings"]) == (calls, [])


def compile_c(source, output, *flags):
    Path(f"{output}.c").write_text(textwrap.dedent(source))
    subprocess.run(["cc", "-std=gnu17", "-g", f"{output}.c", "-o", output, *map(str, flags)], check=True)
    return os.path.abspath(output)


def frames(name="a.run"):
    """The kind, the fields and the data of each."""
    file, at = Path(name).read_bytes(), 32
    while at < len(file):
        length, text, checksum = struct.unpack_from("<QQQ", file[at : at + 24].ljust(24, b"\0"))
        if length and checksum:
            ((kind, fields),) = json.loads(file[at + 24 : at + 24 + text]).items()
            yield kind, fields, file[at + 24 + padded(text) : at + length]
        at += length or 8


def padded(length):
    return -(-length // 8) * 8


def fields_of(kind, name="a.run"):
    return [fields for found, fields, _ in frames(name) if found == kind]


class Tensors(dict):
    """By id."""

    def read(self, values, data):
        self.data = memoryview(data)
        return [self.value(value) for value in values]

    def value(self, value):
        if "same" in value:
            return self[value["same"]]
        if "tensor" not in value:
            return value
        stored = value["tensor"]
        own, self.data = self.data[: stored["bytes"]], self.data[padded(stored["bytes"]) :]
        self[stored["id"]] = self.built(stored, own)
        return self[stored["id"]]

    def built(self, stored, own):
        shape, change = list(stored["shape"]), stored.get("change", {})
        if "extends" in change:
            base, axis = self[change["extends"]["base"]], change["extends"]["axis"]
            shape[axis] -= base.shape[axis]
            return np.concatenate([base, np.frombuffer(own, stored["dtype"]).reshape(shape)], axis)
        if "patches" in change:
            whole = bytearray(self[change["patches"]["base"]].tobytes())
            for offset, length in change["patches"]["ranges"]:
                whole[offset : offset + length], own = own[:length], own[length:]
            own = whole
        return np.frombuffer(own, stored["dtype"]).reshape(shape)


def calls(name="a.run"):
    """The inputs and outputs of each, by their names."""
    tensors, found = Tensors(), {}
    for kind, fields, data in frames(name):
        if kind == "tensors":
            tensors.read([{"tensor": stored} for stored in fields], data)
        if kind == "call":
            names, values = zip(*fields["inputs"], strict=True)
            found[fields["id"]] = dict(zip(names, tensors.read(values, data), strict=True)), fields["wanted"]
        if kind == "return":
            ports, wanted = found[fields["call"]]
            ports.update(zip(wanted, tensors.read(fields["outputs"], data), strict=False))
    return [ports for ports, _ in found.values()]
