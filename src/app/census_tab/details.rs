//! The Node pane: why the selected node has its status, what it reads and makes, and its attributes.

use super::{
    CensusTab,
    overview::count_row,
    probing::{fault_rows, runs_row},
};
use crate::{
    app::{Flow, Link, Mark, Row, Tone},
    engine::census::{Census, CensusReport, Status},
    graph::operators::{BodyId, MAIN, NodeId, Source, Stored, ValueId},
    tensor::counted,
};

/// Of operands and of readers. A search finds the others.
const LISTED: usize = 200;

impl CensusTab {
    pub(super) fn detail_rows(&self, row: usize) -> Vec<Row> {
        let Some(report) = self.report() else {
            return Vec::new();
        };
        let census = &report.census;
        let Some(node) = self.tree.leaf(row) else {
            return self.scope_rows(census, self.tree.items(row));
        };
        let graph = self.graph();
        let operator = &graph.nodes[node];
        let status = census.rulings[node].status;
        let Mark { symbol, tone } = status.into();
        let title = Row::prose(format!("{symbol} {} ", status.name()), tone).then(graph.title(node), Tone::Strong);
        let mut rows = vec![title.unselectable()];
        rows.extend(self.probe().into_iter().flat_map(|probe| fault_rows(probe, node)));
        rows.extend(graph.holders(node).into_iter().map(|holder| self.holder_row(holder, node)));
        rows.extend(self.probe().and_then(|probe| runs_row(probe, node)));
        rows.extend(operator.bodies.iter().map(|&body| self.body_row(body)));
        for value in operator.reads().take(LISTED) {
            rows.push(self.value_row(census, Flow::In, value));
            rows.extend(self.weight_rows(value));
        }
        let results = operator.makes().take(LISTED);
        rows.extend(results.map(|value| self.value_row(census, Flow::Out, value)));
        rows.extend(self.ruling_rows(report, node));
        for attribute in &graph.proto(node).attribute {
            let values = attribute.t.as_ref().and_then(|tensor| graph.model.values(tensor).ok());
            let link = values.map(|tensor| Link::Unmeasured(attribute.name().into(), tensor));
            rows.push(Row::fact(attribute.name(), attribute.text()).to(link));
        }
        let readers = operator.makes().flat_map(|value| &graph.values[value].readers).take(LISTED);
        rows.extend(Row::section("Read by", readers.map(|&reader| self.node_row(census, reader))));
        rows
    }

    fn ruling_rows(&self, CensusReport { census, repeated, .. }: &CensusReport, node: NodeId) -> Vec<Row> {
        let ruling = &census.rulings[node];
        let mut rows = vec![Row::heading(format!("Why the census says {}", ruling.status.name()))];
        for reason in census.why(node) {
            rows.push(Row::prose(reason.text, Tone::Plain).to(reason.node.map(|node| self.link(node))));
        }
        if ruling.status != Status::Refused {
            rows.extend(ruling.fault.iter().map(|why| Row::warning(format!("It cannot run: {why}"))));
        }
        if repeated.contains(&node) {
            let remark = "It reads only values that the loop never changes, so every step repeats it.";
            rows.push(Row::prose(remark, Tone::Accent));
        }
        rows.push(Row::fact("registry", census.guard_text(node)));
        rows
    }

    /// In a probe, it says in which of the holder's iterations the node is shown.
    fn holder_row(&self, holder: NodeId, node: NodeId) -> Row {
        let shown = self.probe().and_then(|probe| probe.runs[node].as_ref()?.shown.as_ref());
        let iteration = shown.and_then(|path| self.graph().loops_of(path).find(|&(other, _)| other == holder));
        let note = iteration.map_or(String::new(), |(_, iteration)| format!("iteration {iteration}"));
        let row = Row::of("in ", Tone::Dim).then(self.graph().title(holder), Tone::Plain);
        row.right(note, Tone::Accent).to(self.link(holder))
    }

    fn body_row(&self, body: BodyId) -> Row {
        let graph = self.graph();
        let order = &graph.bodies[body].order;
        let note = match self.probe() {
            None => "",
            Some(probe) if order.iter().any(|&inner| probe.has_run(inner)) => ", ran",
            Some(_) => ", did not run",
        };
        let computing = order.iter().find(|&&inner| !graph.proto(inner).is("Constant"));
        let link = computing.or(order.first()).map(|&first| self.link(first));
        let row = Row::of("holds ", Tone::Dim).then(graph.attribute_of(body).unwrap_or("the function"), Tone::Plain);
        row.right(counted(order.len(), "node") + note, Tone::Dim).to(link)
    }

    /// Where a weight's bytes lie, and after a trace, which tensor of the checkpoint it comes from.
    fn weight_rows(&self, value: ValueId) -> Vec<Row> {
        let graph = self.graph();
        let place = graph.initializer(value).and_then(|weight| graph.model.place_of(weight));
        let place = place.map(|(file, offset, length)| format!("  in {file} at byte {offset}, {length} bytes"));
        let mut rows = Vec::from_iter(place.map(|text| Row::of(text, Tone::Dim).unselectable()));
        if let Some(trace) = &self.trace
            && let Some(index) = trace.weight_at(graph, value)
        {
            let weight = &trace.weights[index];
            let source = weight.sources.first().map(|&source| trace.source_name(source));
            let row = Row::of("  from ", Tone::Dim).then(source.unwrap_or("no tensor of the checkpoint"), Tone::Plain);
            rows.push(row.right(weight.traced.grade.name(), Tone::Dim).to(Link::TracedWeight(index)));
        }
        rows
    }

    fn node_row(&self, census: &Census, node: NodeId) -> Row {
        let row = Row::marked(census.rulings[node].status.into()).then(self.graph().label(node), Tone::Plain);
        row.right(self.graph().proto(node).full_op(), Tone::Dim).to(self.link(node))
    }

    /// `Enter` opens the value if it is known, and else goes where it comes from or where it goes.
    fn value_row(&self, census: &Census, flow: Flow, id: ValueId) -> Row {
        let graph = self.graph();
        let value = &graph.values[id];
        let producer = graph.producer(id).map(|node| self.link(node));
        let row = Row::of(format!("{} ", flow.arrow()), Tone::Dim)
            .name(value.name.to_string(), Tone::Plain)
            .made_by(producer.clone());
        if let Some(summary) = self.probe().and_then(|probe| probe.summaries[id].as_ref()) {
            let row = row.right(&summary.type_text, Tone::Plain).to(Link::Probed(id));
            return row.values_below(summary.fault(), summary.values_text());
        }
        let (kind, link) = match (value.source, census.facts[id].value()) {
            (_, Some(tensor)) => ("", Some(Link::Unmeasured(value.name.to_string(), tensor.clone()))),
            (Source::Initializer(Stored::Dense(at)), _) if value.body == MAIN => {
                (" initializer", Some(Link::Initializer(graph.model.clone(), at)))
            }
            (Source::Initializer(_), _) => (" initializer", Some(Link::Stored(id))),
            (Source::Input { default, .. }, _) => (" input", default.map(|_| Link::Stored(id))),
            _ if flow == Flow::In => ("", producer),
            _ if graph.bodies[value.body].outputs.contains(&Some(id)) => (" output", None),
            _ => ("", value.readers.first().map(|&reader| self.link(reader))),
        };
        let elements = census.elements_text(id).map_or(String::new(), |text| format!(" = {text}"));
        let row = row.then(kind, Tone::Dim).right(census.type_text(id), Tone::Plain);
        row.right(elements, Tone::Good).to(link)
    }

    fn scope_rows(&self, census: &Census, nodes: &[NodeId]) -> Vec<Row> {
        let row = |status: Status| {
            let mut with_it = nodes.iter().filter(|&&node| census.rulings[node].status == status);
            let first = *with_it.next()?;
            let row = count_row(status.into(), status.name(), 1 + with_it.count()).to(self.link(first));
            Some(row.then(format!("  first {}", self.graph().label(first)), Tone::Dim))
        };
        Status::ALL.into_iter().filter_map(row).collect()
    }
}
