//! What a trace has found out about one stored weight, in the same terms for either kind of model.

use std::cmp::Ordering;

use serde::Serialize;

use super::{Grade, grade::worst_first};

#[derive(Serialize)]
pub struct Traced {
    pub name: String,
    /// The graph that holds it, in an ONNX export.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(rename = "type")]
    pub type_name: String,
    /// The names of the checkpoint's tensors.
    pub source: Vec<String>,
    pub transform: String,
    #[serde(rename = "verdict")]
    pub grade: Grade,
    /// Why it differs, has no source or is unchecked. One that a cancelled trace did not reach has none.
    pub reason: Option<String>,
    pub relative_error: Option<f64>,
    pub damage: Option<Damage>,
    /// In decibels.
    #[serde(skip)]
    pub signal_to_noise: Option<f64>,
}

/// Where the first bad block of a GGUF's tensor lies.
#[derive(Serialize)]
pub struct Damage {
    pub row: u64,
    pub offset: u64,
    pub file: String,
}

impl Traced {
    pub fn worst_first(&self, other: &Self) -> Ordering {
        worst_first((self.grade, self.relative_error), (other.grade, other.relative_error))
    }

    /// Whether it was judged, and is anything but identical.
    pub fn is_notable(&self) -> bool {
        self.grade == Grade::Consistent || self.reason.is_some()
    }

    pub fn line(&self, width: usize) -> String {
        let note = match self.signal_to_noise {
            Some(decibels) => format!("{decibels:5.1} dB"),
            None => self.reason.clone().unwrap_or_default(),
        };
        format!("  {:width$}  {:7}  {:10}  {note}", self.name, self.type_name, self.grade.name())
    }
}
