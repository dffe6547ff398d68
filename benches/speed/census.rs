//! The census against ONNX Runtime's own folding, and its growth with the number of nodes.

use std::path::Path;

use crate::{
    figure::{self, Target},
    graphs, medians,
    process::{BINARY, PYTHON, best_of, compare, cost, prepared},
    text_of,
};

const FOLD_IN_ONNX_RUNTIME: &str = "import sys, onnxruntime as ort; options = ort.SessionOptions(); \
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC; options.optimized_model_filepath = sys.argv[2]; \
    [options.add_free_dimension_override_by_name(*pin) for pin in [('batch_size', 1), ('sequence_length', 10), ('phonemes', 32)]]; \
    ort.InferenceSession(sys.argv[1], options)";

/// Each with its file, and its one pin beside the batch.
const MODELS: [(&str, &str, &str); 3] = [
    ("MiniLM", "minilm/onnx/model.onnx", "sequence_length=10"),
    ("MiniLM int8", "minilm/onnx/model_quantized.onnx", "sequence_length=10"),
    ("Piper", "piper/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", "phonemes=32"),
];

pub fn real_models(scratch: &Path) {
    for (name, file, pin) in MODELS {
        let (model, python, written) = (prepared(file), prepared(PYTHON), text_of(&scratch.join("folded.onnx")));
        let ours = [BINARY, "census", &model, "--dim", "batch_size=1", "--dim", pin];
        let costs = best_of(3, &ours, &[&python, "-c", FOLD_IN_ONNX_RUNTIME, &model, &written]);
        compare(name, &costs, Target::Ratio(0.1), Target::Ratio(0.25));
    }
}

pub fn growth(scratch: &Path) {
    let pins = [
        "--pin",
        "sample=1,4,16,16",
        "--pin",
        "timestep=1",
        "--pin",
        "encoder_hidden_states=1,8,32",
    ];
    let census = |path: &str| cost(&[&[BINARY, "census", path], &pins[..]].concat()).wall;
    let [small, usual, large] = [1_000, 10_000, 100_000].map(|nodes| graphs::save(scratch, nodes, 0));
    for (what, more, fewer) in [
        ("10,000 nodes against 1,000", &usual, &small),
        ("100,000 against 10,000", &large, &usual),
    ] {
        figure::times(what, medians(15, || census(more), || census(fewer)), Target::Ratio(12.0));
    }
}
