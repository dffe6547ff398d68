//! The header, the runtime, the scope and the seal.

use super::{
    HEADER, Judge,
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
        for (rule, field, version) in [
            (&SCHEMA_VERSION, "schema_version", manifest.schema_version),
            (
                &CAPABILITY_SCHEMA,
                "runtime.mlx_native_capability_schema_version",
                runtime.mlx_native_capability_schema_version,
            ),
        ] {
            if version != 1 {
                self.expect(rule, HEADER, field, 1, version);
            }
        }
        if &*manifest.logical_hash_encoding != FRAMED_F32 {
            self.expect(
                &HASH_ENCODING,
                HEADER,
                "logical_hash_encoding",
                FRAMED_F32,
                &manifest.logical_hash_encoding,
            );
        }
        for (rule, field, digest) in [
            (&IDENTITY_DIGEST, "source_manifest_sha256", &manifest.source_manifest_sha256),
            (
                &IDENTITY_DIGEST,
                "source_tensor_inventory_sha256",
                &manifest.source_tensor_inventory_sha256,
            ),
            (
                &IDENTITY_DIGEST,
                "tensor_partition_manifest_sha256",
                &manifest.tensor_partition_manifest_sha256,
            ),
            (&IDENTITY_DIGEST, "conversion_receipt_sha256", &manifest.conversion_receipt_sha256),
            (&RUNTIME_DIGEST, "runtime.routing_policy_sha256", &runtime.routing_policy_sha256),
            (&RUNTIME_DIGEST, "runtime.graph_configuration_sha256", &runtime.graph_configuration_sha256),
            (&RUNTIME_DIGEST, "runtime.capability_profile_sha256", &runtime.capability_profile_sha256),
            (&RUNTIME_DIGEST, "runtime.hardware_profile_sha256", &runtime.hardware_profile_sha256),
        ] {
            self.digest(rule, HEADER, field, digest);
        }
        self.hex(&RUNTIME_REVISION, HEADER, "runtime.hf2q_revision", &runtime.hf2q_revision, 40);
        self.filled(&RUNTIME_VERSION_EMPTY, HEADER, "runtime.mlx_native_version", &runtime.mlx_native_version);
        if let Some(overlay) = &runtime.dwq_overlay_sha256 {
            self.expect(&DWQ_OVERLAY, HEADER, "runtime.dwq_overlay_sha256", "null", overlay);
        }
        self.scope();
        for (rule, field, is_empty) in [
            (&SCOPE_NO_PATHS, "scope.included_paths", manifest.scope.included_paths.is_empty()),
            (&NO_ARTIFACTS, "artifacts", manifest.artifacts.is_empty()),
            (&NO_NODES, "nodes", manifest.nodes.is_empty()),
        ] {
            if is_empty {
                self.expect(rule, HEADER, field, "at least one entry", "[]");
            }
        }
    }

    fn scope(&mut self) {
        let scope = &self.manifest.scope;
        self.filled(&SCOPE_NAME_EMPTY, HEADER, "scope.model_family", &scope.model_family);
        self.filled(&SCOPE_NAME_EMPTY, HEADER, "scope.profile", &scope.profile);
        let included = |index: usize| format!("scope.included_paths[{index}]");
        for (index, path) in scope.included_paths.iter().enumerate() {
            self.filled(&SCOPE_PATH_EMPTY, HEADER, included(index), path);
            if scope.excluded_paths.contains_key(path) {
                self.refuse(
                    &SCOPE_PATH_CONFLICT,
                    HEADER,
                    included(index),
                    format_args!("the path `{path}` is both included and excluded"),
                );
            }
        }
        for index in repeats(scope.included_paths.iter().map(|path| &**path)) {
            self.refuse(
                &SCOPE_PATH_REPEATED,
                HEADER,
                included(index),
                format_args!("the path `{}` is included twice", scope.included_paths[index]),
            );
        }
        for (path, reason) in &scope.excluded_paths {
            if path.is_empty() {
                self.refuse(&SCOPE_PATH_EMPTY, HEADER, "scope.excluded_paths", "an excluded path is empty");
            }
            if reason.is_empty() {
                self.refuse(
                    &SCOPE_REASON_EMPTY,
                    HEADER,
                    "scope.excluded_paths",
                    format_args!("the excluded path `{path}` has no reason"),
                );
            }
        }
    }

    pub(super) fn seal(&mut self) {
        let claimed = &self.manifest.manifest_sha256;
        let seal = self.lineage.seal.to_string();
        if self.digest(&SEAL_FORMAT, HEADER, "manifest_sha256", claimed) && **claimed != seal {
            let help = "if the edit was meant, `lineage-tui seal FILE --write OUT` seals it again";
            self.expect(&SEAL_MISMATCH, HEADER, "manifest_sha256", seal, claimed)
                .finding
                .help = Some(help.into());
        }
    }
}
