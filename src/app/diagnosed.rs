//! Taking in what a diagnosis has answered. Its verdicts go to Findings, and its report to a view.
//!
//! A report that has no view of its own is shown as its subcommand would print it.

use std::{any::Any, sync::Arc};

use super::{
    Acted, App, Level, Pane,
    record_tab::RecordTab,
    results_tab::{
        BisectResults, CacheResults, InsideResults, ModuleResults, OptimisedResults, PrintedResults, ProfileResults,
        RunResults, TextResults, TraceResults,
    },
};
use crate::{
    engine::diagnose::{
        Diagnosed, Report, Topic,
        bisect::Bisection,
        cause::{Causes, Diagnose},
        check::ContentCheck,
        diff::Diff,
        headroom::Headroom,
        inside::Inside,
        kv_cache::CacheReport,
        nonfinite::Origin,
        optimised::Optimised,
        profile::Profile,
        trace::onnx::OnnxTrace,
    },
    finding::Finding,
};

/// A report that no view has taken yet.
struct Unclaimed(Option<Box<dyn Report>>);

impl Unclaimed {
    fn is<R: Report>(&self) -> bool {
        self.0.as_deref().is_some_and(|report| (report as &dyn Any).is::<R>())
    }

    fn claim<R: Report>(&mut self) -> Option<R> {
        if !self.is::<R>() {
            return None;
        }
        let report: Box<dyn Any> = self.0.take()?;
        report.downcast().ok().map(|report| *report)
    }
}

impl App {
    /// `asked` is the topic of the question, if it had one.
    pub(super) fn take_diagnosed(&mut self, asked: Option<Topic>, diagnosed: Diagnosed) -> Acted {
        let Diagnosed {
            headline,
            checks,
            mut findings,
            topic,
            report,
            written,
        } = diagnosed;
        written.transpose()?;
        let mut report = Unclaimed(Some(report));
        if let Some(causes) = report.claim::<Causes>() {
            self.show_causes(&causes);
            return Ok(());
        }
        // What was found on opening is listed already.
        findings.retain(|finding| !self.opened.findings.iter().any(|known| known.message == finding.message));

        // The warnings about a headroom come first, so that its headline stays on the message line.
        let headroom = report.claim::<Headroom>();
        if let Some(headroom) = &headroom {
            self.tabs.run()?.list_headroom(headroom, &mut self.shell);
        }
        if let Some((topic, checks)) = topic.or(asked).zip(checks.as_ref()) {
            // The Findings tab has asked for this one by itself, and shows the answer.
            if report.is::<ContentCheck>() {
                self.shell.file(topic, headline, checks, findings);
                return Ok(());
            }
            self.shell.conclude(topic, headline.clone(), checks, findings.clone());
        }
        self.show_in_own_view(&mut report, &findings)?;
        if let Some(report) = report.0 {
            let results = PrintedResults::new(headline, checks, findings, report, &self.opener().path);
            self.tabs.show(results, &mut self.shell);
        }
        Ok(())
    }

    fn show_causes(&mut self, causes: &Causes) {
        let shell = &mut self.shell;
        shell
            .findings
            .add_diagnosis(Diagnose::topic_of_cause(), causes.headline(), causes.listing());
        let Some(cause) = causes.cause() else {
            return shell.say(Level::of(causes.checks.conclusion()), causes.headline());
        };
        let row = shell.findings.all().iter().position(|finding| finding.message == cause.message);
        shell.select(Pane::Findings, row.unwrap_or(0));
        shell.say(Level::Error, causes.headline());
    }

    fn show_in_own_view(&mut self, report: &mut Unclaimed, findings: &[Finding]) -> Acted {
        let Self { tabs, shell, .. } = self;
        if let Some(bisection) = report.claim::<Bisection>() {
            tabs.show(BisectResults(bisection.into()), shell);
        }
        if let Some(optimised) = report.claim::<Optimised>() {
            tabs.show(OptimisedResults(optimised.into()), shell);
        }
        if let Some(profile) = report.claim::<Profile>() {
            tabs.show(ProfileResults::new(profile), shell);
        }
        if let Some(CacheReport { check, tokens }) = report.claim() {
            let steps = tabs.run()?.steps_of_tokens(tokens.len());
            tabs.show(CacheResults { check, tokens, steps }, shell);
        }
        if let Some(trace) = report.claim::<OnnxTrace>().map(Arc::new) {
            tabs.census()?.trace = Some(trace.clone());
            tabs.show(TraceResults(trace), shell);
        }
        if let Some(trace) = report.claim() {
            tabs.show_trace(trace, shell);
        }
        if let Some(origin) = report.claim::<Origin>() {
            tabs.run()?.note_fault(origin.warning(), shell);
            tabs.census()?.take_nonfinite_probe(origin.probe, shell)?;
        }
        if let Some(inside) = report.claim::<Inside>() {
            if let Some(warning) = inside.warning() {
                tabs.run()?.note_fault(warning, shell);
            }
            tabs.show(InsideResults::new(inside), shell);
        }
        if let Some(compared) = report.claim() {
            self.show_diff(compared, findings);
        }
        Ok(())
    }

    fn show_diff(&mut self, diff: Diff, findings: &[Finding]) {
        let Self { tabs, shell, opened, .. } = self;
        match diff {
            Diff::Tokens(comparison) => tabs.show(TextResults::new(*comparison), shell),
            Diff::Modules(comparison) => tabs.show(ModuleResults(comparison), shell),
            Diff::Runs(diff) => {
                if let Some(error) = findings.iter().rfind(|finding| finding.is_error()) {
                    shell.say(Level::Error, &error.message);
                }
                let first = diff.first_entry().unwrap_or(0);
                let runs = RecordTab::compared(*diff);
                if opened.record.is_some() {
                    tabs.results = None;
                    tabs.record = Some(runs);
                    shell.go_to(Pane::Invocations, first);
                } else {
                    tabs.show(RunResults { runs, first }, shell);
                }
            }
        }
    }
}
