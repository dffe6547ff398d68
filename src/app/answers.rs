//! Handing the results of background work to the tab that each is for.

use std::sync::Arc;

use super::{
    Acted, App, Level, Link, Subject, results_tab,
    shell::{Check, CheckResult},
};
use crate::{
    app::{Pane, record_tab::RecordTab},
    engine::{
        diagnose::diff::{Compared, QuestionError},
        jobs::{Answer, JobError},
        worker::Report,
    },
    finding::Finding,
    graph::workflow::Program,
    tensor::counted,
};

impl App {
    pub(super) fn take_report(&mut self, program: &Arc<Program>, report: Report) -> Acted {
        // A worker that a reload has replaced may still have spoken.
        let Some(run) = self.tabs.run.as_mut().filter(|run| Arc::ptr_eq(run.program(), program)) else {
            return Ok(());
        };
        match report {
            Report::Answer(answer) => self.take_answer(Check::Unnamed, *answer),
            report => run.receive(report, &mut self.shell),
        }
    }

    fn take_comparison(&mut self, check: Check, compared: Compared) {
        let Self { tabs, shell, opened, .. } = self;
        let (checks, findings) = compared.verdicts();
        // A record's own findings are listed already.
        let is_new = |finding: &&Finding| !opened.findings.iter().any(|known| known.message == finding.message);
        let findings: Vec<_> = findings.iter().filter(is_new).cloned().collect();
        let error = findings.iter().rfind(|finding| finding.is_error()).map(ToString::to_string);
        shell.conclude(check, compared.headline(), checks, findings);
        match compared {
            Compared::Text(comparison) => tabs.show(results_tab::TextResults::new(comparison), shell),
            Compared::Modules(comparison) => tabs.show(results_tab::ModuleResults(comparison), shell),
            Compared::Runs { record, difference } => {
                error.into_iter().for_each(|error| shell.say(Level::Error, error));
                let first = difference.first_entry().unwrap_or(0);
                let compared = RecordTab::compared(record, *difference);
                if opened.record.is_some() {
                    tabs.results = None;
                    tabs.record = Some(compared);
                    shell.go_to(Pane::Invocations, first);
                } else {
                    tabs.show(results_tab::RunResults { runs: compared, first }, shell);
                }
            }
        }
    }

    /// Lists what stopped a check. A mistyped path or a cancel says nothing about the model, and is only a message.
    fn take_failure(&mut self, asked: &Check, error: &JobError) {
        let Self { tabs, shell, .. } = self;
        if let Some(results) = &mut tabs.results {
            results.0.take_failure(error);
        }
        let (check, findings) = match error {
            JobError::Panicked(finding) => (Check::Panic { message: finding.message.clone() }, vec![finding.clone()]),
            JobError::RunFailed(finding) if let Some(run) = &mut tabs.run => {
                return run.note_fault(finding.clone(), shell);
            }
            _ if asked.title().is_none() => return,
            JobError::Refused(finding) => (asked.clone(), vec![finding.clone()]),
            JobError::Question(QuestionError::Refused(findings)) => (asked.clone(), findings.clone()),
            _ => return,
        };
        shell.findings.add_check(check, CheckResult::failure(findings));
    }

    pub(super) fn take_answer(&mut self, asked: Check, answer: Result<Answer, JobError>) -> Acted {
        if let Err(error) = &answer {
            self.take_failure(&asked, error);
        }
        let Self { tabs, shell, .. } = self;
        match answer? {
            Answer::Tensor { name, tensor } => shell.follow(Link::Tensor(Subject::Fixed(name, tensor))),
            Answer::EdgeError { edge, distance } => tabs.lineage()?.take_edge_error(edge, distance, shell),
            Answer::Verified(verification) => tabs.lineage()?.take_verification(verification, shell),
            Answer::Weights { component, model, weights } => {
                tabs.run()?.list_weights(&component, &model, weights, shell)
            }
            Answer::ContentsChecked(check) => {
                let summary = check.coverage().join("; ");
                let result = CheckResult {
                    summary,
                    findings: check.findings,
                    unchecked: check.checks.unchecked,
                };
                shell.findings.add_check(Check::Contents, result);
            }
            Answer::FileChecked(check) => tabs
                .weights
                .as_mut()
                .ok_or("there is no weight file here")?
                .take_check(check, shell),
            Answer::EntryMeasured { index, measured } => {
                tabs.weights.as_mut().ok_or("there is no weight file here")?.measured[index] = measured;
            }
            Answer::Census(readings) => tabs.census()?.take_readings(readings, shell)?,
            Answer::FoldsVerified(result) => tabs.census()?.take_verification(asked, result, shell),
            Answer::Probed { probe, is_nonfinite } => {
                if is_nonfinite && let Some(run) = &mut tabs.run {
                    run.note_nonfinite(&probe, shell);
                }
                tabs.census()?.take_probe(*probe, is_nonfinite, shell)?
            }
            Answer::Watched(results) => tabs.run()?.take_inner_values(results),
            Answer::Diffed(compared) => self.take_comparison(asked, *compared),
            Answer::GraphTraced(trace) => {
                shell.conclude(asked, trace.headline(), &trace.checks(), trace.findings());
                tabs.census()?.trace = Some(trace.clone());
                tabs.show(results_tab::TraceResults(trace), shell);
            }
            Answer::CacheChecked { check, tokens } => {
                let asked = Check::Cache { tokens: tokens.clone() };
                shell.conclude(asked, check.summary(), &check.checks, Vec::from_iter(check.finding()));
                let steps = tabs.run()?.steps_of_tokens(tokens.len());
                tabs.show(results_tab::CacheResults { check, tokens, steps }, shell);
            }
            Answer::Bisected(bisection) => {
                let asked = Check::Bisect {
                    compared: bisection.compared.clone(),
                    headline: bisection.headline(),
                };
                shell.conclude(asked, bisection.headline(), &bisection.checks, bisection.findings.clone());
                tabs.show(results_tab::BisectResults(bisection), shell);
            }
            Answer::Optimised(view) => tabs.show(results_tab::OptimisedResults(view), shell),
            Answer::Profiled(profile) => tabs.show(results_tab::ProfileResults::new(profile), shell),
            Answer::Repaired { repair, is_new } => {
                let selected = shell.selected(Pane::Items);
                shell.conclude(asked, repair.headline(), &repair.checks(), repair.findings());
                tabs.show(results_tab::RepairResults::new(repair), shell);
                if !is_new {
                    shell.select(Pane::Items, selected);
                }
            }
            Answer::Traced(trace) => shell.conclude(asked, trace.headline(), &trace.checks(), trace.findings()),
            Answer::Written { summary, warning: None } => shell.say(Level::Success, summary),
            Answer::Written { summary, warning: Some(warning) } => {
                shell.say(Level::Warning, format!("{summary}; {warning}"))
            }
            Answer::Saved { name, path } => shell.say(Level::Success, format!("saved {name} to {}", path.display())),
            Answer::OutputsSaved { count, folder } => {
                shell.say(Level::Success, format!("wrote {} to {}", counted(count, "file"), folder.display()));
            }
            Answer::Forked(fork) => tabs.run()?.say_forked(&fork, shell),
            Answer::Switched(fork) => tabs.run()?.say_switched(&fork, shell),
            Answer::Compared(comparison) => tabs.run()?.take_comparison(comparison, shell),
            Answer::Headroom { headroom, file, stop } => {
                let run = tabs.run()?;
                run.list_headroom(&headroom, file.as_deref(), shell);
                run.say_if_failed(&headroom.summary(), stop, shell)?
            }
            Answer::Recorded { summary, stop } => tabs.run()?.say_recorded(summary, stop, shell)?,
            Answer::AllFinite { invocations, is_original } => {
                tabs.run()?.say_all_finite(invocations, is_original, shell)
            }
            Answer::Reloaded(opened) => {
                self.reopen(*opened);
                self.shell
                    .say(Level::Info, format!("reloaded: {}", counted(self.opened.findings.len(), "finding")));
            }
        }
        Ok(())
    }
}
