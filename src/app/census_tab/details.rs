//! The Node pane: why the selected node has its status, what it reads and makes, and its attributes.

use super::{CensusTab, mark};
use crate::{
    app::{Link, Row, Tone},
    engine::census::{Census, Status},
    graph::operators::{MAIN, NodeId, Source, Stored, ValueId},
    tensor::counted,
};

/// Of operands and of readers. A search finds the others.
const LISTED: usize = 200;

impl CensusTab {
    pub(in crate::app) fn detail_rows(&self, row: usize) -> Vec<Row> {
        let Some(report) = self.report() else {
            return Vec::new();
        };
        let census = &report.census;
        let Some(node) = self.tree.leaf(row) else {
            return self.scope_rows(census, self.tree.items(row));
        };
        let (graph, ruling) = (self.graph(), &census.rulings[node]);
        let (operator, (mark, tone)) = (&graph.nodes[node], mark(ruling.status));
        let title = Row::prose(format!("{mark} {} ", ruling.status.name()), tone).then(graph.title(node), Tone::Strong);
        let mut rows = vec![Row { is_heading: true, ..title }];
        rows.extend(
            self.probe()
                .into_iter()
                .flat_map(|probe| super::probing::fault_rows(probe, node)),
        );
        rows.extend(self.place_rows(node));
        for value in operator.reads().take(LISTED) {
            rows.push(self.value_row(census, '←', value));
            rows.extend(self.weight_rows(value));
        }
        rows.extend(operator.makes().take(LISTED).map(|value| self.value_row(census, '→', value)));
        rows.push(Row::heading(format!("Why the census says {}", ruling.status.name())));
        rows.extend(
            census
                .why(node)
                .into_iter()
                .map(|reason| Row::prose(reason.text, Tone::Plain).to(reason.node.map(|node| self.link(node)))),
        );
        rows.extend(
            ruling
                .fault
                .iter()
                .filter(|_| ruling.status != Status::Refused)
                .map(|why| Row::prose(format!("It cannot run: {why}"), Tone::Warning)),
        );
        if report.repeated.contains(&node) {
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
        let readers: Vec<_> = operator
            .makes()
            .flat_map(|value| &graph.values[value].readers)
            .take(LISTED)
            .collect();
        rows.extend((!readers.is_empty()).then(|| Row::heading("Read by")));
        rows.extend(readers.into_iter().map(|&reader| self.node_row(census, reader)));
        rows
    }

    /// The nodes that hold this one, and for a holder its bodies. In a probe, which of them ran and how often.
    fn place_rows(&self, node: NodeId) -> Vec<Row> {
        let graph = self.graph();
        let run = self.probe().map(|probe| probe.runs[node].as_ref());
        let shown = run.flatten().and_then(|run| run.shown.as_ref());
        let mut rows = Vec::new();
        for holder in graph.holders(node) {
            let iteration = shown.and_then(|path| graph.loops_of(path).find(|&(other, _)| other == holder));
            let note = iteration.map_or(String::new(), |(_, iteration)| format!("iteration {iteration}"));
            rows.push(
                Row::of("in ", Tone::Dim)
                    .then(graph.title(holder), Tone::Plain)
                    .right(note, Tone::Accent)
                    .to(self.link(holder)),
            );
        }
        match run {
            Some(None) => rows.push(Row::prose("It did not run in this invocation.", Tone::Warning)),
            Some(Some(run)) if run.shown.is_none() => {
                rows.push(Row::prose("It did not run in this iteration.", Tone::Warning))
            }
            Some(Some(run)) if run.count > 1 => {
                rows.push(Row::prose(
                    format!("It ran {} times; [ and ] go through the iterations.", run.count),
                    Tone::Dim,
                ));
            }
            _ => {}
        }
        for &body in &graph.nodes[node].bodies {
            let order = &graph.bodies[body].order;
            let has_run = self.probe().map(|probe| order.iter().any(|&inner| probe.has_run(inner)));
            let note = match has_run {
                Some(true) => ", ran",
                Some(false) => ", did not run",
                None => "",
            };
            let row =
                Row::of("holds ", Tone::Dim).then(graph.attribute_of(body).unwrap_or("the function"), Tone::Plain);
            let first = order
                .iter()
                .find(|&&inner| !graph.proto(inner).is("Constant"))
                .or(order.first());
            rows.push(
                row.right(counted(order.len(), "node") + note, Tone::Dim)
                    .to(first.map(|&first| self.link(first))),
            );
        }
        rows
    }

    /// Where a weight's bytes lie, and after a trace, which tensor of the checkpoint it comes from.
    fn weight_rows(&self, value: ValueId) -> Vec<Row> {
        let graph = self.graph();
        let place = graph.initializer(value).and_then(|weight| graph.model.place_of(weight));
        let place = place.map(|(file, offset, length)| format!("  in {file} at byte {offset}, {length} bytes"));
        let mut rows = Vec::from_iter(place.map(|text| Row { is_heading: true, ..Row::of(text, Tone::Dim) }));
        if let Some(trace) = &self.trace
            && let Some(index) = trace.weight_at(graph, value)
        {
            let weight = &trace.weights[index];
            let source = weight
                .sources
                .first()
                .map_or("no tensor of the checkpoint", |&source| trace.source_name(source));
            rows.push(
                Row::of("  from ", Tone::Dim)
                    .then(source, Tone::Plain)
                    .right(weight.grade.name(), Tone::Dim)
                    .to(Link::TracedWeight(index)),
            );
        }
        rows
    }

    fn node_row(&self, census: &Census, node: NodeId) -> Row {
        let (mark, tone) = mark(census.rulings[node].status);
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
            (Source::Initializer(Stored::Dense(at)), _) if graph.values[value].body == MAIN => {
                (" initializer", Some(Link::Initializer(graph.model.clone(), at)))
            }
            (Source::Initializer(_), _) => (" initializer", Some(Link::Stored(value))),
            (Source::Input { default, .. }, _) => (" input", default.map(|_| Link::Stored(value))),
            _ if arrow == '→' && graph.bodies[graph.values[value].body].outputs.contains(&Some(value)) => {
                (" output", None)
            }
            _ if arrow == '→' => ("", graph.values[value].readers.first().map(|&reader| self.link(reader))),
            _ => ("", producer.clone()),
        };
        if let Some(summary) = self.probe().and_then(|probe| probe.summaries[value].as_ref()) {
            let row = Row::of(format!("{arrow} "), Tone::Dim)
                .name(name, Tone::Plain)
                .right(&summary.type_text, Tone::Plain)
                .below();
            let row = row.then(summary.fault().map_or("  ".into(), |fault| format!("  {fault}  ")), Tone::Bad);
            return Row {
                producer,
                ..row.then(summary.values_text(), Tone::Dim).to(Link::Probed(value))
            };
        }
        let elements = census.elements_text(value).map_or(String::new(), |text| format!(" = {text}"));
        let row = Row::of(format!("{arrow} "), Tone::Dim)
            .name(name, Tone::Plain)
            .then(kind, Tone::Dim);
        Row {
            producer,
            ..row
                .right(census.type_text(value), Tone::Plain)
                .right(elements, Tone::Good)
                .to(link)
        }
    }

    fn scope_rows(&self, census: &Census, nodes: &[NodeId]) -> Vec<Row> {
        let row = |status: Status| {
            let mut with_it = nodes.iter().filter(|&&node| census.rulings[node].status == status);
            let (first, (mark, tone)) = (*with_it.next()?, mark(status));
            let row = Row::of(format!("{mark} {:<9}", status.name()), tone)
                .then(format!("{:>6}", 1 + with_it.count()), Tone::Plain);
            Some(
                row.then(format!("  first {}", self.graph().label(first)), Tone::Dim)
                    .to(self.link(first)),
            )
        };
        Status::ALL.into_iter().filter_map(row).collect()
    }
}
