//! The rules of a manifest: its graph as a whole.

use crate::{
    finding::Rule,
    graph::lineage::rules::{Cause, Effect, ManifestRule},
};

pub static RULES: &[&Rule] = &[
    &MULTIPLE_PRODUCERS.rule,
    &NO_PRODUCER.rule,
    &CYCLE.rule,
    &ANCESTRY.rule,
    &EXECUTED_UNUSED.rule,
    &DISPOSITION_MISSING.rule,
];

const UNBROKEN_HISTORY: &str =
    "Every tensor that runs has one unbroken history back to the checkpoint, and every source is accounted for.";
const MISSING_EDGE: &str = "An edge is missing, or a port names the wrong node.";

pub static MULTIPLE_PRODUCERS: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/multiple-producers",
    fires_when: "Two edges output one node.",
    protects: UNBROKEN_HISTORY,
    usual_cause: MISSING_EDGE,
    mend: "Give each result a node of its own.",
})
.leaves(Effect::BrokenGraph);

pub static NO_PRODUCER: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/no-producer",
    fires_when: "No edge outputs a node that is not a source.",
    protects: UNBROKEN_HISTORY,
    usual_cause: MISSING_EDGE,
    mend: "Add the edge, or remove the node.",
})
.leaves(Effect::BrokenGraph)
.may_follow(Cause::LostOutput);

pub static CYCLE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/cycle",
    fires_when: "A node is its own ancestor.",
    protects: UNBROKEN_HISTORY,
    usual_cause: MISSING_EDGE,
    mend: "Find the port on the cycle that points backwards.",
})
.leaves(Effect::BrokenGraph)
.may_follow(Cause::BrokenUpstream);

pub static ANCESTRY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/ancestry",
    fires_when: "A node's ancestors lack a stage that must come before it.",
    protects: UNBROKEN_HISTORY,
    usual_cause: MISSING_EDGE,
    mend: "Fix the fault upstream that this follows from.",
})
.may_follow(Cause::BrokenUpstream)
.keeping_values();

pub static EXECUTED_UNUSED: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/executed-unused",
    fires_when: "An executed node is an input of no binding.",
    protects: UNBROKEN_HISTORY,
    usual_cause: "A binding was removed.",
    mend: "Add the binding, or end the chain at the loaded node.",
})
.keeping_values();

pub static DISPOSITION_MISSING: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/disposition-missing",
    fires_when: "A source has no disposition.",
    protects: UNBROKEN_HISTORY,
    usual_cause: "A tensor was added to the checkpoint.",
    mend: "Add one; use `excluded` for a tensor that is dropped.",
})
.keeping_values();
