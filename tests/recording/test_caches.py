"""Whatever a program does to its cache, the record holds the very values that went in and came out."""

import hashlib
import json
from pathlib import Path

import harness
import pytest

LAYERS = range(3)
APPENDS = "present{0} = Concat<axis=2>(past{0}, new)"
# As above, but while `gain` is not 1 it changes rows in the middle of the cache.
REWRITES = "scaled{0} = Mul(past{0}, gain)  present{0} = Concat<axis=2>(scaled{0}, new)"
PREPENDS = "present{0} = Concat<axis=2>(new, past{0})"
START = """
import atexit, hashlib, json, mmap, os, sys
import numpy as np, onnxruntime as ort

random = np.random.default_rng(int(sys.argv[1]))
noise = lambda rows, batch=2: random.random((batch, 2, rows, 64), np.float32)
digest = lambda array: [list(array.shape), hashlib.sha256(array.tobytes()).hexdigest()]
session, truth = ort.InferenceSession("model.onnx"), []
names = [port.name for port in session.get_outputs()]
atexit.register(lambda: json.dump(truth, open("truth.json", "w")))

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


def record(layer, body, seed=0, *flags):
    """Gives the calls as the record has them, and as the program saw them."""
    pasts = ", ".join(f"float[b,2,n,64] past{index}" for index in LAYERS)
    presents = ", ".join(f"float[b,2,m,64] present{index}" for index in LAYERS)
    nodes = "\n".join(layer.format(index) for index in LAYERS)
    graph = f"g ({pasts}, float[b,2,1,64] new, float[g,1] gain) => ({presents}) {{ {nodes} }}"
    return record_with(graph, body, seed, *flags)


def record_with(graph, body, seed, *flags):
    harness.save(graph, "model.onnx")
    done = harness.record([*harness.python(body, START), seed], *flags)
    assert done.stderr.endswith(" in a.run\n"), done.stderr
    digests = [{name: digest(array) for name, array in ports.items()} for ports in harness.calls()]
    return digests, json.loads(Path("truth.json").read_text())


def digest(array):
    return [list(array.shape), hashlib.sha256(array.tobytes()).hexdigest()]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("layer", [APPENDS, REWRITES, PREPENDS], ids=["appends", "rewrites", "prepends"])
def test_a_program_that_meddles_with_its_cache(layer, seed):
    recorded, truth = record(layer, MEDDLING, seed)
    assert len(truth) >= 150 and recorded == truth
    harness.replays_exactly(len(truth))


def test_the_last_calls_are_whole_though_their_cache_began_earlier():
    recorded, truth = record(APPENDS, MEDDLING, 0, "--last", "7")
    assert recorded == truth[-7:]
    harness.replays_exactly(7, lacks_start=True)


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


IN_PLACE = """g (float[rows,64] ring, int64[1,1] place, float[1,64] row) => (float[rows,64] written) {
    written = ScatterND(ring, place, row) }"""
WRITING = """
def write(ring):
    feed = {"ring": ring, "place": random.integers(len(ring), size=(1, 1)), "row": noise(1)[0, 0]}
    fed, binding = {name: digest(value) for name, value in feed.items()}, session.io_binding()
    for name, value in feed.items(): binding.bind_cpu_input(name, value)
    binding.bind_output("written", "cpu", 0, np.float32, ring.shape, ring.ctypes.data)
    session.run_with_iobinding(binding)
    truth.append({**fed, "written": digest(ring)})

def ring_in(memory, start=12): return np.frombuffer(memory, np.float32, 2048 * 64, start).reshape(-1, 64)
private = lambda: mmap.mmap(-1, 1 << 21, mmap.MAP_PRIVATE)
"""
# A child that frees a session waits for ever for its parent's sleeping workers, whether it is recorded or not.
WITHOUT_POOL = """
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession("model.onnx", options)
"""


@pytest.mark.parametrize("seed", range(3))
def test_a_program_that_meddles_with_buffers_that_are_written_in_place(seed):
    """The kernel says which pages were written, so each way to change a page must count."""
    body = """
memory = private()
# Two lie side by side and share a page, and the third overlaps both.
rings = [ring_in(memory), ring_in(memory, 12 + 2048 * 256), ring_in(memory, 300_000)]
for _ in range(200):
    ring, deed = rings[random.integers(2)], random.integers(30)
    bits = ring.view(np.uint8).reshape(-1)
    if deed == 0: bits[random.integers(len(bits))] ^= 1
    if deed == 1: bits[random.choice([0, -4])] ^= 1
    if deed == 2: memory.madvise(mmap.MADV_DONTNEED, 4096 * random.integers(200), 4096 * 30)
    if deed == 3: open("/dev/zero", "rb", 0).readinto(bits[random.integers(len(bits)) :][:9000])
    if deed == 4: write(rings[2])
    if deed == 5: ring[:] = random.random(ring.shape)
    if deed == 6: os.closerange(3, 2000)
    write(ring)"""
    recorded, truth = record_with(IN_PLACE, WRITING + body, seed)
    assert len(truth) >= 200 and recorded == truth
    harness.replays_exactly(len(truth))


def test_a_buffer_in_shared_memory_that_another_process_changes():
    body = """
ring = ring_in(mmap.mmap(-1, 1 << 21))
for turn in range(20):
    write(ring)
    if os.fork() == 0:
        ring[turn * 100] += 1
        os._exit(0)
    os.wait()"""
    recorded, truth = record_with(IN_PLACE, WRITING + body, 0)
    assert len(truth) == 20 and recorded == truth


def test_a_child_goes_on_with_its_parent_s_buffer():
    body = """
ring = ring_in(private())
for _ in range(10): write(ring)
if os.fork():
    os.wait()
    os._exit(0)
for turn in range(10):
    ring[turn * 100] += 1
    write(ring)"""
    recorded, truth = record_with(IN_PLACE, WRITING + WITHOUT_POOL + body, 0)
    assert len(truth) == 20 and recorded == truth


def test_a_buffer_that_is_written_in_place_is_stored_by_its_changes():
    record_with(IN_PLACE, WRITING + "ring = ring_in(private())\nfor _ in range(300): write(ring)", 0)
    assert Path("a.run").stat().st_size < 3 * 2048 * 256, "all its states are 300 times 512 KiB"
