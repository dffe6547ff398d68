//! Background work for the interface: what can be asked for, and how each is done.
//!
//! A job runs on a thread of its own, with progress and cancel. Work that needs the run's sessions and history is a
//! `worker::Task`, which the stepping thread does. Both end in an [`Answer`] or a [`JobError`].

mod activity;
mod answer;
mod load;
mod tensors;

use std::{path::PathBuf, sync::Arc};

pub use activity::Activity;
pub use answer::{Answer, JobError};
pub use load::{Loaded, load};
use tensors::{save, start_of};

use crate::{
    engine::{
        census::{self, CensusReport, subjects::Subject},
        context::Context,
        diagnose::{
            Alone, Inquiry, Report, Topic,
            check::Check,
            inside::Inside,
            trace::{
                TraceDiagnosis,
                gguf::{GgufTrace, KeyRepair},
            },
        },
        open::Source,
        pipeline::Pass,
        probe::{self, Call, Probe, Watch},
        repair::{self, Repair},
        run::{Run, outputs},
        weights::{self, Replay, Values},
    },
    finding::Finding,
    format::{
        onnx::Model,
        record::{Port, Record},
        weights::WeightSet,
    },
    graph::{
        lineage::{Lineage, Vertex},
        operators::{Operators, ValueId},
        workflow::Program,
    },
    tensor::{Tensor, ValueRange, counted, value_count},
};

pub enum Job {
    /// Any diagnosis that works alone.
    Diagnose {
        inquiry: Box<Inquiry>,
        work: Alone,
    },
    SaveReport {
        report: Arc<dyn Report>,
        target: PathBuf,
    },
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
    VerifyFolds(Arc<CensusReport>),
    WriteFolded {
        report: Arc<CensusReport>,
        path: PathBuf,
    },
    Summarize {
        name: String,
        tensor: Tensor,
    },
    /// Of the GGUF in the Trace tab, which shows each verdict as it comes.
    JudgeTensors(Arc<GgufTrace>),
    TracedValues {
        trace: Arc<GgufTrace>,
        tensor: usize,
        is_source: bool,
    },
    Probe(Call),
    ProbedValue {
        probe: Arc<Probe>,
        value: ValueId,
    },
    Inside(Pass),
    /// Of the tensor at this place in the pass.
    InnerValues {
        pass: Pass,
        index: usize,
        name: String,
    },
    Watch(Vec<Watch>),
    RecordedTensor {
        record: Arc<Record>,
        port: Box<Port>,
    },
    Repair(repair::Question),
    /// Puts one layer of one part on that rung, or else on its next, and measures again.
    Shift {
        repair: Arc<Repair>,
        part: usize,
        layer: usize,
        rung: Option<repair::Rung>,
    },
    WriteRepair {
        repair: Arc<Repair>,
        path: PathBuf,
    },
    RepairKeys {
        trace: Arc<GgufTrace>,
        path: PathBuf,
    },
    Reload(Source),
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

impl Job {
    pub fn activity(&self) -> Activity {
        let word = match self {
            Self::Census { .. } => return Activity::COUNTING,
            Self::Reload(_) => return Activity::RELOADING,
            Self::SaveTensor { .. } | Self::SaveOutputs { .. } => return Activity::SAVING,
            Self::Diagnose { inquiry, .. } => inquiry.diagnosis.about().activity,
            Self::VerifyManifest { .. } | Self::CheckFile(_) | Self::VerifyFolds(_) => "verifying",
            Self::Probe(_) | Self::ProbedValue { .. } => "probing",
            Self::RecordedTensor { .. } | Self::TracedValues { .. } => "reading",
            Self::Inside(_) | Self::InnerValues { .. } => "looking inside",
            Self::Watch(_) => "watching",
            Self::WriteFolded { .. } | Self::SaveReport { .. } | Self::WriteRepair { .. } => "writing",
            Self::Repair(_) | Self::Shift { .. } | Self::RepairKeys { .. } => "repairing",
            Self::JudgeTensors(_) => "tracing",
            Self::NodeValues { .. }
            | Self::InitializerValues { .. }
            | Self::StoredValues { .. }
            | Self::EntryValues { .. }
            | Self::Summarize { .. } => "decoding",
            Self::EdgeError { .. } | Self::MeasureEntry { .. } => "measuring",
            Self::TraceWeights { .. } => "hashing",
        };
        Activity { word }
    }

    /// What its verdicts are filed under in Findings. `None` if it gives none, or if only its answer can say.
    pub fn topic(&self) -> Option<Topic> {
        let of_repair = |question: &repair::Question| {
            Topic::titled("the repair").on(&question.request).told_apart_by((
                &question.cure,
                question.target,
                question.limits,
                &question.precisions,
            ))
        };
        match self {
            Self::Diagnose { inquiry, .. } => inquiry.topic(),
            Self::CheckFile(_) | Self::VerifyManifest { .. } => Some(Check::bytes_topic()),
            Self::JudgeTensors(_) => Some(TraceDiagnosis::gguf_topic()),
            Self::VerifyFolds(report) => {
                let graph = report.census.graph.model.path.display();
                Some(Topic::titled(format!("verifying the folds of {graph}, as it was pinned then")))
            }
            Self::Repair(question) => Some(of_repair(question)),
            Self::Shift { repair, .. } => Some(of_repair(&repair.question)),
            _ => None,
        }
    }

    pub fn run(self, context: &Context) -> Result<Answer, JobError> {
        let progress = &context.progress;
        Ok(match self {
            Self::Diagnose { inquiry, work } => Answer::Diagnosed(work(&inquiry.question, context)?),
            Self::SaveReport { report, target } => Answer::written(report.save(&target, context)?),
            Self::Census { subjects, budget } => {
                let mut reports = Vec::new();
                for (index, subject) in subjects {
                    reports.push((index, CensusReport::take(&subject, budget).map_err(Finding::from)?));
                }
                Answer::Census(reports)
            }
            Self::VerifyFolds(report) => Answer::FoldsVerified(probe::verify_folds(&report.census, context)?),
            Self::WriteFolded { report, path } => {
                let (summary, warning) = census::write(&report.census, &path).map_err(Finding::from)?;
                Answer::Written { summary, warning }
            }
            Self::Probe(call) => Answer::Probed(Probe::take(call, context)?.at_fault(context)?.into()),
            Self::ProbedValue { probe, value } => {
                let tensor = probe.call.value(value, context)?.ok_or(JobError::NotComputed)?;
                Answer::tensor(&probe.call.graph.values[value].name, tensor)
            }
            Self::Inside(pass) => Answer::Diagnosed(Inside::of(pass, context)?.diagnosed()),
            Self::InnerValues { pass, index, name } => Answer::tensor(&name, pass.values(index, context)?),
            Self::Watch(watches) => Answer::Watched(watches.iter().map(|watch| Ok(watch.compute(context)?)).collect()),
            Self::RecordedTensor { record, port } => {
                Answer::tensor(&port.value, record.tensor(&port).map_err(Finding::from)?.ok_or(JobError::NotRecorded)?)
            }
            Self::JudgeTensors(trace) => {
                trace.judge(progress)?;
                Answer::Diagnosed(TraceDiagnosis::of_gguf(trace))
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
                let weights = weights::join_to_lineage(&model, lineage.as_deref(), progress)?;
                Answer::Weights { component, model, weights }
            }
            Self::InitializerValues { model, index } => {
                let initializer = &model.graph.initializer[index];
                Answer::tensor(initializer.name(), model.values(initializer)?)
            }
            Self::StoredValues { graph, value } => {
                Answer::tensor(&graph.values[value].name, graph.stored(value)?.clone())
            }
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
            Self::Repair(question) => Answer::Repaired {
                repair: question.answer(context)?.into(),
                is_new: true,
            },
            Self::Shift { repair, part, layer, rung } => Answer::Repaired {
                repair: repair.shifted(part, layer, rung, context).map_err(Finding::from)?.into(),
                is_new: false,
            },
            Self::WriteRepair { repair, path } => Answer::written(repair.write(&path).map_err(Finding::from)?),
            Self::RepairKeys { trace, path } => {
                trace.judge(progress)?;
                let repair = KeyRepair::of(&trace);
                if let Some(refusal) = repair.refusal() {
                    return Err(refusal.clone().into());
                }
                Answer::written(format!("{}; {}", repair.headline(), repair.write(&path)?))
            }
            Self::Reload(source) => Answer::Reloaded(load(&source)?.into()),
            Self::SaveTensor { name, tensor, range, path } => {
                save(&tensor, range, &path)?;
                Answer::written(format!("saved {name} to {}", path.display()))
            }
            Self::SaveOutputs { program, run, folder } => {
                let views = outputs::all(&program.plan, &run);
                let count = outputs::write(&program.plan, &views, &folder)?;
                Answer::written(format!("wrote {} to {}", counted(count, "file"), folder.display()))
            }
        })
    }
}
