//! The header, the runtime, the scope and the seal.

use super::{
    Judge,
    catalogue::header::{
        CAPABILITY_SCHEMA, DWQ_OVERLAY, HASH_ENCODING, IDENTITY_DIGEST, NO_ARTIFACTS, NO_NODES, RUNTIME_DIGEST,
        RUNTIME_REVISION, RUNTIME_VERSION_EMPTY, SCHEMA_VERSION, SCOPE_NAME_EMPTY, SCOPE_NO_PATHS, SCOPE_PATH_CONFLICT,
        SCOPE_PATH_EMPTY, SCOPE_PATH_REPEATED, SCOPE_REASON_EMPTY, SEAL_FORMAT, SEAL_MISMATCH,
    },
    repeats,
};

const FRAMED_F32: &str = "hf2q-framed-f32-le-v1";

impl Judge<'_> {
    pub(super) fn header(&mut self) {
        let manifest = self.manifest;
        let runtime = &self.manifest.runtime;
        let capability_schema = runtime.mlx_native_capability_schema_version;
        self.equal(&SCHEMA_VERSION, "schema_version", 1, manifest.schema_version);
        self.equal(&CAPABILITY_SCHEMA, "runtime.mlx_native_capability_schema_version", 1, capability_schema);
        self.equal(&HASH_ENCODING, "logical_hash_encoding", FRAMED_F32, &manifest.logical_hash_encoding);
        for (field, digest) in [
            ("source_manifest_sha256", &manifest.source_manifest_sha256),
            ("source_tensor_inventory_sha256", &manifest.source_tensor_inventory_sha256),
            ("tensor_partition_manifest_sha256", &manifest.tensor_partition_manifest_sha256),
            ("conversion_receipt_sha256", &manifest.conversion_receipt_sha256),
        ] {
            self.digest(&IDENTITY_DIGEST, field, digest);
        }
        for (field, digest) in [
            ("runtime.routing_policy_sha256", &runtime.routing_policy_sha256),
            ("runtime.graph_configuration_sha256", &runtime.graph_configuration_sha256),
            ("runtime.capability_profile_sha256", &runtime.capability_profile_sha256),
            ("runtime.hardware_profile_sha256", &runtime.hardware_profile_sha256),
        ] {
            self.digest(&RUNTIME_DIGEST, field, digest);
        }
        self.hex(&RUNTIME_REVISION, "runtime.hf2q_revision", &runtime.hf2q_revision, 40);
        self.filled(&RUNTIME_VERSION_EMPTY, "runtime.mlx_native_version", &runtime.mlx_native_version);
        if let Some(overlay) = &runtime.dwq_overlay_sha256 {
            self.expect(&DWQ_OVERLAY, "runtime.dwq_overlay_sha256", "null", overlay);
        }
        self.scope();
        self.has_entries(&SCOPE_NO_PATHS, "scope.included_paths", &manifest.scope.included_paths);
        self.has_entries(&NO_ARTIFACTS, "artifacts", &manifest.artifacts);
        self.has_entries(&NO_NODES, "nodes", &manifest.nodes);
    }

    fn scope(&mut self) {
        let scope = &self.manifest.scope;
        self.filled(&SCOPE_NAME_EMPTY, "scope.model_family", &scope.model_family);
        self.filled(&SCOPE_NAME_EMPTY, "scope.profile", &scope.profile);
        let included = |index: usize| format!("scope.included_paths[{index}]");
        for (index, path) in scope.included_paths.iter().enumerate() {
            self.filled(&SCOPE_PATH_EMPTY, included(index), path);
            if scope.excluded_paths.contains_key(path) {
                let what = format!("the path `{path}` is both included and excluded");
                self.refuse(&SCOPE_PATH_CONFLICT, included(index), what);
            }
        }
        for index in repeats(scope.included_paths.iter().map(|path| &**path)) {
            let what = format!("the path `{}` is included twice", scope.included_paths[index]);
            self.refuse(&SCOPE_PATH_REPEATED, included(index), what);
        }
        for (path, reason) in &scope.excluded_paths {
            if path.is_empty() {
                self.refuse(&SCOPE_PATH_EMPTY, "scope.excluded_paths", "an excluded path is empty");
            }
            if reason.is_empty() {
                let what = format!("the excluded path `{path}` has no reason");
                self.refuse(&SCOPE_REASON_EMPTY, "scope.excluded_paths", what);
            }
        }
    }

    pub(super) fn seal(&mut self) {
        let claimed = &self.manifest.manifest_sha256;
        let seal = self.lineage.seal.to_string();
        if self.digest(&SEAL_FORMAT, "manifest_sha256", claimed) && **claimed != seal {
            let help = "if the edit was meant, `lineage-tui seal FILE --write OUT` seals it again";
            self.expect(&SEAL_MISMATCH, "manifest_sha256", seal, claimed).finding.help = Some(help.into());
        }
    }
}
