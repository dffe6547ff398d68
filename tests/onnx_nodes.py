"""Holds the census against ONNX's own node tests: python3 tests/onnx_nodes.py BINARY [FOLDER].

FOLDER is `data/node` of Debian's libonnx-testdata. Without it, the cases that the `onnx` package generates are used.
Each case is taken twice: with its inputs as constants, and with its float inputs left to the run.
"""

import collections
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper


def stored_cases(folder):
    for case in sorted(Path(folder).iterdir()):
        model = onnx.load(case / "model.onnx")
        if all(port.type.HasField("tensor_type") for port in [*model.graph.input, *model.graph.output]):
            sides = (("input", model.graph.input), ("output", model.graph.output))
            data = [
                [onnx.load_tensor(case / f"test_data_set_0/{side}_{at}.pb") for at in range(len(ports))]
                for side, ports in sides
            ]
            # Release 1.12 stores bfloat16 data under the type uint16.
            for port, tensor in zip([*model.graph.input, *model.graph.output], data[0] + data[1], strict=True):
                tensor.data_type = port.type.tensor_type.elem_type
            yield case.name, model, *data


def generated_cases():
    from onnx.backend.test.case.node import collect_testcases

    def proto(value):
        return value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(np.asarray(value))

    for case in collect_testcases(None):
        if all(port.type.HasField("tensor_type") for port in [*case.model.graph.input, *case.model.graph.output]):
            yield case.name, case.model, *([proto(value) for value in side] for side in case.data_sets[0])


def with_constants(original, inputs, chosen):
    model = onnx.ModelProto.FromString(original.SerializeToString())
    model.ir_version = max(model.ir_version, 4)
    for port, tensor in zip(original.graph.input, inputs, strict=True):
        if chosen(tensor):
            tensor.name = port.name
            model.graph.initializer.append(tensor)
            model.graph.input.remove(port)
    return model


def judge(binary, model, outputs, scratch):
    """Gives `values`, `shapes`, `refused` or `unknown`, and raises on a disagreement."""
    source, folded = scratch / "model.onnx", scratch / "folded.onnx"
    onnx.save(model, source)
    done = subprocess.run([binary, "census", source, "--json", "--write", folded], capture_output=True, check=False)
    assert done.returncode == 0, (done.stdout + done.stderr)[-300:]
    report = json.loads(done.stdout)
    computed = {tensor.name: tensor for tensor in onnx.load(folded).graph.initializer}
    levels = set()
    for port, want in zip(model.graph.output, outputs, strict=True):
        shape = report["facts"].get(port.name)
        if shape is not None:
            assert len(shape) == len(want.dims), (shape, want.dims)
            assert all(ours in (None, real) for ours, real in zip(shape, want.dims, strict=True)), (shape, want.dims)
        if port.name in computed:
            got, want = numpy_helper.to_array(computed[port.name]), numpy_helper.to_array(want)
            assert got.dtype == want.dtype, (got.dtype, want.dtype)
            if got.dtype.kind in "biu":
                np.testing.assert_array_equal(got, want)
            else:
                rtol = 1e-3 if got.dtype.itemsize > 2 else 1e-2
                np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=rtol, atol=1e-6)
        levels.add("values" if port.name in computed else "unknown" if shape is None or None in shape else "shapes")
    if faults := [finding for finding in report["findings"] if finding["rule"] != "census/unreadable"]:
        print("  refused:", faults[0]["message"])
        return "refused"
    return next(level for level in ("unknown", "shapes", "values") if level in levels)


def main(binary, folder=None):
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    ways = {"constant": lambda _: True, "run-time": lambda tensor: tensor.data_type != onnx.TensorProto.FLOAT}
    with tempfile.TemporaryDirectory() as scratch:
        for name, model, inputs, outputs in stored_cases(folder) if folder else generated_cases():
            for way, chosen in ways.items():
                try:
                    level = judge(binary, with_constants(model, inputs, chosen), outputs, Path(scratch))
                except AssertionError as error:
                    level = "DISAGREES"
                    print(" ", " ".join(str(error).split())[:240])
                counts[way, level] += 1
                if level in ("refused", "DISAGREES"):
                    print(level, way, name)
    for (way, level), count in sorted(counts.items()):
        print(f"{way} inputs: {count} {level}")
    return any(level == "DISAGREES" for _, level in counts)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
