//! The tabs that the open files have, and the little that one tab tells another.

use std::sync::Arc;

use super::{
    Row, Shell, Tab, TabState, census_tab::CensusTab, findings_tab::FindingsTab, lineage_tab::LineageTab,
    record_tab::RecordTab, run_tab::RunTab, shell::Refusal, trace_tab::TraceTab, weights_tab::WeightsTab,
};
use crate::{
    app::{
        Pane,
        results_tab::{Results, ResultsTab},
    },
    engine::{diagnose::trace::gguf::GgufTrace, open::Opened, pipeline::Request},
};

pub struct Tabs {
    pub run: Option<RunTab>,
    pub(super) record: Option<RecordTab>,
    pub(super) lineage: Option<LineageTab>,
    pub(super) weights: Option<WeightsTab>,
    pub(super) trace: Option<TraceTab>,
    pub(super) census: Option<CensusTab>,
    pub findings: FindingsTab,
    pub(super) results: Option<ResultsTab>,
}

impl Tabs {
    /// Breakpoints, watches and pins are taken over from `earlier`.
    pub(super) fn new(
        opened: &Arc<Opened>,
        trace: Option<Arc<GgufTrace>>,
        request: Request,
        earlier: Option<&Self>,
        shell: &mut Shell,
    ) -> Self {
        let findings = FindingsTab::new(opened.clone(), trace.is_some());
        let earlier_run = earlier.and_then(|tabs| tabs.run.as_ref());
        let run_tab = |pipeline| RunTab::new(pipeline, opened.lineage.clone(), request, earlier_run);
        let lineage_tab = |lineage| LineageTab::new(lineage, opened.artifacts.clone(), &opened.findings);
        let mut tabs = Self {
            run: opened.pipeline.clone().map(run_tab),
            record: opened.record.clone().map(RecordTab::new),
            lineage: opened.lineage.clone().map(lineage_tab),
            weights: opened.weights.clone().filter(|set| set.format().is_some()).map(WeightsTab::new),
            trace: trace.map(|trace| TraceTab::judging(trace, shell)),
            census: CensusTab::new(opened.subjects.clone(), earlier.and_then(|tabs| tabs.census.as_ref())),
            findings,
            results: None,
        };
        shell.absent_panes = match opened.pipeline.as_ref().and_then(|pipeline| pipeline.as_token_generator()) {
            Some(_) => &[],
            None => &[Pane::Tokens, Pane::Candidates],
        };
        tabs.findings.about = tabs.info(Tab::Findings);
        tabs
    }

    pub(super) fn get(&self, tab: Tab) -> Option<&dyn TabState> {
        Some(match tab {
            Tab::Run => self.run.as_ref()?,
            Tab::Record => self.record.as_ref()?,
            Tab::Lineage => self.lineage.as_ref()?,
            Tab::Weights => self.weights.as_ref()?,
            Tab::Trace => self.trace.as_ref()?,
            Tab::Census => self.census.as_ref()?,
            Tab::Findings => &self.findings,
            Tab::Results => self.results.as_ref()?,
        })
    }

    pub(super) fn get_mut(&mut self, tab: Tab) -> Option<&mut dyn TabState> {
        Some(match tab {
            Tab::Run => self.run.as_mut()?,
            Tab::Record => self.record.as_mut()?,
            Tab::Lineage => self.lineage.as_mut()?,
            Tab::Weights => self.weights.as_mut()?,
            Tab::Trace => self.trace.as_mut()?,
            Tab::Census => self.census.as_mut()?,
            Tab::Findings => &mut self.findings,
            Tab::Results => self.results.as_mut()?,
        })
    }

    pub fn present(&self) -> Vec<Tab> {
        Tab::ALL.into_iter().filter(|&tab| self.get(tab).is_some()).collect()
    }

    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = &dyn TabState> {
        Tab::ALL.into_iter().filter_map(|tab| self.get(tab))
    }

    pub(super) fn run(&mut self) -> Result<&mut RunTab, Refusal> {
        Ok(self.run.as_mut().ok_or("there is no run here")?)
    }

    pub(super) fn record(&mut self) -> Result<&mut RecordTab, Refusal> {
        Ok(self.record.as_mut().ok_or("there is no record here; :record FILE makes one")?)
    }

    pub(super) fn lineage(&mut self) -> Result<&mut LineageTab, Refusal> {
        Ok(self.lineage.as_mut().ok_or("there is no manifest here")?)
    }

    pub(super) fn census(&mut self) -> Result<&mut CensusTab, Refusal> {
        Ok(self.census.as_mut().ok_or("there is no ONNX graph here")?)
    }

    /// It takes the place of the weights' own tab, unless it has been on screen all along.
    pub(super) fn show_trace(&mut self, trace: Arc<GgufTrace>, shell: &mut Shell) {
        if self.trace.as_ref().is_some_and(|tab| Arc::ptr_eq(&tab.trace, &trace)) {
            return;
        }
        self.trace = Some(TraceTab::new(trace));
        self.weights = None;
        self.results = None;
        shell.forget_cursors(Tab::Trace.panes());
        shell.jump(Pane::Worst, 0);
    }

    /// Opens the Results tab on them.
    pub(super) fn show(&mut self, results: impl Results + 'static, shell: &mut Shell) {
        shell.forget_cursors(Tab::Results.panes());
        shell.popup = None;
        shell.jump(Pane::Items, results.first());
        self.results = Some(ResultsTab(Box::new(results)));
    }

    /// Facts about what is open, those of the tab `first` before the others.
    pub(super) fn info(&self, first: Tab) -> Vec<Row> {
        let mut tabs = self.present();
        tabs.sort_by_key(|&tab| tab != first);
        let parts = tabs.into_iter().filter_map(|tab| Some(self.get(tab)?.info()));
        parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(&Row::blank())
    }

    pub(super) fn sync(&mut self, shell: &mut Shell) {
        if let Some((run, census)) = self.run.as_mut().zip(self.census.as_mut()) {
            if let Some(pins) = census.take_changed_pins() {
                run.follow_pins(&pins);
            }
            for (component, ports) in run.take_seen_inputs() {
                census.observe(component, &ports);
            }
            if run.take_has_moved() {
                census.leave_probe();
            }
            run.census_notes = census.brief_rows();
        }
        for tab in Tab::ALL {
            if let Some(tab) = self.get_mut(tab) {
                tab.sync(shell);
            }
        }
    }
}
