//! What every tab can do.

use crate::{
    app::{Acted, Action, Link, Pane, Row, Rows, Shell, search::Choices, tree::Foldable},
    finding::Finding,
};

pub trait TabState {
    fn rows<'a>(&'a self, pane: Pane, shell: &'a Shell) -> Rows<'a>;

    /// `None` gives the pane its own name.
    fn title(&self, _pane: Pane, _shell: &Shell) -> Option<String> {
        None
    }

    fn searchable(&self, shell: &Shell) -> Choices;

    /// `None` leaves the action to what keys do in every tab.
    fn act(&mut self, _action: Action, _shell: &mut Shell) -> Option<Acted> {
        None
    }

    /// Shows all of a list that `:filter` has narrowed.
    fn clear_filter(&mut self, _shell: &mut Shell) -> Acted {
        Ok(())
    }

    /// Whether the footer should offer the action now.
    fn offers(&self, _action: Action, _shell: &Shell) -> bool {
        true
    }

    /// `None` if the link does not lead into this tab.
    fn follow(&mut self, _link: &Link, _shell: &mut Shell) -> Option<Acted> {
        None
    }

    /// A link to where the cursor is, which holds however the trees are folded meanwhile.
    fn here(&self, _shell: &Shell) -> Option<Link> {
        None
    }

    /// What the finding is about, if that is in this tab.
    fn link_to(&self, _finding: &Finding) -> Option<Link> {
        None
    }

    /// The tree that the pane shows, if it shows one.
    fn tree(&mut self, _pane: Pane) -> Option<&mut dyn Foldable> {
        None
    }

    /// What can stand for a command's argument, such as `VALUE`.
    fn names(&self, _argument: &str) -> Vec<String> {
        Vec::new()
    }

    /// Facts about what is open.
    fn info(&self) -> Vec<Row> {
        Vec::new()
    }

    /// Called after each event, to catch up with the cursors and to start the jobs that are due.
    fn sync(&mut self, _shell: &mut Shell) {}

    fn selected_row(&self, pane: Pane, shell: &Shell) -> Option<Row> {
        shell.selected_row(pane, &self.rows(pane, shell))
    }
}
