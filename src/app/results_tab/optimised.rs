//! A graph before and after ONNX Runtime's optimisers, side by side.

use std::sync::Arc;

use super::Results;
use crate::{
    app::{Link, Row, Rows, Tone, shell::Shell},
    engine::diagnose::optimised::{After, Fate, Optimised},
    graph::operators::NodeId,
    tensor::counted,
};

/// How many nodes of the optimised graph are listed around the selected one.
const BEFORE: usize = 2;
const AFTER: usize = 60;

pub struct OptimisedResults(pub Arc<Optimised>);

/// The node of the optimised graph that stands for it.
fn successor(fate: Fate) -> Option<NodeId> {
    match fate {
        Fate::Kept(node) | Fate::Replaced(node) => Some(node),
        Fate::Folded | Fate::Removed => None,
    }
}

fn fate_text(fate: Fate, after: &After) -> String {
    match fate {
        Fate::Kept(_) => "It runs as it is.".into(),
        Fate::Replaced(node) => {
            let fused = after.fates.iter().filter(|&&other| other == fate).count();
            format!("{} stands for {}.", after.graph.proto(node).op_type(), counted(fused, "node"))
        }
        Fate::Folded => "It is computed once, on loading.".into(),
        Fate::Removed => "No node stands for it.".into(),
    }
}

impl OptimisedResults {
    /// A node of the graph before the optimisers for each item.
    fn nodes(&self) -> &[NodeId] {
        &self.0.before.main().order
    }

    fn node_row(&self, node: NodeId) -> Row {
        let graph = &self.0.before;
        let row =
            Row::of(format!("{} ", graph.proto(node).op_type()), Tone::Strong).name(graph.label(node), Tone::Plain);
        let Ok(after) = &self.0.after else { return row };
        match after.fates[node] {
            Fate::Kept(_) => row,
            Fate::Replaced(by) => row.right(format!("→ {}", after.graph.proto(by).op_type()), Tone::Changed),
            Fate::Folded => row.right("folded", Tone::Dim),
            Fate::Removed => row.right("removed", Tone::Dim),
        }
    }
}

impl Results for OptimisedResults {
    fn titles(&self) -> [&'static str; 2] {
        ["Before the optimisers", "After"]
    }

    fn summary(&self, _: &Shell) -> Vec<Row> {
        let tone = self.0.after.as_ref().map_or(Tone::Warning, |_| Tone::Plain);
        let advice = "O in the Run tab checks whether the optimisers change the results.";
        vec![Row::prose(self.0.summary(), tone), Row::note(advice)]
    }

    fn items(&self) -> Rows<'_> {
        Rows::new(self.nodes().len(), |item| self.node_row(self.nodes()[item]))
    }

    fn details(&self, item: usize) -> Vec<Row> {
        let node = self.nodes()[item];
        let Ok(after) = &self.0.after else {
            return vec![Row::prose(self.0.before.proto(node).text(), Tone::Plain)];
        };
        let fate = after.fates[node];
        let status = self.0.census.rulings[node].status.name();
        let verdict = fate_text(fate, after);
        let mut rows = vec![Row::note(format!("{verdict} Our census calls it {status}."))];

        // For a node that has gone, the list starts where the next one that has not is.
        let nearest = self.nodes()[item..].iter().find_map(|&later| successor(after.fates[later]));
        let order = &after.graph.main().order;
        let position = order.iter().position(|&other| Some(other) == nearest).unwrap_or(0);
        for &other in order.iter().skip(position.saturating_sub(BEFORE)).take(AFTER) {
            let proto = after.graph.proto(other);
            let row = if Some(other) == successor(fate) {
                Row::of(format!("▸ {} ", proto.op_type()), Tone::Accent)
            } else {
                Row::plain(format!("  {} ", proto.op_type()))
            };
            let row = row
                .name(after.graph.label(other), Tone::Dim)
                .right(after.provider(other), Tone::Dim);
            rows.push(row.to(Link::Text(after.graph.label(other), proto.text())));
        }
        rows
    }

    fn first(&self) -> usize {
        let Ok(after) = &self.0.after else { return 0 };
        let is_replaced = |&node: &NodeId| matches!(after.fates[node], Fate::Replaced(_));
        self.nodes().iter().position(is_replaced).unwrap_or(0)
    }
}
