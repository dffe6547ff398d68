//! A record, whose calls are made again on their recorded inputs.

mod backend;
mod error;
mod plan;
mod tape;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use error::ReplayError;
use plan::Calls;
use typed_index_collections::ti_vec;

use super::{
    Kind, Opening, Pipeline, Prepared, Replay, Request, flags::MODEL, rules::RECORD_MODEL, unreadable,
    values::supply_of,
};
use crate::{
    engine::run::{Backend, MadeUp, Run, Setup},
    finding::Finding,
    format::{
        files::{has_extension, typed_path},
        onnx::Model,
        record::{GraphFile, Record, StaleGraph},
        workflow::Folder,
    },
    graph::workflow::Program,
    tensor::Tensor,
};

pub const KIND: Kind = Kind {
    noun: "a record",
    marker: None,
    flags: &[&MODEL],
    takes_pins: false,
    recognise,
    open,
    read_metadata: None,
};

/// By component: the files that `--model` named.
type ChosenModels = BTreeMap<String, String>;

struct ReplayedRecord {
    calls: Arc<Calls>,
    program: Arc<Program>,
    chosen: ChosenModels,
    /// What keeps it from being replayed, as far as that is known without reading the models through.
    fault: Option<Finding>,
    /// The warnings, or the error, from the models' digests.
    checked: OnceLock<Result<Vec<Finding>, Finding>>,
}

fn recognise(path: &Path) -> Option<PathBuf> {
    (!path.is_dir() && has_extension(path, "run")).then(|| path.into())
}

/// Digests take seconds, so on opening they are used only to choose among several files.
fn find_model(record: &Record, file: &GraphFile) -> Result<Model, StaleGraph> {
    match &record.places_of(file)[..] {
        [only] if file.embedded.is_none() => Model::open(only).map_err(|_| StaleGraph::Graph(file.path.clone())),
        _ => record.reopen(file),
    }
}

fn chosen_models(request: &Request) -> ChosenModels {
    request.assignments(&MODEL).into_iter().collect()
}

/// A chosen model must open. Of the recorded ones that a call needs and that do not, the first is given.
fn attach_models(
    record: &Record,
    chosen: &ChosenModels,
    program: &mut Program,
) -> Result<Option<ReplayError>, ReplayError> {
    let graphs = &record.header.graphs;
    if let Some(unknown) = chosen.keys().find(|name| !graphs.contains_key(*name)) {
        return Err(ReplayError::UnknownGraph {
            name: unknown.clone(),
            known: graphs.keys().cloned().collect(),
        });
    }
    let mut first_stale = None;
    for (component, file) in graphs {
        if let Some(path) = chosen.get(component) {
            let model = Model::open(&typed_path(path.as_ref()));
            let model = model.map_err(|why| ReplayError::UnreadableModel { path: path.clone(), why })?;
            program.attach(component, model.into());
            continue;
        }
        let is_called = program.plan.component_named(component).is_some();
        match find_model(record, file) {
            Ok(model) => program.attach(component, model.into()),
            Err(why) if is_called && first_stale.is_none() => {
                first_stale = Some(ReplayError::Stale { component: component.clone(), why });
            }
            Err(_) => {}
        }
    }
    Ok(first_stale)
}

fn open(path: &Path, request: &Request) -> Opening {
    let record = Record::open(path).map_err(unreadable(path))?;
    let chosen = chosen_models(request);
    let (plan, calls) = plan::plan(record.into());
    let mut program = Program::new(plan, Folder::new(&path.with_file_name("")));
    let stale = attach_models(&calls.record, &chosen, &mut program)?;
    let fault = plan::obstacle(&calls).or(stale.map(Finding::from));
    Ok(Arc::new(ReplayedRecord {
        calls: calls.into(),
        program: program.into(),
        chosen,
        fault,
        checked: OnceLock::new(),
    }))
}

impl Replay for ReplayedRecord {
    fn record(&self) -> &Arc<Record> {
        &self.calls.record
    }
}

impl ReplayedRecord {
    fn check_digests(&self) -> Result<Vec<Finding>, ReplayError> {
        let mut warnings = Vec::new();
        for (id, (component, _)) in self.program.plan.components.iter_enumerated() {
            let Some((file, model)) = self.record().header.graphs.get(&**component).zip(self.program.graph(id)) else {
                continue;
            };
            match (file.check(model), self.chosen.get(&**component)) {
                (Ok(()), _) => {}
                (Err(why), None) => return Err(ReplayError::Stale { component: component.to_string(), why }),
                (Err(_), Some(other)) => {
                    let message =
                        format!("`{component}` is replayed on {other}, which is not the model that was recorded");
                    warnings.push(Finding::warning(&RECORD_MODEL, message).about(component.to_string()));
                }
            }
        }
        Ok(warnings)
    }
}

impl Pipeline for ReplayedRecord {
    fn kind(&self) -> &'static Kind {
        &KIND
    }

    fn program(&self) -> &Arc<Program> {
        &self.program
    }

    fn prepare(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, Finding> {
        if !request.inputs.is_empty() {
            return Err(ReplayError::InputsGiven.into());
        }
        if chosen_models(request) != self.chosen {
            return Err(ReplayError::OtherModels.into());
        }
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let checked = self.checked.get_or_init(|| Ok(self.check_digests()?));
        warnings.extend(checked.clone()?);
        let calls = Tensor::from_i64(vec![1], [self.record().entries.len() as i64]);
        let goes_on = Tensor::from_bool(vec![1], true);
        let backend: Arc<dyn Backend> = self.calls.clone();
        let setup = Setup {
            backends: ti_vec![backend; self.program.plan.components.len()],
            settings: None,
            made_up: self.record().header.made_up.then_some(MadeUp::InRecord),
            tape: Some(self.calls.clone()),
        };
        let supply = supply_of([(plan::CALLS.into(), calls), (plan::GOES_ON.into(), goes_on)].into());
        Ok(Prepared { supply, setup })
    }

    fn as_replay(&self) -> Option<&dyn Replay> {
        Some(self)
    }

    /// Its inputs are the record's, whatever the request.
    fn runs_like(&self, _: &dyn Pipeline) -> bool {
        false
    }

    fn has_recorded_inputs(&self) -> bool {
        true
    }

    fn owns_graphs(&self) -> bool {
        false
    }

    /// It is often opened only to be read.
    fn expects_run(&self, request: &Request) -> bool {
        !request.inputs.is_empty()
    }

    fn iteration_noun(&self) -> &'static str {
        "call"
    }

    fn expected_invocations(&self, _: &Run) -> usize {
        self.record().entries.len()
    }

    /// An error of the record is left for the start of the run to give.
    fn findings_for_run(&self) -> Vec<Finding> {
        let mut findings = self.program.findings_for_run();
        findings.extend(self.record().findings.iter().filter(|finding| !finding.is_error()).cloned());
        findings.extend(self.record().unfed_caches());
        findings
    }

    fn manifest_path(&self) -> Option<PathBuf> {
        None
    }
}
