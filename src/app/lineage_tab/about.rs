//! Facts about the manifest as a whole.

use crate::{app::Row, finding::listed, graph::lineage::Lineage, tensor::byte_size};

const MAX_SECTION_ROWS: usize = 2000;

pub fn manifest_info(lineage: &Lineage) -> Vec<Row> {
    let (manifest, scope) = (lineage.manifest(), &lineage.manifest().scope);
    let mut rows = vec![
        Row::blank(),
        Row::fact("manifest", &lineage.document.source().name),
        Row::fact("true seal", lineage.seal.to_string()),
        Row::fact("model", format!("{}, profile {}", scope.model_family, scope.profile)),
        Row::fact(
            "runtime",
            format!(
                "hf2q {}, mlx-native {}",
                manifest.runtime.hf2q_revision, manifest.runtime.mlx_native_version
            ),
        ),
        Row::fact("included", listed(&scope.included_paths)),
    ];
    rows.extend(
        scope
            .excluded_paths
            .iter()
            .take(MAX_SECTION_ROWS)
            .map(|(path, reason)| Row::fact("excluded", format!("{path}: {reason}"))),
    );
    let artifacts = manifest.artifacts.iter().take(MAX_SECTION_ROWS);
    rows.extend(artifacts.map(|artifact| {
        Row::fact(
            "artifact",
            format!("{}, {}, {}", artifact.artifact_id, artifact.role, byte_size(artifact.byte_len)),
        )
    }));
    rows
}
