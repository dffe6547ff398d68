//! Long work that the interface asks for, other than running. Each job runs on a thread of its own.

use std::{path::PathBuf, sync::Arc};

use super::{
    Progress,
    check::{ContentCheck, Contents},
    diff::{self, Difference, Rerun, Tolerance},
    fold::{self, Reading, Verification as FoldVerification, subjects::Subject},
    probe::{Call, Probe, Watch},
    runtime::{Announce, Settings},
    trace::Trace,
    weights::{self, Measured, Replay, Values, Verification, Weight, WeightCheck},
};
use crate::{
    finding::Finding,
    format::{
        onnx::Model,
        record::{Port, Record},
        weights::WeightSet,
    },
    graph::{
        lineage::{Lineage, Vertex},
        operators::{Operators, ValueId},
    },
    tensor::{Distance, Tensor, dims},
};

/// The label of the one job that starts unasked.
pub const COUNTING: &str = "counting";

pub enum Job {
    /// With the folder that holds the artifacts, as are the next two.
    Verify(Arc<Lineage>, PathBuf),
    NodeValues(Arc<Lineage>, PathBuf, Vertex),
    EdgeError(Arc<Lineage>, PathBuf, Vertex),
    /// With the component's name.
    TraceWeights(String, Arc<Model>, Option<Arc<Lineage>>),
    InitializerValues(Arc<Model>, usize),
    /// An initializer at any depth, dense or sparse.
    StoredValues(Arc<Operators>, ValueId),
    CheckContents(Contents),
    CheckFile(Arc<WeightSet>),
    MeasureEntry(Arc<WeightSet>, usize),
    EntryValues(Arc<WeightSet>, usize),
    /// Each subject with its index, and the budget.
    Census(Vec<(usize, Subject)>, usize),
    VerifyFolds(Arc<Reading>, Settings),
    WriteFolded(Arc<Reading>, PathBuf),
    Summarize(String, Tensor),
    Trace(Arc<Trace>),
    WriteManifest(Arc<Trace>, PathBuf),
    /// A stored tensor, or with `true` what its source gives.
    TracedValues(Arc<Trace>, usize, bool),
    /// With whether an output is known not to be finite.
    Probe(Call, Settings, bool),
    ProbedValue(Arc<Probe>, ValueId, Settings),
    Watch(Vec<Watch>, Settings),
    RecordedTensor(Arc<Record>, Box<Port>),
    Diff(Arc<Record>, PathBuf, Tolerance, Settings),
}

pub enum Answer {
    Verified(Verification),
    /// With its name. Its statistics are ready.
    Tensor(String, Tensor),
    EdgeError(Vertex, Distance),
    Weights(String, Arc<Model>, Vec<Weight>),
    ContentsChecked(ContentCheck),
    FileChecked(WeightCheck),
    EntryMeasured(usize, Option<Measured>),
    Census(Vec<(usize, Reading)>),
    FoldsVerified(FoldVerification),
    Traced(Arc<Trace>),
    Probed(Box<Probe>, bool),
    Watched(Vec<Result<Option<Tensor>, Finding>>),
    Differences(Box<Difference>),
    /// What was done, and a warning about it.
    Written(String, Option<Finding>),
}

impl Job {
    /// For the header. A job replaces an earlier one with the same label.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Verify(..) | Self::CheckFile(_) | Self::VerifyFolds(..) => "verifying",
            Self::CheckContents(_) => "checking",
            Self::Census(..) => COUNTING,
            Self::Probe(..) | Self::ProbedValue(..) => "probing",
            Self::RecordedTensor(..) | Self::TracedValues(..) => "reading",
            Self::Watch(..) => "watching",
            Self::Diff(..) => "comparing",
            Self::WriteFolded(..) | Self::WriteManifest(..) => "writing",
            Self::Trace(_) => "tracing",
            Self::NodeValues(..)
            | Self::InitializerValues(..)
            | Self::StoredValues(..)
            | Self::EntryValues(..)
            | Self::Summarize(..) => "decoding",
            Self::EdgeError(..) | Self::MeasureEntry(..) => "measuring",
            Self::TraceWeights(..) => "hashing",
        }
    }

    pub fn run(self, progress: &Progress) -> Result<Answer, String> {
        let silent: Announce = Arc::new(|_| {});
        Ok(match self {
            Self::Census(subjects, budget) => {
                let read = |(index, subject)| Ok((index, Reading::take(&subject, budget)?));
                Answer::Census(subjects.into_iter().map(read).collect::<Result<_, String>>()?)
            }
            Self::VerifyFolds(reading, settings) => {
                Answer::FoldsVerified(fold::verify(&reading.census, &settings, progress, &silent)?)
            }
            Self::WriteFolded(reading, path) => {
                let (summary, warning) = fold::write(&reading.census, &path)?;
                Answer::Written(summary, warning)
            }
            Self::Probe(call, settings, is_bad) => {
                let probe = Probe::take(call, &settings, progress, &silent)?.at_fault(&settings, progress, &silent)?;
                Answer::Probed(probe.into(), is_bad)
            }
            Self::ProbedValue(probe, value, settings) => {
                let tensor = probe.call.value(value, &settings, progress, &silent)?;
                let tensor = tensor
                    .ok_or("this invocation does not compute that value, or it is of a type that we do not read")?;
                shown(&probe.call.graph.values[value].name, tensor, &[])
            }
            Self::Watch(watches, settings) => {
                Answer::Watched(watches.iter().map(|watch| watch.compute(&settings, progress, &silent)).collect())
            }
            Self::RecordedTensor(record, port) => {
                shown(&port.value, record.tensor(&port)?.ok_or("this record was made with --no-tensors")?, &[])
            }
            Self::Diff(record, other, tolerance, settings) => {
                let rerun = Some(Rerun { settings: &settings, announce: &silent });
                let difference = Difference::between(&record, &other, &diff::Options { tolerance, progress, rerun });
                Answer::Differences(
                    difference.map_err(|error| format!("cannot open {}: {error}", other.display()))?.into(),
                )
            }
            Self::Trace(trace) => {
                trace.judge(progress)?;
                Answer::Traced(trace)
            }
            Self::WriteManifest(trace, path) => {
                trace.judge(progress)?;
                Answer::Written(trace.write_manifest(&path, progress)?.to_string(), None)
            }
            Self::TracedValues(trace, tensor, is_source) => {
                let (entry, values) =
                    (trace.gguf().entry(tensor), trace.tensor(tensor, is_source).ok_or("those values cannot be had")?);
                shown(&format!("{}{}", if is_source { "the source of " } else { "" }, entry.name), values, &entry.shape)
            }
            Self::Summarize(name, tensor) => shown(&name, tensor, &[]),
            Self::Verify(lineage, folder) => Answer::Verified(weights::verify(&lineage, &folder, progress)?),
            Self::NodeValues(lineage, folder, vertex) => {
                let (replay, node) = (Replay::plan(&lineage, &folder, progress)?, &lineage.manifest().nodes[vertex]);
                let caveat = if replay.is_guessed(vertex) { " (through a guess at its bake)" } else { "" };
                shown(&format!("{}{caveat}", node.node_id), replay.tensor(vertex)?, &node.shape)
            }
            Self::EdgeError(lineage, folder, edge) => {
                Answer::EdgeError(edge, Replay::plan(&lineage, &folder, progress)?.error_of(edge, progress)?)
            }
            Self::TraceWeights(name, model, lineage) => {
                let weights = weights::trace_weights(&model, lineage.as_deref(), progress)?;
                Answer::Weights(name, model, weights)
            }
            Self::InitializerValues(model, index) => {
                let initializer = &model.graph.initializer[index];
                shown(initializer.name(), model.values(initializer)?, &[])
            }
            Self::StoredValues(graph, value) => shown(&graph.values[value].name, graph.stored(value)?.clone(), &[]),
            Self::CheckContents(contents) => Answer::ContentsChecked(contents.check(progress)?),
            Self::CheckFile(set) => Answer::FileChecked(weights::check_weights(&set, true, progress)?),
            Self::MeasureEntry(set, index) => {
                let entry = set.entry(index);
                progress.expect(crate::tensor::value_count(&entry.shape).unwrap_or(0));
                Answer::EntryMeasured(index, weights::measure_entry(&set.file_of(index).1, entry, true, progress)?)
            }
            Self::EntryValues(set, index) => {
                let entry = set.entry(index);
                let values = Values::of_entry(&set.file_of(index).1, entry)
                    .ok_or("this tensor cannot be decoded; see the Findings tab")?;
                shown(&entry.name, values.to_tensor(&entry.shape), &entry.shape)
            }
        })
    }
}

/// `whole` is the shape of which the tensor may be only the start.
fn shown(name: &str, tensor: Tensor, whole: &[u64]) -> Answer {
    tensor.summarize();
    let is_cut = whole.iter().zip(tensor.shape()).any(|(&whole, &part)| whole > part as u64);
    Answer::Tensor(if is_cut { format!("{name}, the start of {}", dims(whole)) } else { name.into() }, tensor)
}
