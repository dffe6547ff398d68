//! The Results tab: what the last long job found, as a summary, a list, and the details of one row.

mod bisect;
mod cache;
mod inside;
mod modules;
mod optimised;
mod pending;
mod printed;
mod profile;
mod repair;
mod runs;
mod text;
mod trace;

use std::path::PathBuf;

pub use bisect::BisectResults;
pub use cache::CacheResults;
pub use inside::InsideResults;
pub use modules::ModuleResults;
pub use optimised::OptimisedResults;
pub use pending::Pending;
pub use printed::PrintedResults;
pub use profile::ProfileResults;
pub use repair::RepairResults;
pub use runs::RunResults;
pub use text::TextResults;
pub use trace::TraceResults;

use super::{
    Action, Level, Link, Pane, Row, Rows, Tone,
    search::{Choice, Choices},
    shell::{Acted, Shell},
    tab_state::TabState,
};
use crate::{
    engine::background::jobs::{Job, JobError},
    finding::Checks,
};

/// The lines of a plot in the summary.
const PLOT_LINES: u16 = 3;

pub trait Results {
    /// Of the list, and of the details.
    fn titles(&self) -> [&'static str; 2];

    fn summary(&self, shell: &Shell) -> Vec<Row>;

    fn items(&self) -> Rows<'_>;

    fn details(&self, item: usize) -> Vec<Row>;

    /// The row to select at first.
    fn first(&self) -> usize {
        0
    }

    fn act(&mut self, _action: Action, _item: usize, _shell: &mut Shell) -> Option<Acted> {
        None
    }

    /// Whether the footer should offer an action that only some results have.
    fn offers(&self, _action: Action) -> bool {
        false
    }

    fn follow(&mut self, _link: &Link, _shell: &mut Shell) -> Option<Acted> {
        None
    }

    /// The job that saves what these results have to save.
    fn write(&self, _path: PathBuf) -> Option<Job> {
        None
    }

    /// Some job has failed, which may be the one that these results wait for.
    fn take_failure(&mut self, _error: &JobError) {}
}

pub struct ResultsTab(pub Box<dyn Results>);

fn headline(text: String, checks: &Checks) -> Row {
    Row::prose(text, Level::of(checks.conclusion()).tone())
}

fn unchecked_rows(checks: &Checks) -> impl Iterator<Item = Row> {
    checks
        .unchecked
        .iter()
        .map(|unchecked| Row::prose(format!("unchecked: {unchecked}"), Tone::Warning))
}

fn notes(notes: &[String]) -> impl Iterator<Item = Row> {
    notes.iter().map(|note| Row::prose(note, Tone::Dim))
}

/// Leads to a node in the Graph tab.
fn node_link(component: &str, node: &str) -> Link {
    Link::Command(if component.is_empty() {
        format!("why {node}")
    } else {
        format!("why {component}:{node}")
    })
}

impl TabState for ResultsTab {
    fn rows<'a>(&'a self, pane: Pane, shell: &'a Shell) -> Rows<'a> {
        let items = self.0.items();
        match pane {
            Pane::Summary => self.0.summary(shell).into(),
            Pane::Items => items,
            _ if items.len == 0 => Vec::new().into(),
            _ => self.0.details(shell.cursor(Pane::Items).within(&items)).into(),
        }
    }

    fn title(&self, pane: Pane, _: &Shell) -> Option<String> {
        let [items, item] = self.0.titles();
        (pane != Pane::Summary).then(|| if pane == Pane::Items { items } else { item }.into())
    }

    fn searchable(&self, _: &Shell) -> Choices {
        let items = self.0.items();
        let rows = items.iter().enumerate().filter(|(_, row)| !row.is_heading);
        rows.map(|(index, row)| Choice::new(&row.text(), "", Link::Row(Pane::Items, index)))
            .collect()
    }

    fn act(&mut self, action: Action, shell: &mut Shell) -> Option<Acted> {
        let item = shell.cursor(Pane::Items).within(&self.0.items());
        if let Some(acted) = self.0.act(action, item, shell) {
            return Some(acted);
        }
        let leads_nowhere = self.0.items().get(item).is_none_or(|row| row.link.is_none());
        (action == Action::Follow && shell.focus == Pane::Items && leads_nowhere).then(|| {
            shell.next_pane(1);
            Ok(())
        })
    }

    fn offers(&self, action: Action, _: &Shell) -> bool {
        !matches!(action, Action::Toggle | Action::WriteResult) || self.0.offers(action)
    }

    fn follow(&mut self, link: &Link, shell: &mut Shell) -> Option<Acted> {
        self.0.follow(link, shell)
    }
}
