//! A graph before and after ONNX Runtime's optimisers, side by side.

use std::sync::Arc;

use super::Results;
use crate::{
    app::{Row, Rows, Tone, shell::Shell},
    engine::diagnose::optimised::{After, Fate, Optimised},
    graph::operators::NodeId,
    tensor::counted,
};

/// How many nodes of the optimised graph are listed around the selected one.
const BEFORE: usize = 2;
const AFTER: usize = 60;

pub struct OptimisedResults(pub Arc<Optimised>);

fn fate_text(fate: Fate, after: &After) -> (String, Tone) {
    match fate {
        Fate::Kept(_) => (String::new(), Tone::Dim),
        Fate::Replaced(node) => (format!("→ {}", after.graph.proto(node).op_type()), Tone::Changed),
        Fate::Folded => ("folded".into(), Tone::Dim),
        Fate::Removed => ("removed".into(), Tone::Dim),
    }
}

impl OptimisedResults {
    fn node(&self, item: usize) -> NodeId {
        self.0.before.main().order[item]
    }
}

impl Results for OptimisedResults {
    fn titles(&self) -> [&'static str; 2] {
        ["Before the optimisers", "After"]
    }

    fn summary(&self, _: &Shell) -> Vec<Row> {
        vec![
            Row::prose(
                self.0.summary(),
                if self.0.after.is_ok() {
                    Tone::Plain
                } else {
                    Tone::Warning
                },
            ),
            Row::prose("O in the Run tab checks whether the optimisers change the results.", Tone::Dim),
        ]
    }

    fn items(&self) -> Rows<'_> {
        let graph = &self.0.before;
        Rows::new(graph.main().order.len(), |item| {
            let node = self.node(item);
            let (fate, tone) = self
                .0
                .after
                .as_ref()
                .map_or((String::new(), Tone::Dim), |after| fate_text(after.fates[node], after));
            Row::of(format!("{} ", graph.proto(node).op_type()), Tone::Strong)
                .name(graph.label(node), Tone::Plain)
                .right(fate, tone)
        })
    }

    fn details(&self, item: usize) -> Vec<Row> {
        let node = self.node(item);
        let Ok(after) = &self.0.after else {
            return vec![Row::prose(self.0.before.proto(node).text(), Tone::Plain)];
        };
        let (verdict, successor) = match after.fates[node] {
            Fate::Kept(successor) => ("It runs as it is.".into(), Some(successor)),
            Fate::Replaced(successor) => {
                let fused = after.fates.iter().filter(|&&fate| fate == Fate::Replaced(successor)).count();
                (
                    format!("{} stands for {}.", after.graph.proto(successor).op_type(), counted(fused, "node")),
                    Some(successor),
                )
            }
            Fate::Folded => ("It is computed once, on loading.".into(), None),
            Fate::Removed => ("No node stands for it.".into(), None),
        };
        let mut rows = vec![Row::prose(
            format!("{verdict} Our census calls it {}.", self.0.census.rulings[node].status.name()),
            Tone::Dim,
        )];

        // For a node that has gone, the list starts where the next one that has not is.
        let later = self.0.before.main().order[item..]
            .iter()
            .find_map(|&later| match after.fates[later] {
                Fate::Kept(successor) | Fate::Replaced(successor) => Some(successor),
                _ => None,
            });
        let order = &after.graph.main().order;
        let start = order
            .iter()
            .position(|&other| Some(other) == later)
            .unwrap_or(0)
            .saturating_sub(BEFORE);
        for &other in order.iter().skip(start).take(AFTER) {
            let (mark, tone) = if Some(other) == successor {
                ("▸ ", Tone::Accent)
            } else {
                ("  ", Tone::Plain)
            };
            let row = Row::of(format!("{mark}{} ", after.graph.proto(other).op_type()), tone)
                .name(after.graph.label(other), Tone::Dim);
            rows.push(
                row.right(after.provider(other), Tone::Dim)
                    .to(crate::app::Link::Text(after.graph.label(other), after.graph.proto(other).text())),
            );
        }
        rows
    }

    fn first(&self) -> usize {
        let is_replaced = |&node: &NodeId| {
            self.0
                .after
                .as_ref()
                .is_ok_and(|after| matches!(after.fates[node], Fate::Replaced(_)))
        };
        self.0.before.main().order.iter().position(is_replaced).unwrap_or(0)
    }
}
