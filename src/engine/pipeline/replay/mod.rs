//! A record, whose calls are made again on their recorded inputs.

mod backend;
mod error;
mod models;
mod plan;
mod tape;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use error::ReplayError;
use models::ChosenModels;
use plan::Calls;
use typed_index_collections::ti_vec;

use super::{
    Kind, Opening, Pipeline, Prepared, Replay, Request, flags::MODEL, gguf, rules::RECORD_NONFINITE, unreadable,
    values::supply_of,
};
use crate::{
    engine::run::{Backend, MadeUp, Run, Setup},
    finding::{Finding, Unchecked},
    format::{files::has_extension, record::Record, workflow::Folder},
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

fn chosen_models(request: &Request) -> ChosenModels {
    request.assignments(&MODEL).into_iter().collect()
}

fn open(path: &Path, request: &Request) -> Opening {
    let record = Record::open(path).map_err(unreadable(path))?;
    let chosen = chosen_models(request);
    let (plan, mut calls) = plan::plan(record.into());
    calls.has_chosen_models = !chosen.is_empty();
    let mut program = Program::new(plan, Folder::new(&path.with_file_name("")));
    let stale = models::attach(&calls.record, &chosen, &mut program)?;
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

    fn recorded_nonfinite(&self, from: usize) -> Option<Finding> {
        let entries = self.record().entries.get(from..)?;
        let (entry, port, text) = entries.iter().find_map(|entry| {
            entry
                .outputs
                .iter()
                .find_map(|port| Some((entry, port, port.stats().nonfinite_text()?)))
        })?;
        let message =
            format!("the replay does not get to {}, whose recorded `{}` has {text}", entry.title(), port.name);
        let help = entry.call.as_ref().map(|call| format!("the call was made at {}", call.site));
        Some(Finding::error(&RECORD_NONFINITE, message).about(&entry.component).help(help))
    }
}

impl ReplayedRecord {
    /// What the recorded run did, or would have done, outside the record.
    fn unchecked(&self) -> Vec<Unchecked> {
        let record = self.record();
        let mut unchecked = Vec::new();
        if record.header.settings.contains_key(gguf::FILE_SETTING) {
            let why = "a replay gives its recorded logits; `diff RECORD FILE.gguf` runs llama.cpp again";
            unchecked.push(Unchecked::new("the decoder", why));
        }
        if record.lacks_start {
            unchecked.push(Unchecked::new("the program's earlier calls", "--last has dropped them"));
        }
        if !record.is_finished() {
            unchecked.push(Unchecked::new("the rest of the recorded run", record.outcome()));
        }
        unchecked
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
        let checked = self
            .checked
            .get_or_init(|| Ok(models::check_digests(self.record(), &self.chosen, &self.program)?));
        warnings.extend(checked.clone()?);
        // The tape answers the turn after the last call with the load that ended the program.
        let turns = self.record().entries.len() + usize::from(self.calls.fatal_load().is_some());
        let calls = Tensor::from_i64(vec![1], [turns as i64]);
        let goes_on = Tensor::from_bool(vec![1], true);
        let backend: Arc<dyn Backend> = self.calls.clone();
        let setup = Setup {
            unloadable: Vec::new(),
            backends: ti_vec![backend; self.program.plan.components.len()],
            settings: None,
            made_up: self.record().header.made_up.then_some(MadeUp::InRecord),
            tape: Some(self.calls.clone()),
            unchecked: self.unchecked(),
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
        findings.extend(self.calls.caught_loads());
        findings.extend(self.record().unfed_caches());
        findings
    }

    fn manifest_path(&self) -> Option<PathBuf> {
        None
    }
}
