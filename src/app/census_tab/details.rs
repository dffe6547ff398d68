//! The Node pane: why the selected node has its status, what it reads and makes, and its attributes.

use super::{CensusTab, mark};
use crate::{
    app::{Link, Row, Tone},
    engine::fold::{Census, Status},
    graph::operators::{NodeId, Source, ValueId},
};

/// Of operands and of readers. A search finds the others.
const LISTED: usize = 200;

impl CensusTab {
    pub(in crate::app) fn detail_rows(&self, row: usize) -> Vec<Row> {
        let Some(reading) = self.reading() else { return Vec::new() };
        let census = &reading.census;
        let Some(node) = self.tree.leaf(row) else { return self.scope_rows(census, self.tree.items(row)) };
        let (graph, verdict) = (self.graph(), &census.verdicts[node]);
        let (operator, (mark, tone)) = (&graph.nodes[node], mark(verdict.status));
        let title =
            Row::prose(format!("{mark} {} ", verdict.status.name()), tone).then(graph.title(node), Tone::Strong);
        let mut rows = vec![Row { is_heading: true, ..title }];
        rows.extend(self.probe().into_iter().flat_map(|probe| super::probing::fault_rows(probe, node)));
        rows.extend(operator.reads().take(LISTED).map(|value| self.value_row(census, '←', value)));
        rows.extend(operator.makes().take(LISTED).map(|value| self.value_row(census, '→', value)));
        rows.push(Row::heading(format!("Why the census says {}", verdict.status.name())));
        rows.extend(
            census
                .why(node)
                .into_iter()
                .map(|reason| Row::prose(reason.text, Tone::Plain).to(reason.node.map(|node| self.link(node)))),
        );
        rows.extend(
            verdict
                .fault
                .iter()
                .filter(|_| verdict.status != Status::Refused)
                .map(|why| Row::prose(format!("It cannot run: {why}"), Tone::Warning)),
        );
        if reading.repeated.contains(&node) {
            rows.push(Row::prose(
                "It reads only values that the loop never changes, so every step repeats it.",
                Tone::Accent,
            ));
        }
        rows.push(Row::fact("registry", census.guard_text(node)));
        for attribute in &graph.proto(node).attribute {
            let values = attribute.t.as_ref().and_then(|tensor| graph.model.values(tensor).ok());
            rows.push(
                Row::fact(attribute.name(), attribute.text())
                    .to(values.map(|tensor| Link::Unmeasured(attribute.name().into(), tensor))),
            );
        }
        let readers: Vec<_> = operator.makes().flat_map(|value| &graph.values[value].readers).take(LISTED).collect();
        rows.extend((!readers.is_empty()).then(|| Row::heading("Read by")));
        rows.extend(readers.into_iter().map(|&reader| self.node_row(census, reader)));
        rows
    }

    fn node_row(&self, census: &Census, node: NodeId) -> Row {
        let (mark, tone) = mark(census.verdicts[node].status);
        Row::of(format!("{mark} "), tone)
            .then(self.graph().label(node), Tone::Plain)
            .right(self.graph().proto(node).full_op(), Tone::Dim)
            .to(self.link(node))
    }

    /// `Enter` opens the value if it is known, and else goes where it comes from or where it goes.
    fn value_row(&self, census: &Census, arrow: char, value: ValueId) -> Row {
        let (graph, name) = (self.graph(), self.graph().values[value].name.to_string());
        let producer = graph.producer(value).map(|node| self.link(node));
        let (kind, link) = match (graph.values[value].source, census.facts[value].value()) {
            (_, Some(tensor)) => ("", Some(Link::Unmeasured(name.clone(), tensor.clone()))),
            (Source::Initializer(at), _) => (" initializer", Some(Link::Initializer(graph.model.clone(), at))),
            (Source::Input { default, .. }, _) => {
                (" input", default.map(|at| Link::Initializer(graph.model.clone(), at)))
            }
            _ if arrow == '→' && graph.outputs.contains(&value) => (" output", None),
            _ if arrow == '→' => ("", graph.values[value].readers.first().map(|&reader| self.link(reader))),
            _ => ("", producer.clone()),
        };
        if let Some(summary) = self.probe().and_then(|probe| probe.summaries[value].as_ref()) {
            let row = Row::of(format!("{arrow} "), Tone::Dim)
                .then(name, Tone::Plain)
                .right(&summary.type_text, Tone::Plain)
                .below();
            let row = row.then(summary.fault().map_or("  ".into(), |fault| format!("  {fault}  ")), Tone::Bad);
            return Row { producer, ..row.then(summary.stats.spread_text(), Tone::Dim).to(Link::Probed(value)) };
        }
        let elements = census.elements_text(value).map_or(String::new(), |text| format!(" = {text}"));
        let row = Row::of(format!("{arrow} "), Tone::Dim).then(name, Tone::Plain).then(kind, Tone::Dim);
        Row { producer, ..row.right(census.type_text(value), Tone::Plain).right(elements, Tone::Good).to(link) }
    }

    fn scope_rows(&self, census: &Census, nodes: &[NodeId]) -> Vec<Row> {
        let row = |status: Status| {
            let mut with_it = nodes.iter().filter(|&&node| census.verdicts[node].status == status);
            let (first, (mark, tone)) = (*with_it.next()?, mark(status));
            let row = Row::of(format!("{mark} {:<9}", status.name()), tone)
                .then(format!("{:>6}", 1 + with_it.count()), Tone::Plain);
            Some(row.then(format!("  first {}", self.graph().label(first)), Tone::Dim).to(self.link(first)))
        };
        Status::ALL.into_iter().filter_map(row).collect()
    }
}
