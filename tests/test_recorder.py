"""Whatever a program does to its cache, the record holds the very values that went in and came out.

It needs ONNX Runtime for Python, so `.ci/run` runs it: LINEAGE_TUI=BINARY pytest tests/test_recorder.py
"""

import hashlib
import json
import os
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest

BINARY = os.environ["LINEAGE_TUI"]
LAYERS = range(3)
APPENDS = "present{0} = Concat<axis=2>(past{0}, new)"
# As above, but while `gain` is not 1 it changes rows in the middle of the cache.
REWRITES = "scaled{0} = Mul(past{0}, gain)  present{0} = Concat<axis=2>(scaled{0}, new)"
PREPENDS = "present{0} = Concat<axis=2>(new, past{0})"
START = """
import atexit, glob, hashlib, json, sys, time
import numpy as np, onnxruntime as ort

random = np.random.default_rng(int(sys.argv[1]))
noise = lambda rows, batch=2: random.random((batch, 2, rows, 64), np.float32)
digest = lambda array: [list(array.shape), hashlib.sha256(array.tobytes()).hexdigest()]
session, truth = ort.InferenceSession("model.onnx"), []
names = [port.name for port in session.get_outputs()]
atexit.register(lambda: json.dump(truth, open("truth.json", "w")))
while not glob.glob(".lineage-tui-*/*.appends"): time.sleep(0.01)

def feed_of(cache, gain=None):
    gain = np.ones((1, 1), np.float32) if gain is None else gain
    return {"new": noise(1, len(cache[0])), "gain": gain, **{f"past{i}": past for i, past in enumerate(cache)}}

def step(cache, gain=None):
    feed = feed_of(cache, gain)
    fed = {name: digest(value) for name, value in feed.items()}
    results = session.run(None, feed)
    truth.append({**fed, **{name: digest(value) for name, value in zip(names, results)}})
    return results
"""
MEDDLING = """
    cache = [noise(20) for _ in names]
    for _ in range(150):
        layer, gain = random.integers(len(cache)), None
        past, deed = cache[layer], random.integers(40)
        if deed == 0: past.view(np.uint32).flat[random.integers(past.size)] ^= 1
        if deed == 1: past[0, 1, [3, 4]] = past[0, 1, [4, 3]]
        if deed == 2: cache = [each[::-1] for each in cache]
        if deed == 3: cache = [each[:, :, :-2] for each in cache]
        if deed == 4: cache = [np.concatenate([each, noise(2)], 2) for each in cache]
        if deed == 5: cache[layer] = np.asfortranarray(past)
        if deed == 6: past.flags.writeable = False
        if deed == 7: cache = cache[1:] + cache[:1]
        if deed == 8: step(cache)
        if deed == 9:
            gain = np.ones((past.shape[2], 1), np.float32)
            gain[len(gain) // 2] = 2
        cache = step(cache, gain)
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(layer, body, seed=0):
    """Gives the calls as the record has them, and as the program saw them."""
    pasts = ", ".join(f"float[b,2,n,64] past{index}" for index in LAYERS)
    presents = ", ".join(f"float[b,2,m,64] present{index}" for index in LAYERS)
    nodes = "\n".join(layer.format(index) for index in LAYERS)
    graph = f"g ({pasts}, float[b,2,1,64] new, float[g,1] gain) => ({presents}) {{ {nodes} }}"
    onnx.save(onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 18]>' + graph), "model.onnx")
    Path("app.py").write_text(START + textwrap.dedent(body))
    command = [BINARY, "record", "--write", "a.run", "--", sys.executable, "app.py", str(seed)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and done.stderr.endswith(" in a.run\n"), done.stderr
    return calls_in(Path("a.run").read_bytes()), json.loads(Path("truth.json").read_text())


def calls_in(data):
    """Reads it as `docs/records.md` describes it."""
    calls, arrays, at = [], {}, data.index(b"\n") + 1
    while at < len(data):
        tensors, text, _ = struct.unpack_from("<QQQ", data, at)
        at += 24 + tensors + text
        frame = json.loads(data[at - text : at])
        if frame["kind"] == "invocation":
            ports = {port["name"]: array_of(port, data, arrays) for port in frame["inputs"] + frame["outputs"]}
            calls.append({name: [list(a.shape), hashlib.sha256(a.tobytes()).hexdigest()] for name, a in ports.items()})
    return calls


def array_of(port, data, arrays):
    shape, base = list(port["shape"]), port.get("extends")
    if base:
        shape[base["axis"]] -= base["rows"]
    array = np.frombuffer(data, port["dtype"], np.prod(shape), port["offset"]).reshape(shape)
    arrays[port["sha256"]] = np.concatenate([arrays[base["sha256"]], array], base["axis"]) if base else array
    return arrays[port["sha256"]]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("layer", [APPENDS, REWRITES, PREPENDS], ids=["appends", "rewrites", "prepends"])
def test_a_program_that_meddles_with_its_cache(layer, seed):
    recorded, truth = record(layer, MEDDLING, seed)
    assert len(truth) >= 150 and recorded == truth


@pytest.mark.parametrize("layer", [APPENDS, REWRITES], ids=["appends", "rewrites"])
def test_one_bit_anywhere_in_a_cache_that_threads_compare(layer):
    body = """
        cache = [noise(3000) for _ in names]
        for layer, place in [(0, 0), (1, 400_000), (2, -1)]:
            cache = step(step(cache))
            cache[layer].view(np.uint32).flat[place] ^= 1
        step(cache)"""
    recorded, truth = record(layer, body)
    assert len(truth) == 7 and recorded == truth
    # A layer is whole, as an input and as an output, only at first and when it has been changed.
    assert Path("a.run").stat().st_size < 13 * 3000 * 1024


def test_a_model_that_changes_one_old_row_late_in_the_run():
    body = """
        cache = [noise(40) for _ in names]
        for _ in range(40): cache = step(cache)
        gain = np.ones((80, 1), np.float32)
        gain[40] = 2
        step(step(cache, gain))"""
    recorded, truth = record(REWRITES, body)
    assert len(truth) == 42 and recorded == truth


@pytest.mark.parametrize("layer", [APPENDS, REWRITES], ids=["appends", "rewrites"])
def test_a_layer_that_is_steered_does_not_make_the_others_be_stored_again(layer):
    body = """
        cache = [noise(100) for _ in names]
        for _ in range(50):
            cache[1][0, 0, 0, 0] += 1
            cache = step(cache)"""
    recorded, truth = record(layer, body)
    assert len(truth) == 50 and recorded == truth
    steered = sum(2 * rows * 1024 for rows in range(100, 150))
    assert Path("a.run").stat().st_size < 1.2 * steered


@pytest.mark.parametrize("layer, first", [(APPENDS, "past{}"), (PREPENDS, "new"), (REWRITES, None)])
def test_only_an_output_that_starts_with_an_input_is_spared_the_comparison(layer, first):
    body = """
        step([noise(20) for _ in names])
        truth = json.load(open(glob.glob(".lineage-tui-*/*.appends")[0]))"""
    _, spared = record(layer, body)
    assert spared == {f"present{index}": first.format(index) for index in LAYERS if first}


def test_threads_that_share_a_session():
    body = """
        import threading
        def generate(cache):
            for _ in range(40): cache = step(cache)
        threads = [threading.Thread(target=generate, args=([noise(20) for _ in names],)) for _ in range(3)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()"""
    recorded, truth = record(APPENDS, body)
    assert len(truth) == 120 and sorted(recorded, key=lambda call: call["new"]) == sorted(
        truth, key=lambda call: call["new"]
    )


def test_outputs_that_are_bound_to_one_buffer():
    body = """
        cache = [noise(20) for _ in names]
        for _ in range(20): cache = step(cache)
        feed, binding = feed_of(cache), session.io_binding()
        # The first two outputs share a buffer, so one of them is not its input with a row more.
        buffers = [noise(41), noise(41)]
        for name, value in feed.items(): binding.bind_cpu_input(name, value)
        for name, buffer in zip(names, [buffers[0], *buffers]):
            binding.bind_output(name, "cpu", 0, np.float32, buffer.shape, buffer.ctypes.data)
        session.run_with_iobinding(binding)
        values = {**feed, **dict(zip(names, [buffers[0], *buffers]))}
        truth.append({name: digest(value) for name, value in values.items()})"""
    recorded, truth = record(APPENDS, body)
    assert len(truth) == 21 and recorded == truth


@pytest.mark.parametrize("frame", [0, 1], ids=["before the call", "after it"])
def test_a_program_that_goes_on_after_ctrl_c_in_the_recorder(frame):
    body = f"""
        import os
        cache = [noise(20) for _ in names]
        for _ in range(5): cache = step(cache)
        write, writes = os.write, []
        def interrupted(file, data):
            writes.append(data)
            if len(writes) <= {frame}: return write(file, data)
            write(file, data[: len(data) // 2])
            raise KeyboardInterrupt
        os.write = interrupted
        try: step(cache)
        except KeyboardInterrupt: os.write = write
        for _ in range(5): cache = step(cache)"""
    recorded, truth = record(APPENDS, body)
    assert len(truth) == 10 and [call for call in recorded if "present0" in call] == truth
