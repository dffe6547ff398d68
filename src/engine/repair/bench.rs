//! Loading a changed model, and measuring it on invocations.

use std::sync::Arc;

use prost::Message;
use tempfile::TempDir;

use super::{
    Kept, Remedy,
    rules::REPAIR_INPUTS,
    score::{Score, Scorer, judged_outputs},
};
use crate::{
    engine::{
        probe::Call,
        runtime::{
            onnx::{Runtime, Session},
            rules::RUN_KERNEL,
        },
        task::{Context, Progress, Settings},
    },
    finding::Finding,
    format::{
        files::{Batch, unwritable},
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
    /// For a repaired one.
    pub repaired: Context,
    pub progress: Progress,
}

/// One choice of layers, measured.
#[derive(Clone, Default)]
pub struct Point {
    pub kept: usize,
    pub bytes: u64,
    pub score: Score,
}

/// A model that ONNX Runtime can load.
pub struct Candidate {
    pub model: Arc<Model>,
    /// Holds the files of a large one, for as long as this lives.
    _folder: Option<TempDir>,
}

pub struct Trial {
    session: Session,
    progress: Progress,
    kept: usize,
    bytes: u64,
    _candidate: Candidate,
}

/// With its external data.
pub fn size_of(proto: &mut ModelProto) -> u64 {
    let mut bytes = proto.encoded_len() as u64;
    proto.visit_tensors(&mut |tensor| bytes += tensor.external_len().unwrap_or(0) as u64);
    bytes
}

impl Candidate {
    /// The external data of `proto` lie beside `source`.
    pub fn of(source: &Model, mut proto: ModelProto) -> Result<Self, Finding> {
        proto.visit_tensors(&mut source.referrer());
        if proto.encoded_len() <= MOST_BYTES_IN_MEMORY {
            return Ok(Self { model: source.derived(proto).into(), _folder: None });
        }
        let folder = tempfile::tempdir().map_err(|why| unwritable(&std::env::temp_dir(), why))?;
        let path = folder.path().join("model.onnx");
        let mut batch = Batch::default();
        source.resolve_all(proto)?.stage_with_data_file(&path, &mut batch)?;
        batch.commit()?;
        let model = Model::open(&path).map_err(|why| unwritable(&path, why))?;
        Ok(Self { model: model.into(), _folder: Some(folder) })
    }
}

impl Bench {
    pub fn new(emulates: bool, context: &Context) -> Self {
        let settings = &context.settings;
        let exact = Settings { emulation: None, ..settings.clone() };
        let repaired = Settings {
            emulation: emulates.then_some(Emulation::declared(DType::F16)),
            ..settings.clone()
        };
        Self {
            exact: context.with_settings(exact),
            repaired: context.with_settings(repaired),
            progress: context.progress.clone(),
        }
    }

    pub fn load(&self, remedy: &dyn Remedy, kept: &Kept) -> Result<Trial, Finding> {
        let trial = self.load_proto(remedy.source(), remedy.build(kept)?, &self.repaired)?;
        Ok(Trial { kept: kept.len(), ..trial })
    }

    pub fn load_proto(&self, source: &Model, mut proto: ModelProto, context: &Context) -> Result<Trial, Finding> {
        let bytes = size_of(&mut proto);
        let candidate = Candidate::of(source, proto)?;
        let runtime = Runtime::get(context)?;
        let session = Session::load(runtime, &candidate.model, "the changed copy", context);
        self.progress.check_cancelled()?;
        Ok(Trial {
            session: session?,
            progress: self.progress.clone(),
            kept: 0,
            bytes,
            _candidate: candidate,
        })
    }
}

impl Trial {
    pub fn measure(&mut self, calls: &[Call]) -> Result<Point, Finding> {
        let mut scorer = Scorer::default();
        for call in calls {
            self.run(call, &[], &mut scorer)?;
        }
        Ok(Point {
            kept: self.kept,
            bytes: self.bytes,
            score: scorer.score(),
        })
    }

    /// `more` are inputs that the call does not have.
    pub fn run(&mut self, call: &Call, more: &[(String, Tensor)], scorer: &mut Scorer) -> Result<(), Finding> {
        let outputs = run_call(&mut self.session, call, more, &self.progress)?;
        scorer.absorb(Scorer::of_call(call, &outputs));
        Ok(())
    }
}

/// Runs a changed graph on the inputs of the call and on `more`. Gives the outputs that are judged.
pub fn run_call(
    session: &mut Session,
    call: &Call,
    more: &[(String, Tensor)],
    progress: &Progress,
) -> Result<Vec<Tensor>, Finding> {
    let expected = judged_outputs(call);
    if expected.is_empty() {
        return Err(Finding::error(
            &REPAIR_INPUTS,
            format!("{} gives no output, so no error can be measured", call.title),
        ));
    }
    let inputs = call.named_inputs().chain(more.iter().map(|(name, tensor)| (&**name, tensor)));
    let outputs = session.run(inputs, expected.iter().map(|&(name, _)| name), &progress.interrupt);
    progress.check_cancelled()?;
    outputs.map_err(|error| {
        Finding::error(&RUN_KERNEL, format!("the changed copy of {} fails: {}", call.title, error.reason()))
    })
}
