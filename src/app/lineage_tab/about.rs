//! Facts about the manifest as a whole.

use crate::{
    app::{Row, Tone},
    finding::listed,
    format::manifest::Manifest,
    graph::lineage::Lineage,
    tensor::{byte_size, counted},
};

const MAX_SECTION_ROWS: usize = 2000;

pub fn totals(lineage: &Lineage) -> Vec<Row> {
    let mut rows = vec![Row::heading("Totals of the whole manifest")];
    for ((stage, codec), (count, bytes)) in lineage.totals() {
        let size = byte_size(bytes.try_into().unwrap_or(u64::MAX));
        let row = Row::of(format!("{stage:<10}"), Tone::Dim).then(codec, Tone::Plain);
        rows.push(row.right(format!("{:>12}{size:>11}", counted(count, "node")), Tone::Plain));
    }
    rows
}

pub fn manifest_info(lineage: &Lineage) -> Vec<Row> {
    let Manifest { scope, runtime, artifacts, .. } = lineage.manifest();
    let mut rows = vec![
        Row::blank(),
        Row::fact("manifest", &lineage.document.source().name),
        Row::fact("true seal", lineage.seal.to_string()),
        Row::fact("model", format!("{}, profile {}", scope.model_family, scope.profile)),
        Row::fact(
            "runtime",
            format!("hf2q {}, mlx-native {}", runtime.hf2q_revision, runtime.mlx_native_version),
        ),
        Row::fact("included", listed(&scope.included_paths)),
    ];
    for (path, reason) in scope.excluded_paths.iter().take(MAX_SECTION_ROWS) {
        rows.push(Row::fact("excluded", format!("{path}: {reason}")));
    }
    for artifact in artifacts.iter().take(MAX_SECTION_ROWS) {
        let size = byte_size(artifact.byte_len);
        rows.push(Row::fact("artifact", format!("{}, {}, {size}", artifact.artifact_id, artifact.role)));
    }
    rows
}
