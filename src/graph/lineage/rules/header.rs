//! The header, the runtime, the scope and the seal.

use super::{HEADER, Judge, repeats};

const HASH_ENCODING: &str = "hf2q-framed-f32-le-v1";

impl Judge<'_> {
    pub(super) fn header(&mut self) {
        let (manifest, runtime) = (self.manifest, &self.manifest.runtime);
        for (id, field, version) in [
            ("schema-version", "schema_version", manifest.schema_version),
            (
                "capability-schema",
                "runtime.mlx_native_capability_schema_version",
                runtime.mlx_native_capability_schema_version,
            ),
        ] {
            if version != 1 {
                self.expect(id, HEADER, field, 1, version);
            }
        }
        if &*manifest.logical_hash_encoding != HASH_ENCODING {
            self.expect(
                "hash-encoding",
                HEADER,
                "logical_hash_encoding",
                HASH_ENCODING,
                &manifest.logical_hash_encoding,
            );
        }
        for (id, field, digest) in [
            ("identity-digest", "source_manifest_sha256", &manifest.source_manifest_sha256),
            (
                "identity-digest",
                "source_tensor_inventory_sha256",
                &manifest.source_tensor_inventory_sha256,
            ),
            (
                "identity-digest",
                "tensor_partition_manifest_sha256",
                &manifest.tensor_partition_manifest_sha256,
            ),
            ("identity-digest", "conversion_receipt_sha256", &manifest.conversion_receipt_sha256),
            ("runtime-digest", "runtime.routing_policy_sha256", &runtime.routing_policy_sha256),
            (
                "runtime-digest",
                "runtime.graph_configuration_sha256",
                &runtime.graph_configuration_sha256,
            ),
            ("runtime-digest", "runtime.capability_profile_sha256", &runtime.capability_profile_sha256),
            ("runtime-digest", "runtime.hardware_profile_sha256", &runtime.hardware_profile_sha256),
        ] {
            self.digest(id, HEADER, field, digest);
        }
        self.hex("runtime-revision", HEADER, "runtime.hf2q_revision", &runtime.hf2q_revision, 40);
        self.filled("runtime-version-empty", HEADER, "runtime.mlx_native_version", &runtime.mlx_native_version);
        if let Some(overlay) = &runtime.dwq_overlay_sha256 {
            self.expect("dwq-overlay", HEADER, "runtime.dwq_overlay_sha256", "null", overlay);
        }
        self.scope();
        for (id, field, is_empty) in [
            ("scope-no-paths", "scope.included_paths", manifest.scope.included_paths.is_empty()),
            ("no-artifacts", "artifacts", manifest.artifacts.is_empty()),
            ("no-nodes", "nodes", manifest.nodes.is_empty()),
        ] {
            if is_empty {
                self.expect(id, HEADER, field, "at least one entry", "[]");
            }
        }
    }

    fn scope(&mut self) {
        let scope = &self.manifest.scope;
        self.filled("scope-name-empty", HEADER, "scope.model_family", &scope.model_family);
        self.filled("scope-name-empty", HEADER, "scope.profile", &scope.profile);
        let included = |index: usize| format!("scope.included_paths[{index}]");
        for (index, path) in scope.included_paths.iter().enumerate() {
            self.filled("scope-path-empty", HEADER, included(index), path);
            if scope.excluded_paths.contains_key(path) {
                self.refuse(
                    "scope-path-conflict",
                    HEADER,
                    included(index),
                    format_args!("the path `{path}` is both included and excluded"),
                );
            }
        }
        for index in repeats(scope.included_paths.iter().map(|path| &**path)) {
            self.refuse(
                "scope-path-repeated",
                HEADER,
                included(index),
                format_args!("the path `{}` is included twice", scope.included_paths[index]),
            );
        }
        for (path, reason) in &scope.excluded_paths {
            if path.is_empty() {
                self.refuse("scope-path-empty", HEADER, "scope.excluded_paths", "an excluded path is empty");
            }
            if reason.is_empty() {
                self.refuse(
                    "scope-reason-empty",
                    HEADER,
                    "scope.excluded_paths",
                    format_args!("the excluded path `{path}` has no reason"),
                );
            }
        }
    }

    pub(super) fn seal(&mut self) {
        let (claimed, seal) = (&self.manifest.manifest_sha256, self.lineage.seal.to_string());
        if self.digest("seal-format", HEADER, "manifest_sha256", claimed) && **claimed != seal {
            let help = "if the edit was meant, `lineage-tui seal FILE --write OUT` seals it again";
            self.expect("seal-mismatch", HEADER, "manifest_sha256", seal, claimed)
                .finding
                .help = Some(help.into());
        }
    }
}
