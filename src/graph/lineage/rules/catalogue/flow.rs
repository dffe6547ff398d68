//! The rules of a manifest: its graph as a whole.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[
    &MULTIPLE_PRODUCERS,
    &NO_PRODUCER,
    &CYCLE,
    &ANCESTRY,
    &EXECUTED_UNUSED,
    &DISPOSITION_MISSING,
];

pub static MULTIPLE_PRODUCERS: Rule = Rule {
    id: "manifest/multiple-producers",
    fires_when: "Two edges output one node.",
    protects: "Every tensor that runs has one unbroken history back to the checkpoint, and every source is accounted \
        for.",
    usual_cause: "An edge is missing, or a port names the wrong node.",
    mend: "Give each result a node of its own.",
};

pub static NO_PRODUCER: Rule = Rule {
    id: "manifest/no-producer",
    fires_when: "No edge outputs a node that is not a source.",
    protects: "Every tensor that runs has one unbroken history back to the checkpoint, and every source is accounted \
        for.",
    usual_cause: "An edge is missing, or a port names the wrong node.",
    mend: "Add the edge, or remove the node.",
};

pub static CYCLE: Rule = Rule {
    id: "manifest/cycle",
    fires_when: "A node is its own ancestor.",
    protects: "Every tensor that runs has one unbroken history back to the checkpoint, and every source is accounted \
        for.",
    usual_cause: "An edge is missing, or a port names the wrong node.",
    mend: "Find the port on the cycle that points backwards.",
};

pub static ANCESTRY: Rule = Rule {
    id: "manifest/ancestry",
    fires_when: "A node's ancestors lack a stage that must come before it.",
    protects: "Every tensor that runs has one unbroken history back to the checkpoint, and every source is accounted \
        for.",
    usual_cause: "An edge is missing, or a port names the wrong node.",
    mend: "Fix the fault upstream that this follows from.",
};

pub static EXECUTED_UNUSED: Rule = Rule {
    id: "manifest/executed-unused",
    fires_when: "An executed node is an input of no binding.",
    protects: "Every tensor that runs has one unbroken history back to the checkpoint, and every source is accounted \
        for.",
    usual_cause: "A binding was removed.",
    mend: "Add the binding, or end the chain at the loaded node.",
};

pub static DISPOSITION_MISSING: Rule = Rule {
    id: "manifest/disposition-missing",
    fires_when: "A source has no disposition.",
    protects: "Every tensor that runs has one unbroken history back to the checkpoint, and every source is accounted \
        for.",
    usual_cause: "A tensor was added to the checkpoint.",
    mend: "Add one; use `excluded` for a tensor that is dropped.",
};
