//! An ONNX graph's weights against a checkpoint.

use std::sync::Arc;

use super::{Results, headline, node_link};
use crate::{
    app::{
        Link, Mark, Pane, Row, Rows, Tone,
        row::decibels_text,
        shell::{Acted, Shell},
    },
    engine::{
        background::jobs::Job,
        diagnose::trace::{
            SourceId,
            onnx::{BLIND_SPOT, Lack, OnnxTrace, Weight},
        },
    },
    finding::Verdict,
};

pub struct TraceResults(pub Arc<OnnxTrace>);

enum Item<'a> {
    Weight(&'a Weight),
    Lack(&'a Lack),
}

fn lack_mark(lack: &Lack) -> Mark {
    match lack.verdict() {
        Some(Verdict::Failed) => Mark::new('-', Tone::Bad),
        Some(_) => Mark::UNCHECKED,
        None => Mark::new('-', Tone::Dim),
    }
}

impl TraceResults {
    /// What is missing comes first, and the rest of what the export lacks comes last.
    fn item(&self, row: usize) -> Item<'_> {
        let OnnxTrace { weights, lacking, .. } = &*self.0;
        match row.checked_sub(self.0.missing().len()) {
            None => Item::Lack(&lacking[row]),
            Some(index) if index < weights.len() => Item::Weight(&weights[index]),
            Some(_) => Item::Lack(&lacking[row - weights.len()]),
        }
    }

    fn weight_rows(&self, weight: &Weight) -> Vec<Row> {
        let graph = &self.0.inputs.graphs[weight.graph];
        let reason = weight.traced.reason.as_ref().or(weight.doubt.as_ref());
        let reason = reason.map_or(String::new(), |reason| format!(": {reason}"));
        let grade = Row::prose(weight.traced.grade.name(), Mark::from(weight.traced.grade).tone);
        let mut rows = vec![grade.then(reason, Tone::Plain).unselectable()];
        rows.extend(Row::section("In the checkpoint", weight.sources.iter().map(|&id| self.source_row(id))));
        let file = self.0.inputs.file_name(weight.graph);
        rows.push(Row::heading(format!("In {file}: {}", weight.traced.transform)));
        let stored = Row::named(&weight.traced.name, Tone::Plain).right(&weight.traced.type_name, Tone::Dim);
        rows.push(stored.to(graph.storage(weight.value).map(|_| Link::Stored(weight.value))));
        for &reader in &graph.values[weight.value].readers {
            let label = graph.qualified_label(reader);
            let link = node_link("", &label);
            rows.push(Row::of("read by ", Tone::Dim).name(label, Tone::Plain).to(link));
        }
        rows
    }

    fn source_row(&self, source: SourceId) -> Row {
        let entry = self.0.checkpoint().entry(source.index());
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
        let mut rows = vec![headline(self.0.headline(), &self.0.checks())];
        rows.extend(self.0.left_out_line().map(|line| Row::prose(line, Tone::Plain)));
        rows.push(Row::note(BLIND_SPOT));
        rows
    }

    fn items(&self) -> Rows<'_> {
        let trace = &self.0;
        Rows::new(trace.weights.len() + trace.lacking.len(), move |row| match self.item(row) {
            Item::Weight(weight) => {
                let mark = match weight.doubt {
                    Some(_) => Mark::UNCHECKED,
                    None => weight.traced.grade.into(),
                };
                let source = weight.sources.first().map(|&source| trace.source_name(source));
                let row = Row::marked(mark).name(source.unwrap_or(&weight.traced.name), Tone::Plain);
                row.right(decibels_text(weight.traced.signal_to_noise), Tone::Dim)
            }
            Item::Lack(lack) => Row::marked(lack_mark(lack)).name(trace.source_name(lack.source), Tone::Plain),
        })
    }

    fn details(&self, item: usize) -> Vec<Row> {
        match self.item(item) {
            Item::Weight(weight) => self.weight_rows(weight),
            Item::Lack(lack) => vec![
                Row::prose(self.0.describe(lack), lack_mark(lack).tone),
                self.source_row(lack.source),
            ],
        }
    }

    fn follow(&mut self, link: &Link, shell: &mut Shell) -> Option<Acted> {
        match *link {
            Link::TracedWeight(index) => {
                shell.jump(Pane::Items, self.0.missing().len() + index);
                shell.focus = Pane::Item;
            }
            Link::Source(source) => shell.start(Job::EntryValues {
                set: self.0.checkpoint().clone(),
                index: source.index(),
            }),
            // The Graph tab may be showing another graph of the export.
            Link::Stored(value) => {
                let Item::Weight(weight) = self.item(shell.cursor(Pane::Items).within(&self.items())) else {
                    return None;
                };
                let graph = self.0.inputs.graphs[weight.graph].clone();
                shell.start(Job::StoredValues { graph, value });
            }
            _ => return None,
        }
        Some(Ok(()))
    }
}
