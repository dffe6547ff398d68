//! The rules of a manifest: its transforms.

use crate::{
    finding::Rule,
    graph::lineage::rules::{Cause, Effect, ManifestRule},
};

pub static RULES: &[&Rule] = &[
    &EDGE_ARITY.rule,
    &EDGE_ROLES.rule,
    &EDGE_STAGES.rule,
    &EDGE_INPUT_CODEC.rule,
    &EDGE_OUTPUT_CODEC.rule,
    &EDGE_SHAPE_CHANGED.rule,
    &EDGE_CODEC_CHANGED.rule,
    &EDGE_BYTES_CHANGED.rule,
    &EDGE_VALUES_CHANGED.rule,
    &CONCAT_AXIS.rule,
    &CONCAT_SHAPE.rule,
    &CONCAT_SUM.rule,
    &SPLIT_ZERO.rule,
    &SPLIT_INPUT_SHAPE.rule,
    &SPLIT_OUTPUT_SHAPE.rule,
    &TRANSPOSE_AXES.rule,
    &TRANSPOSE_SHAPE.rule,
    &SQUEEZE_AXIS.rule,
    &SQUEEZE_NOT_ONE.rule,
    &SQUEEZE_SHAPE.rule,
    &PAD_AXIS.rule,
    &PAD_SHAPE.rule,
];

const CLEAR_PORTS: &str = "An edge's ports say without doubt which tensors go in and which come out.";
const STALE_PORT: &str = "A node was renamed or removed, or a port copied, without the rest being changed to match.";
const NO_HIDDEN_STEP: &str =
    "Each transform does one known thing, so a change that it cannot make shows a step that is not recorded.";
const WRONG_OR_MISSING_STEP: &str = "The wrong kind of transform, or a step between the two nodes that was left out.";
const SHAPES_FOLLOW: &str = "The shapes on both sides follow from the transform's own fields.";
const REVERSED_OR_COPIED: &str =
    "An axis counted in a GGUF header's reversed order, or fields copied from another tensor.";

pub static EDGE_ARITY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-arity",
    fires_when: "An edge has the wrong number of inputs or outputs.",
    protects: CLEAR_PORTS,
    usual_cause: STALE_PORT,
    mend: "Use one edge for each tensor. Only a join has several inputs, and only a split two outputs.",
});

pub static EDGE_ROLES: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-roles",
    fires_when: "An edge's roles are not those of its transform.",
    protects: CLEAR_PORTS,
    usual_cause: STALE_PORT,
    mend: "Use the roles in the message.",
});

pub static EDGE_STAGES: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-stages",
    fires_when: "An edge's nodes are not at the stages that its transform joins.",
    protects: NO_HIDDEN_STEP,
    usual_cause: WRONG_OR_MISSING_STEP,
    mend: "Fix the stage or the kind, or add the step between.",
})
.leaves(Effect::BrokenGraph);

pub static EDGE_INPUT_CODEC: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-input-codec",
    fires_when: "An input's codec is not one that the transform takes.",
    protects: NO_HIDDEN_STEP,
    usual_cause: WRONG_OR_MISSING_STEP,
    mend: "Fix the codec. Dense f32 and ggml F32 are different codecs.",
})
.may_follow(Cause::WrongNeighbour);

pub static EDGE_OUTPUT_CODEC: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-output-codec",
    fires_when: "An output's codec is not one that the transform gives.",
    protects: NO_HIDDEN_STEP,
    usual_cause: WRONG_OR_MISSING_STEP,
    mend: "Fix the codec. Float types are stored by `gguf_dense_store` and block types by `gguf_quantize`.",
})
.may_follow(Cause::WrongNeighbour);

pub static EDGE_SHAPE_CHANGED: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-shape-changed",
    fires_when: "The shape differs across a transform that keeps it.",
    protects: NO_HIDDEN_STEP,
    usual_cause: WRONG_OR_MISSING_STEP,
    mend: "Record the transpose, pad or join as an edge of its own.",
})
.may_follow(Cause::WrongNeighbour);

pub static EDGE_CODEC_CHANGED: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-codec-changed",
    fires_when: "The codec differs across a transform that keeps it.",
    protects: NO_HIDDEN_STEP,
    usual_cause: WRONG_OR_MISSING_STEP,
    mend: "Record the decoding or quantising as an edge of its own.",
})
.may_follow(Cause::WrongNeighbour);

pub static EDGE_BYTES_CHANGED: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-bytes-changed",
    fires_when: "The bytes differ across a load or bind.",
    protects: NO_HIDDEN_STEP,
    usual_cause: WRONG_OR_MISSING_STEP,
    mend: "Find out which side is true with `check --artifacts DIR`.",
})
.may_follow(Cause::WrongNeighbour)
.keeping_values();

pub static EDGE_VALUES_CHANGED: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/edge-values-changed",
    fires_when: "The logical hash differs across a transform that keeps the values.",
    protects: NO_HIDDEN_STEP,
    usual_cause: WRONG_OR_MISSING_STEP,
    mend: "Find out which side is true with `check --artifacts DIR`. A truthful squeeze always fires this, since the \
        hash covers the shape.",
})
.may_follow(Cause::WrongNeighbour)
.keeping_values();

pub static CONCAT_AXIS: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/concat-axis",
    fires_when: "A join's `axis` is beyond the output's rank.",
    protects: SHAPES_FOLLOW,
    usual_cause: REVERSED_OR_COPIED,
    mend: "Count axes from 0, outermost first.",
});

pub static CONCAT_SHAPE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/concat-shape",
    fires_when: "An input of a join differs from the output in rank or on another axis.",
    protects: SHAPES_FOLLOW,
    usual_cause: REVERSED_OR_COPIED,
    mend: "Fix the shape or the axis. A join adds no axis.",
})
.may_follow(Cause::WrongNeighbour);

pub static CONCAT_SUM: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/concat-sum",
    fires_when: "The inputs of a join do not add up to the output.",
    protects: SHAPES_FOLLOW,
    usual_cause: REVERSED_OR_COPIED,
    mend: "Add the missing part, or fix the output's shape.",
})
.may_follow(Cause::WrongNeighbour);

pub static SPLIT_ZERO: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/split-zero",
    fires_when: "`heads`, `head_dim` or `hidden_size` is 0.",
    protects: SHAPES_FOLLOW,
    usual_cause: REVERSED_OR_COPIED,
    mend: "Take them from the model's configuration.",
});

pub static SPLIT_INPUT_SHAPE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/split-input-shape",
    fires_when: "A split's input is not [2 * heads * head_dim, hidden_size].",
    protects: SHAPES_FOLLOW,
    usual_cause: REVERSED_OR_COPIED,
    mend: "Fix the fields or the shape.",
})
.may_follow(Cause::WrongNeighbour);

pub static SPLIT_OUTPUT_SHAPE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/split-output-shape",
    fires_when: "An output of a split is not [heads * head_dim, hidden_size].",
    protects: SHAPES_FOLLOW,
    usual_cause: REVERSED_OR_COPIED,
    mend: "Fix the fields or the shape.",
})
.may_follow(Cause::WrongNeighbour);

pub static TRANSPOSE_AXES: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/transpose-axes",
    fires_when: "A permutation does not fit the input's rank.",
    protects: SHAPES_FOLLOW,
    usual_cause: REVERSED_OR_COPIED,
    mend: "List each of the input's axes, from 0.",
});

pub static TRANSPOSE_SHAPE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/transpose-shape",
    fires_when: "The output is not the permuted input.",
    protects: SHAPES_FOLLOW,
    usual_cause: REVERSED_OR_COPIED,
    mend: "Output axis i is input axis permutation[i].",
})
.may_follow(Cause::WrongNeighbour);

pub static SQUEEZE_AXIS: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/squeeze-axis",
    fires_when: "A squeeze's `axis` is beyond the input's rank.",
    protects: SHAPES_FOLLOW,
    usual_cause: REVERSED_OR_COPIED,
    mend: "Count axes from 0, outermost first.",
});

pub static SQUEEZE_NOT_ONE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/squeeze-not-one",
    fires_when: "The squeezed axis is not of size 1.",
    protects: SHAPES_FOLLOW,
    usual_cause: REVERSED_OR_COPIED,
    mend: "Name an axis of size 1.",
});

pub static SQUEEZE_SHAPE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/squeeze-shape",
    fires_when: "The output is not the input without that axis.",
    protects: SHAPES_FOLLOW,
    usual_cause: REVERSED_OR_COPIED,
    mend: "Fix the shape. One edge removes one axis.",
})
.may_follow(Cause::WrongNeighbour);

pub static PAD_AXIS: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/pad-axis",
    fires_when: "A pad's `axis` is beyond the input's rank.",
    protects: SHAPES_FOLLOW,
    usual_cause: REVERSED_OR_COPIED,
    mend: "Count axes from 0, outermost first.",
});

pub static PAD_SHAPE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/pad-shape",
    fires_when: "The output is not the input with `before` and `after` added.",
    protects: SHAPES_FOLLOW,
    usual_cause: REVERSED_OR_COPIED,
    mend: "Fix the amounts or the shape.",
})
.may_follow(Cause::WrongNeighbour);
