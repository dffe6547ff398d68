//! The rules of `trace`.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[
    &TRACE_INPUT,
    &TRACE_DIFFERS,
    &TRACE_NO_SOURCE,
    &TRACE_LACKING,
    &TRACE_WRONG_PARENT,
    &TRACE_METADATA,
    &TRACE_TOKENIZER,
    &TRACE_TEMPLATE,
    &TRACE_UNREPAIRED,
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

pub static TRACE_METADATA: Rule = Rule {
    id: "trace/metadata",
    fires_when: "A hyperparameter is not the checkpoint's. A context length alone is a warning.",
    protects: "A wrong rope base or epsilon loads without a word, \
        and costs no more than quantising does on a short text.",
    usual_cause: "A converter that did not know a spelling in `config.json`, or a header that was edited.",
    mend: "For a GGUF, run `repair MODEL --reference CHECKPOINT --write OUT`. Else export again.",
};

pub static TRACE_TOKENIZER: Rule = Rule {
    id: "trace/tokenizer",
    fires_when: "A text becomes other tokens than in the checkpoint, or generation does not stop where it should.",
    protects: "The model sees the tokens that it was trained on.",
    usual_cause: "A pre-tokenizer that was guessed, a lost first token, or the tokenizer of the base model.",
    mend: "For a GGUF, run `repair MODEL --reference CHECKPOINT --write OUT`. Else copy the checkpoint's files.",
};

pub static TRACE_TEMPLATE: Rule = Rule {
    id: "trace/template",
    fires_when: "The chat template is absent, or renders a conversation otherwise than the checkpoint's.",
    protects: "A chat model that is prompted in another format rambles, or does not stop.",
    usual_cause: "A converter that did not read `chat_template.jinja`, or a template that was fixed later.",
    mend: "For a GGUF, run `repair MODEL --reference CHECKPOINT --write OUT`. Else copy the checkpoint's file.",
};

pub static TRACE_UNREPAIRED: Rule = Rule {
    id: "repair/keys",
    fires_when: "The keys of a GGUF cannot be put right from this checkpoint.",
    protects: "No file is written that still fails, or that has the keys of another model.",
    usual_cause: "Tensors that are not the checkpoint's, another architecture, or a GGUF in several splits.",
    mend: "Give the checkpoint that it was made from. Join splits with `llama-gguf-split --merge`.",
};
