//! `bisect`

use std::time::Duration;

use serde::Serialize;

use super::{
    CommandResult,
    args::Bisect,
    progress::{context, with_bar},
    report::{self, Outcome, Usage, write_failure},
};
use crate::{
    engine::{
        diagnose::bisect::{BisectError, Bisection, Options, RunToSearch, Symptom, search_run},
        pipeline::open_runnable,
        task::Optimize,
    },
    finding::listed,
};

const INVOCATIONS_SHOWN: usize = 8;

#[derive(Default, Serialize)]
struct Report<'a> {
    headline: String,
    symptom: Option<Symptom>,
    level: Option<Optimize>,
    intermittent: bool,
    culprits: &'a [String],
    nodes: &'a [String],
    /// Lines of Python.
    workaround: Vec<String>,
    /// With `--anonymise`: the values that had to stay.
    #[serde(skip_serializing_if = "Option::is_none")]
    kept_values: Option<&'a [String]>,
    compared: &'a [String],
    trials: usize,
}

pub fn bisect(arguments: &Bisect) -> CommandResult {
    let settings = arguments.runtime.settings();
    if settings.emulation.is_some() {
        return Err(Usage("bisect judges ONNX Runtime itself, so it does not take --emulate".into()));
    }
    let request = arguments.inputs.request_with(&arguments.shapes);
    let refused = |findings| Ok(Outcome::of(&Report::default()).with_findings(findings));
    let pipeline = match open_runnable(&arguments.path, &request) {
        Ok(pipeline) => pipeline,
        Err(error) => return refused(error.into_findings()?),
    };
    let options = Options {
        against: arguments.against.clone(),
        anonymises: arguments.anonymise,
        time_limit: Duration::from_secs(arguments.time_limit),
    };

    let mut findings = Vec::new();
    let run = RunToSearch {
        pipeline,
        request: &request,
        invocation: arguments.invocation,
        report_folder: arguments.write.as_deref(),
    };
    let searched = with_bar("bisecting", |progress| {
        Ok(search_run(run, &options, &mut findings, &context(settings, progress)))
    });
    let bisection = match searched {
        Ok(Ok(bisection)) => bisection,
        Ok(Err(BisectError::Unwritable(error))) => return write_failure(error),
        Ok(Err(error)) => return refused([findings, vec![error.into()]].concat()),
        Err(finding) => return refused([findings, vec![finding]].concat()),
    };
    findings.extend(bisection.findings.iter().cloned());
    let mut outcome = Outcome {
        findings_are_answer: true,
        ..Outcome::of(&Report::of(&bisection))
    };
    if let Some(folder) = arguments.write.as_ref().filter(|_| bisection.fault.is_some()) {
        match bisection.write(folder) {
            Ok(()) => outcome.lines.push(format!("wrote the bug report to {}", folder.display())),
            Err(error) => findings.push(error.into()),
        }
    }
    Ok(outcome.with_findings(findings).concluding(bisection.checks))
}

impl<'a> Report<'a> {
    fn of(bisection: &'a Bisection) -> Self {
        let report = Self {
            headline: bisection.headline(),
            compared: &bisection.compared,
            trials: bisection.trials,
            ..Self::default()
        };
        let Some(fault) = &bisection.fault else { return report };
        Self {
            symptom: Some(fault.symptom),
            level: fault.level,
            intermittent: fault.is_intermittent,
            culprits: &fault.culprits,
            nodes: &fault.nodes,
            workaround: fault.workaround(),
            kept_values: fault.kept_values.as_deref(),
            ..report
        }
    }
}

impl report::Report for Report<'_> {
    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter((!self.headline.is_empty()).then(|| self.headline.clone()));
        if self.symptom.is_none() {
            lines.extend(self.compared.iter().take(INVOCATIONS_SHOWN).map(|line| format!("  {line}")));
            if self.compared.len() > INVOCATIONS_SHOWN {
                lines.push(format!("  and {} more, which --json lists", self.compared.len() - INVOCATIONS_SHOWN));
            }
            return lines;
        }
        lines.push(format!("the nodes: {}", listed(self.nodes)));
        lines.extend((!self.workaround.is_empty()).then(|| "to work round it, in Python:".into()));
        lines.extend(self.workaround.iter().map(|line| format!("  {line}")));
        lines.extend(
            self.kept_values
                .into_iter()
                .flatten()
                .map(|value| format!("the anonymous case had to keep {value}")),
        );
        lines
    }
}
