//! Two runs that were made for the comparison, shown as two records are.

use super::Results;
use crate::app::{
    Link, Row, Rows,
    record_tab::RecordTab,
    shell::{Acted, Shell},
    tab_state::TabState,
};

pub struct RunResults {
    pub runs: RecordTab,
    /// The first invocation that differs.
    pub first: usize,
}

impl Results for RunResults {
    fn titles(&self) -> [&'static str; 2] {
        ["Invocations of A", "Against B"]
    }

    fn summary(&self, _: &Shell) -> Vec<Row> {
        self.runs.verdict_rows()
    }

    fn items(&self) -> Rows<'_> {
        self.runs.invocation_rows()
    }

    fn details(&self, item: usize) -> Vec<Row> {
        let mut rows = self.runs.port_rows(item);
        if item == self.first {
            rows.extend(self.runs.ranking_rows(usize::MAX));
        }
        rows
    }

    fn first(&self) -> usize {
        self.first
    }

    fn follow(&mut self, link: &Link, shell: &mut Shell) -> Option<Acted> {
        self.runs.follow(link, shell)
    }
}
