//! Where an export leaves PyTorch: the recorded inputs and outputs of a module's parts, looked for among a graph's values.
//!
//! They are matched by content, since the two exporters name values differently and fold some away.

use std::{collections::HashMap, ops::ControlFlow, sync::Arc};

use super::Runner;
use crate::{
    engine::probe::{Call, as_taken, each_node},
    finding::{Checks, Claim, Finding, Verdict},
    format::record::{Entry, Port, Record},
    graph::workflow::Program,
    tensor::{DType, Distance, Tensor, brief, counted},
};

/// The relative error that is put down to rounding: in float32, and in 16 bits.
const ROUNDING: f64 = 1e-4;
const HALF_ROUNDING: f64 = 1e-2;
const SKETCH_LENGTH: usize = 32;
/// A value is compared whole only if its sketch is this near.
const NEAR: f64 = 0.5;

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ModuleVerdict {
    Reproduced,
    /// The graph does not have its output, but has what is made from it, as when a Conv and a BatchNorm are folded.
    Unmatched,
    Differs,
}

pub struct Module {
    pub verdict: ModuleVerdict,
    /// The graph's value that is nearest to its worst output, and the relative error of that.
    pub nearest: Option<(String, f64)>,
}

pub struct ModuleComparison {
    /// A call ends after the calls inside it, so the root is last.
    pub record: Arc<Record>,
    /// By call.
    pub modules: Vec<Module>,
    pub first: Option<usize>,
    pub findings: Vec<Finding>,
    pub checks: Checks,
}

/// A recorded tensor, and the best match so far.
struct Wanted {
    tensor: Tensor,
    sketch: Vec<f32>,
    nearest: Option<(String, f64)>,
}

fn sketch(tensor: &Tensor) -> Vec<f32> {
    (0..SKETCH_LENGTH.min(tensor.len()))
        .map(|index| tensor.scalar(index * 1_000_003 % tensor.len()).to_f64() as f32)
        .collect()
}

impl Wanted {
    fn is_found(&self) -> bool {
        let allowed = if matches!(self.tensor.dtype(), DType::F16 | DType::BF16) {
            HALF_ROUNDING
        } else {
            ROUNDING
        };
        self.nearest.as_ref().is_some_and(|(_, error)| *error <= allowed)
    }

    fn try_value(&mut self, name: &str, value: &Tensor, its_sketch: &[f32]) {
        if !self.is_found() && Distance::of_slices(&self.sketch, its_sketch).relative() < NEAR {
            let error = Distance::between(&self.tensor, value).relative();
            if self.nearest.as_ref().is_none_or(|(_, best)| error < *best) {
                self.nearest = Some((name.into(), error));
            }
        }
    }
}

/// By name where the module was called with keywords, and else in order.
fn call_of(record: &Record, root: &Entry, program: &Program) -> Result<Call, Finding> {
    let fault = |message: String| Finding::error("diff/workflows", message);
    let graph = program
        .operators(0)
        .and_then(Result::ok)
        .ok_or_else(|| fault("the export is not one ONNX graph".into()))?;
    let names = graph.input_names();
    let mut unnamed = root.inputs.iter().filter(|port| !names.contains(&&*port.name));
    let mut inputs = Vec::new();
    for (input, _) in graph.inputs().filter(|&(_, has_default)| !has_default) {
        let name = &*graph.values[input].name;
        let port = root.inputs.iter().find(|port| port.name == name).or_else(|| unnamed.next());
        let tensor = port.map(|port| record.tensor(port)).transpose()?.flatten();
        inputs.push((
            name,
            as_taken(
                graph,
                name,
                &tensor
                    .ok_or_else(|| fault(format!("the module was given no tensor for the graph's input `{name}`")))?,
            ),
        ));
    }
    Ok(Call::new("the export".into(), graph, inputs.into_iter()))
}

pub fn compare(record: Arc<Record>, program: &Program, runner: &Runner) -> Result<ModuleComparison, Finding> {
    let root = record
        .entries
        .last()
        .ok_or_else(|| Finding::error("diff/workflows", "the record has no call"))?;
    let call = call_of(&record, root, program)?;
    let mut wanted = HashMap::new();
    for port in record.ports() {
        if let Some(tensor) = record.tensor(port)?.filter(|tensor| !tensor.is_empty()) {
            wanted
                .entry(&*port.sha256)
                .or_insert_with(|| Wanted { sketch: sketch(&tensor), tensor, nearest: None });
        }
    }
    // The root's outputs must be the graph's, and not merely somewhere in it.
    let mut of_root: Vec<_> = root
        .outputs
        .iter()
        .filter_map(|port| wanted.get(&*port.sha256))
        .map(|own| Wanted {
            tensor: own.tensor.clone(),
            sketch: own.sketch.clone(),
            nearest: None,
        })
        .collect();
    let mut unmatched_outputs = 0;
    let graph = &call.graph;
    let mut offer = |value: usize, tensor: &Tensor| {
        let name = &graph.values[value].name;
        let own = sketch(tensor);
        let fits = |wanted: &&mut Wanted| wanted.tensor.len() == tensor.len();
        wanted
            .values_mut()
            .filter(fits)
            .for_each(|wanted| wanted.try_value(name, tensor, &own));
        if graph.main().outputs.contains(&Some(value)) {
            let mut candidates: Vec<_> = of_root.iter_mut().filter(fits).collect();
            candidates.iter_mut().for_each(|wanted| wanted.try_value(name, tensor, &own));
            unmatched_outputs += usize::from(!candidates.iter().any(|wanted| wanted.is_found()));
        }
    };
    call.inputs.iter().for_each(|(&value, tensor)| offer(value, tensor));
    let mut prober = call.prober(runner.settings, runner.options.progress, runner.announce)?;
    let swept = prober.sweep(
        call.inputs.clone(),
        &graph.main().order,
        &mut each_node(|path, values| {
            graph.nodes[path.node]
                .makes()
                .filter_map(|value| Some((value, values.get(&value)?)))
                .for_each(|(value, tensor)| offer(value, tensor));
            ControlFlow::Continue(())
        }),
    );
    swept.map_err(|failure| failure.finding)?;
    let has_batch_norm = graph.order.iter().any(|&node| graph.proto(node).is("BatchNormalization"));
    let judge = Judge {
        record: &record,
        wanted: &wanted,
        is_sound: unmatched_outputs == 0,
        folds_norms: !has_batch_norm,
    };
    let (modules, first) = judge.modules();
    let mut comparison = ModuleComparison {
        record: record.clone(),
        modules,
        first,
        findings: Vec::new(),
        checks: Checks::default(),
    };
    comparison.conclude();
    Ok(comparison)
}

struct Judge<'a> {
    record: &'a Record,
    wanted: &'a HashMap<&'a str, Wanted>,
    /// Whether every output of the graph is one of the module's.
    is_sound: bool,
    folds_norms: bool,
}

impl Judge<'_> {
    fn is_found(&self, port: &Port) -> bool {
        self.wanted.get(&*port.sha256).is_none_or(Wanted::is_found)
    }

    /// The later calls that take one of this call's outputs.
    fn readers(&self, index: usize) -> impl Iterator<Item = usize> {
        let entries = &self.record.entries;
        let takes = move |&later: &usize| {
            entries[later]
                .inputs
                .iter()
                .any(|input| entries[index].outputs.iter().any(|output| output.sha256 == input.sha256))
        };
        (index + 1..entries.len()).filter(takes)
    }

    fn modules(&self) -> (Vec<Module>, Option<usize>) {
        let entries = &self.record.entries;
        let mut verdicts = vec![ModuleVerdict::Differs; entries.len()];
        for (index, entry) in entries.iter().enumerate().rev() {
            let is_root = index + 1 == entries.len();
            let is_inside_sound = || {
                (index + 1..entries.len())
                    .find(|&outer| holds(&entries[outer], entry))
                    .is_some_and(|outer| verdicts[outer] != ModuleVerdict::Differs)
            };
            verdicts[index] = if is_root {
                if self.is_sound {
                    ModuleVerdict::Reproduced
                } else {
                    ModuleVerdict::Differs
                }
            } else if entry.outputs.iter().all(|port| self.is_found(port)) {
                ModuleVerdict::Reproduced
            } else if is_inside_sound() || self.readers(index).any(|reader| verdicts[reader] != ModuleVerdict::Differs)
            {
                ModuleVerdict::Unmatched
            } else {
                ModuleVerdict::Differs
            };
        }
        let first = verdicts
            .iter()
            .position(|&verdict| verdict == ModuleVerdict::Differs)
            .map(|first| self.culprit(first));
        let module = |(entry, verdict): (&Entry, ModuleVerdict)| {
            let nearest = entry
                .outputs
                .iter()
                .filter_map(|port| self.wanted.get(&*port.sha256)?.nearest.clone());
            Module {
                verdict,
                nearest: nearest.max_by(|a, b| a.1.total_cmp(&b.1)),
            }
        };
        (entries.iter().zip(verdicts).map(module).collect(), first)
    }

    fn culprit(&self, first: usize) -> usize {
        let entries = &self.record.entries;
        let is_of_module = |input: &Port| {
            entries[..first]
                .iter()
                .flat_map(|entry| &entry.outputs)
                .any(|output| output.sha256 == input.sha256)
        };
        let is_off = |input: &Port| {
            !self.is_found(input) && self.wanted[&*input.sha256].nearest.is_some() && !is_of_module(input)
        };
        // What it was given is wrong already, and was made by the code of the module that holds it.
        if entries[first].inputs.iter().any(is_off) {
            let mut holders = (first + 1..entries.len()).filter(|&outer| holds(&entries[outer], &entries[first]));
            return holders
                .find(|&outer| !entries[outer].inputs.iter().any(is_off))
                .unwrap_or(first);
        }
        // The graph has the two as one Conv, whose output is the norm's.
        let is_norm = |&reader: &usize| self.folds_norms && class_of(&entries[reader]).contains("BatchNorm");
        self.readers(first)
            .next()
            .filter(is_norm)
            .filter(|_| class_of(&entries[first]).contains("Conv"))
            .unwrap_or(first)
    }
}

/// The recorder puts a module's class where a program's call has its line.
fn class_of(entry: &Entry) -> &str {
    entry.call.as_ref().map_or("", |call| &call.site)
}

fn holds(outer: &Entry, inner: &Entry) -> bool {
    outer.component.is_empty()
        || inner
            .component
            .strip_prefix(&outer.component)
            .is_some_and(|rest| rest.starts_with('.'))
}

impl ModuleComparison {
    /// `encoder.0 (Linear)`
    pub fn title(&self, index: usize) -> String {
        let entry = &self.record.entries[index];
        format!(
            "{} ({})",
            if entry.component.is_empty() {
                "the whole module"
            } else {
                &entry.component
            },
            class_of(entry)
        )
    }

    fn conclude(&mut self) {
        for index in 0..self.modules.len() {
            let verdict = match self.modules[index].verdict {
                ModuleVerdict::Reproduced => Verdict::Passed,
                ModuleVerdict::Differs => Verdict::Failed,
                ModuleVerdict::Unmatched => {
                    Verdict::Unchecked("the graph does not have its output, but has what follows from it".into())
                }
            };
            self.checks.add(self.title(index), verdict);
        }
        let Some(first) = self.first else { return };
        let nearest = match &self.modules[first].nearest {
            Some((value, error)) => format!("the nearest value, `{value}`, is {}% off", brief(error * 100.0)),
            None => "no value is near it".into(),
        };
        let is_folded = class_of(&self.record.entries[first]).contains("BatchNorm");
        let help = is_folded
            .then(|| "an exporter folds a BatchNorm into the Conv before it, so either may be at fault".to_owned());
        let message = format!("the graph does not reproduce the output of {}: {nearest}", self.title(first));
        self.findings.push(
            Finding::error("diff/parts", message)
                .about(&self.record.entries[first].component)
                .help(help),
        );
    }

    pub fn headline(&self) -> String {
        let failed = self
            .first
            .map(|first| format!("the export leaves PyTorch at {}", self.title(first)))
            .unwrap_or_default();
        let claim = Claim {
            passed: "the export reproduces every module",
            failed: &failed,
        };
        format!("{}; {}", self.checks.headline(claim), counted(self.modules.len(), "module call"))
    }
}
