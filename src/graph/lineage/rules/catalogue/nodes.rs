//! The rules of a manifest: its artifacts and nodes.

use crate::{
    finding::Rule,
    graph::lineage::rules::{Cause, Effect, ManifestRule},
};

pub static RULES: &[&Rule] = &[
    &ARTIFACT_ID_EMPTY.rule,
    &ARTIFACT_DUPLICATE.rule,
    &ARTIFACT_ROLE_EMPTY.rule,
    &ARTIFACT_BYTE_LEN.rule,
    &ARTIFACT_DIGEST.rule,
    &NODE_ID_EMPTY.rule,
    &NODE_DUPLICATE.rule,
    &NODE_NAME_EMPTY.rule,
    &SOURCE_NAME_DUPLICATE.rule,
    &NODE_LAYOUT.rule,
    &NODE_SHAPE_EMPTY.rule,
    &NODE_SHAPE_ZERO.rule,
    &NODE_CODEC_MLX.rule,
    &NODE_GGML_TYPE.rule,
    &NODE_BLOCK_WIDTH.rule,
    &NODE_SIZE_OVERFLOW.rule,
    &NODE_BYTE_LEN.rule,
    &NODE_BYTE_DIGEST.rule,
    &NODE_LOGICAL_DIGEST.rule,
    &REGION_MISSING.rule,
    &REGION_FORBIDDEN.rule,
    &REGION_LENGTH.rule,
    &REGION_UNKNOWN_ARTIFACT.rule,
    &REGION_OVERFLOW.rule,
    &REGION_BOUNDS.rule,
    &REGION_OVERLAP.rule,
];

const CHECKABLE_FILE: &str = "Each region points to one file, whose size and digest can be checked.";
const UNFINISHED_FILE: &str = "The entry was written before its file was finished.";
const FINDABLE: &str = "Edges, bindings and dispositions find a tensor by its id, and a source by its name.";
const NOT_RENAMED: &str = "An entry was copied and not renamed.";
const READABLE_BYTES: &str = "Shape and codec fix how many bytes a node has and how they are read.";
const STALE_FIELDS: &str = "The shape or codec was changed without the fields that follow from it.";
const COMPARABLE: &str = "The two digests are what real bytes are compared with.";
const MISSPELT_DIGEST: &str = "A placeholder, upper case, or a prefix such as `sha256:`.";
const OWN_BYTES: &str = "Each source and stored tensor has bytes of its own in a listed file.";
const WRONG_OFFSETS: &str = "Offsets counted from the data section and not from the file's first byte, or taken from \
    another build of the file.";

pub static ARTIFACT_ID_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/artifact-id-empty",
    fires_when: "An artifact's id is empty.",
    protects: CHECKABLE_FILE,
    usual_cause: UNFINISHED_FILE,
    mend: "Give it the file's name.",
});

pub static ARTIFACT_DUPLICATE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/artifact-duplicate",
    fires_when: "Two artifacts have one id.",
    protects: CHECKABLE_FILE,
    usual_cause: "Shards in different folders that have the same name.",
    mend: "Remove one, or rename it and its regions.",
});

pub static ARTIFACT_ROLE_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/artifact-role-empty",
    fires_when: "An artifact's `role` is empty.",
    protects: CHECKABLE_FILE,
    usual_cause: UNFINISHED_FILE,
    mend: "Say what the file is for.",
});

pub static ARTIFACT_BYTE_LEN: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/artifact-byte-len",
    fires_when: "An artifact's `byte_len` is 0.",
    protects: CHECKABLE_FILE,
    usual_cause: UNFINISHED_FILE,
    mend: "Give the size of the whole file.",
});

pub static ARTIFACT_DIGEST: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/artifact-digest",
    fires_when: "An artifact's `sha256` is malformed.",
    protects: CHECKABLE_FILE,
    usual_cause: UNFINISHED_FILE,
    mend: "Give the file's SHA-256 in lower-case hex.",
});

pub static NODE_ID_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/node-id-empty",
    fires_when: "A node's id is empty.",
    protects: FINDABLE,
    usual_cause: NOT_RENAMED,
    mend: "Give it an id.",
})
.leaves(Effect::WrongNode);

pub static NODE_DUPLICATE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/node-duplicate",
    fires_when: "Two nodes have one id.",
    protects: FINDABLE,
    usual_cause: NOT_RENAMED,
    mend: "Rename the later one. Until then every reference means the first.",
})
.leaves(Effect::WrongNode);

pub static NODE_NAME_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/node-name-empty",
    fires_when: "A node's `semantic_name` is empty.",
    protects: FINDABLE,
    usual_cause: NOT_RENAMED,
    mend: "Give the tensor's name.",
})
.leaves(Effect::WrongNode)
.keeping_values();

pub static SOURCE_NAME_DUPLICATE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/source-name-duplicate",
    fires_when: "Two sources have one `semantic_name`.",
    protects: FINDABLE,
    usual_cause: "Tied weights, listed once for each use.",
    mend: "List a checkpoint tensor once, and let several edges read it.",
})
.keeping_values();

pub static NODE_LAYOUT: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/node-layout",
    fires_when: "`layout` is not `row-major-outermost-first-v1`.",
    protects: READABLE_BYTES,
    usual_cause: STALE_FIELDS,
    mend: "Use that layout, with the outermost axis first.",
})
.leaves(Effect::WrongNode);

pub static NODE_SHAPE_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/node-shape-empty",
    fires_when: "A node has rank 0.",
    protects: READABLE_BYTES,
    usual_cause: STALE_FIELDS,
    mend: "Write a scalar with the shape [1].",
})
.leaves(Effect::WrongNode);

pub static NODE_SHAPE_ZERO: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/node-shape-zero",
    fires_when: "A node has an axis of size 0.",
    protects: READABLE_BYTES,
    usual_cause: STALE_FIELDS,
    mend: "Leave empty tensors out.",
})
.leaves(Effect::WrongNode);

pub static NODE_CODEC_MLX: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/node-codec-mlx",
    fires_when: "The codec is `mlx_affine`, which parses but is never accepted.",
    protects: READABLE_BYTES,
    usual_cause: "A model quantised for MLX.",
    mend: "Store the tensor in a dense or GGML type.",
})
.leaves(Effect::WrongNode);

pub static NODE_GGML_TYPE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/node-ggml-type",
    fires_when: "`wire_type_id` and `type_name` are not one of the schema's 15 pairs.",
    protects: READABLE_BYTES,
    usual_cause: "A newer GGML type, or the file type's number in place of the tensor type's.",
    mend: "Fix the pair, or use a type that the schema has.",
})
.leaves(Effect::WrongNode);

pub static NODE_BLOCK_WIDTH: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/node-block-width",
    fires_when: "The last axis is not a whole number of blocks.",
    protects: READABLE_BYTES,
    usual_cause: "A shape copied from a GGUF header, which lists the axes in reverse.",
    mend: "Put the outermost axis first, or use a type with smaller blocks.",
})
.leaves(Effect::WrongNode);

pub static NODE_SIZE_OVERFLOW: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/node-size-overflow",
    fires_when: "The number of elements or bytes does not fit 64 bits.",
    protects: READABLE_BYTES,
    usual_cause: "A -1 that was written as an unsigned number.",
    mend: "Fix the shape.",
})
.leaves(Effect::WrongNode);

pub static NODE_BYTE_LEN: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/node-byte-len",
    fires_when: "`byte_len` is not the size that shape and codec give.",
    protects: READABLE_BYTES,
    usual_cause: STALE_FIELDS,
    mend: "Use the size in the message, without alignment padding.",
})
.leaves(Effect::WrongNode);

pub static NODE_BYTE_DIGEST: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/node-byte-digest",
    fires_when: "`byte_sha256` is malformed.",
    protects: COMPARABLE,
    usual_cause: MISSPELT_DIGEST,
    mend: "Give 64 lower-case hex digits; `lineage-tui digest` prints them for a weight file.",
})
.leaves(Effect::WrongNode)
.keeping_values();

pub static NODE_LOGICAL_DIGEST: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/node-logical-digest",
    fires_when: "`logical_f32_sha256` is malformed.",
    protects: COMPARABLE,
    usual_cause: MISSPELT_DIGEST,
    mend: "Give 64 lower-case hex digits; `lineage-tui digest` prints them for a weight file.",
})
.leaves(Effect::WrongNode)
.keeping_values();

pub static REGION_MISSING: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/region-missing",
    fires_when: "A source or stored node has no region.",
    protects: OWN_BYTES,
    usual_cause: "The node has the wrong stage.",
    mend: "Add its `artifact_region`.",
});

pub static REGION_FORBIDDEN: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/region-forbidden",
    fires_when: "A converted, loaded or executed node has a region.",
    protects: OWN_BYTES,
    usual_cause: "The node was copied from a stored one.",
    mend: "Set `artifact_region` to null.",
});

pub static REGION_LENGTH: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/region-length",
    fires_when: "A region's `byte_len` is not its node's.",
    protects: OWN_BYTES,
    usual_cause: "Alignment padding was counted.",
    mend: "Make them equal.",
})
.may_follow(Cause::WrongNeighbour);

pub static REGION_UNKNOWN_ARTIFACT: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/region-unknown-artifact",
    fires_when: "A region names no artifact.",
    protects: OWN_BYTES,
    usual_cause: "A file was renamed in one place only.",
    mend: "Fix the id, or list the file.",
});

pub static REGION_OVERFLOW: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/region-overflow",
    fires_when: "Offset plus length does not fit 64 bits.",
    protects: OWN_BYTES,
    usual_cause: WRONG_OFFSETS,
    mend: "Fix the offset.",
});

pub static REGION_BOUNDS: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/region-bounds",
    fires_when: "A region ends past its artifact's `byte_len`.",
    protects: OWN_BYTES,
    usual_cause: WRONG_OFFSETS,
    mend: "Fix the offset, or the artifact's size.",
});

pub static REGION_OVERLAP: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/region-overlap",
    fires_when: "Two regions of one artifact share a byte.",
    protects: OWN_BYTES,
    usual_cause: WRONG_OFFSETS,
    mend: "Fix the offsets. Tied weights are one node.",
})
.keeping_values();
