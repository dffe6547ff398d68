//! The rules of `bisect`.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[&BISECT_FAULT, &BISECT_ERROR];

pub static BISECT_FAULT: Rule = Rule {
    id: "bisect/fault",
    fires_when: "A model works with ONNX Runtime's optimisers off, and is wrong, does not load or crashes with them \
        on. With `--against`, it differs between two providers.",
    protects: "An optimiser must not change a result by more than rounding.",
    usual_cause: "A fusion that matches a pattern which it does not cover.",
    mend: "Disable the optimisers that are named, and send the report from `--write` to ONNX Runtime's maintainers.",
};

pub static BISECT_ERROR: Rule = Rule {
    id: "bisect/error",
    fires_when: "A model fails with the optimisers off too.",
    protects: "No optimiser is blamed for a fault of the model or of its inputs.",
    usual_cause: "An index out of range, or a size fixed at export.",
    mend: "Look at the node that is named; `run` shows the shapes that reach it.",
};
