//! What each pane holds.

use super::{
    App, Pane, Popup, Row, Rows, RunTab, Shown, Subject, census_tab::CensusTab, lineage_tab::LineageTab,
    record_tab::RecordTab, trace_tab::TraceTab, weights_tab::WeightsTab,
};

impl App {
    pub fn selected(&self, pane: Pane) -> Option<Row> {
        let rows = self.rows(pane);
        rows.get(self.cursor(pane).within(&rows))
    }

    pub fn rows(&self, pane: Pane) -> Rows<'_> {
        let (run, lineage, weights) = (self.run.as_ref(), self.lineage.as_ref(), self.weights.as_ref());
        let rows = match pane {
            Pane::Steps => run.map(RunTab::step_rows),
            Pane::Values => run.map(RunTab::value_rows),
            Pane::Ports => run.map(|run| {
                let census = self.subject_of_step().and_then(|subject| self.census.as_ref()?.brief_row(subject));
                run.port_rows(self.selected_step(), self.findings_of_files, census).into()
            }),
            Pane::Invocations => self.record.as_ref().map(RecordTab::invocation_rows),
            Pane::About => self.record.as_ref().map(|tab| tab.about_rows().into()),
            Pane::Invocation => {
                self.record.as_ref().map(|tab| tab.port_rows(self.cursor(Pane::Invocations).selected).into())
            }
            Pane::Worst => self.trace.as_ref().map(TraceTab::worst_rows),
            Pane::Evidence => {
                self.trace.as_ref().map(|tab| tab.evidence_rows(self.cursor(Pane::Worst).selected).into())
            }
            Pane::Map => self.trace.as_ref().map(|tab| tab.map_rows().into()),
            Pane::Overview => self.census.as_ref().map(|tab| tab.overview_rows().into()),
            Pane::Nodes => self.census.as_ref().map(CensusTab::node_rows),
            Pane::Node => self.census.as_ref().map(|tab| tab.detail_rows(self.cursor(Pane::Nodes).selected).into()),
            Pane::Sources => lineage.map(LineageTab::source_rows),
            Pane::Slice => lineage.map(LineageTab::slice_rows),
            Pane::Details => lineage.map(|tab| tab.detail_rows(self.selected_vertex(), &self.findings).into()),
            Pane::Tensors => weights.map(WeightsTab::tensor_rows),
            Pane::Tensor => weights.map(|tab| tab.detail_rows(self.cursor(Pane::Tensors).selected).into()),
            Pane::Metadata => weights.map(WeightsTab::metadata_rows),
            Pane::Findings => Some(self.finding_rows()),
            Pane::Explanation => Some(self.explanation_rows().into()),
            Pane::Choices | Pane::Page => self.popup.as_ref().map(Popup::rows),
        };
        rows.unwrap_or_else(|| Vec::new().into())
    }

    pub fn title(&self, pane: Pane) -> String {
        let title = match pane {
            Pane::Ports => self.run.as_ref().map(|run| run.ports_title(self.selected_step())),
            Pane::Sources => self.lineage.as_ref().map(LineageTab::sources_title),
            Pane::Slice => self.lineage.as_ref().map(LineageTab::slice_title),
            Pane::Nodes => self.census.as_ref().map(CensusTab::nodes_title),
            Pane::Map => self.trace.as_ref().map(TraceTab::map_title),
            Pane::Worst => Some("Worst first".into()),
            Pane::Choices | Pane::Page => self.popup.as_ref().map(|popup| popup.title()),
            _ => None,
        };
        title.unwrap_or_else(|| format!("{pane:?}"))
    }

    pub fn shown(&self, subject: &Subject) -> Option<Shown> {
        match subject {
            Subject::Fixed(name, tensor) => Some(Shown { name: name.clone(), tensor: tensor.clone(), range: None }),
            live => self.run.as_ref()?.shown(live),
        }
    }
}
