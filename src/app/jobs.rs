//! Starting long jobs, and taking in their answers.

use std::sync::Arc;

use super::{
    App, Command, Link, Subject, Tone,
    findings_tab::{CheckKind, CheckResult},
    search::Choice,
};
use crate::{
    engine::{
        Progress,
        jobs::{Answer, Job},
        weights::Weight,
    },
    finding::{Checks, Finding},
    format::onnx::Model,
    tensor::counted,
};

pub struct Running {
    number: u64,
    pub label: &'static str,
    pub progress: Progress,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.progress.interrupt.raise();
    }
}

impl App {
    pub(super) fn start(&mut self, job: Job) {
        let (label, progress) = (job.label(), Progress::default());
        self.jobs_started += 1;
        self.jobs.retain(|other| other.label != label);
        self.jobs.push(Running { number: self.jobs_started, label, progress: progress.clone() });
        self.commands.push(Command::Job(self.jobs_started, job, progress));
    }

    pub(super) fn take_answer(&mut self, number: u64, answer: Result<Answer, String>) -> Result<(), String> {
        // A job that was replaced or called off is no longer listed.
        if self.jobs.extract_if(.., |job| job.number == number).count() == 0 {
            return Ok(());
        }
        match answer? {
            Answer::Tensor(name, tensor) => self.follow(Link::Tensor(Subject::Fixed(name, tensor)))?,
            Answer::EdgeError(edge, distance) => {
                self.say(format!("the error that this edge adds: {distance}"), Tone::Plain);
                self.lineage_tab()?.errors.insert(edge, distance);
            }
            Answer::Verified(verification) => {
                let checks = verification.checks(&self.lineage_tab()?.lineage);
                self.concluded(CheckKind::Bytes, verification.summary(), &checks, verification.findings);
                self.lineage_tab()?.verdicts = verification.verdicts;
                self.remark_lineage();
            }
            Answer::Weights(component, model, weights) => self.list_weights(&component, &model, weights),
            Answer::ContentsChecked(check) => {
                let summary = check.coverage().join("; ");
                let result = CheckResult { summary, findings: check.findings, unchecked: check.checks.unchecked };
                self.take_check(CheckKind::Contents, result);
            }
            Answer::FileChecked(check) => {
                self.concluded(CheckKind::Bytes, format!("read {}", check.summary()), &check.checks, check.findings);
                self.weights.iter_mut().for_each(|tab| tab.checked(&check.measured, &self.findings));
            }
            Answer::Census(readings) => self.take_census(readings)?,
            Answer::Probed(probe, is_bad) => self.take_probe(*probe, is_bad)?,
            Answer::Watched(results) => self.run_tab()?.take_inner_values(results),
            Answer::Differences(difference) => self.take_difference(*difference),
            Answer::Traced(trace) => {
                self.concluded(CheckKind::Comparison, trace.headline(), &trace.checks(), trace.findings())
            }
            Answer::FoldsVerified(result) => {
                let summary = result.summary();
                self.concluded(CheckKind::Comparison, summary.clone(), &result.checks, result.findings);
                if let Some(unchecked) = result.checks.unchecked.first().filter(|_| result.checks.failed == 0) {
                    self.say(format!("{summary}: {}", unchecked.why), Tone::Warning);
                }
            }
            Answer::Written(summary, None) => self.say(summary, Tone::Good),
            Answer::Written(summary, Some(warning)) => {
                self.say(format!("{summary}; {}", warning.message), Tone::Warning)
            }
            Answer::EntryMeasured(index, measured) => {
                self.weights.iter_mut().for_each(|tab| tab.measured[index] = measured)
            }
        }
        Ok(())
    }

    pub(super) fn checked(&mut self, summary: String, findings: Vec<Finding>) {
        self.report_check(CheckKind::Comparison, CheckResult { summary, findings, unchecked: Vec::new() }, Tone::Good);
    }

    /// Green only if the verdicts all passed.
    pub(super) fn concluded(&mut self, kind: CheckKind, summary: String, checks: &Checks, findings: Vec<Finding>) {
        let result = CheckResult { summary, findings, unchecked: checks.unchecked.clone() };
        self.report_check(kind, result, Tone::of(checks.conclusion()));
    }

    fn report_check(&mut self, kind: CheckKind, result: CheckResult, tone: Tone) {
        let CheckResult { summary, findings, .. } = &result;
        let errors = findings.iter().filter(|finding| finding.is_error()).count();
        let tone = match tone {
            _ if errors > 0 => Tone::Bad,
            Tone::Good if !findings.is_empty() => Tone::Warning,
            tone => tone,
        };
        self.say(
            if errors > 0 {
                format!("{summary}; {} in the Findings tab", counted(errors, "error"))
            } else {
                summary.clone()
            },
            tone,
        );
        self.take_check(kind, result);
    }

    /// Lists the weights of the selected step's component.
    pub(super) fn weights_of_step(&mut self) -> Result<(), String> {
        let (package, step) = self.opened.package.clone().zip(self.selected_step()).ok_or("there is no run here")?;
        let invoke = package
            .plan
            .invokes()
            .find(|&(other, _)| other == step)
            .map(|(_, invoke)| invoke)
            .ok_or("select a step that invokes a component")?;
        let model = invoke
            .component
            .and_then(|id| package.graph(id))
            .ok_or_else(|| format!("`{}` has no graph that could be read", invoke.name))?;
        self.start(Job::TraceWeights(invoke.name.to_string(), model.clone(), self.opened.lineage.clone()));
        Ok(())
    }

    fn list_weights(&mut self, component: &str, model: &Arc<Model>, mut weights: Vec<Weight>) {
        let is_traced = |weight: &Weight| matches!(weight.node, Ok(Some(_)));
        weights.sort_by_key(is_traced);
        let lost = match self.opened.lineage {
            Some(_) => format!("{} with no lineage", weights.iter().filter(|weight| !is_traced(weight)).count()),
            None => "and no manifest to trace them in".into(),
        };
        let choice = |weight: &Weight| {
            let (tensor, values) =
                (&model.graph.initializer[weight.index], Link::Initializer(model.clone(), weight.index));
            let (note, link) = match (&weight.node, &self.opened.lineage) {
                (Ok(Some(node)), Some(lineage)) => {
                    let source = lineage.sources_of(*node).first().and_then(|&source| lineage.node(source));
                    (
                        source.map_or("no source".into(), |source| format!("from {}", source.codec.name())),
                        Link::Vertex(*node),
                    )
                }
                (Err(why), _) => (why.clone(), values),
                (_, Some(_)) => ("no lineage".into(), values),
                (_, None) => (String::new(), values),
            };
            Choice { text: tensor.name().into(), note: format!("{} {note}", tensor.type_text()).into(), link }
        };
        if weights.is_empty() {
            return self.say(format!("`{component}` has no weights"), Tone::Plain);
        }
        let choices = weights.iter().map(choice).collect();
        self.choose(format!("{component}: {}, {lost}", counted(weights.len(), "weight")), choices);
    }
}
