//! Recording a run as it goes. A failure to write never stops the run.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;

use super::WRITTEN_BY;
use crate::{
    engine::{
        debugger::{Debugger, Stop},
        run::{Invocation, Run, outputs},
        runtime::onnx::effective_setup,
    },
    finding::Finding,
    format::{
        files::{self, WriteCause},
        onnx::Model,
        record::{Call, End, Entry, GraphFile, Header, Record, Session, Writer},
        workflow::Name,
    },
    graph::workflow::{Invoke, Plan, Program, ValueId},
    tensor::{Tensor, counted},
};

pub struct Recorder {
    path: PathBuf,
    writer: Result<Writer, RecorderError>,
    /// How many invocations it has been shown.
    written: usize,
    /// The record whose calls the run makes again. Their sites and sessions are handed on.
    replayed: Option<Arc<Record>>,
}

/// Each message completes "cannot write FILE".
#[derive(Debug, thiserror::Error)]
pub enum RecorderError {
    #[error("{cause}; nothing was recorded")]
    NotBegun { path: PathBuf, cause: WriteCause },
    #[error("{cause}; the run went on, and {} holds its first {}", kept.display(), counted(*invocations, "invocation"))]
    CutShort {
        path: PathBuf,
        cause: io::Error,
        kept: PathBuf,
        invocations: usize,
    },
}

impl From<RecorderError> for Finding {
    fn from(error: RecorderError) -> Self {
        let (RecorderError::NotBegun { path, .. } | RecorderError::CutShort { path, .. }) = &error;
        files::unwritable(path, &error)
    }
}

/// Every name by which a reference could mean something that the workflow makes.
fn names(plan: &Plan) -> BTreeSet<String> {
    let mut names: BTreeSet<_> = plan.outputs.iter().map(|output| output.name.to_string()).collect();
    for (_, invoke) in plan.invokes() {
        for (port, value) in &invoke.outputs {
            names.extend([format!("{}.{port}", invoke.name), plan.values[*value].name.to_string()]);
        }
    }
    names
}

fn graphs(program: &Program) -> impl Iterator<Item = (String, &Arc<Model>)> {
    let components = program.plan.components.iter_enumerated();
    components.filter_map(|(id, (name, _))| Some((name.to_string(), program.graph(id)?)))
}

/// The models in the `.ort` format, each with its path and its bytes.
fn ort_formats(program: &Program) -> impl Iterator<Item = (String, &(PathBuf, Bytes))> {
    let components = program.plan.components.iter_enumerated();
    components.filter_map(|(id, (name, _))| Some((name.to_string(), program.loadings[id].ort_format.as_ref()?)))
}

fn graph_files(program: &Program) -> BTreeMap<String, GraphFile> {
    let of_graphs = graphs(program).map(|(name, model)| (name, GraphFile::of(model)));
    let others = ort_formats(program).map(|(name, (path, bytes))| (name, GraphFile::of_ort_format(path, bytes)));
    of_graphs.chain(others).collect()
}

/// The models that must go into the record.
fn without_files(program: &Program) -> BTreeMap<String, Bytes> {
    let of_graphs = graphs(program).filter_map(|(name, model)| Some((name, model.without_file()?.clone())));
    let others = ort_formats(program).filter(|(_, (path, _))| !path.is_file());
    of_graphs
        .chain(others.map(|(name, (_, bytes))| (name, bytes.clone())))
        .collect()
}

/// `None` in the replay of a program, each of whose sessions has its own.
fn level(debugger: &Debugger) -> Option<String> {
    let settings = &debugger.context().settings;
    match debugger.pipeline.as_replay() {
        Some(replay) if settings.optimize.is_none() => replay.record().header.settings.get("optimize").cloned(),
        _ => Some(settings.level().name().into()),
    }
}

/// Those of ONNX Runtime, and then those of the pipeline.
fn settings(debugger: &Debugger) -> Vec<(&'static str, String)> {
    let settings = &debugger.context().settings;
    let threads = match settings.threads {
        None | Some(0) => "automatic".into(),
        Some(threads) => threads.to_string(),
    };
    // Asking for ONNX Runtime may fetch it, and a GGUF has no use for it.
    let runtime = match debugger.pipeline.as_foreign_decoder() {
        Some(_) => "llama.cpp".into(),
        None => debugger
            .sessions()
            .runtime()
            .map_or("none".into(), |runtime| runtime.build_info().into()),
    };
    let mut all = vec![
        ("provider", settings.provider.to_lowercase()),
        ("threads", threads),
        ("runtime", runtime),
    ];
    all.extend(level(debugger).map(|level| ("optimize", level)));
    if let Some(emulation) = settings.emulation {
        all.push(("emulate", emulation.dtype.to_string()));
    }
    if !settings.disabled_optimizers.is_empty() {
        all.push(("disabled_optimizers", settings.disabled_optimizers.join(";")));
    }
    let of_pipeline = debugger.now.run.setup.settings();
    all.extend(of_pipeline.iter().map(|setting| (setting.key, setting.text())));
    all
}

fn header(debugger: &Debugger, replayed: Option<&Record>, has_tensors: bool) -> Header {
    let program = debugger.program();
    let as_replayed = |session: &Session| Session {
        providers: vec![debugger.context().settings.provider.clone()],
        options: Default::default(),
        setup: program
            .plan
            .component_named(&session.component)
            .map(|id| effective_setup(&program.loadings[id].without_weights().setup, &debugger.context().settings)),
        ..session.clone()
    };
    let sessions = replayed.into_iter().flat_map(|record| &record.header.sessions);
    Header {
        program: WRITTEN_BY.into(),
        path: path::absolute(&program.folder.path).unwrap_or_default().display().to_string(),
        identity: debugger.pipeline.identity(),
        graphs: graph_files(program),
        settings: settings(debugger).into_iter().map(|(key, value)| (key.into(), value)).collect(),
        has_tensors,
        made_up: debugger.now.run.setup.made_up.is_some(),
        names: names(&program.plan),
        replays: replayed.map(|record| record.name.clone()),
        sessions: sessions.map(as_replayed).collect(),
        ..Header::default()
    }
}

/// Writes the tensors, and gives the entry that names them.
fn entry(writer: &mut Writer, plan: &Plan, invoke: &Invoke, done: &Invocation, call: Option<Call>) -> Entry {
    let mut port = |((port, value), tensor): ((&Name, ValueId), _)| writer.port(port, &plan.values[value].name, tensor);
    let inputs = invoke.read_values().zip(&done.inputs).map(&mut port).collect();
    let outputs = invoke.defined_values().zip(&done.outputs).map(port).collect();
    let component = invoke.component.map(|id| &plan.components[id].0);
    Entry {
        component: invoke.name.to_string(),
        graph: component.filter(|&name| *name != invoke.name).map(ToString::to_string),
        call,
        iteration: done.iteration,
        microseconds: done.elapsed.as_micros() as u64,
        inputs,
        outputs,
    }
}

impl Recorder {
    pub fn create(path: &Path, debugger: &Debugger, has_tensors: bool) -> Self {
        let replayed = debugger.pipeline.as_replay().map(|replay| replay.record().clone());
        let header = header(debugger, replayed.as_deref(), has_tensors);
        let writer = Writer::create(path, header, without_files(debugger.program()));
        let writer = writer.map_err(|error| RecorderError::NotBegun { path: path.into(), cause: error.cause });
        Self { path: path.into(), writer, written: 0, replayed }
    }

    /// Writes the last invocation, unless that has been done.
    pub fn observe(&mut self, debugger: &Debugger) {
        let plan = &debugger.program().plan;
        if let Some(done) = &debugger.now.last
            && done.index >= self.written
            && let Some(invoke) = plan.invoke_at(done.op)
        {
            let call = self.replayed_call(done);
            self.attempt(|writer| {
                let entry = entry(writer, plan, invoke, done, call);
                writer.invocation(entry)
            });
            self.written = done.index + 1;
        }
    }

    /// The call that the invocation has made again. It keeps its error only if it has failed again.
    fn replayed_call(&self, done: &Invocation) -> Option<Call> {
        let mut call = self.replayed.as_ref()?.entries.get(done.index)?.call.clone()?;
        let has_failed = done.outputs.iter().all(Tensor::is_absent);
        if !has_failed {
            call.error = None;
        }
        call.wanted.clear();
        Some(call)
    }

    /// Gives a summary.
    pub fn finish(mut self, plan: &Plan, run: &Run, stop: &Stop) -> Result<String, RecorderError> {
        let is_finished = matches!(stop, Stop::Finished);
        let outcome = match stop {
            Stop::Finished => "finished".into(),
            Stop::Failed(error) => format!("{}{error}", End::FAILED),
            Stop::Condition(firing) | Stop::Nonfinite(firing) => format!("stopped: {firing}"),
            _ => "interrupted".into(),
        };
        self.attempt(|writer| {
            let views = outputs::all(plan, run);
            let outputs = views.iter().map(|view| writer.output(&view.name, &view.tensor)).collect();
            writer.finish(End { is_finished, outcome, outputs })
        });
        let writer = self.writer?;
        let recorded = format!("recorded {} in {}", counted(self.written, "invocation"), writer.path().display());
        Ok(if is_finished {
            recorded
        } else if writer.path() == self.path {
            format!("{recorded}; the run did not finish")
        } else {
            format!("{recorded}; the run did not finish, so {} is kept as it was", self.path.display())
        })
    }

    /// After the first failure, nothing more is written.
    fn attempt(&mut self, write: impl FnOnce(&mut Writer) -> io::Result<()>) {
        if let Ok(writer) = &mut self.writer
            && let Err(cause) = write(writer)
        {
            let kept = writer.path().into();
            self.writer = Err(RecorderError::CutShort {
                path: self.path.clone(),
                cause,
                kept,
                invocations: self.written,
            });
        }
    }
}
