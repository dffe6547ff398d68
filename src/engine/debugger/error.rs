//! Why a fork cannot be made, entered or compared.

use std::sync::Arc;

use crate::{
    engine::{context::Cancelled, pipeline::RequestError, probe::ProbeError, run::RunError},
    finding::listed,
};

#[derive(Debug, thiserror::Error)]
pub enum ForkError {
    #[error("there is a fork `{0}` already")]
    NameTaken(String),
    #[error("there are {limit} forks already")]
    TooMany { limit: usize },
    #[error("there is no fork `{name}`; there are {}", listed(known))]
    Unknown { name: String, known: Vec<String> },
    #[error("no later step reads `{0}`")]
    NotReadAgain(String),
    #[error("`{0}` is inside a subgraph or a function; replace a value of the main graph")]
    InsideBody(Arc<str>),
    #[error("{node} has several outputs; replace a value that follows it")]
    SeveralOutputs { node: String },
    #[error("`{0}` is of a type that we do not read")]
    UnreadableType(Arc<str>),
    #[error(transparent)]
    Probe(#[from] ProbeError),
    #[error(transparent)]
    Replacement(#[from] RequestError),
    /// The pipeline refuses the changed request.
    #[error(transparent)]
    Refused(#[from] RunError),
    #[error("there is no other fork to compare with")]
    NoOtherFork,
    #[error("the fork {fork} fails: {error}")]
    Failed { fork: String, error: RunError },
    #[error("comparing was cancelled")]
    Cancelled(#[from] Cancelled),
}
