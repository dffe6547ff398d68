//! Where an export leaves PyTorch.
//!
//! The verdict comes from the graph's outputs, each held to its own output of the module. Only then are the recorded
//! inputs and outputs of the module's parts looked for among the graph's values, to say which part is at fault.

mod blame;
mod error;
mod evidence;
mod explanation;
mod export;
mod inputs;
mod names;
mod outputs;
mod scopes;
mod sightings;

use std::sync::Arc;

use blame::{Blame, Cause, Standing};
use error::ModuleDiffError;
use evidence::{Evidence, class_of};
use export::{Examined, Export};
use outputs::HeldOutput;
use sightings::Sightings;

use crate::{
    engine::{context::Context, probe::Call},
    finding::{Checks, Claim, Finding, Verdict},
    format::record::{Port, Record},
    graph::workflow::{ComponentId, Program},
    tensor::{NamedTensors, counted},
};

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ModuleVerdict {
    Reproduced,
    /// The graph does not have its output, as when a Conv and a BatchNorm are folded, and nothing shows it to be wrong.
    Unmatched,
    Differs,
}

pub struct Module {
    pub verdict: ModuleVerdict,
    /// The graph's value that is nearest to its worst output, and the relative error of that.
    pub nearest: Option<(String, f64)>,
}

pub struct ModuleDiff {
    /// A call ends after the calls inside it, so the root is last.
    pub record: Arc<Record>,
    /// By call.
    pub modules: Vec<Module>,
    pub outputs: Vec<HeldOutput>,
    /// The call at fault.
    pub first: Option<usize>,
    pub findings: Vec<Finding>,
    pub checks: Checks,
}

impl ModuleDiff {
    pub(super) fn of(record: Arc<Record>, program: &Program, context: &Context) -> Result<Self, ModuleDiffError> {
        let root = record.entries.last().filter(|root| root.component.is_empty());
        let root = root.ok_or(ModuleDiffError::NoRoot)?;
        let Some(Ok(graph)) = program.operators(ComponentId::new(0)) else {
            return Err(ModuleDiffError::NotOneGraph);
        };
        let expected = &tensors_of(&record, &root.outputs)?;
        if expected.is_empty() {
            return Err(ModuleDiffError::NoOutput);
        }
        let examined = Export { graph, expected, context }.examine(&tensors_of(&record, &root.inputs)?)?;

        let inputs = examined.feed.iter().map(|(name, tensor)| (&**name, tensor.clone()));
        let call = Call::new("the export".into(), graph, inputs);
        let sightings = Sightings::gather(&record, &call, examined.matching_tolerance(), context)?;
        let evidence = Evidence::new(&record, graph, &sightings, &examined);
        let (verdicts, blame) = judge(&evidence, &examined);
        let calls = record.entries.iter().zip(verdicts);
        let modules = calls.map(|(call, verdict)| {
            // The output that is furthest off speaks for the module, and one that nothing comes near is the furthest.
            let nearest: Option<Vec<_>> = call.outputs.iter().map(|port| sightings.nearest(port)).collect();
            let worst = nearest.into_iter().flatten().max_by(|(_, a), (_, b)| a.total_cmp(b));
            let nearest = worst.map(|(value, error)| (graph.values[value].name.to_string(), error));
            Module { verdict, nearest }
        });
        let mut diff = Self {
            record: record.clone(),
            modules: modules.collect(),
            outputs: Vec::new(),
            first: blame.as_ref().map(|blame| blame.call),
            findings: Vec::new(),
            checks: Checks::default(),
        };
        diff.findings = Vec::from_iter(blame.map(|blame| diff.finding(&blame, &examined, graph)));
        diff.outputs = examined.outputs;
        diff.count_checks();
        Ok(diff)
    }

    /// `encoder.0 (Linear)`
    pub fn title(&self, call: usize) -> String {
        let entry = &self.record.entries[call];
        match &*entry.component {
            "" => format!("the whole module ({})", class_of(entry)),
            name => format!("{name} ({})", class_of(entry)),
        }
    }

    fn count_checks(&mut self) {
        for output in &self.outputs {
            let name = output.in_module.as_deref().or(output.in_graph.as_deref()).unwrap_or_default();
            self.checks.add(format_args!("`{name}`"), output.verdict.clone());
        }
        // The outputs stand for the root. If none could be judged, the parts that were found prove nothing.
        if self.checks.passed == 0 && self.first.is_none() {
            return;
        }
        for (call, module) in self.modules.iter().enumerate() {
            let verdict = match module.verdict {
                ModuleVerdict::Reproduced => Verdict::Passed,
                ModuleVerdict::Differs => Verdict::Failed,
                ModuleVerdict::Unmatched => Verdict::Unchecked("the graph does not have its output".into()),
            };
            self.checks.add(self.title(call), verdict);
        }
    }

    pub fn headline(&self) -> String {
        let failed = |first| format!("the export leaves PyTorch at {}", self.title(first));
        let claim = Claim {
            passed: "the export reproduces every module",
            failed: &self.first.map(failed).unwrap_or_default(),
        };
        format!("{}; {}", self.checks.headline(claim), counted(self.modules.len(), "module call"))
    }
}

fn tensors_of(record: &Record, ports: &[Port]) -> Result<NamedTensors, ModuleDiffError> {
    let named = |port: &Port| match record.tensor(port)? {
        Some(tensor) => Ok((port.name.clone(), tensor)),
        None => Err(ModuleDiffError::NotKept { path: port.name.clone() }),
    };
    ports.iter().map(named).collect()
}

/// A verdict for each call, and the one at fault.
fn judge(evidence: &Evidence, examined: &Examined) -> (Vec<ModuleVerdict>, Option<Blame>) {
    let root = evidence.root();
    let is_sound = examined.agrees() || examined.is_optimised;
    let (mut verdicts, blame): (Vec<_>, _) = if is_sound {
        let verdict = |call| {
            let is_found = call == root || evidence.has_outputs_anywhere(call);
            if is_found {
                ModuleVerdict::Reproduced
            } else {
                ModuleVerdict::Unmatched
            }
        };
        let blame = (!examined.agrees()).then_some(Blame { call: root, cause: Cause::Optimisers });
        ((0..=root).map(verdict).collect(), blame)
    } else {
        let standings = blame::standings(evidence);
        let verdict = |standing: &Standing| match standing {
            Standing::Reproduced => ModuleVerdict::Reproduced,
            Standing::Excused | Standing::Absent => ModuleVerdict::Unmatched,
            Standing::Suspect => ModuleVerdict::Differs,
        };
        (standings.iter().map(verdict).collect(), Some(blame::blame(evidence, &standings)))
    };
    if let Some(blame) = &blame {
        verdicts[blame.call] = ModuleVerdict::Differs;
    }
    (verdicts, blame)
}
