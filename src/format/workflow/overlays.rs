//! The section `adapters`: low-rank overlays (LoRA), and the inputs that choose among them for each row.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Overlays {
    pub target_manifest: Targets,
    pub selection: Selection,
    pub artifacts: BTreeMap<String, Artifact>,
}

#[derive(Deserialize)]
pub struct Targets {
    pub targets: Vec<Target>,
}

/// A weight that overlays may be laid on.
#[derive(Deserialize)]
pub struct Target {
    pub id: String,
    pub component: String,
    pub initializer: String,
    pub input_features: usize,
    pub output_features: usize,
}

/// Each is the name of an input.
#[derive(Deserialize)]
pub struct Selection {
    /// For each row, the `index` of each overlay, and then −1.
    pub segments: String,
    pub adapter_counts: String,
    pub scales: String,
    pub active: Option<String>,
}

#[derive(Deserialize)]
pub struct Artifact {
    pub index: i64,
    pub rank: usize,
    pub alpha: f64,
    /// The same factors in one or more formats.
    pub weights: Vec<WeightFile>,
    pub bindings: Vec<Binding>,
}

#[derive(Deserialize)]
pub struct WeightFile {
    pub location: String,
    pub format: String,
    pub scale_encoding: ScaleEncoding,
    pub sha256: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScaleEncoding {
    AlphaOverRank,
    /// The factors hold the scale already.
    Baked,
}

#[derive(Deserialize)]
pub struct Binding {
    pub target: String,
    pub weight_key: String,
    pub rank: Option<usize>,
    pub alpha: Option<f64>,
}

/// A file of the format `json`.
#[derive(Deserialize)]
pub struct FactorFile {
    pub targets: BTreeMap<String, Factors>,
}

/// Row-major: `a` is rank × inputs, and `b` is outputs × rank.
#[derive(Deserialize)]
pub struct Factors {
    pub a: Vec<f32>,
    pub b: Vec<f32>,
}
