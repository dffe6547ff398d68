//! Why a repair cannot be made or written. One that misses its target is no error: it has findings.

use std::{collections::BTreeSet, io, path::PathBuf};

use super::rules::{REPAIR_INPUTS, REPAIR_MADE_UP, REPAIR_REFERENCE, REPAIR_TARGET};
use crate::engine::pipeline::SamplesError;
use crate::{
    engine::{
        context::Cancelled,
        debugger::Unfinished,
        pipeline::{OpenError, PathError, what_would_run},
        probe::ProbeError,
        run::{RunError, rules::RUN_INPUT},
        runtime::{
            onnx::{OrtError, RuntimeError},
            rules::RUN_KERNEL,
        },
    },
    finding::{Finding, listed},
    format::{
        files::{WriteError, rules::FILE_UNWRITABLE},
        onnx::ValuesError,
    },
    graph::operators::GraphError,
};

/// Why a [`Question`](super::Question) about paths got no repair.
#[derive(Debug, thiserror::Error)]
pub enum QuestionError {
    #[error(transparent)]
    Open(OpenError),
    #[error("{} neither runs nor is a record: {}", .0.display(), what_would_run(.0))]
    NotRunnable(PathBuf),
    #[error("--prompts is for text models")]
    StrayPrompts,
    #[error("--max-time and --precisions are for --to smallest and --reference")]
    NotForFloat16,
    #[error(transparent)]
    Repair(#[from] RepairError),
}

#[derive(Debug, thiserror::Error)]
pub enum RepairError {
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    Probe(#[from] ProbeError),
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error(transparent)]
    Values(#[from] ValuesError),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    Samples(#[from] SamplesError),
    #[error("the reference is not the model that was quantised: {0}")]
    WrongReference(#[from] WrongReference),
    #[error("nothing in {} is quantised", path.display())]
    NothingQuantised { path: PathBuf },
    #[error("no layer can be restored from the reference: {why}")]
    NothingRestorable { why: String },
    #[error("a repair needs real inputs, and {what}")]
    MadeUpInputs { what: String },
    #[error("the samples show nothing: every input is empty or all zeros, or every output is empty")]
    BlankSamples,
    #[error("the input `{}` of {} is not finite: it has {}", .0.name, .0.call, .0.counts)]
    NonfiniteInput(Nonfinite),
    #[error("the output `{}` of {} is not finite, even in full precision: it has {}", .0.name, .0.call, .0.counts)]
    NonfiniteOutput(Nonfinite),
    #[error("{call} gives no output, so no error can be measured")]
    NoOutput { call: String },
    #[error("the run invokes no ONNX graph that could be changed")]
    NoGraphInvoked,
    #[error("{} is quantised already", path.display())]
    AlreadyQuantised { path: PathBuf },
    #[error("{} has no weight that we can make smaller", path.display())]
    NoWeights { path: PathBuf },
    #[error("--max-kl and --min-agreement are about the logits of two classes or more, and none is among {outputs}")]
    NoLogits { outputs: String },
    #[error("the changed copy of {call} fails: {}", error.reason())]
    CopyFails { call: String, error: OrtError },
    #[error("{} was not written, since the target is not reached", path.display())]
    TargetNotReached { path: PathBuf },
    #[error("cannot write {}: the graph of `{component}` lies outside {}", path.display(), folder.display())]
    GraphOutsideFolder {
        path: PathBuf,
        component: String,
        folder: PathBuf,
    },
}

/// A port of an invocation that holds NaN or an infinity.
#[derive(Debug)]
pub struct Nonfinite {
    pub name: String,
    pub call: String,
    /// How many of each, in words.
    pub counts: String,
}

/// What shows that the reference is not the model that was quantised.
#[derive(Debug, thiserror::Error)]
pub enum WrongReference {
    #[error("it has no ONNX graph")]
    NoGraph,
    #[error(
        "among its {role} it has {} in place of {}",
        only_in(reference, quantised),
        only_in(quantised, reference)
    )]
    Ports {
        /// `inputs` or `outputs`.
        role: &'static str,
        reference: BTreeSet<String>,
        quantised: BTreeSet<String>,
    },
    #[error("both have the weight `{name}`, with different values")]
    FloatWeight { name: String },
    #[error("the quantised weights are not roundings of its {}", listed(names))]
    QuantisedWeights { names: Vec<String> },
    #[error("the nodes that are not quantised compute something else: with them alone, an output is {snr:.1} dB")]
    Rest { snr: f64 },
}

fn only_in(ports: &BTreeSet<String>, others: &BTreeSet<String>) -> String {
    if ports.is_subset(others) {
        "nothing".into()
    } else {
        listed(ports.difference(others))
    }
}

pub(super) fn in_temp_dir(cause: io::Error) -> WriteError {
    WriteError::new(&std::env::temp_dir(), cause)
}

impl QuestionError {
    /// The findings that refuse the model or its inputs. A question that was asked wrongly has none, and comes back.
    pub fn into_findings(self) -> Result<Vec<Finding>, Self> {
        match self {
            Self::Open(OpenError::Refused(findings)) => Ok(findings),
            Self::Repair(error) => Ok(vec![error.into()]),
            wrong_usage => Err(wrong_usage),
        }
    }
}

impl From<OpenError> for QuestionError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Path(PathError::NotRunnable(path)) => Self::NotRunnable(path),
            other => Self::Open(other),
        }
    }
}

impl From<Unfinished> for RepairError {
    fn from(unfinished: Unfinished) -> Self {
        match unfinished {
            Unfinished::Failed(error) => error.into(),
            Unfinished::Cancelled(cancelled) => cancelled.into(),
        }
    }
}

impl From<RepairError> for Finding {
    fn from(error: RepairError) -> Self {
        use RepairError as E;
        let message = error.to_string();
        match error {
            E::Cancelled(error) => error.into(),
            E::Run(error) => error.into(),
            E::Runtime(error) => error.into(),
            E::Probe(error) => error.into(),
            E::Graph(error) => error.into(),
            E::Values(error) => error.into(),
            E::Write(error) => error.into(),
            E::Samples(_) => Self::error(&RUN_INPUT, message).about("--input"),
            E::WrongReference(_) => Self::error(&REPAIR_REFERENCE, message).about("--reference"),
            E::NothingQuantised { .. } => Self::error(&REPAIR_REFERENCE, message)
                .help("name the quantised model first, and the float one with --reference".to_owned()),
            E::NothingRestorable { .. } => Self::error(&REPAIR_REFERENCE, message),
            E::MadeUpInputs { .. } => Self::error(&REPAIR_MADE_UP, message)
                .help("give real ones with --input, or repair a record of your program".to_owned()),
            E::NonfiniteInput(port) | E::NonfiniteOutput(port) => Self::error(&REPAIR_INPUTS, message).about(port.name),
            E::BlankSamples | E::NoOutput { .. } | E::NoGraphInvoked => Self::error(&REPAIR_INPUTS, message),
            E::AlreadyQuantised { .. } => Self::error(&REPAIR_REFERENCE, message)
                .help("start from the float model, or name that with --reference in place of --to".to_owned()),
            E::NoWeights { .. } => Self::error(&REPAIR_TARGET, message)
                .help("it must be a float32 or float16 matrix of 1,024 elements, which only layers read".to_owned()),
            E::NoLogits { .. } => Self::error(&REPAIR_TARGET, message)
                .help("use --min-snr; logits are named so, or are a lone matrix".to_owned()),
            E::CopyFails { .. } => Self::error(&RUN_KERNEL, message),
            E::TargetNotReached { .. } => Self::error(&REPAIR_TARGET, message),
            E::GraphOutsideFolder { path, .. } => {
                Self::error(&FILE_UNWRITABLE, message).about(path.display().to_string())
            }
        }
    }
}
