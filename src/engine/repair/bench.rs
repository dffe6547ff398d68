//! Loading a changed model, and measuring it on invocations.

use std::{io, sync::Arc};

use prost::Message;
use serde::Serialize;
use tempfile::TempDir;

use super::{
    RepairError,
    error::in_temp_dir,
    forms::Rung,
    score::{Score, Scorer, judged_outputs},
};
use crate::{
    engine::{
        context::{Context, Progress, Settings},
        probe::Call,
        runtime::onnx::{Runtime, Session},
    },
    format::{
        files::{Batch, WriteError},
        onnx::{Model, proto::ModelProto},
    },
    graph::precision::Emulation,
    tensor::{DType, Tensor},
};

/// A model in memory is copied four times on its way into ONNX Runtime, so a larger one goes through a file.
const MOST_BYTES_IN_MEMORY: usize = 64 << 20;

pub struct Bench {
    /// For the model in full precision.
    pub exact: Context,
    /// For a repaired model.
    pub repaired: Context,
    pub progress: Progress,
}

/// One choice of layers, measured.
#[derive(Clone, Default, Serialize)]
pub struct Point {
    pub kept: usize,
    pub bytes: u64,
    /// The rung of all the layers that have it, if that is the choice.
    pub precision: Option<Rung>,
    #[serde(flatten)]
    pub score: Score,
}

/// A model that ONNX Runtime can load.
pub struct Candidate {
    pub model: Arc<Model>,
    /// Holds the files of a large one, for as long as this lives.
    _folder: Option<TempDir>,
}

/// A candidate that is loaded.
pub struct Trial {
    session: Session,
    progress: Progress,
    _candidate: Candidate,
}

pub fn bytes_with_data(proto: &mut ModelProto) -> u64 {
    let mut bytes = proto.encoded_len() as u64;
    proto.visit_tensors(&mut |tensor| bytes += tensor.external_len().unwrap_or(0) as u64);
    bytes
}

impl Candidate {
    /// The external data of `proto` lie beside `source`.
    pub fn of(source: &Model, mut proto: ModelProto) -> Result<Self, RepairError> {
        proto.visit_tensors(&mut source.referrer());
        if proto.encoded_len() <= MOST_BYTES_IN_MEMORY {
            return Ok(Self { model: source.derived(proto).into(), _folder: None });
        }
        let folder = tempfile::tempdir().map_err(in_temp_dir)?;
        let path = folder.path().join("model.onnx");
        let mut batch = Batch::default();
        source.resolve_all(proto)?.stage_with_data_file(&path, &mut batch)?;
        batch.commit()?;
        let model = Model::open(&path).map_err(|why| WriteError::new(&path, io::Error::other(why)))?;
        Ok(Self { model: model.into(), _folder: Some(folder) })
    }
}

impl Bench {
    pub fn new(emulates_float16: bool, context: &Context) -> Self {
        let with = |emulation| context.with_settings(Settings { emulation, ..context.settings.clone() });
        Self {
            exact: with(None),
            repaired: with(emulates_float16.then_some(Emulation::declared(DType::F16))),
            progress: context.progress.clone(),
        }
    }

    /// Runs the calls on a model whose external data lie beside `source`. `kept` is only noted.
    pub fn measure(
        &self,
        source: &Model,
        mut proto: ModelProto,
        kept: usize,
        calls: &[Call],
    ) -> Result<Point, RepairError> {
        let bytes = bytes_with_data(&mut proto);
        let score = Trial::load(source, proto, &self.repaired)?.score(calls)?;
        Ok(Point { kept, bytes, precision: None, score })
    }
}

impl Trial {
    /// The external data of `proto` lie beside `source`.
    pub fn load(source: &Model, proto: ModelProto, context: &Context) -> Result<Self, RepairError> {
        let candidate = Candidate::of(source, proto)?;
        let session = Session::load(Runtime::get(context)?, &candidate.model, "the changed copy", context);
        context.check_cancelled()?;
        Ok(Self {
            session: session?,
            progress: context.progress.clone(),
            _candidate: candidate,
        })
    }

    pub fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    pub fn score(&mut self, calls: &[Call]) -> Result<Score, RepairError> {
        self.score_with(calls, &[])
    }

    /// `more` are inputs that the calls do not have.
    pub fn score_with(&mut self, calls: &[Call], more: &[(String, Tensor)]) -> Result<Score, RepairError> {
        let mut scorer = Scorer::default();
        for call in calls {
            let outputs = run_call(&mut self.session, call, more, &self.progress)?;
            scorer.absorb(Scorer::of_call(call, &outputs));
        }
        Ok(scorer.score())
    }
}

/// Runs a changed graph on the inputs of the call and on `more`. Gives the outputs that are judged.
pub fn run_call(
    session: &mut Session,
    call: &Call,
    more: &[(String, Tensor)],
    progress: &Progress,
) -> Result<Vec<Tensor>, RepairError> {
    let expected = judged_outputs(call);
    if expected.is_empty() {
        return Err(RepairError::NoOutput { call: call.title.clone() });
    }
    let inputs = call.named_inputs().chain(more.iter().map(|(name, tensor)| (&**name, tensor)));
    let outputs = session.run(inputs, expected.iter().map(|&(name, _)| name), &progress.interrupt);
    progress.check_cancelled()?;
    outputs.map_err(|error| RepairError::CopyFails { call: call.title.clone(), error })
}
