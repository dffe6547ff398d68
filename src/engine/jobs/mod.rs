//! Background work for the interface: what can be asked for, and how each is done.
//!
//! A job runs on a thread of its own, with progress and cancel. Work that needs the run's sessions and history is a
//! `worker::Task`, which the stepping thread does. Both end in an [`Answer`] or a [`JobError`].

mod answer;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub use answer::{Answer, JobError};

use super::{census::{self, Reading, subjects::Subject}, diagnose::{bisect::{self, Bisection}, check::Contents, diff::runs, optimised::optimise, trace::gguf::GgufTrace}, open::Opener, probe::{self, Call, Probe, Watch}, repair::{self, Repair}, run::{Run, outputs}, task::Context, weights::{self, Replay, Values}};
use crate::{engine::diagnose::{diff::Question, trace::onnx::OnnxInputs}, finding::Finding, format::{files::{self, has_extension}, media, npy, onnx::Model, record::{Port, Record}, weights::WeightSet}, graph::{lineage::{Lineage, Vertex}, operators::{Operators, ValueId}, workflow::Program}, tensor::{Picture, Tensor, ValueRange, compare::Tolerance, dims, value_count}};

pub enum Job {
    /// `folder` holds the manifest's artifacts, here and in the next two.
    VerifyManifest {
        lineage: Arc<Lineage>,
        folder: PathBuf,
    },
    NodeValues {
        lineage: Arc<Lineage>,
        folder: PathBuf,
        node: Vertex,
    },
    EdgeError {
        lineage: Arc<Lineage>,
        folder: PathBuf,
        edge: Vertex,
    },
    TraceWeights {
        component: String,
        model: Arc<Model>,
        lineage: Option<Arc<Lineage>>,
    },
    InitializerValues {
        model: Arc<Model>,
        index: usize,
    },
    /// An initializer at any depth, dense or sparse.
    StoredValues {
        graph: Arc<Operators>,
        value: ValueId,
    },
    CheckContents(Contents),
    CheckFile(Arc<WeightSet>),
    MeasureEntry {
        set: Arc<WeightSet>,
        index: usize,
    },
    EntryValues {
        set: Arc<WeightSet>,
        index: usize,
    },
    /// Each subject with its index.
    Census {
        subjects: Vec<(usize, Subject)>,
        budget: usize,
    },
    VerifyFolds(Arc<Reading>),
    WriteFolded {
        reading: Arc<Reading>,
        path: PathBuf,
    },
    Summarize {
        name: String,
        tensor: Tensor,
    },
    Trace(Arc<GgufTrace>),
    WriteManifest {
        trace: Arc<GgufTrace>,
        path: PathBuf,
    },
    TracedValues {
        trace: Arc<GgufTrace>,
        tensor: usize,
        is_source: bool,
    },
    Probe {
        call: Call,
        is_nonfinite: bool,
    },
    ProbedValue {
        probe: Arc<Probe>,
        value: ValueId,
    },
    Watch(Vec<Watch>),
    RecordedTensor {
        record: Arc<Record>,
        port: Box<Port>,
    },
    Compare {
        question: Question,
        tolerance: Tolerance,
    },
    TraceGraph {
        checkpoint: PathBuf,
        graphs: Vec<Arc<Operators>>,
    },
    Bisect(Call),
    WriteBugReport {
        bisection: Arc<Bisection>,
        folder: PathBuf,
    },
    /// What ONNX Runtime's optimisers make of a graph.
    Optimise(Arc<Operators>),
    Repair(repair::Question),
    /// Keeps or releases one layer of one part, and measures again.
    Toggle {
        repair: Arc<Repair>,
        part: usize,
        layer: usize,
    },
    WriteRepair {
        repair: Arc<Repair>,
        path: PathBuf,
    },
    Reload(Opener),
    /// `range` is that of a declared picture.
    SaveTensor {
        name: String,
        tensor: Tensor,
        range: Option<ValueRange>,
        path: PathBuf,
    },
    SaveOutputs {
        program: Arc<Program>,
        run: Run,
        folder: PathBuf,
    },
}

/// A kind of job. A job replaces an earlier one of its kind, unless it saves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Bisecting,
    Checking,
    Comparing,
    /// The census, which starts unasked.
    Counting,
    Decoding,
    Hashing,
    Measuring,
    Optimising,
    Probing,
    Reading,
    Reloading,
    Repairing,
    /// It cannot be cancelled, and is finished before the program ends.
    Saving,
    Tracing,
    Verifying,
    Watching,
    Writing,
}

impl Job {
    pub fn activity(&self) -> Activity {
        match self {
            Self::VerifyManifest { .. } | Self::CheckFile(_) | Self::VerifyFolds(_) => Activity::Verifying,
            Self::CheckContents(_) => Activity::Checking,
            Self::Census { .. } => Activity::Counting,
            Self::Probe { .. } | Self::ProbedValue { .. } => Activity::Probing,
            Self::RecordedTensor { .. } | Self::TracedValues { .. } => Activity::Reading,
            Self::Watch(_) => Activity::Watching,
            Self::Compare { .. } => Activity::Comparing,
            Self::WriteFolded { .. }
            | Self::WriteManifest { .. }
            | Self::WriteBugReport { .. }
            | Self::WriteRepair { .. } => Activity::Writing,
            Self::Bisect(_) => Activity::Bisecting,
            Self::Optimise(_) => Activity::Optimising,
            Self::Repair(_) | Self::Toggle { .. } => Activity::Repairing,
            Self::Trace(_) | Self::TraceGraph { .. } => Activity::Tracing,
            Self::NodeValues { .. }
            | Self::InitializerValues { .. }
            | Self::StoredValues { .. }
            | Self::EntryValues { .. }
            | Self::Summarize { .. } => Activity::Decoding,
            Self::EdgeError { .. } | Self::MeasureEntry { .. } => Activity::Measuring,
            Self::TraceWeights { .. } => Activity::Hashing,
            Self::Reload(_) => Activity::Reloading,
            Self::SaveTensor { .. } | Self::SaveOutputs { .. } => Activity::Saving,
        }
    }

    pub fn run(self, context: &Context) -> Result<Answer, JobError> {
        let progress = &context.progress;
        Ok(match self {
            Self::Census { subjects, budget } => {
                let mut readings = Vec::new();
                for (index, subject) in subjects {
                    readings.push((index, Reading::take(&subject, budget)?));
                }
                Answer::Census(readings)
            }
            Self::VerifyFolds(reading) => Answer::FoldsVerified(probe::verify_folds(&reading.census, context)?),
            Self::WriteFolded { reading, path } => {
                let (summary, warning) = census::write(&reading.census, &path)?;
                Answer::Written { summary, warning }
            }
            Self::Probe { call, is_nonfinite } => {
                let probe = Probe::take(call, context)?.at_fault(context)?;
                Answer::Probed { probe: probe.into(), is_nonfinite }
            }
            Self::ProbedValue { probe, value } => {
                let tensor = probe.call.value(value, context)?.ok_or(JobError::NotComputed)?;
                Answer::tensor(&probe.call.graph.values[value].name, tensor)
            }
            Self::Watch(watches) => Answer::Watched(watches.iter().map(|watch| Ok(watch.compute(context)?)).collect()),
            Self::RecordedTensor { record, port } => {
                Answer::tensor(&port.value, record.tensor(&port)?.ok_or(JobError::NotRecorded)?)
            }
            Self::Compare { question, tolerance } => {
                let options = runs::Options { tolerance, may_rerun: true, context };
                Answer::Diffed(options.compare(&question)?.into())
            }
            Self::TraceGraph { checkpoint, graphs } => Answer::GraphTraced(
                OnnxInputs::open(&checkpoint, graphs)
                    .map_err(|error| JobError::Refused(error.into()))?
                    .trace(progress)?
                    .into(),
            ),
            Self::Trace(trace) => {
                trace.judge(progress)?;
                Answer::Traced(trace)
            }
            Self::WriteManifest { trace, path } => {
                trace.judge(progress)?;
                Answer::Written {
                    summary: trace.write_manifest(&path, progress)?.to_string(),
                    warning: None,
                }
            }
            Self::TracedValues { trace, tensor, is_source } => {
                let entry = trace.gguf().entry(tensor);
                let values = trace.tensor(tensor, is_source).ok_or(JobError::Undecodable)?;
                let name = if is_source {
                    format!("the source of {}", entry.name)
                } else {
                    entry.name.clone()
                };
                start_of(&name, values, &entry.shape)
            }
            Self::Summarize { name, tensor } => Answer::tensor(&name, tensor),
            Self::VerifyManifest { lineage, folder } => Answer::Verified(weights::verify(&lineage, &folder, progress)?),
            Self::NodeValues { lineage, folder, node } => {
                let replay = Replay::plan(&lineage, &folder, progress)?;
                let caveat = if replay.is_guessed(node) {
                    " (through a guess at its bake)"
                } else {
                    ""
                };
                let described = &lineage.nodes()[node];
                start_of(&format!("{}{caveat}", described.node_id), replay.tensor(node)?, &described.shape)
            }
            Self::EdgeError { lineage, folder, edge } => {
                let distance = Replay::plan(&lineage, &folder, progress)?.error_of(edge, progress)?;
                Answer::EdgeError { edge, distance }
            }
            Self::TraceWeights { component, model, lineage } => {
                let weights = weights::trace_weights(&model, lineage.as_deref(), progress)?;
                Answer::Weights { component, model, weights }
            }
            Self::InitializerValues { model, index } => {
                let initializer = &model.graph.initializer[index];
                Answer::tensor(initializer.name(), model.values(initializer)?)
            }
            Self::StoredValues { graph, value } => {
                Answer::tensor(&graph.values[value].name, graph.stored(value)?.clone())
            }
            Self::CheckContents(contents) => Answer::ContentsChecked(contents.check(context)?),
            Self::CheckFile(set) => Answer::FileChecked(weights::check_weights(&set, true, progress)?),
            Self::MeasureEntry { set, index } => {
                let entry = set.entry(index);
                progress.expect(value_count(&entry.shape).unwrap_or(0));
                let measured = weights::measure_entry(set.file_of(index), entry, true, progress)?;
                Answer::EntryMeasured { index, measured }
            }
            Self::EntryValues { set, index } => {
                let entry = set.entry(index);
                let values = Values::of_entry(set.file_of(index), entry).ok_or(JobError::Undecodable)?;
                start_of(&entry.name, values.to_tensor(&entry.shape), &entry.shape)
            }
            Self::Bisect(call) => {
                let bisection =
                    bisect::search_call(&call, &bisect::Options::default(), context).map_err(Finding::from)?;
                Answer::Bisected(bisection.into())
            }
            Self::WriteBugReport { bisection, folder } => {
                bisection.write(&folder).map_err(Finding::from)?;
                Answer::Written {
                    summary: format!("wrote the bug report to {}", folder.display()),
                    warning: None,
                }
            }
            Self::Optimise(graph) => Answer::Optimised(optimise(graph, context).map_err(Finding::from)?.into()),
            Self::Repair(question) => Answer::Repaired {
                repair: question.answer(context)?.into(),
                is_new: true,
            },
            Self::Toggle { repair, part, layer } => Answer::Repaired {
                repair: repair.toggled(part, layer, context)?.into(),
                is_new: false,
            },
            Self::WriteRepair { repair, path } => Answer::Written { summary: repair.write(&path)?, warning: None },
            Self::Reload(opener) => Answer::Reloaded(opener.open()?.into()),
            Self::SaveTensor { name, tensor, range, path } => {
                save(&tensor, range, &path)?;
                Answer::Saved { name, path }
            }
            Self::SaveOutputs { program, run, folder } => {
                let views = outputs::list(&program.plan, &run, usize::MAX, |_, slot| slot.joined());
                Answer::OutputsSaved {
                    count: outputs::write(&program.plan, &views, &folder)?,
                    folder,
                }
            }
        })
    }
}

/// `whole` is the shape of which the tensor may be only the start.
fn start_of(name: &str, tensor: Tensor, whole: &[u64]) -> Answer {
    if whole.iter().zip(tensor.shape()).any(|(&whole, &part)| whole > part as u64) {
        return Answer::tensor(&format!("{name}, the start of {}", dims(whole)), tensor);
    }
    Answer::tensor(name, tensor)
}

fn save(tensor: &Tensor, range: Option<ValueRange>, path: &Path) -> Result<(), JobError> {
    if has_extension(path, "npy") {
        return Ok(files::write(path, |file| npy::write(file, tensor))?);
    }
    if !has_extension(path, "png") {
        return Err(JobError::UnknownExtension);
    }
    // The natural range comes from the statistics.
    tensor.stats();
    let picture = range
        .or_else(|| Picture::natural_range(tensor))
        .and_then(|range| Picture::new(tensor, range));
    let picture = picture.ok_or_else(|| JobError::NotAPicture(tensor.clone()))?;
    Ok(files::write(path, |file| media::write_png(file, &picture))?)
}
