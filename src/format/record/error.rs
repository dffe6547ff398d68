//! Why a record, or a part of it, cannot be read.

use super::{
    VERSION,
    rules::{RECORD_CUT, RECORD_DAMAGED, RECORD_UNREADABLE},
};
use crate::{finding::Finding, tensor::counted};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{record} is {damage}")]
pub struct RecordError {
    pub record: String,
    pub damage: Damage,
}

/// Each completes "the record is". `entries` counts the invocations that were read before it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Damage {
    #[error("not a record of a run; make one with `run --record`")]
    NotARecord,
    #[error("{0}")]
    Impostor(&'static str),
    #[error("a record of version {version}, from a later release; this one reads up to version {VERSION}")]
    LaterVersion { version: u32 },
    #[error("cut short after {}; what came before is whole", counted(*entries, "invocation"))]
    CutShort { entries: usize },
    #[error("damaged at byte {offset}, after {}", counted(*entries, "invocation"))]
    Frame { offset: usize, entries: usize },
    #[error("damaged: a frame is missing, doubled or out of its place")]
    Order,
    #[error("damaged: it goes on for {} after its end", counted(*bytes, "byte"))]
    Trailing { bytes: usize },
    #[error("damaged: some of its frames have been blanked")]
    Blanked,
    #[error("damaged: a model or a weight in it does not have its digest")]
    Kept,
    #[error("damaged: the contents of `{value}` do not have their digest")]
    Contents { value: String },
}

impl From<RecordError> for Finding {
    fn from(error: RecordError) -> Self {
        let message = error.to_string();
        let finding = match error.damage {
            Damage::NotARecord | Damage::Impostor(_) | Damage::LaterVersion { .. } => {
                Self::error(&RECORD_UNREADABLE, message)
            }
            Damage::CutShort { .. } => Self::warning(&RECORD_CUT, message),
            Damage::Frame { .. }
            | Damage::Order
            | Damage::Trailing { .. }
            | Damage::Blanked
            | Damage::Kept
            | Damage::Contents { .. } => Self::error(&RECORD_DAMAGED, message),
        };
        finding.about(error.record)
    }
}
