//! Where an export leaves PyTorch.
//!
//! The verdict comes from the graph's outputs, each held to its own output of the module. Only then are the recorded
//! inputs and outputs of the module's parts looked for among the graph's values, to say which part is at fault.

mod blame;
mod evidence;
mod inputs;
mod names;
mod outputs;
mod scopes;
mod sightings;

use std::sync::Arc;

use blame::{Blame, Cause, Standing};
use evidence::{Evidence, class_of};
use outputs::{Examiner, HeldOutput, Outputs};
use sightings::Sightings;

use super::rules::{DIFF_PARTS, DIFF_WORKFLOWS};
use crate::{
    engine::{
        probe::Call,
        task::{Context, Optimize},
    },
    finding::{Checks, Claim, Finding, Verdict},
    format::record::{Port, Record},
    graph::{
        operators::Operators,
        workflow::{ComponentId, Program},
    },
    tensor::{NamedTensors, brief, compare::tolerance::export, counted},
};

const TRACED: &str =
    "look for an `.item()`, a branch or a loop count, which an export freezes as its example input had it";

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

pub struct ModuleComparison {
    /// A call ends after the calls inside it, so the root is last.
    pub record: Arc<Record>,
    /// By call.
    pub modules: Vec<Module>,
    pub outputs: Vec<HeldOutput>,
    pub first: Option<usize>,
    pub findings: Vec<Finding>,
    pub checks: Checks,
}

/// The run of the whole graph that the verdict rests on.
struct Examined {
    feed: NamedTensors,
    outputs: Outputs,
    /// Whether the outputs are wrong only with ONNX Runtime's optimisers on.
    blames_optimisers: bool,
}

fn tensors_of(record: &Record, ports: &[Port]) -> Result<NamedTensors, Finding> {
    let mut tensors = NamedTensors::new();
    for port in ports {
        let unkept =
            || Finding::error(&DIFF_WORKFLOWS, format!("the record does not hold the module's `{}`", port.name));
        tensors.push((port.name.clone(), record.tensor(port)?.ok_or_else(unkept)?));
    }
    Ok(tensors)
}

/// With the optimisers off, and then as the user would run it.
fn examine(examiner: &Examiner, arguments: &NamedTensors) -> Result<Examined, Finding> {
    let feeds = inputs::feeds(examiner.graph, arguments, examiner.expected)?;
    let model = &examiner.graph.model;
    let mut session = examiner.load(model, Optimize::None)?;
    let mut tried = Vec::new();
    for feed in feeds {
        let outputs = examiner.examine(&mut session, &feed)?;
        tried.push(Examined { feed, outputs, blames_optimisers: false });
    }
    drop(session);
    let mut examined = tried.remove(0);
    // To take the one that agrees would pass a graph that reads the wrong argument.
    if tried.iter().any(|other| other.outputs.agree() != examined.outputs.agree()) {
        let message =
            "the graph has fewer inputs than the module has arguments, and their names do not say which it takes";
        let help = "export it with `input_names` that are the names of `forward`'s parameters";
        return Err(Finding::error(&DIFF_WORKFLOWS, message).help(help.to_owned()));
    }
    let level = examiner.context.settings.optimize;
    if examined.outputs.agree() && level != Optimize::None {
        examined.outputs = match examiner.load(model, level) {
            Ok(mut session) => examiner.examine(&mut session, &examined.feed)?,
            Err(finding) => Outputs {
                held: Vec::new(),
                failure: Some(finding.message.clone()),
            },
        };
        examined.blames_optimisers = !examined.outputs.agree();
    }
    Ok(examined)
}

fn matching_tolerance(outputs: &Outputs) -> f64 {
    let coarsest = outputs.held.iter().map(|output| output.arithmetic).max().unwrap_or_default();
    let (least, most) = export::matching(coarsest).into_inner();
    let worst = outputs.wrong().filter_map(|output| output.relative_error).reduce(f64::max);
    worst.map_or(most, |error| (error / export::NEARER).clamp(least, most))
}

pub fn compare(record: Arc<Record>, program: &Program, context: &Context) -> Result<ModuleComparison, Finding> {
    let refusal = |message: &str| Finding::error(&DIFF_WORKFLOWS, message);
    let root = record.entries.last().filter(|root| root.component.is_empty());
    let root = root.ok_or_else(|| refusal("the record ends before the call of the whole module does"))?;
    let graph = program.operators(ComponentId::new(0)).and_then(Result::ok);
    let graph = graph.ok_or_else(|| refusal("the export is not one ONNX graph"))?;
    let expected = tensors_of(&record, &root.outputs)?;
    if expected.is_empty() {
        return Err(refusal(
            "the module gave no tensor; it must return tensors, or tuples, mappings or dataclasses of them",
        ));
    }
    let examined = examine(&Examiner { graph, expected: &expected, context }, &tensors_of(&record, &root.inputs)?)?;

    let inputs = examined.feed.iter().map(|(name, tensor)| (&**name, tensor.clone()));
    let call = Call::new("the export".into(), graph, inputs);
    let sightings = Sightings::gather(&record, &call, matching_tolerance(&examined.outputs), context)?;
    let evidence = Evidence::new(&record, graph, &sightings, &examined.outputs);
    let (verdicts, blame) = judge(&evidence, &examined);
    let module = |(call, verdict): (usize, ModuleVerdict)| {
        let nearest = record.entries[call].outputs.iter().filter_map(|port| sightings.nearest(port));
        let worst = nearest.max_by(|a, b| a.1.total_cmp(&b.1));
        Module {
            verdict,
            nearest: worst.map(|(value, error)| (graph.values[value].name.to_string(), error)),
        }
    };
    let mut comparison = ModuleComparison {
        record: record.clone(),
        modules: verdicts.into_iter().enumerate().map(module).collect(),
        outputs: Vec::new(),
        first: blame.as_ref().map(|blame| blame.call),
        findings: Vec::new(),
        checks: Checks::default(),
    };
    comparison
        .findings
        .extend(blame.map(|blame| comparison.finding(&blame, &examined, graph)));
    comparison.outputs = examined.outputs.held;
    comparison.count_checks();
    Ok(comparison)
}

/// A verdict for each call, and the one at fault.
fn judge(evidence: &Evidence, examined: &Examined) -> (Vec<ModuleVerdict>, Option<Blame>) {
    let root = evidence.root();
    if examined.outputs.agree() || examined.blames_optimisers {
        let of_part = |call| {
            if evidence.has_outputs_anywhere(call) {
                ModuleVerdict::Reproduced
            } else {
                ModuleVerdict::Unmatched
            }
        };
        let mut verdicts: Vec<_> = (0..root).map(of_part).collect();
        let blame = examined
            .blames_optimisers
            .then_some(Blame { call: root, cause: Cause::Computes });
        verdicts.push(if blame.is_some() {
            ModuleVerdict::Differs
        } else {
            ModuleVerdict::Reproduced
        });
        return (verdicts, blame);
    }
    let standings = blame::standings(evidence);
    let blame = blame::blame(evidence, &standings);
    let verdict = |(call, standing): (usize, &Standing)| match standing {
        _ if call == blame.call => ModuleVerdict::Differs,
        Standing::Reproduced => ModuleVerdict::Reproduced,
        Standing::Excused | Standing::Absent => ModuleVerdict::Unmatched,
        Standing::Suspect => ModuleVerdict::Differs,
    };
    (standings.iter().enumerate().map(verdict).collect(), Some(blame))
}

impl ModuleComparison {
    /// `encoder.0 (Linear)`
    pub fn title(&self, index: usize) -> String {
        let entry = &self.record.entries[index];
        let name = if entry.component.is_empty() {
            "the whole module"
        } else {
            &entry.component
        };
        format!("{name} ({})", class_of(entry))
    }

    fn finding(&self, blame: &Blame, examined: &Examined, graph: &Operators) -> Finding {
        let symptom = match &examined.outputs.failure {
            Some(why) => format!("the graph fails: {why}"),
            None => examined
                .outputs
                .wrong()
                .map(|output| output.detail.clone())
                .next()
                .unwrap_or_default(),
        };
        let (message, help) = if examined.blames_optimisers {
            let help = "it is right with them off, and `bisect` finds the one at fault";
            (format!("with ONNX Runtime's optimisers on, {symptom}"), Some(help.into()))
        } else {
            let (cause, help) = self.explain(blame, graph);
            (cause.map_or(symptom.clone(), |cause| format!("{cause}; {symptom}")), help)
        };
        let subject = &self.record.entries[blame.call].component;
        Finding::error(&DIFF_PARTS, message).about(subject).help(help)
    }

    /// The cause, if there is more to say than which output is wrong, and some help.
    fn explain(&self, blame: &Blame, graph: &Operators) -> (Option<String>, Option<String>) {
        let title = self.title(blame.call);
        let lacks_output = || {
            let nearest = match &self.modules[blame.call].nearest {
                Some((value, error)) => format!("the nearest value, `{value}`, is {}% off", brief(error * 100.0)),
                None => "no value is near it".into(),
            };
            format!("the graph does not reproduce the output of {title}: {nearest}")
        };
        let (cause, help) = match blame.cause {
            Cause::Computes if blame.call + 1 == self.modules.len() => return (None, None),
            Cause::Computes => (lacks_output(), None),
            Cause::ComputesFoldedWith(other) => {
                let help = format!("the exporter has folded it with {}, so either may be at fault", self.title(other));
                (lacks_output(), Some(help))
            }
            Cause::Feeds { child, folded } => {
                let cause = format!("the `forward` of {title} gives {} another input in the graph", self.title(child));
                let help = match folded {
                    Some(part) => {
                        format!("{} may be at fault, as the graph lacks its output; or {TRACED}", self.title(part))
                    }
                    None => TRACED.into(),
                };
                (cause, Some(help))
            }
            Cause::Fails(node) => (format!("{} is a node of {title}", graph.title(node)), Some(TRACED.into())),
            Cause::Skips(child) => {
                let cause = format!("the `forward` of {title} calls {}, and the graph does not", self.title(child));
                (cause, Some(TRACED.into()))
            }
            Cause::IsAbsent => (format!("the graph has no node of {title}"), None),
            Cause::Draws(node) if graph.proto(node).is("Dropout") => {
                let cause = format!("{} of {title} drops values at random in the graph", graph.title(node));
                (
                    cause,
                    Some("export it after `module.eval()`, and give any `F.dropout` `training=self.training`".into()),
                )
            }
            Cause::Draws(node) => {
                let cause = format!("{} of {title} draws random numbers in the graph", graph.title(node));
                (cause, Some("make them an input of the module, so that both sides get the same".into()))
            }
        };
        (Some(cause), help)
    }

    fn count_checks(&mut self) {
        for output in &self.outputs {
            let name = output.in_module.as_ref().or(output.in_graph.as_ref());
            self.checks
                .add(format_args!("`{}`", name.map_or("", String::as_str)), output.verdict.clone());
        }
        // The outputs stand for the root. If none could be judged, the parts that were found prove nothing.
        if self.checks.passed == 0 && self.first.is_none() {
            return;
        }
        for index in 0..self.modules.len() {
            let verdict = match self.modules[index].verdict {
                ModuleVerdict::Reproduced => Verdict::Passed,
                ModuleVerdict::Differs => Verdict::Failed,
                ModuleVerdict::Unmatched => Verdict::Unchecked("the graph does not have its output".into()),
            };
            self.checks.add(self.title(index), verdict);
        }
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
