//! The Lineage tab of a trace: a map of layers and kinds, the worst tensors first, and the evidence for one.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Acted, Action, Link, Pane, Row, Rows, Shell, TabState, Tone,
    search::{Choice, Choices},
};
use crate::{
    engine::{
        diagnose::trace::{
            Grade,
            gguf::{BLIND_SPOT, GgufTrace, Outcome, layer_of},
        },
        jobs::Job,
    },
    finding::Finding,
    tensor::{Scalar, brief},
};

/// With more layers than this, a column of the map shows the worst of several.
const MAX_COLUMNS: usize = 56;

pub struct TraceTab {
    pub trace: Arc<GgufTrace>,
    /// By kind of tensor: the tensors in each column.
    map: BTreeMap<String, Vec<Vec<usize>>>,
    layers_per_column: usize,
}

fn mark(outcome: Option<&Outcome>) -> (char, Tone) {
    let Some(outcome) = outcome else {
        return ('·', Tone::Dim);
    };
    let tens = outcome
        .signal_to_noise()
        .map_or(0, |decibels| (decibels / 10.0).clamp(0.0, 9.0) as u8);
    match outcome.grade {
        Grade::Differs => ('✗', Tone::Bad),
        Grade::NoSource => ('!', Tone::Bad),
        Grade::Unchecked => ('?', Tone::Warning),
        Grade::Consistent => ((b'0' + tens).into(), if tens < 2 { Tone::Warning } else { Tone::Good }),
        Grade::Identical => ('=', Tone::Good),
    }
}

impl TraceTab {
    pub fn new(trace: Arc<GgufTrace>, shell: &mut Shell) -> Self {
        shell.start(Job::JudgeTensors(trace.clone()));
        let names = || (0..trace.gguf().len()).map(|tensor| &trace.gguf().entry(tensor).name);
        let layers = names()
            .filter_map(|name| layer_of(name))
            .max()
            .map_or(1, |last| last.saturating_add(1));
        let (layers_per_column, mut map) = (layers.div_ceil(MAX_COLUMNS), BTreeMap::new());
        for (tensor, name) in names().enumerate() {
            let (kind, column) = match layer_of(name) {
                Some(layer) => (
                    name.splitn(3, '.').last().unwrap_or_default().trim_end_matches(".weight"),
                    layer / layers_per_column,
                ),
                None => ("outside the layers", 0),
            };
            let columns: &mut Vec<Vec<_>> = map.entry(kind.to_owned()).or_default();
            let column = if layer_of(name).is_some() {
                column
            } else {
                columns.len().min(MAX_COLUMNS)
            };
            columns.resize(columns.len().max(column + 1), Vec::new());
            columns[column].push(tensor);
        }
        Self { trace, map, layers_per_column }
    }

    pub fn map_title(&self) -> String {
        let grouping = if self.layers_per_column > 1 {
            format!(" by {}", self.layers_per_column)
        } else {
            String::new()
        };
        format!("Layers{grouping}: tens of dB; = identical, ✗ differs, ! no source, ? unchecked")
    }

    pub fn map_rows(&self) -> Vec<Row> {
        let mut ranks = vec![usize::MAX; self.trace.gguf().len()];
        self.trace
            .ranked()
            .into_iter()
            .enumerate()
            .for_each(|(rank, (tensor, _))| ranks[tensor] = rank);
        let columns = self.map.values().map(Vec::len).max().unwrap_or(0);
        let ruler: String = (0..columns)
            .step_by(5)
            .map(|column| format!("{:<5}", column * self.layers_per_column))
            .collect();
        let row = |(kind, columns): (&String, &Vec<Vec<usize>>)| {
            let cell = |row: Row, tensors: &Vec<usize>| {
                // One that is not judged yet hides those that passed, but not those that failed.
                let worst = tensors.iter().min_by_key(|&&tensor| (self.trace.grade(tensor), ranks[tensor]));
                let (mark, tone) = worst.map_or((' ', Tone::Plain), |&tensor| mark(self.trace.outcome(tensor)));
                row.then(mark, tone)
            };
            let worst = columns
                .iter()
                .flatten()
                .map(|&tensor| ranks[tensor])
                .min()
                .filter(|&rank| rank < usize::MAX);
            columns
                .iter()
                .fold(Row::of(format!("{kind:<20.19}"), Tone::Plain), cell)
                .to(worst.map(|rank| Link::Row(Pane::Worst, rank)))
        };
        [Row {
            is_heading: true,
            ..Row::of(format!("{:20}{ruler}", ""), Tone::Dim)
        }]
        .into_iter()
        .chain(self.map.iter().map(row))
        .collect()
    }

    pub fn worst_rows(&self) -> Rows<'_> {
        let ranked = self.trace.ranked();
        Rows::new(ranked.len(), move |rank| {
            let (tensor, outcome) = ranked[rank];
            let (mark, tone) = if outcome.grade == Grade::Consistent {
                ('✓', Tone::Good)
            } else {
                mark(Some(outcome))
            };
            let decibels = outcome.signal_to_noise().filter(|decibels| decibels.is_finite());
            let row = Row::of(format!("{mark} "), tone)
                .then(self.trace.gguf().entry(tensor).name.trim_end_matches(".weight"), Tone::Plain);
            row.right(decibels.map_or(String::new(), |decibels| format!("{decibels:.1} dB")), Tone::Dim)
        })
    }

    pub fn evidence_rows(&self, rank: usize) -> Vec<Row> {
        let (trace, Some(&(tensor, outcome))) = (&self.trace, self.trace.ranked().get(rank)) else {
            return Vec::new();
        };
        let (entry, sources) = (trace.gguf().entry(tensor), trace.source_names(tensor));
        let reason = outcome.reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
        let mut rows = vec![Row::prose(outcome.grade.name(), mark(Some(outcome)).1).then(reason, Tone::Plain)];
        rows.extend(
            trace.damage(tensor).map(|at| {
                Row::prose(format!("first at row {}, byte {} of {}", at.row, at.offset, at.file), Tone::Plain)
            }),
        );
        rows.push(
            Row::of("stored ", Tone::Dim)
                .name(&entry.name, Tone::Plain)
                .right(entry.type_text(), Tone::Dim)
                .to(Link::Traced(tensor, false)),
        );
        let more = if sources.len() > 1 {
            format!("and {} more", sources.len() - 1)
        } else {
            String::new()
        };
        rows.extend(sources.first().map(|name| {
            Row::of("source ", Tone::Dim)
                .name(*name, Tone::Plain)
                .right(more, Tone::Dim)
                .to(Link::Traced(tensor, true))
        }));
        let detour = outcome.detour.map_or(String::new(), |dtype| format!(", by way of {dtype}"));
        rows.extend(
            sources.first().map(|_| {
                Row::prose("change ", Tone::Dim).then(format!("{}{detour}", trace.recipes[tensor]), Tone::Plain)
            }),
        );
        rows.extend(
            trace
                .doubt(tensor)
                .map(|doubt| Row::prose(format!("Unchecked: {doubt}."), Tone::Warning)),
        );
        let worst = &outcome.worst;
        if !worst.stored.is_empty() && outcome.grade != Grade::Identical {
            let at = trace.place(tensor, worst.start);
            rows.push(Row::heading(format!("Worst block: row {}, byte {}", at.row, at.offset)));
            rows.push(Row {
                is_heading: true,
                ..Row::of(format!("{:>6}{:>13}{:>13}{:>10}", "column", "source", "stored", "error"), Tone::Dim)
            });
            rows.extend(
                worst
                    .source
                    .iter()
                    .zip(&worst.stored)
                    .enumerate()
                    .map(|(index, (&source, &stored))| {
                        let [before, after] = [source, stored].map(|x| {
                            if outcome.grade == Grade::Differs && x.abs() > 1e-3 {
                                format!("{:.11}", Scalar::Float(x.into()).to_string())
                            } else {
                                brief(x.into())
                            }
                        });
                        let error = if source == stored {
                            String::new()
                        } else {
                            brief((stored - source).into())
                        };
                        Row::of(format!("{:>6}", trace.place(tensor, worst.start + index).column), Tone::Dim)
                            .then(format!("{before:>13}{after:>13}"), Tone::Plain)
                            .then(format!("{error:>10}"), Tone::Changed)
                    }),
            );
        }
        rows.extend((outcome.grade == Grade::Consistent).then(|| Row::prose(BLIND_SPOT, Tone::Dim)));
        rows
    }
}

impl TabState for TraceTab {
    fn rows<'a>(&'a self, pane: Pane, shell: &'a Shell) -> Rows<'a> {
        match pane {
            Pane::Worst => self.worst_rows(),
            Pane::Evidence => self.evidence_rows(shell.selected(Pane::Worst)).into(),
            _ => self.map_rows().into(),
        }
    }

    fn title(&self, pane: Pane, _: &Shell) -> Option<String> {
        match pane {
            Pane::Map => Some(self.map_title()),
            Pane::Worst => Some("Worst first".into()),
            _ => None,
        }
    }

    fn act(&mut self, action: Action, shell: &mut Shell) -> Option<Acted> {
        if action != Action::Follow || shell.focus != Pane::Worst {
            return None;
        }
        shell.next_pane(1);
        Some(Ok(()))
    }

    fn follow(&mut self, link: &Link, shell: &mut Shell) -> Option<Acted> {
        let &Link::Traced(tensor, is_source) = link else {
            return None;
        };
        shell.start(Job::TracedValues { trace: self.trace.clone(), tensor, is_source });
        Some(Ok(()))
    }

    fn link_to(&self, finding: &Finding) -> Option<Link> {
        let name = finding.subject.as_ref()?;
        let rank = self
            .trace
            .ranked()
            .iter()
            .position(|&(tensor, _)| self.trace.gguf().entry(tensor).name == *name)?;
        Some(Link::Row(Pane::Worst, rank))
    }

    fn searchable(&self, _: &Shell) -> Choices {
        let ranked = self.trace.ranked().into_iter().enumerate();
        ranked
            .map(|(rank, (tensor, outcome))| {
                Choice::new(&self.trace.gguf().entry(tensor).name, outcome.grade.name(), Link::Row(Pane::Worst, rank))
            })
            .collect()
    }
}
