//! The rules of a manifest: its header, runtime, scope and seal.

use crate::{
    finding::Rule,
    graph::lineage::rules::{Effect, ManifestRule},
};

pub static RULES: &[&Rule] = &[
    &SCHEMA_VERSION.rule,
    &CAPABILITY_SCHEMA.rule,
    &HASH_ENCODING.rule,
    &IDENTITY_DIGEST.rule,
    &RUNTIME_DIGEST.rule,
    &RUNTIME_REVISION.rule,
    &RUNTIME_VERSION_EMPTY.rule,
    &DWQ_OVERLAY.rule,
    &SCOPE_NAME_EMPTY.rule,
    &SCOPE_NO_PATHS.rule,
    &SCOPE_PATH_EMPTY.rule,
    &SCOPE_REASON_EMPTY.rule,
    &SCOPE_PATH_REPEATED.rule,
    &SCOPE_PATH_CONFLICT.rule,
    &NO_ARTIFACTS.rule,
    &NO_NODES.rule,
    &SEAL_FORMAT.rule,
    &SEAL_MISMATCH.rule,
    &NO_SUCH_ITEM,
];

const ONE_TOOLCHAIN: &str = "The header ties the manifest to one converter, runtime and way of hashing.";
const PLACEHOLDER_OR_VERSION: &str =
    "A placeholder that was never filled in, or a manifest from another version of hf2q.";
const CLEAR_SCOPE: &str = "The scope says, without doubt, which parts of the model the manifest vouches for.";
const EDITED_PATHS: &str = "Lists of paths that were joined or edited by hand.";
const NOT_VACUOUS: &str = "A manifest with no files or no tensors would vouch for nothing.";
const WRITER_STOPPED: &str = "The writer stopped before it had recorded anything.";
const UNCHANGED: &str = "The seal shows that nothing has changed since the manifest was written. Anyone can recompute \
    it, so it does not show who wrote it.";

pub static SCHEMA_VERSION: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/schema-version",
    fires_when: "`schema_version` is not 1.",
    protects: ONE_TOOLCHAIN,
    usual_cause: PLACEHOLDER_OR_VERSION,
    mend: "Write the manifest in schema 1.",
});

pub static CAPABILITY_SCHEMA: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/capability-schema",
    fires_when: "`mlx_native_capability_schema_version` is not 1.",
    protects: ONE_TOOLCHAIN,
    usual_cause: PLACEHOLDER_OR_VERSION,
    mend: "Record the evidence with a runtime that speaks version 1.",
});

pub static HASH_ENCODING: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/hash-encoding",
    fires_when: "`logical_hash_encoding` is not `hf2q-framed-f32-le-v1`.",
    protects: ONE_TOOLCHAIN,
    usual_cause: PLACEHOLDER_OR_VERSION,
    mend: "Compute the logical hashes that way (`lineage-tui digest` does), and say so here.",
});

pub static IDENTITY_DIGEST: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/identity-digest",
    fires_when: "One of the four digests at the top is malformed.",
    protects: ONE_TOOLCHAIN,
    usual_cause: PLACEHOLDER_OR_VERSION,
    mend: "Give 64 lower-case hex digits.",
});

pub static RUNTIME_DIGEST: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/runtime-digest",
    fires_when: "A digest in `runtime` is malformed.",
    protects: ONE_TOOLCHAIN,
    usual_cause: PLACEHOLDER_OR_VERSION,
    mend: "Give 64 lower-case hex digits.",
});

pub static RUNTIME_REVISION: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/runtime-revision",
    fires_when: "`hf2q_revision` is malformed.",
    protects: ONE_TOOLCHAIN,
    usual_cause: "A short commit id, or a tag.",
    mend: "Give the whole commit id, 40 lower-case hex digits.",
});

pub static RUNTIME_VERSION_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/runtime-version-empty",
    fires_when: "`mlx_native_version` is empty.",
    protects: ONE_TOOLCHAIN,
    usual_cause: PLACEHOLDER_OR_VERSION,
    mend: "Give the runtime's version.",
});

pub static DWQ_OVERLAY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/dwq-overlay",
    fires_when: "`dwq_overlay_sha256` is not null.",
    protects: ONE_TOOLCHAIN,
    usual_cause: "A model with a DWQ overlay.",
    mend: "Set it to null: schema 1 cannot describe an overlay.",
});

pub static SCOPE_NAME_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/scope-name-empty",
    fires_when: "`model_family` or `profile` is empty.",
    protects: CLEAR_SCOPE,
    usual_cause: EDITED_PATHS,
    mend: "Name it.",
});

pub static SCOPE_NO_PATHS: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/scope-no-paths",
    fires_when: "`included_paths` has no entry.",
    protects: CLEAR_SCOPE,
    usual_cause: EDITED_PATHS,
    mend: "List what the manifest covers.",
});

pub static SCOPE_PATH_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/scope-path-empty",
    fires_when: "An included or excluded path is empty.",
    protects: CLEAR_SCOPE,
    usual_cause: EDITED_PATHS,
    mend: "Name the path, or remove the entry.",
});

pub static SCOPE_REASON_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/scope-reason-empty",
    fires_when: "An excluded path has no reason.",
    protects: CLEAR_SCOPE,
    usual_cause: EDITED_PATHS,
    mend: "Say why it is left out.",
});

pub static SCOPE_PATH_REPEATED: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/scope-path-repeated",
    fires_when: "A path is included twice.",
    protects: CLEAR_SCOPE,
    usual_cause: EDITED_PATHS,
    mend: "Remove one.",
});

pub static SCOPE_PATH_CONFLICT: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/scope-path-conflict",
    fires_when: "A path is both included and excluded.",
    protects: CLEAR_SCOPE,
    usual_cause: EDITED_PATHS,
    mend: "Remove it from one of the two.",
});

pub static NO_ARTIFACTS: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/no-artifacts",
    fires_when: "`artifacts` is empty.",
    protects: NOT_VACUOUS,
    usual_cause: WRITER_STOPPED,
    mend: "List the files that hold the source and stored tensors.",
});

pub static NO_NODES: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/no-nodes",
    fires_when: "`nodes` is empty.",
    protects: NOT_VACUOUS,
    usual_cause: WRITER_STOPPED,
    mend: "List the tensors.",
});

pub static SEAL_FORMAT: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/seal-format",
    fires_when: "`manifest_sha256` is malformed.",
    protects: UNCHANGED,
    usual_cause: "The manifest was never sealed.",
    mend: "Run `lineage-tui seal FILE --write OUT`.",
})
.leaves(Effect::BrokenSeal);

pub static SEAL_MISMATCH: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/seal-mismatch",
    fires_when: "`manifest_sha256` is not the digest of the manifest.",
    protects: UNCHANGED,
    usual_cause: "The manifest was edited after it was sealed.",
    mend: "If the edit was meant, run `lineage-tui seal FILE --write OUT`; if not, fetch the file again.",
})
.leaves(Effect::BrokenSeal);

pub static NO_SUCH_ITEM: Rule = Rule {
    id: "manifest/no-such-item",
    fires_when: "`slice` or `digest --stored` names a source or stored node that is not there, or the stored bytes \
        add up past 2^64.",
    protects: "Digests are given only of what the manifest really has.",
    usual_cause: "A typo in a name on the command line.",
    mend: "Give a source's `semantic_name` to `slice`, and a stored node's `node_id` to `--stored`.",
};
