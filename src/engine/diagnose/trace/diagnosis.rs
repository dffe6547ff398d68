//! `trace` and `:trace`

use std::{
    path::{self, Path, PathBuf},
    sync::Arc,
};

use super::{
    gguf::{GgufTrace, check_manifest_writable},
    keys::judge_export,
    onnx::{OnnxInputs, graph_files},
    printout,
    rules::RULES,
};
use crate::{
    engine::{
        context::Context,
        diagnose::{
            About, Command, CommandLine, Diagnosed, Diagnosis, DiagnosisError, Group, Method, Need, Parameter,
            Question, Subcommand, Syntax, Takes, Topic,
        },
        open::{Opener, Source},
        pipeline::{PathError, unreadable},
    },
    finding::{Printout, accepted},
    format::weights::checkpoint_folder,
    graph::operators::Operators,
};

static CHECKPOINT: Parameter = Parameter::new(
    "checkpoint",
    Syntax::Operand("CHECKPOINT"),
    "A folder of safetensors files, or one of them",
);
static MODEL: Parameter = Parameter::new(
    "model",
    Syntax::Subject("MODEL"),
    "A GGUF file or any of its splits, an ONNX model, or the folder that holds it",
);
static WRITE: Parameter = Parameter::new(
    "write",
    Syntax::Target("MANIFEST"),
    "Save what was recovered as a tensor execution manifest",
);

static ABOUT: About = About {
    name: "trace",
    activity: "tracing",
    needs: Need {
        is_met: |opened| !opened.subjects.is_empty() || opened.weights.as_ref().is_some_and(|set| set.is_gguf()),
        what: "an ONNX model or a GGUF",
        refusal: "there is no ONNX graph here, nor a GGUF that is not traced yet",
    },
    command_line: Some(CommandLine::Subcommand(Subcommand {
        help: "Hold a GGUF or an ONNX model against its checkpoint",
        parameters: &[&CHECKPOINT, &MODEL, &WRITE],
        groups: &[Group::Ascii],
    })),
    command: Some(Command {
        argument: "CHECKPOINT",
        takes: Takes::Path(&CHECKPOINT),
        help: "hold a GGUF against a checkpoint, or the graph on screen and the open graphs in its folder",
    }),
    rules: RULES,
};

pub struct TraceDiagnosis;

impl TraceDiagnosis {
    /// The GGUF that is open, against its checkpoint.
    pub fn gguf_topic() -> Topic {
        Topic::untitled("trace")
    }

    /// The answer as far as the GGUF's tensors have been judged.
    pub fn of_gguf(trace: Arc<GgufTrace>) -> Diagnosed {
        Diagnosed::judged(trace.headline(), trace.checks(), trace.findings(), trace)
    }
}

impl Diagnosis for TraceDiagnosis {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn method(&self, _: &Question) -> Method {
        Method::Alone(trace)
    }

    fn topic(&self, question: &Question) -> Option<Topic> {
        if question
            .selection
            .as_ref()
            .is_some_and(|selection| selection.opened.subjects.is_empty())
        {
            return Some(Self::gguf_topic());
        }
        let checkpoint = path::absolute(question.arguments.operand(&CHECKPOINT)).unwrap_or_default();
        let folder = question.selected_graph().and_then(|graph| graph.model.path.parent());
        Some(Topic::titled(format!("the trace from {}", checkpoint.display())).told_apart_by(folder))
    }

    fn source_to_browse(&self, question: &Question) -> Option<Source> {
        let checkpoint = question.arguments.operand(&CHECKPOINT);
        if question.arguments.has(&WRITE) {
            return None;
        }
        Some(match graph_files(question.path()).first() {
            Some(first_graph) => Source::Path(opener_of_export(question.path(), first_graph)),
            None => Source::Trace {
                checkpoint: checkpoint.into(),
                converted: question.path().into(),
            },
        })
    }

    fn printout_of_refusal(&self) -> Printout {
        printout::of_refusal()
    }
}

/// The interface shows the whole folder if that is a model which it can open, and else the first graph.
fn opener_of_export(model: &Path, first_graph: &Path) -> Opener {
    let whole = Opener::of(model);
    let has_graphs = || {
        whole
            .open()
            .is_ok_and(|opened| accepted(&opened.findings) && !opened.subjects.is_empty())
    };
    if model.is_dir() && has_graphs() {
        whole
    } else {
        Opener::of(first_graph)
    }
}

pub fn check_exist(checkpoint: &Path, converted: &Path) -> Result<(), PathError> {
    for path in [checkpoint, converted] {
        path.metadata().map_err(unreadable(path))?;
    }
    Ok(())
}

fn trace(question: &Question, context: &Context) -> Result<Diagnosed, DiagnosisError> {
    if let Some(graphs) = graphs_beside_selected(question) {
        return trace_onnx(question, graphs, context);
    }
    let files = graph_files(question.path());
    if files.is_empty() {
        return trace_gguf(question, context);
    }
    if question.arguments.has(&WRITE) {
        return Err(DiagnosisError::usage("--write saves the manifest of a GGUF; an ONNX model needs none"));
    }
    check_exist(question.arguments.operand(&CHECKPOINT), question.path())?;
    trace_onnx(question, open_graphs(&files)?, context)
}

/// The graph on screen and those in its folder, such as an encoder and its decoder.
fn graphs_beside_selected(question: &Question) -> Option<Vec<Arc<Operators>>> {
    let folder = question.selected_graph()?.model.path.parent();
    let subjects = &question.selection.as_ref()?.opened.subjects;
    let mut graphs: Vec<_> = subjects.iter().map(|subject| subject.graph.clone()).collect();
    graphs.retain(|graph| graph.model.path.parent() == folder);
    graphs.sort_by(|a, b| a.model.path.cmp(&b.model.path));
    graphs.dedup_by(|a, b| a.model.path == b.model.path);
    Some(graphs)
}

fn open_graphs(files: &[PathBuf]) -> Result<Vec<Arc<Operators>>, DiagnosisError> {
    let open = |file: &PathBuf| Operators::open(file).map(Arc::new).map_err(DiagnosisError::Refused);
    files.iter().map(open).collect()
}

fn trace_onnx(
    question: &Question,
    graphs: Vec<Arc<Operators>>,
    context: &Context,
) -> Result<Diagnosed, DiagnosisError> {
    let inputs = OnnxInputs::open(question.arguments.operand(&CHECKPOINT), graphs).map_err(DiagnosisError::refused)?;
    let mut trace = inputs.trace(&context.progress)?;
    if question.path().is_dir() {
        trace.keys = judge_export(&checkpoint_folder(question.arguments.operand(&CHECKPOINT)), question.path());
    }
    Ok(Diagnosed::judged(trace.headline(), trace.checks(), trace.findings(), trace))
}

fn trace_gguf(question: &Question, context: &Context) -> Result<Diagnosed, DiagnosisError> {
    let checkpoint = question.arguments.operand(&CHECKPOINT);
    check_exist(checkpoint, question.path())?;
    let trace = Arc::new(GgufTrace::open(checkpoint, question.path()).map_err(DiagnosisError::refused)?);
    let manifest = question.arguments.path(&WRITE);
    match manifest.map_or(Ok(()), check_manifest_writable) {
        Ok(()) => {}
        Err(error) if error.is_wrong_target() => return Err(error.into()),
        Err(error) => return Err(DiagnosisError::refused(error)),
    }
    let judged = trace.judge(&context.progress);
    let mut diagnosed = TraceDiagnosis::of_gguf(trace.clone());
    diagnosed.findings.splice(0..0, trace.file_findings());
    match (judged, manifest) {
        (Err(cancelled), _) => diagnosed.findings.push(cancelled.during(ABOUT.activity)),
        (Ok(()), Some(file)) => diagnosed.save(file, context),
        (Ok(()), None) => {}
    }
    Ok(diagnosed)
}
