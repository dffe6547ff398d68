//! An ONNX graph's weights against a checkpoint.

use std::sync::Arc;

use super::{Results, headline};
use crate::{
    app::{
        Link, Pane, Row, Rows, Tone,
        shell::{Acted, Shell},
    },
    engine::{
        jobs::Job,
        trace::{BLIND_SPOT, Grade},
        trace_onnx::GraphTrace,
    },
};

pub struct TraceResults(pub Arc<GraphTrace>);

fn mark(grade: Grade) -> (&'static str, Tone) {
    match grade {
        Grade::Differs => ("✗ ", Tone::Bad),
        Grade::NoSource => ("! ", Tone::Bad),
        Grade::Unchecked => ("? ", Tone::Warning),
        Grade::Consistent => ("✓ ", Tone::Good),
        Grade::Identical => ("= ", Tone::Good),
    }
}

impl TraceResults {
    fn source_row(&self, source: usize) -> Row {
        let entry = self.0.inputs.checkpoint.entry(source);
        Row::named(&entry.name, Tone::Plain)
            .right(entry.type_text(), Tone::Dim)
            .to(Link::Source(source))
    }
}

impl Results for TraceResults {
    fn titles(&self) -> [&'static str; 2] {
        ["Weights, the worst first", "Evidence"]
    }

    fn summary(&self, _: &Shell) -> Vec<Row> {
        vec![
            headline(self.0.headline(), &self.0.checks()),
            Row::prose(BLIND_SPOT, Tone::Dim),
        ]
    }

    /// The checkpoint's tensors that the graph lacks come last.
    fn items(&self) -> Rows<'_> {
        let trace = &self.0;
        Rows::new(trace.weights.len() + trace.lacking.len(), move |row| match trace.weights.get(row) {
            Some(weight) => {
                let (mark, tone) = mark(weight.grade);
                let decibels = weight.signal_to_noise().map(|decibels| format!("{decibels:.1} dB"));
                let name = weight
                    .sources
                    .first()
                    .map_or(&*weight.name, |&source| trace.source_name(source));
                Row::of(mark, tone)
                    .name(name, Tone::Plain)
                    .right(decibels.unwrap_or_default(), Tone::Dim)
            }
            None => Row::of("- ", Tone::Warning)
                .name(trace.source_name(trace.lacking[row - trace.weights.len()]), Tone::Plain),
        })
    }

    fn details(&self, item: usize) -> Vec<Row> {
        let trace = &self.0;
        let Some(weight) = trace.weights.get(item) else {
            let lacking = Row::prose("The graph does not have it. Another graph of the export may.", Tone::Warning);
            return vec![lacking, self.source_row(trace.lacking[item - trace.weights.len()])];
        };
        let graph = &trace.inputs.graph;
        let reason = weight.reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
        let mut rows = vec![Row {
            is_heading: true,
            ..Row::prose(weight.grade.name(), mark(weight.grade).1).then(reason, Tone::Plain)
        }];
        if !weight.sources.is_empty() {
            rows.push(Row::heading("In the checkpoint"));
            rows.extend(weight.sources.iter().map(|&source| self.source_row(source)));
        }
        rows.push(Row::heading(format!("In the graph: {}", weight.transform)));
        rows.push(
            Row::named(&weight.name, Tone::Plain)
                .right(&weight.type_name, Tone::Dim)
                .to(Link::Stored(weight.value)),
        );
        let readers = graph.values[weight.value]
            .readers
            .iter()
            .map(|&node| graph.qualified_label(node));
        rows.extend(readers.map(|node| {
            Row::of("read by ", Tone::Dim)
                .name(&node, Tone::Plain)
                .to(super::node_link("", &node))
        }));
        rows
    }

    fn follow(&mut self, link: &Link, shell: &mut Shell) -> Option<Acted> {
        match *link {
            Link::TracedWeight(index) => {
                shell.jump(Pane::Items, index);
                shell.focus = Pane::Item;
            }
            Link::Source(index) => shell.start(Job::EntryValues { set: self.0.inputs.checkpoint.clone(), index }),
            _ => return None,
        }
        Some(Ok(()))
    }
}
