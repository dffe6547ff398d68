//! What the child does for one trial.

use std::{
    error::Error,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    Failure, FailureKind, SessionOptions,
    files::{INPUTS, MODEL, OPTIMISED_MODEL, OUTPUTS, read_tensors, write_tensors},
};
use crate::{
    engine::{
        context::{Context, Interrupt, Log, Progress},
        runtime::{
            child::Service,
            onnx::{Placements, Runtime, Session},
        },
    },
    format::onnx::Model,
};

/// Its paths are not `PathBuf`s, which are serialised only if they are UTF-8.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub folder: OsString,
    pub model_path: OsString,
    /// Whether the model is the one in the folder, with its external data beside `model_path`.
    pub is_model_in_folder: bool,
    pub options: SessionOptions,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Run,
    /// The session stays loaded, for the next such request with the same options.
    RunAndKeep,
    /// The optimised graph is saved, and not run.
    Optimise,
}

/// What was made is in the folder. Only a graph that was optimised has placements.
pub type Reply = Result<Placements, Failure>;

#[derive(Default)]
pub struct TrialService {
    /// They are all of one model.
    kept: Vec<Loaded>,
}

struct Loaded {
    options: SessionOptions,
    session: Session,
    output_names: Vec<String>,
}

impl Service for TrialService {
    const NAME: &str = "make-trials";

    type Request = Request;
    /// The error is about something other than the model.
    type Answer = Result<Reply, String>;

    fn answer(&mut self, request: Request) -> Self::Answer {
        self.carry_out(&request).map_err(|why| why.to_string())
    }
}

impl TrialService {
    fn carry_out(&mut self, request: &Request) -> Result<Reply, Box<dyn Error>> {
        let is_kept = request.purpose == Purpose::RunAndKeep;
        if is_kept && let Some(loaded) = self.kept.iter_mut().find(|loaded| loaded.options == request.options) {
            return Ok(loaded.run(request)?);
        }
        let context = request.context();
        let runtime = Runtime::get(&context)?;
        runtime.check_provider(&context.settings.provider)?;
        let model = request.model()?;
        let session = match Session::load(runtime, &model, "the model", &context) {
            Ok(session) => session,
            Err(error) => return Ok(Err(Failure { kind: FailureKind::Load, why: error.reason() })),
        };
        if let Some(log) = &context.settings.log {
            return Ok(Ok(Placements::in_log(log)));
        }
        let mut loaded = Loaded {
            options: request.options.clone(),
            session,
            output_names: model.graph.output.iter().map(|output| output.name().into()).collect(),
        };
        let reply = loaded.run(request);
        if is_kept {
            self.kept.push(loaded);
        }
        Ok(reply?)
    }
}

impl Request {
    fn file(&self, name: &str) -> PathBuf {
        Path::new(&self.folder).join(name)
    }

    fn context(&self) -> Context {
        let mut settings = self.options.settings();
        if self.purpose == Purpose::Optimise {
            settings.log = Some(Log::default());
            settings.optimised_path = Some(self.file(OPTIMISED_MODEL));
        }
        Context::silent(settings, Progress::default())
    }

    fn model(&self) -> Result<Model, Box<dyn Error>> {
        let path = Path::new(&self.model_path);
        if self.is_model_in_folder {
            return Ok(Model::from_bytes(path, fs::read(self.file(MODEL))?.into())?);
        }
        Ok(Model::open(path)?)
    }
}

impl Loaded {
    fn run(&mut self, request: &Request) -> io::Result<Reply> {
        let inputs = read_tensors(&request.file(INPUTS))?;
        let inputs = inputs.iter().map(|(name, tensor)| (&**name, tensor));
        let names = self.output_names.iter().map(String::as_str);
        let outputs = match self.session.run(inputs, names.clone(), &Interrupt::default()) {
            Ok(outputs) => outputs,
            Err(error) => return Ok(Err(Failure { kind: FailureKind::Run, why: error.reason() })),
        };
        let leaves = names.zip(outputs).flat_map(|(name, tensor)| tensor.leaves(name));
        let dense = leaves.filter(|(_, leaf)| leaf.dtype().is_dense()).collect();
        write_tensors(&request.file(OUTPUTS), &dense)?;
        Ok(Ok(Placements::default()))
    }
}
