//! The rules of the run loop.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[
    &RUN_INPUT,
    &RUN_PORT,
    &RUN_SYMBOL_CLASH,
    &RUN_ADAPTER,
    &RUN_CAPACITY,
    &RUN_CONTROL,
    &RUN_STATE,
    &RUN_EMIT,
    &RUN_MADE_UP,
];

pub static RUN_INPUT: Rule = Rule {
    id: "run/input",
    fires_when: "An input is missing, unknown, unreadable or does not match its contract.",
    protects: "Nothing is converted, so a run gets exactly the tensors that it was given.",
    usual_cause: "NumPy's default `float64`, a missing batch axis, or inputs that disagree on a symbol.",
    mend: "Give `--input NAME=VALUE` with a `.npy` file or a literal of the contract's dtype and shape.",
};

pub static RUN_PORT: Rule = Rule {
    id: "run/port",
    fires_when: "A tensor does not match the port that it is given to or comes from.",
    protects: "The fault is named where it enters, not inside some later operator.",
    usual_cause: "An earlier component gives another dtype or shape than declared.",
    mend: "Compare the two sides in the message, and look at the value's producer.",
};

pub static RUN_SYMBOL_CLASH: Rule = Rule {
    id: "run/symbol-clash",
    fires_when: "One symbol stands for two sizes among the ports of one invocation. This is a warning.",
    protects: "It may show a real mismatch, though packages also reuse a symbol for a port that grows.",
    usual_cause: "A cache whose input and output share a symbol.",
    mend: "Give each size its own symbol.",
};

pub static RUN_ADAPTER: Rule = Rule {
    id: "run/adapter",
    fires_when: "The run reaches an adapter that is not implemented here, or gives one bad input.",
    protects: "Adapters are host code, and guessing at one would give wrong results.",
    usual_cause: "The package does its own image or audio preprocessing.",
    mend: "Of onnx-genai's adapters only `grammar-guidance` version 1 runs. Replace the step by an input that holds \
        its result.",
};

pub static RUN_CAPACITY: Rule = Rule {
    id: "run/capacity",
    fires_when: "A write index, cache extent or logical length does not fit the capacity of an `indexed_scatter` \
        group.",
    protects: "A scatter out of range would damage the cache.",
    usual_cause: "More tokens than the cache was sized for.",
    mend: "Raise the capacity, or run fewer iterations.",
};

pub static RUN_CONTROL: Rule = Rule {
    id: "run/control",
    fires_when: "A loop count, mask, predicate or iteration shape cannot be used, or no arm matches.",
    protects: "The host does not guess which way a workflow meant to go.",
    usual_cause: "A negative count, or a branch without `default`.",
    mend: "Look at the value that the message names.",
};

pub static RUN_STATE: Rule = Rule {
    id: "run/state",
    fires_when: "A cell's tensor breaks its contract or its recurrence, or its finished rows cannot be frozen.",
    protects: "Each iteration must get state of the declared form.",
    usual_cause: "A cache that outgrew its `max`, or a batch size that differs between inputs.",
    mend: "Raise the bound, run fewer iterations, or give inputs of one batch size.",
};

pub static RUN_EMIT: Rule = Rule {
    id: "run/emit",
    fires_when: "An emitted tensor does not fit its output, or an emit goes to a stream that was finalized, or retracts \
        from an empty one.",
    protects: "Callers rely on the output's contract.",
    usual_cause: "Chunks that differ on an axis other than the one that grows.",
    mend: "Compare the two sides in the message.",
};

pub static RUN_MADE_UP: Rule = Rule {
    id: "run/made-up",
    fires_when: "An input of a lone model was not given, and has seeded random values.",
    protects: "Made-up values are never taken for real ones.",
    usual_cause: "Only `--pin` was given, or nothing.",
    mend: "Give the input with `--input`.",
};
