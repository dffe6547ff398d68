//! The rules of `check`.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[
    &ONNX_LOAD,
    &ONNX_NO_KERNEL,
    &ONNX_CUSTOM_OPERATOR,
    &ONNX_OPTIMISER,
    &ONNX_NONFINITE,
    &ONNX_SUBNORMAL,
    &RECORD_UNFINISHED,
];

pub static ONNX_LOAD: Rule = Rule {
    id: "onnx/load",
    fires_when: "ONNX Runtime refuses a graph, or crashes while it loads it.",
    protects: "A model that cannot load is named before anything runs.",
    usual_cause: "An unknown operator, an opset that is too new or not imported, or operands of different types after \
        a conversion to float16.",
    mend: "Fix the node that the message names, export for an older opset, or point `ORT_DYLIB_PATH` at a newer \
        runtime.",
};

pub static ONNX_NO_KERNEL: Rule = Rule {
    id: "onnx/no-kernel",
    fires_when: "A graph is valid, but the CPU provider has no kernel for one of its nodes. This is a warning, and \
        the load is unchecked.",
    protects: "A model for a GPU is not refused, and not passed either.",
    usual_cause: "An operator in bfloat16 or another type that only other providers run, or an opset below 7.",
    mend: "Run it with another provider, or convert the node to float32 or a newer opset.",
};

pub static ONNX_CUSTOM_OPERATOR: Rule = Rule {
    id: "onnx/custom-operator",
    fires_when: "A graph does not load, and has operators of a domain that ONNX Runtime does not define. This is a \
        warning, and the load is unchecked.",
    protects: "A model that needs a library of custom operators is not refused, and not passed either.",
    usual_cause: "onnxruntime-extensions, a TensorRT plugin, or an operator that the exporter left as it was.",
    mend: "Register the library where the model is deployed, or export with standard operators.",
};

pub static ONNX_OPTIMISER: Rule = Rule {
    id: "onnx/optimiser",
    fires_when: "A graph loads only with ONNX Runtime's optimisers off. This is a warning.",
    protects: "A model that fails under the default settings is named before anything runs.",
    usual_cause: "A fusion that does not expect the casts of a float16 conversion.",
    mend: "Turn the optimisers off, or try another version of ONNX Runtime.",
};

pub static ONNX_NONFINITE: Rule = Rule {
    id: "onnx/nonfinite",
    fires_when: "A weight, a constant or a factor of a node holds NaN or an infinity. It is a warning where the value \
        may be meant as a mask or a bound.",
    protects: "A model that can only give NaN is named before anything runs.",
    usual_cause: "Overflow when narrowing to float16, training that diverged, or damage.",
    mend: "Check the checkpoint; if it is finite, keep that weight in float32.",
};

pub static ONNX_SUBNORMAL: Rule = Rule {
    id: "onnx/subnormal",
    fires_when: "A hundredth or more of a float32 weight is subnormal: not 0, and below 1.2e-38. This is a warning.",
    protects: "A model that is many times slower than its size explains is named, since many processors compute with \
        such numbers in microcode.",
    usual_cause: "Weight decay that has driven unused channels towards 0.",
    mend: "Set those weights to 0, or give the session the option `session.set_denormal_as_zero`.",
};

pub static RECORD_UNFINISHED: Rule = Rule {
    id: "record/unfinished",
    fires_when: "A record is of a run that failed or was stopped before its end. This is a warning.",
    protects: "A part of a run is not taken for the whole.",
    usual_cause: "Ctrl-C, a breakpoint or a failing operator.",
    mend: "Use what is there, or record a run to its end.",
};
