//! Where each tab's panes go.

use ratatui::layout::{
    Constraint::{self, Fill, Length, Percentage},
    Layout, Rect,
};

use super::Canvas;
use crate::app::{Pane, Tab};

/// From this width there is room for three columns.
const WIDE: u16 = 130;

/// The left part has this width, and the right one the rest.
fn beside(area: Rect, width: Constraint) -> [Rect; 2] {
    Layout::horizontal([width, Fill(1)]).areas(area)
}

/// The upper part has this height, and the lower one the rest.
fn stacked(area: Rect, height: Constraint) -> [Rect; 2] {
    Layout::vertical([height, Fill(1)]).areas(area)
}

/// A list, what its selection holds, and details. A wide screen has the list on the left of both, and a narrow one has
/// the details below both.
fn list_and_details(area: Rect, wide_list: Constraint, narrow_top: Constraint, narrow_list: Constraint) -> [Rect; 3] {
    if area.width >= WIDE {
        let [list, rest] = beside(area, wide_list);
        let [contents, details] = stacked(rest, Fill(1));
        [list, contents, details]
    } else {
        let [top, details] = stacked(area, narrow_top);
        let [list, contents] = beside(top, narrow_list);
        [list, contents, details]
    }
}

impl Canvas<'_> {
    pub(super) fn tab(&mut self, area: Rect) {
        let focus = self.app.shell.focus;
        if self.app.shell.zoomed || area.width < 60 || area.height < 12 {
            return self.pane(area, focus);
        }
        let tree = |narrow_list| list_and_details(area, Percentage(34), Percentage(55), Percentage(narrow_list));
        let panes = focus.tab().panes();
        match focus.tab() {
            Tab::Run => self.run_tab(area),
            Tab::Lineage => self.panes(&tree(32), panes),
            Tab::Weights => self.panes(&tree(50), panes),
            Tab::Record => self.panes(&tree(50), &[Pane::Invocations, Pane::About, Pane::Invocation]),
            Tab::Census => self.panes(&list_and_details(area, Percentage(32), Percentage(58), Fill(1)), panes),
            Tab::Trace => {
                let kinds = self.app.rows(Pane::Map).len.min(usize::from(area.height) / 2 - 2) as u16;
                let [map, rest] = stacked(area, Length(kinds + 2));
                let [worst, evidence] = beside(rest, Percentage(42));
                self.panes(&[worst, evidence, map], panes);
            }
            Tab::Results => {
                let height = self.wanted_height(Pane::Summary, area).min(area.height.div_ceil(2));
                let [summary, rest] = stacked(area, Length(height));
                let [items, item] = beside(rest, Fill(1));
                self.panes(&[items, item, summary], panes);
            }
            Tab::Findings => {
                let listed = self.app.rows(Pane::Findings).len.clamp(1, usize::from(area.height) / 3 - 1) as u16;
                self.panes(&stacked(area, Length(listed + 2)), panes);
            }
        }
    }

    fn panes(&mut self, areas: &[Rect], panes: &[Pane]) {
        for (&area, &pane) in areas.iter().zip(panes) {
            self.pane(area, pane);
        }
    }

    /// A text model's text takes the place of the preview.
    fn run_tab(&mut self, area: Rect) {
        let [area, timeline] = Layout::vertical([Fill(1), Length(1)]).areas(area);
        self.timeline(timeline);
        let has_text = !self.app.shell.absent_panes.contains(&Pane::Tokens);
        if area.width >= WIDE {
            let right_width = Percentage(if has_text { 36 } else { 32 });
            let [steps, middle, right] = Layout::horizontal([Percentage(23), Fill(1), right_width]).areas(area);
            let [values, ports] = stacked(middle, Fill(1));
            self.panes(&[steps, values, ports], &[Pane::Steps, Pane::Values, Pane::Ports]);
            if has_text {
                let text = Layout::vertical([Fill(1), Length(10)]).split(right);
                self.panes(&text, &[Pane::Tokens, Pane::Candidates]);
            } else {
                self.preview(right);
            }
            return;
        }
        let [top, bottom] = stacked(area, Length(area.height / 2));
        let top = beside(top, Percentage(37));
        if has_text {
            // There is room for only one of Values and Ports.
            let second = if self.app.shell.focus == Pane::Ports {
                Pane::Ports
            } else {
                Pane::Values
            };
            self.panes(&top, &[Pane::Steps, second]);
            let text = Layout::horizontal([Fill(1), Length(30)]).split(bottom);
            self.panes(&text, &[Pane::Tokens, Pane::Candidates]);
        } else {
            self.panes(&top, &[Pane::Steps, Pane::Values]);
            let preview_width = (bottom.height * 2).min(area.width / 3);
            let [ports, preview] = Layout::horizontal([Fill(1), Length(preview_width)]).areas(bottom);
            self.pane(ports, Pane::Ports);
            self.preview(preview);
        }
    }
}
