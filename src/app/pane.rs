//! Tabs, their panes, and the cursor in each.

use super::{Motion, Rows, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tab {
    Run,
    Record,
    Lineage,
    Weights,
    Trace,
    Census,
    Findings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pane {
    Steps,
    Values,
    Ports,
    Invocations,
    Invocation,
    About,
    Sources,
    Slice,
    Details,
    Tensors,
    Tensor,
    Metadata,
    Worst,
    Evidence,
    Map,
    Overview,
    Nodes,
    Node,
    Findings,
    Explanation,
    /// In a pop-up: a list to choose from, or a page to read.
    Choices,
    Page,
}

impl Tab {
    pub const ALL: [Self; 7] =
        [Self::Run, Self::Record, Self::Lineage, Self::Weights, Self::Trace, Self::Census, Self::Findings];

    pub fn name(self) -> String {
        format!("{:?}", if self == Self::Trace { Self::Lineage } else { self })
    }

    /// Its key. Tabs that are never there together share one.
    pub fn number(self) -> usize {
        match self {
            Self::Run | Self::Record => 1,
            Self::Lineage | Self::Weights | Self::Trace => 2,
            Self::Census => 3,
            Self::Findings => 4,
        }
    }

    pub fn panes(self) -> &'static [Pane] {
        match self {
            Self::Run => &[Pane::Steps, Pane::Values, Pane::Ports],
            Self::Record => &[Pane::Invocations, Pane::Invocation, Pane::About],
            Self::Lineage => &[Pane::Sources, Pane::Slice, Pane::Details],
            Self::Weights => &[Pane::Tensors, Pane::Tensor, Pane::Metadata],
            Self::Trace => &[Pane::Worst, Pane::Evidence, Pane::Map],
            Self::Census => &[Pane::Overview, Pane::Nodes, Pane::Node],
            Self::Findings => &[Pane::Findings, Pane::Explanation],
        }
    }

    pub fn scope(self) -> Scope {
        match self {
            Self::Run => Scope::Run,
            Self::Record => Scope::Record,
            Self::Lineage => Scope::Lineage,
            Self::Weights => Scope::Weights,
            Self::Trace => Scope::Everywhere,
            Self::Census => Scope::Census,
            Self::Findings => Scope::Findings,
        }
    }
}

impl Pane {
    pub fn tab(self) -> Tab {
        Tab::ALL.into_iter().find(|tab| tab.panes().contains(&self)).unwrap_or(Tab::Findings)
    }

    /// Whether it is read by scrolling, with no row selected.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Explanation | Self::Page)
    }

    /// Whether its selection shows while another pane has the focus.
    pub fn keeps_its_mark(self) -> bool {
        !self.dependants().is_empty()
    }

    /// The panes that show what is selected in this one.
    pub fn dependants(self) -> &'static [Self] {
        match self {
            Self::Steps => &[Self::Ports],
            Self::Sources | Self::Slice => &[Self::Details],
            Self::Tensors => &[Self::Tensor],
            Self::Nodes => &[Self::Node],
            Self::Worst => &[Self::Evidence],
            Self::Invocations => &[Self::Invocation],
            Self::Findings => &[Self::Explanation],
            _ => &[],
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    pub selected: usize,
    /// The first row on screen, and how many there were, at the last drawing.
    pub top: usize,
    pub page: usize,
}

impl Cursor {
    /// The selected row, kept inside the list and off its headings.
    pub fn within(&self, rows: &Rows) -> usize {
        settle(rows, self.selected, true)
    }

    /// The first row to show of a text. Drawing stops it where the last row is in view.
    pub fn scrolled(&self, motion: Motion, len: usize) -> usize {
        let page = self.page.saturating_sub(1).max(1);
        match motion {
            Motion::Up => self.selected.saturating_sub(1),
            Motion::Down => self.selected + 1,
            Motion::PageUp => self.selected.saturating_sub(page),
            Motion::PageDown => self.selected + page,
            Motion::First => 0,
            Motion::Last => len,
            Motion::Left | Motion::Right => self.selected,
        }
    }

    pub fn moved(&self, motion: Motion, rows: &Rows) -> usize {
        let (from, page) = (self.within(rows), self.page.max(1));
        match motion {
            Motion::Up => settle(rows, from.saturating_sub(1), false),
            Motion::Down => settle(rows, from + 1, true),
            Motion::PageUp => settle(rows, from.saturating_sub(page), false),
            Motion::PageDown => settle(rows, from + page, true),
            Motion::First => settle(rows, 0, true),
            Motion::Last => settle(rows, usize::MAX, false),
            Motion::Left | Motion::Right => from,
        }
    }
}

fn settle(rows: &Rows, index: usize, downwards: bool) -> usize {
    let index = index.min(rows.len.saturating_sub(1));
    let takes_cursor = |&index: &usize| rows.get(index).is_some_and(|row| !row.is_heading);
    let (below, above) = (|| (index..rows.len).find(takes_cursor), || (0..=index).rfind(takes_cursor));
    if downwards { below().or_else(above) } else { above().or_else(below) }.unwrap_or(0)
}

/// A rectangle of cells that answers to the mouse.
#[derive(Clone, Debug)]
pub struct Hit {
    pub columns: std::ops::Range<u16>,
    pub lines: std::ops::Range<u16>,
    pub target: Target,
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Pane(Pane),
    Row(Pane, usize),
    Action(super::Action),
    Preview,
}
