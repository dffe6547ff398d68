//! The optimiser at fault, over the reduced model before and after it.

use std::{path::PathBuf, sync::Arc};

use super::{OptimisedResults, Results, headline, unchecked_rows};
use crate::{
    app::{
        Action, Row, Rows, Tone,
        shell::{Acted, Shell},
    },
    engine::{background::jobs::Job, diagnose::bisect::Bisection},
};

pub struct BisectResults(pub Arc<Bisection>);

impl BisectResults {
    fn view(&self) -> Option<OptimisedResults> {
        self.0.fault.as_ref()?.view.clone().map(OptimisedResults)
    }

    /// Where there is no graph to show.
    fn lines(&self) -> &[String] {
        self.0.fault.as_ref().map_or(&self.0.compared, |fault| &fault.nodes)
    }
}

impl Results for BisectResults {
    fn titles(&self) -> [&'static str; 2] {
        match (self.view(), &self.0.fault) {
            (Some(_), _) => ["The reduced model", "After the optimisers"],
            (None, Some(_)) => ["The nodes", "In full"],
            (None, None) => ["What was compared", "In full"],
        }
    }

    fn summary(&self, _: &Shell) -> Vec<Row> {
        let mut rows = vec![headline(self.0.headline(), &self.0.checks)];
        if let Some(fault) = &self.0.fault {
            rows.push(Row::prose(&fault.detail, Tone::Plain));
            rows.extend(fault.workaround().into_iter().map(|line| Row::prose(line, Tone::Accent)));
        }
        rows.extend(unchecked_rows(&self.0.checks));
        rows
    }

    fn items(&self) -> Rows<'_> {
        let rows: Vec<_> = match self.view() {
            Some(view) => view.items().iter().collect(),
            None => self.lines().iter().map(Row::plain).collect(),
        };
        rows.into()
    }

    fn details(&self, item: usize) -> Vec<Row> {
        match self.view() {
            Some(view) => view.details(item),
            None => vec![Row::prose(&self.lines()[item], Tone::Plain)],
        }
    }

    fn act(&mut self, action: Action, _: usize, shell: &mut Shell) -> Option<Acted> {
        self.offers(action).then(|| {
            shell.offer("write bug-report");
            Ok(())
        })
    }

    fn offers(&self, action: Action) -> bool {
        action == Action::WriteResult && self.0.fault.is_some()
    }

    fn write(&self, target: PathBuf) -> Option<Job> {
        Some(Job::SaveReport { report: self.0.clone(), target })
    }
}
