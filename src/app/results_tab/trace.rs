//! An ONNX graph's weights against a checkpoint.

use std::sync::Arc;

use super::{Results, headline};
use crate::{
    app::{
        Link, Pane, Row, Rows, Tone,
        shell::{Acted, Shell},
    },
    engine::{
        diagnose::trace::{
            Grade, SourceId,
            onnx::{BLIND_SPOT, Lack, OnnxTrace, Traced},
        },
        jobs::Job,
    },
    finding::Verdict,
};

pub struct TraceResults(pub Arc<OnnxTrace>);

enum Item<'a> {
    Weight(&'a Traced),
    Lack(&'a Lack),
}

fn mark(grade: Grade) -> (&'static str, Tone) {
    match grade {
        Grade::Differs => ("✗ ", Tone::Bad),
        Grade::NoSource => ("! ", Tone::Bad),
        Grade::Unchecked => ("? ", Tone::Warning),
        Grade::Consistent => ("✓ ", Tone::Good),
        Grade::Identical => ("= ", Tone::Good),
    }
}

fn lack_mark(lack: &Lack) -> (&'static str, Tone) {
    match lack.verdict() {
        Some(Verdict::Failed) => ("- ", Tone::Bad),
        Some(_) => ("? ", Tone::Warning),
        None => ("- ", Tone::Dim),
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
        rows.push(Row::prose(BLIND_SPOT, Tone::Dim));
        rows
    }

    fn items(&self) -> Rows<'_> {
        let trace = &self.0;
        Rows::new(trace.weights.len() + trace.lacking.len(), move |row| match self.item(row) {
            Item::Weight(weight) => {
                let (mark, tone) = mark(if weight.doubt.is_some() {
                    Grade::Unchecked
                } else {
                    weight.grade
                });
                let decibels = weight.signal_to_noise().map(|decibels| format!("{decibels:.1} dB"));
                let name = weight
                    .sources
                    .first()
                    .map_or(&*weight.name, |&source| trace.source_name(source));
                Row::of(mark, tone)
                    .name(name, Tone::Plain)
                    .right(decibels.unwrap_or_default(), Tone::Dim)
            }
            Item::Lack(lack) => {
                let (mark, tone) = lack_mark(lack);
                Row::of(mark, tone).name(trace.source_name(lack.source), Tone::Plain)
            }
        })
    }

    fn details(&self, item: usize) -> Vec<Row> {
        let trace = &self.0;
        let weight = match self.item(item) {
            Item::Weight(weight) => weight,
            Item::Lack(lack) => {
                return vec![
                    Row::prose(trace.describe(lack), lack_mark(lack).1),
                    self.source_row(lack.source),
                ];
            }
        };
        let graph = &trace.inputs.graphs[weight.graph];
        let reason = weight
            .reason
            .as_ref()
            .or(weight.doubt.as_ref())
            .map_or(String::new(), |reason| format!(": {reason}"));
        let mut rows = vec![Row {
            is_heading: true,
            ..Row::prose(weight.grade.name(), mark(weight.grade).1).then(reason, Tone::Plain)
        }];
        if !weight.sources.is_empty() {
            rows.push(Row::heading("In the checkpoint"));
            rows.extend(weight.sources.iter().map(|&source| self.source_row(source)));
        }
        rows.push(Row::heading(format!("In {}: {}", trace.inputs.file_name(weight.graph), weight.transform)));
        let stored = Row::named(&weight.name, Tone::Plain).right(&weight.type_name, Tone::Dim);
        rows.push(Row {
            link: graph.storage(weight.value).map(|_| Link::Stored(weight.value)),
            ..stored
        });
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
                shell.start(Job::StoredValues {
                    graph: self.0.inputs.graphs[weight.graph].clone(),
                    value,
                });
            }
            _ => return None,
        }
        Some(Ok(()))
    }
}
