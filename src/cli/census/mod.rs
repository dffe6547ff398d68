//! `census`

mod listing;
mod report;

use std::{collections::BTreeMap, sync::Arc};

use report::{GraphReport, PackageReport, Verified};

use super::{
    CommandResult, Outcome, Usage,
    args::Census as Arguments,
    progress::{context, with_bar},
    report::write_failure,
};
use crate::{
    engine::{
        census::{
            self, CensusReport,
            subjects::{self, Subject},
        },
        pipeline::Target,
        probe::verify_folds,
    },
    finding::{Finding, Printout, Unchecked, accepted, did_you_mean, listed},
    format::onnx::is_model_name,
    graph::operators::Operators,
};

/// What is said about one graph.
#[derive(Default)]
struct Part {
    report: GraphReport,
    findings: Vec<Finding>,
    unchecked: Vec<Unchecked>,
    failed: bool,
}

pub fn census(arguments: &Arguments) -> CommandResult {
    let path = &arguments.path;
    let Target::Pipeline(recognised) = Target::of(path)? else {
        return Err(Usage::unopenable(path, "only an ONNX model, or a folder that runs, has a census"));
    };
    // A model's file is read directly, since a census takes graphs that are too large to run.
    let is_one_file = is_model_name(path) && !path.is_dir();
    let mut findings = Vec::new();
    let mut subjects = if is_one_file {
        match Operators::open(path) {
            Ok(graph) => vec![Subject::lone(path.display().to_string(), Arc::new(graph))],
            Err(findings) => return Ok(Outcome::judged(findings).line(format!("{}: refused", path.display()))),
        }
    } else {
        let pipeline = match recognised.open(&arguments.variant.request()) {
            Ok(pipeline) => pipeline,
            Err(error) => return Ok(Outcome::judged(error.into_findings()?)),
        };
        findings = pipeline.program().findings_for_census();
        pipeline.subjects(&mut findings)
    };
    choose(&mut subjects, arguments)?;
    if let Some(target) = &arguments.folding.write
        && let Err(error) = census::check_writable(&subjects[0].graph.model, target)
    {
        return Ok(write_failure(error)?.line("nothing was written"));
    }
    if let Err(error) = subjects::pin(&mut subjects, &arguments.pins.shapes, &arguments.pins.dim) {
        return Ok(Outcome::refused(error));
    }

    let mut components = BTreeMap::new();
    let mut outcome = Outcome::judged(findings);
    for subject in &subjects {
        let mut part = Part::of(subject, arguments);
        if !is_one_file {
            part.say_component(&subject.name);
        }
        components.insert(subject.name.clone(), part.report);
        outcome = outcome.with_findings(part.findings);
        outcome.unchecked.extend(part.unchecked);
        outcome.failed |= part.failed;
    }
    // The process is about to end, and freeing a large graph piece by piece takes a while.
    std::mem::forget(subjects);
    Ok(outcome.printing(match components.values().next() {
        Some(only) if is_one_file => Printout::of(only),
        _ => Printout::of(&PackageReport { components }),
    }))
}

/// Keeps the graphs that the flags are about.
fn choose(subjects: &mut Vec<Subject>, arguments: &Arguments) -> Result<(), Usage> {
    if let Some(name) = &arguments.pins.component {
        let names = listed(subjects.iter().map(|subject| &subject.name));
        subjects.retain(|subject| subject.name == *name);
        if subjects.is_empty() {
            return Err(Usage(format!("there is no component `{name}` with a graph; there are {names}")));
        }
    }
    if let Some(node) = &arguments.why {
        let graphs = subjects.iter().map(|subject| &subject.graph);
        let names = graphs.flat_map(|graph| graph.nodes.keys().map(|node| graph.proto(node).name()));
        let hint = did_you_mean(node, names);
        subjects.retain(|subject| subject.graph.find_node(node).is_some());
        if subjects.is_empty() {
            let hint = hint.unwrap_or("give a node's name, its index, or the name of an output of it".into());
            return Err(Usage(format!("there is no node `{node}`; {hint}")));
        }
    }
    if arguments.folding.write.is_some() && subjects.len() != 1 {
        return Err(Usage("--write saves one graph; choose it with --component".into()));
    }
    Ok(())
}

impl Part {
    fn of(subject: &Subject, arguments: &Arguments) -> Self {
        let mut part = Self::default();
        if let Err(finding) = part.take(subject, arguments) {
            part.findings.push(finding);
        }
        part
    }

    fn take(&mut self, subject: &Subject, arguments: &Arguments) -> Result<(), Finding> {
        let report = CensusReport::take(subject, arguments.pins.budget)?;
        self.findings.clone_from(&report.findings);
        self.report = GraphReport::of(&subject.name, &report, arguments);
        if arguments.folding.verify {
            self.verify(&report, arguments)?;
        }
        match &arguments.folding.write {
            Some(_) if self.failed || !accepted(&self.findings) => {
                self.report.written = Some("nothing was written".into())
            }
            Some(path) => {
                let (summary, warning) = census::write(&report.census, path)?;
                self.report.written = Some(summary);
                self.findings.extend(warning);
            }
            None => {}
        }
        std::mem::forget(report);
        Ok(())
    }

    fn verify(&mut self, report: &CensusReport, arguments: &Arguments) -> Result<(), Finding> {
        let settings = arguments.runtime.settings();
        let verified =
            with_bar("verifying", |progress| Ok(verify_folds(&report.census, &context(settings, progress))))?;
        let result = match verified {
            Ok(result) => result,
            Err(error) => {
                self.findings.push(error.into());
                return Ok(());
            }
        };
        self.report.verified = Some(Verified::of(&result));
        self.findings.extend(result.findings);
        // A graph with no nodes leaves nothing to verify.
        if !report.census.graph.nodes.is_empty() {
            self.failed = result.checks.conclusion().is_failure();
            self.unchecked = result.checks.unchecked;
        }
        Ok(())
    }

    fn say_component(&mut self, name: &str) {
        for unchecked in &mut self.unchecked {
            unchecked.what = format!("in `{name}`, {}", unchecked.what);
        }
        for finding in &mut self.findings {
            finding.message = format!("in `{name}`, {}", finding.message);
        }
    }
}
