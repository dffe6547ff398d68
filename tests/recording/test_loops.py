"""`run RECORD --check-cache` follows each decoding loop of a program, and says which calls it has not followed."""

import harness

START = f"""
import numpy as np, onnxruntime as ort
session = ort.InferenceSession({str(harness.HERE.parents[1] / "fixtures/stories/model.onnx")!r})
pasts = [port for port in session.get_inputs() if port.name.startswith("past")]
empty = [np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in pasts]

def step(ids, cache):
    total = cache[0].shape[2] + len(ids)
    feed = {{"input_ids": [ids], "attention_mask": [[1] * total], "position_ids": [range(total - len(ids), total)]}}
    feed = {{name: np.array(rows) for name, rows in feed.items()}} | {{p.name: c for p, c in zip(pasts, cache)}}
    return session.run(None, {{port.name: feed[port.name] for port in session.get_inputs()}})[1:]
"""


def checked(body, status):
    harness.record(harness.python(body, START))
    return harness.tui("run", "a.run", "--check-cache", "--strict", status=status)


def test_two_texts_of_one_length_that_take_turns():
    body = """
        first, second = step([50, 6, 17], empty), step([90, 8, 17], empty)
        for token in range(20, 24):
            first, second = step([token], first), step([token + 10], second)"""
    assert harness.rules(checked(body, 0)) == []


def test_a_fault_in_the_second_loop():
    body = """
        for sign in (1, -1):
            cache = step([50, 6, 17], empty)
            for token in range(20, 24):
                cache = step([token], [sign * layer for layer in cache])"""
    report = checked(body, 1)
    assert harness.rules(report) == ["input/cache"] and report["cache"]["invocation"] == 6


def test_calls_that_go_on_from_no_loop_are_unchecked():
    body = """
        cache = step([50, 6, 17], empty)
        for token in range(20, 24):
            step([token], cache)"""
    report = checked(body, 1)
    assert harness.rules(report) == [] and report["unchecked"][0]["what"] == "the KV cache in 3 of 4 calls"
