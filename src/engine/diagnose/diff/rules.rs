//! The rules of `diff`.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[
    &DIFF_PARTS,
    &DIFF_TOKENIZER,
    &DIFF_HYPERPARAMETER,
    &DIFF_ORDER,
    &DIFF_NAMES,
    &DIFF_WORKFLOWS,
    &DIFF_INCOMPLETE,
    &DIFF_UNCHECKED,
    &DIFF_REFERENCES,
];

pub static DIFF_PARTS: Rule = Rule {
    id: "diff/parts",
    fires_when: "Two runs differ beyond the tolerance, take different steps or end differently; or a reference has \
        another shape or count, or is for something that the run never reached.",
    protects: "The first difference is named before it has grown.",
    usual_cause: "Another graph, provider or input.",
    mend: "Look at the operator that the report names, or loosen `--atol` and `--rtol`.",
};

pub static DIFF_TOKENIZER: Rule = Rule {
    id: "diff/tokenizer",
    fires_when: "Two language models read the prompt as different tokens, \
        or spell one of the text's tokens differently.",
    protects: "Both are fed the same ids, so their logits may agree while their users get different texts.",
    usual_cause: "A missing BOS, another pre-tokenizer or chat template; against a record, also another prompt.",
    mend: "Hold each model against its checkpoint with `trace`.",
};

pub static DIFF_HYPERPARAMETER: Rule = Rule {
    id: "diff/hyperparameter",
    fires_when: "The logits of a GGUF and its twin differ, and the two state different values for a hyperparameter.",
    protects: "A wrong rope base can cost less than quantising does, and is never excused as that.",
    usual_cause: "A converter that did not know a key of the checkpoint's configuration.",
    mend: "Hold each model against its checkpoint with `trace`.",
};

pub static DIFF_ORDER: Rule = Rule {
    id: "diff/order",
    fires_when: "Two lone models list the outputs that they share in different orders.",
    protects: "A program that reads outputs by place, as `run(None, inputs)` does, is not told that the models agree.",
    usual_cause: "A converter or an edit that rebuilt the list of outputs.",
    mend: "Put the outputs back in their order, or read them by name.",
};

pub static DIFF_NAMES: Rule = Rule {
    id: "diff/names",
    fires_when: "Two models give the same class or the same tokens, and their folders name them differently.",
    protects: "Equal tensors are not taken for equal answers.",
    usual_cause: "An `id2label` or a `vocab.json` of another model, or in another order.",
    mend: "Copy the file from the checkpoint that the graph was exported from.",
};

pub static DIFF_WORKFLOWS: Rule = Rule {
    id: "diff/workflows",
    fires_when: "Two records are of different workflows.",
    protects: "Unrelated tensors are not compared.",
    usual_cause: "The wrong file.",
    mend: "Record both runs from packages with the same components.",
};

pub static DIFF_INCOMPLETE: Rule = Rule {
    id: "diff/incomplete",
    fires_when: "Two runs agree as far as one of the records goes.",
    protects: "Unchecked is never shown as passed.",
    usual_cause: "A record that was cut short, or a run that was stopped.",
    mend: "Record both runs to their ends.",
};

pub static DIFF_UNCHECKED: Rule = Rule {
    id: "diff/unchecked",
    fires_when: "A value could not be compared: its tensors were not kept, only one side has it, or its graph cannot \
        be run again.",
    protects: "Unchecked is never shown as passed, and `--strict` fails on it.",
    usual_cause: "`--no-tensors`, or graphs with different outputs.",
    mend: "Record with the tensors, and keep the graphs where they were.",
};

pub static DIFF_REFERENCES: Rule = Rule {
    id: "diff/references",
    fires_when: "A file of references cannot be read, or none of its names fits the record.",
    protects: "A comparison of nothing is not a pass.",
    usual_cause: "Tensors saved under the framework's own names.",
    mend: "Name each after an output slot, a value or `component.port`, with `.N` for an iteration.",
};
