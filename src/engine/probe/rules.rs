//! The rules of probing a graph.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[&CENSUS_DIFFERS, &CENSUS_UNVERIFIED, &RUN_UNMEASURED];

pub static CENSUS_DIFFERS: Rule = Rule {
    id: "census/differs",
    fires_when: "`--verify` found a folded value or a shape that ONNX Runtime does not give.",
    protects: "A folded model computes what the original does.",
    usual_cause: "A fault in a kernel or a shape rule of ours, or an operator on which ONNX Runtime leaves the \
        specification.",
    mend: "Do not use the folded model, and report the node.",
};

pub static CENSUS_UNVERIFIED: Rule = Rule {
    id: "census/unverified",
    fires_when: "`--verify` could not run the original.",
    protects: "Unchecked is never shown as passed.",
    usual_cause: "Absent weights, an input without a shape, or seeded inputs that the model rejects.",
    mend: "Pin the inputs to shapes that the model runs with.",
};

pub static RUN_UNMEASURED: Rule = Rule {
    id: "run/unmeasured",
    fires_when: "`--headroom` could measure no operator, or could verify no list, and wrote none.",
    protects: "A list that is written has reached 40 dB in float16.",
    usual_cause: "Made-up inputs, a run that invokes no ONNX graph, or a model that `repair` cannot convert.",
    mend: "Fix what the message names, and measure again.",
};
