//! Tabs and their panes.

use super::Scope;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tab {
    Run,
    Record,
    Lineage,
    Weights,
    Trace,
    Census,
    Findings,
    Results,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pane {
    Steps,
    Values,
    Ports,
    Tokens,
    Candidates,
    Summary,
    Items,
    Item,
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
    /// A pop-up's list to choose from.
    Choices,
    /// A pop-up's text to read.
    Page,
}

impl Tab {
    pub const ALL: [Self; 8] = [
        Self::Run,
        Self::Record,
        Self::Lineage,
        Self::Weights,
        Self::Trace,
        Self::Census,
        Self::Findings,
        Self::Results,
    ];

    pub fn name(self) -> String {
        match self {
            Self::Trace => "Lineage".into(),
            Self::Census => "Graph".into(),
            _ => format!("{self:?}"),
        }
    }

    /// Its key. Tabs that are never there together share one.
    pub fn number(self) -> usize {
        match self {
            Self::Run => 1,
            Self::Record | Self::Lineage | Self::Weights | Self::Trace => 2,
            Self::Census => 3,
            Self::Findings => 4,
            Self::Results => 5,
        }
    }

    pub fn panes(self) -> &'static [Pane] {
        match self {
            Self::Run => &[Pane::Steps, Pane::Candidates, Pane::Tokens, Pane::Values, Pane::Ports],
            Self::Results => &[Pane::Items, Pane::Item, Pane::Summary],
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
            Self::Results => Scope::Results,
        }
    }
}

impl Pane {
    pub fn tab(self) -> Tab {
        let has_it = |tab: &Tab| tab.panes().contains(&self);
        Tab::ALL.into_iter().find(has_it).unwrap_or(Tab::Findings)
    }

    /// Whether it is read by scrolling, with no row selected.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Explanation | Self::Page | Self::Summary)
    }

    /// Whether its selection shows while another pane has the focus.
    pub fn keeps_its_mark(self) -> bool {
        !self.dependants().is_empty()
    }

    /// The panes that show what is selected in this one.
    pub fn dependants(self) -> &'static [Self] {
        match self {
            Self::Steps => &[Self::Ports],
            Self::Tokens => &[Self::Candidates],
            Self::Items => &[Self::Item],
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
