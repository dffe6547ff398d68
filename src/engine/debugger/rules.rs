//! The rules of the debugger.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[&RUN_NONFINITE, &RUN_OPTIMIZER, &RUN_EMULATED];

pub static RUN_NONFINITE: Rule = Rule {
    id: "run/nonfinite",
    fires_when: "`--break nonfinite` saw NaN or an infinity in an invocation's outputs, or `--emulate` or \
        `diagnose` saw an overflow inside it.",
    protects: "The first bad value is found before it has spread to every other.",
    usual_cause: "An overflow in half precision, a root or logarithm of a negative number, or a damaged weight.",
    mend: "Open the package and press `!`, which lands on the operator; `repair --to float16` keeps in float32 what \
        must be.",
};

pub static RUN_OPTIMIZER: Rule = Rule {
    id: "run/optimizer",
    fires_when: "`--disable-optimizer` names an optimiser that this ONNX Runtime does not list. This is a warning.",
    protects: "ONNX Runtime ignores an unknown name in silence.",
    usual_cause: "A typo, or a name from another version.",
    mend: "Use the name that `bisect` prints.",
};

pub static RUN_EMULATED: Rule = Rule {
    id: "run/emulated",
    fires_when: "The run was made with `--emulate`. This is a warning.",
    protects: "What emulation leaves out is said with every result.",
    usual_cause: "The flag.",
    mend: "Confirm on the real hardware if the last digits matter.",
};
