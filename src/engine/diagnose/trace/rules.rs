//! The rules of `trace`.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[
    &TRACE_INPUT,
    &TRACE_DIFFERS,
    &TRACE_NO_SOURCE,
    &TRACE_LACKING,
    &TRACE_WRONG_PARENT,
    &TRACE_UNKNOWN_FAMILY,
];

pub static TRACE_INPUT: Rule = Rule {
    id: "trace/input",
    fires_when: "A checkpoint or a model cannot be traced as it was given.",
    protects: "A missing part is named, and not taken for missing weights.",
    usual_cause: "A missing shard or split, a PyTorch checkpoint, or the arguments in the wrong order.",
    mend: "Give a safetensors checkpoint first and the model second, each with all its files.",
};

pub static TRACE_DIFFERS: Rule = Rule {
    id: "trace/differs",
    fires_when: "A stored tensor is further from its source than its type explains.",
    protects: "A model holds the weights that it claims to, each where and as its operator needs it.",
    usual_cause: "A damaged download, a faulty converter, or a fine-tune.",
    mend: "Fetch or convert it again; the message names the cause where the evidence shows one.",
};

pub static TRACE_NO_SOURCE: Rule = Rule {
    id: "trace/no-source",
    fires_when: "A stored weight comes from nothing in the checkpoint.",
    protects: "Every weight is accounted for.",
    usual_cause: "A conversion of a relative of this model.",
    mend: "Find the checkpoint that it was made from.",
};

pub static TRACE_LACKING: Rule = Rule {
    id: "trace/lacking",
    fires_when: "A weight of the checkpoint is not in the GGUF or the ONNX export. It is a warning if a GGUF of an \
        unknown family leaves out a whole part.",
    protects: "A converted model is whole.",
    usual_cause: "A converter that skipped a tensor, or a model with layers removed.",
    mend: "Convert it again.",
};

pub static TRACE_WRONG_PARENT: Rule = Rule {
    id: "trace/wrong-parent",
    fires_when: "Most tensors are off throughout.",
    protects: "One cause is named in place of hundreds of faults.",
    usual_cause: "The base model in place of a fine-tune, or another revision.",
    mend: "Trace against the right checkpoint.",
};

pub static TRACE_UNKNOWN_FAMILY: Rule = Rule {
    id: "trace/unknown-family",
    fires_when: "The GGUF's architecture has no row in our table.",
    protects: "A guess is never shown as knowledge.",
    usual_cause: "A model family that is new or rare.",
    mend: "Nothing, if every tensor has a source; a transform that we do not know shows as `no-source`.",
};
