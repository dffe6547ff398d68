//! Where each tab's panes go.

use ratatui::layout::{
    Constraint::{Fill, Length, Percentage},
    Layout, Rect,
};

use super::Canvas;
use crate::app::{Pane, Tab};

/// From this width there is room for three columns.
const WIDE: u16 = 130;

impl Canvas<'_> {
    pub(super) fn tab(&mut self, area: Rect) {
        let focus = self.app.shell.focus;
        if self.app.shell.zoomed || area.width < 60 || area.height < 12 {
            return self.pane(area, focus);
        }
        match focus.tab() {
            Tab::Run => self.run_tab(area),
            Tab::Lineage | Tab::Weights => self.tree_tab(area, focus.tab().panes()),
            Tab::Record => self.tree_tab(area, &[Pane::Invocations, Pane::About, Pane::Invocation]),
            Tab::Trace => {
                let kinds = self.app.rows(Pane::Map).len.min(usize::from(area.height) / 2 - 2) as u16;
                let [map, rest] = Layout::vertical([Length(kinds + 2), Fill(1)]).areas(area);
                let [worst, evidence] = Layout::horizontal([Percentage(42), Fill(1)]).areas(rest);
                [(map, Pane::Map), (worst, Pane::Worst), (evidence, Pane::Evidence)]
                    .into_iter()
                    .for_each(|(area, pane)| self.pane(area, pane));
            }
            Tab::Census => self.census_tab(area),
            Tab::Results => self.results_tab(area),
            Tab::Findings => {
                let listed = self.app.rows(Pane::Findings).len.clamp(1, usize::from(area.height) / 3 - 1) as u16;
                let [list, explanation] = Layout::vertical([Length(listed + 2), Fill(1)]).areas(area);
                self.pane(list, Pane::Findings);
                self.pane(explanation, Pane::Explanation);
            }
        }
    }

    /// A tree, what its selection holds, and details.
    fn tree_tab(&mut self, area: Rect, panes: &[Pane]) {
        let areas: [Rect; 3] = if area.width >= WIDE {
            let [tree, rest] = Layout::horizontal([Percentage(34), Fill(1)]).areas(area);
            let [top, bottom] = Layout::vertical([Fill(1); 2]).areas(rest);
            [tree, top, bottom]
        } else {
            let [top, bottom] = Layout::vertical([Percentage(55), Fill(1)]).areas(area);
            let [tree, rest] =
                Layout::horizontal([Percentage(if panes[1] == Pane::Slice { 32 } else { 50 }), Fill(1)]).areas(top);
            [tree, rest, bottom]
        };
        areas.into_iter().zip(panes).for_each(|(area, &pane)| self.pane(area, pane));
    }

    fn results_tab(&mut self, area: Rect) {
        let lines: usize = self
            .app
            .rows(Pane::Summary)
            .iter()
            .map(|row| super::list::lines(&row, usize::from(area.width) - 2).len())
            .sum();
        let [summary, rest] =
            Layout::vertical([Length((lines + 2).min(usize::from(area.height) / 2) as u16), Fill(1)]).areas(area);
        let [items, item] = Layout::horizontal([Fill(1); 2]).areas(rest);
        self.pane(summary, Pane::Summary);
        self.pane(items, Pane::Items);
        self.pane(item, Pane::Item);
    }

    /// The text takes the preview's place. A narrow screen has room for only one of Values and Ports.
    fn text_run(&mut self, area: Rect) {
        let [steps, tokens, candidates] = if area.width >= WIDE {
            let [steps, middle, text] = Layout::horizontal([Percentage(23), Fill(1), Percentage(36)]).areas(area);
            let [values, ports] = Layout::vertical([Fill(1); 2]).areas(middle);
            let [tokens, candidates] = Layout::vertical([Fill(1), Length(10)]).areas(text);
            self.pane(values, Pane::Values);
            self.pane(ports, Pane::Ports);
            [steps, tokens, candidates]
        } else {
            let [top, bottom] = Layout::vertical([Length(area.height / 2), Fill(1)]).areas(area);
            let [steps, values] = Layout::horizontal([Percentage(37), Fill(1)]).areas(top);
            let [tokens, candidates] = Layout::horizontal([Fill(1), Length(30)]).areas(bottom);
            self.pane(
                values,
                if self.app.shell.focus == Pane::Ports {
                    Pane::Ports
                } else {
                    Pane::Values
                },
            );
            [steps, tokens, candidates]
        };
        self.pane(steps, Pane::Steps);
        self.pane(tokens, Pane::Tokens);
        self.pane(candidates, Pane::Candidates);
    }

    fn census_tab(&mut self, area: Rect) {
        let [overview, nodes, node] = if area.width >= WIDE {
            let [overview, rest] = Layout::horizontal([Percentage(32), Fill(1)]).areas(area);
            let [nodes, node] = Layout::vertical([Fill(1); 2]).areas(rest);
            [overview, nodes, node]
        } else {
            let [top, node] = Layout::vertical([Percentage(58), Fill(1)]).areas(area);
            let [overview, nodes] = Layout::horizontal([Fill(1); 2]).areas(top);
            [overview, nodes, node]
        };
        self.pane(overview, Pane::Overview);
        self.pane(nodes, Pane::Nodes);
        self.pane(node, Pane::Node);
    }

    fn run_tab(&mut self, area: Rect) {
        let [area, timeline] = Layout::vertical([Fill(1), Length(1)]).areas(area);
        self.timeline(timeline);
        if !self.app.shell.absent_panes.contains(&Pane::Tokens) {
            return self.text_run(area);
        }
        let [steps, values, ports, preview] = if area.width >= WIDE {
            let [steps, middle, preview] = Layout::horizontal([Percentage(23), Fill(1), Percentage(32)]).areas(area);
            let [values, ports] = Layout::vertical([Fill(1); 2]).areas(middle);
            [steps, values, ports, preview]
        } else {
            let [top, bottom] = Layout::vertical([Length(area.height / 2), Fill(1)]).areas(area);
            let [steps, values] = Layout::horizontal([Percentage(37), Fill(1)]).areas(top);
            let [ports, preview] =
                Layout::horizontal([Fill(1), Length((bottom.height * 2).min(area.width / 3))]).areas(bottom);
            [steps, values, ports, preview]
        };
        self.pane(steps, Pane::Steps);
        self.pane(values, Pane::Values);
        self.pane(ports, Pane::Ports);
        self.preview(preview);
    }
}
