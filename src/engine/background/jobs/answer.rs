//! How background work ends.

use std::sync::Arc;

use super::Loaded;
use crate::{
    engine::{
        census::CensusReport,
        context::Cancelled,
        debugger::{ForkComparison, ForkError, ForkView, Stop},
        diagnose::{Diagnosed, DiagnosisError},
        pipeline::PathError,
        probe::{FoldVerification, Probe, ProbeError},
        repair::{QuestionError, Repair},
        runtime::llama::LlamaError,
        weights::{Measured, ReplayError, Verification, Weight, WeightCheck},
    },
    finding::Finding,
    format::{
        files::WriteError,
        onnx::{Model, ValuesError},
    },
    graph::lineage::Vertex,
    tensor::{Distance, Tensor},
};

pub enum Answer {
    Diagnosed(Diagnosed),
    /// A diagnosis that has watched the run, as far as that went.
    Surveyed {
        diagnosed: Diagnosed,
        stop: Stop,
    },
    Verified(Verification),
    /// Its statistics are ready.
    Tensor {
        name: String,
        tensor: Tensor,
    },
    EdgeError {
        edge: Vertex,
        distance: Distance,
    },
    Weights {
        component: String,
        model: Arc<Model>,
        weights: Vec<Weight>,
    },
    FileChecked(WeightCheck),
    EntryMeasured {
        index: usize,
        measured: Option<Measured>,
    },
    Census(Vec<(usize, CensusReport)>),
    FoldsVerified(FoldVerification),
    Probed(Box<Probe>),
    Watched(Vec<Result<Option<Tensor>, Finding>>),
    /// It is not new if only one layer was kept or released.
    Repaired {
        repair: Arc<Repair>,
        is_new: bool,
    },
    Written {
        summary: String,
        warning: Option<Finding>,
    },
    Reloaded(Box<Loaded>),
    Forked(ForkView),
    Switched(ForkView),
    Compared(Box<ForkComparison>),
    Recorded {
        summary: String,
        stop: Stop,
    },
    /// The search for the first NaN has reached the run's end.
    AllFinite {
        invocations: usize,
        is_original: bool,
    },
}

impl Answer {
    pub(super) fn written(summary: String) -> Self {
        Self::Written { summary, warning: None }
    }

    pub(super) fn tensor(name: &str, tensor: Tensor) -> Self {
        tensor.summarize();
        Self::Tensor { name: name.into(), tensor }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error(transparent)]
    Diagnosis(#[from] DiagnosisError),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    #[error(transparent)]
    Refused(#[from] Finding),
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    Values(#[from] ValuesError),
    #[error(transparent)]
    Replay(#[from] ReplayError),
    #[error(transparent)]
    Fork(#[from] ForkError),

    #[error(transparent)]
    Panicked(Finding),
    /// The work goes over the whole run, and that does not reach its end.
    #[error(transparent)]
    RunFailed(Finding),
    #[error("this invocation does not compute that value, or it is of a type that we do not read")]
    NotComputed,
    #[error("this record was made with --no-tensors")]
    NotRecorded,
    #[error("this tensor cannot be decoded")]
    Undecodable,
    #[error("the file's name must end in .npy or .png")]
    UnknownExtension,
    #[error("{0} is not shaped like a picture; view a plane of it first")]
    NotAPicture(Tensor),
}

impl JobError {
    /// The faults of the files or the inputs that stopped the work, if that is what stopped it.
    pub fn refusal(&self) -> Option<Vec<Finding>> {
        match self {
            Self::Refused(finding) => Some(vec![finding.clone()]),
            Self::Diagnosis(DiagnosisError::Refused(findings)) => Some(findings.clone()),
            _ => None,
        }
    }
}

impl From<QuestionError> for JobError {
    fn from(error: QuestionError) -> Self {
        Self::Diagnosis(
            error
                .into_findings()
                .map_or_else(DiagnosisError::usage, DiagnosisError::Refused),
        )
    }
}

impl From<LlamaError> for JobError {
    fn from(error: LlamaError) -> Self {
        match error {
            LlamaError::Cancelled(cancelled) => cancelled.into(),
            error => Self::Refused(error.into()),
        }
    }
}

impl From<ProbeError> for JobError {
    fn from(error: ProbeError) -> Self {
        Self::Refused(error.into())
    }
}
