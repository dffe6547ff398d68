//! Why a record, or one of its calls, cannot be replayed.

use crate::{
    engine::{
        pipeline::rules::{RECORD_LOAD, RECORD_MODEL, RECORD_REPLAY},
        run::{RunError, rules::RUN_INPUT},
    },
    finding::{Finding, listed},
    format::{
        onnx::ModelError,
        record::{MissingWeight, StaleGraph},
    },
};

/// Each `record` is the record's name.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("the record has no graph `{name}`; it has {}", listed(known))]
    UnknownGraph { name: String, known: Vec<String> },
    #[error("{path} cannot be read: {why}")]
    UnreadableModel { path: String, why: ModelError },
    #[error("the models are chosen as the record is opened; open it again with --model")]
    OtherModels,
    #[error("a record has its own inputs; to change one, go to its call and use :fork")]
    InputsGiven,
    #[error("`{component}` cannot be replayed: {why}")]
    Stale { component: String, why: StaleGraph },
    #[error("`{component}` cannot be replayed: {why}")]
    Weights { component: String, why: MissingWeight },
    #[error("`{component}` failed to load in the program: {why}")]
    Load {
        component: String,
        why: String,
        site: String,
    },
    #[error("{record} cannot be replayed: it holds the calls of a PyTorch module")]
    OfModule { record: String },
    #[error("{record} cannot be replayed: it was made with --no-tensors")]
    NoTensors { record: String },
    #[error("{record} cannot be replayed: its kinds of call are past the limit of {limit} ports")]
    TooManyPorts { record: String, limit: usize },
    #[error("the record has no more calls")]
    NoMoreCalls { record: String },
    #[error("{call} cannot be replayed: the recorder could not read its input `{port}`, {type_text}")]
    UnseenInput {
        record: String,
        call: String,
        port: String,
        type_text: String,
    },
}

impl From<ReplayError> for Finding {
    fn from(error: ReplayError) -> Self {
        use ReplayError::*;

        let message = error.to_string();
        let under = |rule| Self::error(rule, message);
        match error {
            UnknownGraph { .. } | UnreadableModel { .. } | OtherModels => under(&RUN_INPUT).about("--model"),
            InputsGiven => under(&RUN_INPUT).about("--input"),
            Stale { component, .. } => {
                let help =
                    format!("put the model beside the record, or name it or another with --model {component}=FILE");
                under(&RECORD_MODEL).about(component).help(help)
            }
            Weights { component, .. } => under(&RECORD_REPLAY).about(component),
            Load { component, site, .. } => under(&RECORD_LOAD)
                .about(component)
                .help(format!("the session was made at {site}")),
            OfModule { record }
            | NoTensors { record }
            | TooManyPorts { record, .. }
            | NoMoreCalls { record }
            | UnseenInput { record, .. } => under(&RECORD_REPLAY).about(record),
        }
    }
}

impl From<ReplayError> for RunError {
    fn from(error: ReplayError) -> Self {
        Finding::from(error).into()
    }
}
