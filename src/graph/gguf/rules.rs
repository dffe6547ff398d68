//! The rules of a GGUF's keys.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[&GGUF_KEY, &GGUF_SHAPE, &GGUF_TENSOR, &GGUF_VOCABULARY, &GGUF_TEMPLATE];

pub static GGUF_KEY: Rule = Rule {
    id: "gguf/key",
    fires_when: "A key that llama.cpp needs is absent, or has a type or a value that it refuses.",
    protects: "The key is named before llama.cpp aborts on it.",
    usual_cause: "A converter of one's own, or a header that was edited.",
    mend: "Run `repair MODEL --reference CHECKPOINT --write OUT`, or convert the model again.",
};

pub static GGUF_SHAPE: Rule = Rule {
    id: "gguf/shape",
    fires_when: "A count in the keys does not fit the tensors.",
    protects: "llama.cpp names the tensor, and the fault is most often in the key.",
    usual_cause: "The `config.json` of another model, or layers or tokens that were added after it was written.",
    mend: "Run `repair MODEL --reference CHECKPOINT --write OUT`, or convert the model again.",
};

pub static GGUF_TENSOR: Rule = Rule {
    id: "gguf/tensor",
    fires_when: "A tensor that the architecture needs is absent, or a block has a norm that it has no place for.",
    protects: "llama.cpp does not load such a file.",
    usual_cause: "A checkpoint that was converted as another architecture, or that lacked a weight.",
    mend: "Convert the model again.",
};

pub static GGUF_VOCABULARY: Rule = Rule {
    id: "gguf/vocabulary",
    fires_when: "A vocabulary has a token twice, lacks its merges, types or scores, or names a token that it lacks.",
    protects: "llama.cpp aborts on these, or goes on with another token.",
    usual_cause: "A tokenizer that was extended or cut.",
    mend: "Run `repair MODEL --reference CHECKPOINT --write OUT`, or convert the model again.",
};

pub static GGUF_TEMPLATE: Rule = Rule {
    id: "gguf/template",
    fires_when: "A GGUF's chat template renders none of a few plain conversations.",
    protects: "A server then refuses to start, or falls back to a prompt that the model was not trained on.",
    usual_cause: "A template that was cut short or edited.",
    mend: "Run `repair MODEL --reference CHECKPOINT --write OUT`.",
};
