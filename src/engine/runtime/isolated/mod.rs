//! ONNX Runtime in a child process, for models that may crash it or make it hang.
//!
//! The child makes one trial after another until it dies. Models and tensors reach it through a temporary folder.

mod error;
mod files;
mod service;

use std::{fs, path::PathBuf, ptr, sync::Arc, time::Duration};

pub use error::IsolatedError;
use files::{INPUTS, MODEL, OPTIMISED_MODEL, OUTPUTS, read_tensors, write_tensors};
use serde::{Deserialize, Serialize};
pub use service::TrialService;
use service::{Purpose, Reply, Request};
use tempfile::TempDir;

use super::{
    child::{Child, ChildError, Death},
    onnx::Placements,
};
use crate::{
    engine::context::{Optimize, Progress, Settings},
    format::onnx::Model,
    tensor::NamedTensors,
};

pub const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(300);

/// The part of the [`Settings`] that a trial is loaded with. `repro.py` reads these fields too.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SessionOptions {
    pub optimize: Optimize,
    pub disabled: Vec<String>,
    pub provider: String,
    threads: Option<usize>,
    config_entries: Vec<(String, String)>,
    custom_ops: Vec<std::path::PathBuf>,
}

/// How a model fails. It is an answer about the model, and no error of ours.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub why: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum FailureKind {
    Load,
    Run,
    /// It takes the process down, or hangs.
    Crash,
}

/// The graph that the optimisers make, without its weights.
pub struct OptimisedModel {
    pub model: Model,
    pub placements: Placements,
}

pub struct IsolatedRuntime {
    child: Child<TrialService>,
    folder: TempDir,
    progress: Progress,
    /// The model whose sessions the child keeps.
    kept: Option<Arc<Model>>,
    trial_count: usize,
}

impl SessionOptions {
    pub fn of(settings: &Settings) -> Self {
        Self {
            optimize: settings.level(),
            disabled: settings.disabled_optimizers.clone(),
            provider: settings.provider.clone(),
            threads: settings.threads,
            config_entries: settings.config_entries.clone(),
            custom_ops: settings.custom_ops.clone(),
        }
    }

    pub fn at(&self, optimize: Optimize) -> Self {
        Self { optimize, ..self.clone() }
    }

    pub fn on(&self, provider: &str) -> Self {
        Self { provider: provider.into(), ..self.clone() }
    }

    pub fn with_entry(&self, key: &str, value: &str) -> Self {
        let mut options = self.clone();
        options.config_entries.push((key.into(), value.into()));
        options
    }

    fn settings(&self) -> Settings {
        Settings {
            optimize: Some(self.optimize),
            disabled_optimizers: self.disabled.clone(),
            provider: self.provider.clone(),
            threads: self.threads,
            config_entries: self.config_entries.clone(),
            custom_ops: self.custom_ops.clone(),
            offline: true,
            ..Settings::default()
        }
    }
}

impl IsolatedRuntime {
    /// The time limit is for each trial.
    pub fn new(time_limit: Duration, progress: &Progress) -> Result<Self, IsolatedError> {
        Ok(Self {
            child: Child::new(time_limit).cancelled_by(&progress.interrupt),
            folder: tempfile::tempdir()?,
            progress: progress.clone(),
            kept: None,
            trial_count: 0,
        })
    }

    pub fn trial_count(&self) -> usize {
        self.trial_count
    }

    /// From now on this model is loaded once for each set of options, and not for each trial. `None` ends that.
    pub fn keep_loaded(&mut self, model: Option<&Arc<Model>>) {
        if self.kept.as_ref().map(Arc::as_ptr) == model.map(Arc::as_ptr) {
            return;
        }
        // The sessions of the last model end with the child.
        if self.kept.is_some() {
            self.child.stop();
        }
        self.kept = model.cloned();
    }

    /// Among the outputs, the items of a sequence `s` are `s.0`, `s.1` and so on.
    pub fn run(
        &mut self,
        model: &Model,
        inputs: &NamedTensors,
        options: &SessionOptions,
    ) -> Result<Result<NamedTensors, Failure>, IsolatedError> {
        write_tensors(&self.file(INPUTS), inputs)?;
        let is_kept = self.kept.as_deref().is_some_and(|kept| ptr::eq(kept, model));
        let purpose = if is_kept { Purpose::RunAndKeep } else { Purpose::Run };
        Ok(match self.ask(model, options, purpose)? {
            Ok(_) => Ok(read_tensors(&self.file(OUTPUTS))?),
            Err(failure) => Err(failure),
        })
    }

    pub fn optimise(
        &mut self,
        model: &Model,
        options: &SessionOptions,
    ) -> Result<Result<OptimisedModel, Failure>, IsolatedError> {
        let placements = match self.ask(model, options, Purpose::Optimise)? {
            Ok(placements) => placements,
            Err(failure) => return Ok(Err(failure)),
        };
        let path = self.file(OPTIMISED_MODEL);
        let model = Model::from_bytes(&path, fs::read(&path)?.into())?;
        Ok(Ok(OptimisedModel { model, placements }))
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn ask(&mut self, model: &Model, options: &SessionOptions, purpose: Purpose) -> Result<Reply, IsolatedError> {
        self.progress.check_cancelled()?;
        self.trial_count += 1;
        if let Some(bytes) = &model.encoded {
            fs::write(self.file(MODEL), bytes)?;
        }
        let request = Request {
            folder: self.folder.path().into(),
            model_path: model.path.clone().into(),
            is_model_in_folder: model.encoded.is_some(),
            options: options.clone(),
            purpose,
        };
        let why = match self.child.ask(&request) {
            Ok(answer) => return answer.map_err(|why| IsolatedError::InChild { why }),
            Err(ChildError::Cancelled(cancelled)) => return Err(cancelled.into()),
            Err(ChildError::Died { death: Death::Killed, .. }) => return Err(IsolatedError::Killed),
            Err(died @ ChildError::Died { .. }) => died.to_string(),
            Err(ChildError::OutOfTime { limit }) => format!("it hangs: there was no answer in {} s", limit.as_secs()),
            Err(other) => return Err(IsolatedError::Child(other)),
        };
        Ok(Err(Failure { kind: FailureKind::Crash, why }))
    }
}
