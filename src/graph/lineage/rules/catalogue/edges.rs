//! The rules of a manifest: its edges.

use crate::{
    finding::Rule,
    graph::lineage::rules::{Cause, Effect, ManifestRule},
};

pub static RULES: &[&Rule] = &[
    &EDGE_ID_EMPTY.rule,
    &EDGE_DUPLICATE.rule,
    &EDGE_REVISION.rule,
    &EDGE_RECEIPT.rule,
    &EDGE_IMPLEMENTATION_EMPTY.rule,
    &BAKE_OPERATION_EMPTY.rule,
    &BAKE_PARAMETERS.rule,
    &QUANTIZE_CALIBRATION.rule,
    &EDGE_ROLE_EMPTY.rule,
    &EDGE_ROLE_REPEATED.rule,
    &EDGE_NODE_REPEATED.rule,
    &EDGE_SELF_LOOP.rule,
    &EDGE_NO_INPUTS.rule,
    &EDGE_NO_OUTPUTS.rule,
    &EDGE_UNKNOWN_INPUT.rule,
    &EDGE_UNKNOWN_OUTPUT.rule,
    &QUANTIZE_NEEDS_ROUNDTRIP.rule,
    &TRANSPOSE_REPEAT.rule,
    &PAD_EMPTY.rule,
];

const TRACEABLE_STEP: &str =
    "Each edge is one step that can be told from the others and traced to the code that did it.";
const NOT_FILLED_IN: &str = "An entry was copied and not filled in.";
const CLEAR_PORTS: &str = "An edge's ports say without doubt which tensors go in and which come out.";
const STALE_PORT: &str = "A node was renamed or removed, or a port copied, without the rest being changed to match.";
const SHAPES_FOLLOW: &str = "The shapes on both sides follow from the transform's own fields.";

pub static EDGE_ID_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-id-empty",
    fires_when: "An edge's id is empty.",
    protects: TRACEABLE_STEP,
    usual_cause: NOT_FILLED_IN,
    mend: "Give it an id.",
})
.keeping_values();

pub static EDGE_DUPLICATE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-duplicate",
    fires_when: "Two edges have one id.",
    protects: TRACEABLE_STEP,
    usual_cause: NOT_FILLED_IN,
    mend: "Rename one.",
})
.keeping_values();

pub static EDGE_REVISION: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-revision",
    fires_when: "`implementation_revision` is malformed.",
    protects: TRACEABLE_STEP,
    usual_cause: NOT_FILLED_IN,
    mend: "Give the whole commit id, 40 lower-case hex digits.",
})
.keeping_values();

pub static EDGE_RECEIPT: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-receipt",
    fires_when: "`receipt_sha256` is malformed.",
    protects: TRACEABLE_STEP,
    usual_cause: NOT_FILLED_IN,
    mend: "Give 64 lower-case hex digits.",
})
.keeping_values();

pub static EDGE_IMPLEMENTATION_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-implementation-empty",
    fires_when: "A transform's `implementation_id` is empty.",
    protects: TRACEABLE_STEP,
    usual_cause: NOT_FILLED_IN,
    mend: "Name the code that did it.",
})
.keeping_values();

pub static BAKE_OPERATION_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/bake-operation-empty",
    fires_when: "A bake's `operation` is empty.",
    protects: TRACEABLE_STEP,
    usual_cause: NOT_FILLED_IN,
    mend: "Name it, such as `add_one`.",
})
.keeping_values();

pub static BAKE_PARAMETERS: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/bake-parameters",
    fires_when: "A bake's `parameters_sha256` is malformed.",
    protects: TRACEABLE_STEP,
    usual_cause: NOT_FILLED_IN,
    mend: "Give 64 lower-case hex digits.",
})
.keeping_values();

pub static QUANTIZE_CALIBRATION: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/quantize-calibration",
    fires_when: "`calibration_receipt_sha256` is neither null nor a digest.",
    protects: TRACEABLE_STEP,
    usual_cause: NOT_FILLED_IN,
    mend: "Use null where there was no calibration.",
})
.keeping_values();

pub static EDGE_ROLE_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-role-empty",
    fires_when: "A port of an edge has an empty role.",
    protects: CLEAR_PORTS,
    usual_cause: STALE_PORT,
    mend: "Name the role.",
});

pub static EDGE_ROLE_REPEATED: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-role-repeated",
    fires_when: "One side of an edge has a role twice.",
    protects: CLEAR_PORTS,
    usual_cause: STALE_PORT,
    mend: "Give each port its own. A join takes its parts in the byte order of their roles.",
});

pub static EDGE_NODE_REPEATED: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-node-repeated",
    fires_when: "One side of an edge has a node twice.",
    protects: CLEAR_PORTS,
    usual_cause: STALE_PORT,
    mend: "Remove one port.",
});

pub static EDGE_SELF_LOOP: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-self-loop",
    fires_when: "An edge has one node on both sides.",
    protects: CLEAR_PORTS,
    usual_cause: "A transform done in place.",
    mend: "Give the result a node of its own.",
})
.leaves(Effect::BrokenGraph);

pub static EDGE_NO_INPUTS: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-no-inputs",
    fires_when: "An edge has no input.",
    protects: CLEAR_PORTS,
    usual_cause: STALE_PORT,
    mend: "Add the port, or remove the edge.",
})
.leaves(Effect::BrokenGraph);

pub static EDGE_NO_OUTPUTS: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-no-outputs",
    fires_when: "An edge has no output.",
    protects: CLEAR_PORTS,
    usual_cause: STALE_PORT,
    mend: "Add the port, or remove the edge.",
})
.leaves(Effect::LostOutput);

pub static EDGE_UNKNOWN_INPUT: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-unknown-input",
    fires_when: "An input of an edge names no node.",
    protects: CLEAR_PORTS,
    usual_cause: STALE_PORT,
    mend: "Fix the id, or add the node.",
})
.leaves(Effect::BrokenGraph);

pub static EDGE_UNKNOWN_OUTPUT: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-unknown-output",
    fires_when: "An output of an edge names no node.",
    protects: CLEAR_PORTS,
    usual_cause: STALE_PORT,
    mend: "Fix the id, or add the node.",
})
.leaves(Effect::LostOutput);

pub static QUANTIZE_NEEDS_ROUNDTRIP: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/quantize-needs-roundtrip",
    fires_when: "The input of `gguf_quantize` is not the output of an `f16_roundtrip`.",
    protects: "Each transform does one known thing, so a change that it cannot make shows a step that is not \
        recorded.",
    usual_cause: "The wrong kind of transform, or a step between the two nodes that was left out.",
    mend: "Add the round trip that hf2q makes before it quantises.",
})
.may_follow(Cause::BrokenUpstream)
.keeping_values();

pub static TRANSPOSE_REPEAT: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/transpose-repeat",
    fires_when: "A permutation has an axis twice.",
    protects: SHAPES_FOLLOW,
    usual_cause: "An axis counted in a GGUF header's reversed order, or fields copied from another tensor.",
    mend: "List each axis once.",
});

pub static PAD_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/pad-empty",
    fires_when: "`before` and `after` are both 0.",
    protects: SHAPES_FOLLOW,
    usual_cause: "A pad recorded for a tensor that needed none.",
    mend: "Remove the edge.",
})
.keeping_values();
