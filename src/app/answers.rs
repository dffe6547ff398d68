//! Handing the results of background work to the tab that each is for.

use std::sync::Arc;

use super::{Acted, App, Level, Link, Pane, Subject, results_tab, shell::CheckResult};
use crate::{
    engine::{
        background::{
            jobs::{Answer, JobError},
            worker::Report,
        },
        diagnose::Topic,
    },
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
            Report::Answer(answer) => self.take_answer(None, *answer),
            report => run.receive(report, &mut self.shell),
        }
    }

    /// Lists what stopped a check. A mistyped path or a cancel says nothing about the model, and is only a message.
    fn take_failure(&mut self, asked: Option<&Topic>, error: &JobError) {
        let Self { tabs, shell, .. } = self;
        if let Some(results) = &mut tabs.results {
            results.0.take_failure(error);
        }
        if let JobError::Panicked(finding) = error {
            let topic = Topic::untitled(&finding.message);
            shell.findings.add_check(topic, CheckResult::failure(vec![finding.clone()]));
        } else if let JobError::RunFailed(finding) = error
            && let Some(run) = &mut tabs.run
        {
            run.note_fault(finding.clone(), shell);
        } else if let Some(topic) = asked.filter(|topic| topic.title.is_some())
            && let Some(findings) = error.refusal()
        {
            shell.findings.add_check(topic.clone(), CheckResult::failure(findings));
        }
    }

    pub(super) fn take_answer(&mut self, asked: Option<Topic>, answer: Result<Answer, JobError>) -> Acted {
        if let Err(error) = &answer {
            self.take_failure(asked.as_ref(), error);
        }
        let Self { tabs, shell, .. } = self;
        match answer? {
            Answer::Diagnosed(diagnosed) => self.take_diagnosed(asked, diagnosed)?,
            Answer::Surveyed { diagnosed, stop } => {
                let headline = diagnosed.headline.clone();
                self.take_diagnosed(asked, diagnosed)?;
                self.tabs.run()?.say_if_failed(&headline, stop, &mut self.shell)?;
            }
            Answer::Tensor { name, tensor } => shell.follow(Link::Tensor(Subject::Fixed(name, tensor))),
            Answer::EdgeError { edge, distance } => tabs.lineage()?.take_edge_error(edge, distance, shell),
            Answer::Verified(verification) => tabs.lineage()?.take_verification(verification, shell),
            Answer::Weights { component, model, weights } => {
                tabs.run()?.list_weights(&component, &model, weights, shell)
            }
            Answer::FileChecked(check) => tabs
                .weights
                .as_mut()
                .ok_or("there is no weight file here")?
                .take_check(check, shell),
            Answer::EntryMeasured { index, measured } => {
                tabs.weights.as_mut().ok_or("there is no weight file here")?.measured[index] = measured;
            }
            Answer::Census(reports) => tabs.census()?.take_reports(reports, shell)?,
            Answer::FoldsVerified(result) => tabs.census()?.take_verification(asked.unwrap_or_default(), result, shell),
            Answer::Probed(probe) => tabs.census()?.take_probe(*probe, shell)?,
            Answer::Watched(results) => tabs.run()?.take_inner_values(results),
            Answer::Repaired { repair, is_new } => {
                let selected = shell.selected(Pane::Items);
                shell.conclude(asked.unwrap_or_default(), repair.headline(), &repair.checks(), repair.findings());
                tabs.show(results_tab::RepairResults::new(repair), shell);
                if !is_new {
                    shell.select(Pane::Items, selected);
                }
            }
            Answer::Written { summary, warning: None } => shell.say(Level::Success, summary),
            Answer::Written { summary, warning: Some(warning) } => {
                shell.say(Level::Warning, format!("{summary}; {warning}"))
            }
            Answer::Forked(fork) => tabs.run()?.say_forked(&fork, shell),
            Answer::Switched(fork) => tabs.run()?.say_switched(&fork, shell),
            Answer::Compared(comparison) => tabs.run()?.take_comparison(comparison, shell),
            Answer::Recorded { summary, stop } => tabs.run()?.say_recorded(summary, stop, shell)?,
            Answer::AllFinite { invocations, is_original } => {
                tabs.run()?.say_all_finite(invocations, is_original, shell)
            }
            Answer::Reloaded(loaded) => {
                self.reopen(*loaded);
                self.shell
                    .say(Level::Info, format!("reloaded: {}", counted(self.opened.findings.len(), "finding")));
            }
        }
        Ok(())
    }
}
