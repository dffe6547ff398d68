//! Recording a run as it goes. A failure to write never stops the run.

use std::{
    collections::BTreeSet,
    fmt::Display,
    io,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use crate::{
    engine::{
        debugger::{Debugger, Stop},
        run::{Run, outputs},
    },
    finding::Finding,
    format::{
        files,
        record::{Call, End, Entry, GraphFile, Header, Record, Session, Writer},
    },
    graph::workflow::Plan,
    tensor::{Tensor, counted},
};

pub struct Recorder {
    path: PathBuf,
    writer: Result<Writer, Finding>,
    written: usize,
    /// The record whose calls the run makes again. Their sites and sessions are handed on.
    replayed: Option<Arc<Record>>,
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

impl Recorder {
    pub fn create(path: &Path, debugger: &Debugger, has_tensors: bool) -> Self {
        let program = debugger.program();
        let replayed = debugger.pipeline.as_replay().map(|replay| replay.record().clone());
        let settings = &debugger.sessions().context.settings;
        let components = program.plan.components.iter_enumerated();
        let graphs =
            components.filter_map(|(id, (name, _))| Some((name.to_string(), GraphFile::of(program.graph(id)?))));
        let runtime = debugger
            .sessions()
            .runtime()
            .map_or("none".into(), |runtime| runtime.build_info().into());
        let threads = settings
            .threads
            .filter(|&threads| threads > 0)
            .map_or("automatic".into(), |threads| threads.to_string());
        let optimize = settings.optimize.name().to_owned();
        let described = [
            ("provider", settings.provider.to_lowercase()),
            ("optimize", optimize),
            ("threads", threads),
            ("runtime", runtime),
        ];
        let emulated = settings.emulation.map(|emulation| ("emulate", emulation.dtype.to_string()));
        let disabled = (!settings.disabled_optimizers.is_empty())
            .then(|| ("disabled_optimizers", settings.disabled_optimizers.join(";")));
        let of_pipeline = debugger
            .now
            .run
            .setup
            .settings()
            .iter()
            .map(|setting| (setting.key, setting.text()));
        let header = Header {
            program: format!("lineage-tui {}", env!("CARGO_PKG_VERSION")),
            path: path::absolute(&program.folder.path).unwrap_or_default().display().to_string(),
            identity: debugger.pipeline.identity(),
            graphs: graphs.collect(),
            settings: described
                .into_iter()
                .chain(emulated)
                .chain(disabled)
                .chain(of_pipeline)
                .map(|(key, value)| (key.into(), value))
                .collect(),
            has_tensors,
            made_up: debugger.now.run.setup.made_up.is_some(),
            names: names(&program.plan),
            replays: replayed.as_ref().map(|record| record.name.clone()),
            ..Header::default()
        };
        let components = program.plan.components.iter_enumerated();
        let embedded = components
            .filter_map(|(id, (name, _))| Some((name.to_string(), program.graph(id)?.without_file()?.clone())));
        let sessions = replayed.iter().flat_map(|record| &record.header.sessions);
        let as_replayed = |session: &Session| Session {
            providers: vec![settings.provider.clone()],
            options: Default::default(),
            ..session.clone()
        };
        let header = Header {
            sessions: sessions.map(as_replayed).collect(),
            ..header
        };
        let writer = Writer::create(path, header, embedded.collect())
            .map_err(|error| unwritable(path, error.cause, "nothing was recorded"));
        Self { path: path.into(), writer, written: 0, replayed }
    }

    /// Writes the last invocation, unless that has been done.
    pub fn observe(&mut self, debugger: &Debugger) {
        let (plan, done) = (
            &debugger.program().plan,
            debugger.now.last.as_ref().filter(|done| done.index >= self.written),
        );
        let Some((done, invoke)) = done.and_then(|done| Some((done, plan.invoke_at(done.op)?))) else {
            return;
        };
        let original = self
            .replayed
            .as_ref()
            .and_then(|record| record.entries.get(done.index)?.call.clone());
        self.attempt(|writer| {
            let inputs = invoke
                .inputs
                .iter()
                .zip(&done.inputs)
                .map(|((port, read), tensor)| writer.port(port, &plan.values[read.value].name, tensor))
                .collect();
            let outputs = invoke
                .outputs
                .iter()
                .zip(&done.outputs)
                .map(|((port, id), tensor)| writer.port(port, &plan.values[*id].name, tensor))
                .collect();
            let microseconds = done.elapsed.as_micros() as u64;
            let graph = invoke
                .component
                .map(|id| &plan.components[id].0)
                .filter(|&name| *name != invoke.name);

            let has_failed = done.outputs.iter().all(Tensor::is_absent);
            writer.invocation(Entry {
                component: invoke.name.to_string(),
                graph: graph.map(ToString::to_string),
                call: original.map(|call| Call {
                    error: call.error.filter(|_| has_failed),
                    wanted: Vec::new(),
                    ..call
                }),
                iteration: done.iteration,
                microseconds,
                inputs,
                outputs,
            })
        });
        self.written = done.index + 1;
    }

    /// Gives a summary.
    pub fn finish(mut self, plan: &Plan, run: &Run, stop: &Stop) -> Result<String, Finding> {
        let outcome = match stop {
            Stop::Finished => "finished".into(),
            Stop::Failed(error) => format!("{}{error}", End::FAILED),
            Stop::Condition(firing) | Stop::Nonfinite(firing) => format!("stopped: {firing}"),
            _ => "interrupted".into(),
        };
        self.attempt(|writer| {
            let views = outputs::list(plan, run, usize::MAX, |_, slot| slot.joined());
            let outputs = views
                .iter()
                .map(|view| writer.port(&view.name, &view.name, &view.tensor))
                .collect();
            writer.finish(End {
                is_finished: matches!(stop, Stop::Finished),
                outcome,
                outputs,
            })
        });
        let writer = self.writer?;
        let recorded = format!("recorded {} in {}", counted(self.written, "invocation"), writer.path().display());
        Ok(match stop {
            Stop::Finished => recorded,
            _ if writer.path() == self.path => format!("{recorded}; the run did not finish"),
            _ => format!("{recorded}; the run did not finish, so {} is kept as it was", self.path.display()),
        })
    }

    fn attempt(&mut self, write: impl FnOnce(&mut Writer) -> io::Result<()>) {
        if let Ok(writer) = &mut self.writer
            && let Err(error) = write(writer)
        {
            let kept = format!(
                "the run went on, and {} holds its first {}",
                writer.path().display(),
                counted(self.written, "invocation")
            );
            self.writer = Err(unwritable(&self.path, &error, &kept));
        }
    }
}

fn unwritable(path: &Path, error: impl Display, outcome: &str) -> Finding {
    files::unwritable(path, format!("{error}; {outcome}"))
}
