"""Inputs are kept as the runtime read them."""

import pytest
from harness import python, record, replays_exactly, save

FLOATS = "g (float[2,2] x) => (float[2,2] y) { y = Neg(x) }"
STRINGS = "g (string[n] x) => (string[n] y) { y = Identity(x) }"
SEQUENCE = "g (seq(float[n]) x) => (int64 y) { y = SequenceLength(x) }"
CASES = {
    "big-endian": (FLOATS, 'np.full((2, 2), 3.3, ">f4")'),
    "fortran": (FLOATS, "np.arange(4, dtype=np.float32).reshape(2, 2).T"),
    "broadcast": (FLOATS, "np.broadcast_to(np.float32([1, 2]), (2, 2))"),
    "read-only": (FLOATS, "np.frombuffer(bytes(range(16)), np.float32).reshape(2, 2)"),
    "list": (FLOATS, "[[1, 2], [3, 4.1]]"),
    "text": (STRINGS, 'np.array(["é", "", "a\\0b"])'),
    "bytes": (STRINGS, 'np.array([b"ab", b"c"])'),
    "objects": (STRINGS, 'np.array([b"ab", 3], object)'),
    "sequence": (SEQUENCE, "[x, x[:2]]"),
    "empty tensor": ("g (float[n] x) => (float[n] y) { y = Neg(x) }", "x[:0]"),
    "map in": (
        "g (map(int64, float) x) => (float[1,2] y) { y = ai.onnx.ml.DictVectorizer<int64_vocabulary=[5,3]>(x) }",
        "{5: 0.1, 3: 2}",
    ),
    "maps out": (
        'g (float[2,2] x) => (seq(map(string, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_strings=["z","a"]>(x) }',
        "np.float32([[0.1, 0.9], [0.3, 0.7]])",
    ),
    "absent": ("g (optional(float[n]) x) => (bool y) { y = OptionalHasElement(x) }", "None"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_replay_gives_what_the_program_got(case):
    graph, value = CASES[case]
    save(graph)
    record(python(f'ort.InferenceSession("m.onnx").run(None, {{"x": {value}}})'))
    replays_exactly(1)
