//! The rules of work that was cut short.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[&RUN_INTERRUPTED, &RUN_PANIC];

pub static RUN_INTERRUPTED: Rule = Rule {
    id: "run/interrupted",
    fires_when: "The command was stopped by a signal before its end.",
    protects: "Partial outputs are never written as if they were whole.",
    usual_cause: "Ctrl-C.",
    mend: "Run it again, or open the interface to pause and look.",
};

pub static RUN_PANIC: Rule = Rule {
    id: "run/panic",
    fires_when: "A check, a move or other background work of the interface met a bug in lineage-tui.",
    protects: "The open run, its history and its forks stay as they were, and the work that stopped is never taken \
        for a pass.",
    usual_cause: "A bug in lineage-tui, and not in the model.",
    mend: "Report it, with the place that is printed when the interface ends.",
};
