//! The Record tab: the invocations of a recorded run, and how they stand to another's.

use std::{sync::Arc, time::Duration};

use super::{
    App, Link, Pane, Piece, Row, Rows, Tone,
    search::{Choice, Choices},
};
use crate::{
    engine::{
        diff::{Difference, Measure, OperatorGap},
        jobs::Job,
    },
    format::{
        files::typed_path,
        record::{Port, Record},
    },
    tensor::{brief, counted, duration},
};

const RANKED: usize = 50;

pub struct RecordTab {
    record: Arc<Record>,
    difference: Difference,
    /// In the order of the graph.
    operators: Vec<OperatorGap>,
}

impl RecordTab {
    pub fn new(record: Arc<Record>) -> Self {
        Self { record, difference: Difference::default(), operators: Vec::new() }
    }

    /// The row after the last invocation is the run's outputs.
    fn outputs(&self, row: usize) -> &[Port] {
        let of_end = || self.record.end.as_ref().map_or(&[][..], |end| &end.outputs);
        self.record.entries.get(row).map_or_else(of_end, |entry| &entry.outputs)
    }

    fn measures(&self, row: usize) -> impl Iterator<Item = (&str, &Measure)> {
        let gaps = &self.difference.gaps;
        gaps[gaps.partition_point(|gap| gap.entry < row)..]
            .iter()
            .take_while(move |gap| gap.entry == row)
            .map(|gap| (&*gap.port, &gap.measure))
    }

    fn first_nonfinite(&self) -> Option<(usize, String)> {
        (0..=self.record.entries.len()).find_map(|row| {
            let (port, text) =
                self.outputs(row).iter().find_map(|port| Some((port, port.stats().nonfinite_text()?)))?;
            let place = match self.record.entries.get(row) {
                Some(entry) => format!("invocation {row} ({})", entry.title()),
                None => "the run's outputs".into(),
            };
            Some((row, format!("{place}: `{}` has {text}", port.name)))
        })
    }

    pub fn invocation_rows(&self) -> Rows<'_> {
        Rows::new(self.record.entries.len() + usize::from(self.record.end.is_some()), |row| {
            let (mark, tone) = match () {
                () if self.outputs(row).iter().any(|port| port.stats().nonfinite() > 0) => ('✗', Tone::Bad),
                () if self.measures(row).any(|(_, measure)| measure.parts()) => ('≠', Tone::Warning),
                () if self.measures(row).any(|(_, measure)| matches!(measure, Measure::Unchecked)) => ('?', Tone::Dim),
                () if self.measures(row).next().is_some() => ('✓', Tone::Good),
                () => (' ', Tone::Plain),
            };
            let Some(entry) = self.record.entries.get(row) else {
                return Row::of(mark, tone).then("      outputs", Tone::Strong);
            };
            let lowest = self
                .measures(row)
                .filter_map(|(_, measure)| Some(measure.distance()?.signal_to_noise()))
                .reduce(f64::min);
            let figure = lowest
                .map_or(duration(Duration::from_micros(entry.microseconds)), |decibels| format!("{decibels:.0} dB"));
            Row::of(mark, tone)
                .then(format!("{row:>5} "), Tone::Dim)
                .then(entry.title(), Tone::Plain)
                .right(figure, Tone::Dim)
        })
    }

    pub fn port_rows(&self, row: usize) -> Vec<Row> {
        let port_row = |port: &Port, arrow: char| {
            let (stats, digest) = (port.stats(), format!(" {:.8}", port.sha256));
            let line =
                Row::of(&port.name, Tone::Strong).then(format!(" {arrow} "), Tone::Dim).then(&port.value, Tone::Plain);
            let line = line.right(port.type_text(), Tone::Plain).right(digest, Tone::Dim).below();
            let line = line.then(stats.nonfinite_text().map_or("  ".into(), |text| format!("  {text}  ")), Tone::Bad);
            line.then(stats.spread_text(), Tone::Dim).to(Link::Recorded(port.clone().into()))
        };
        let mut rows = Vec::new();
        for port in self.outputs(row) {
            rows.push(port_row(port, '→'));
            let measures = self.measures(row).filter(|(name, _)| *name == port.name);
            rows.extend(measures.map(|(_, measure)| {
                Row::prose(format!("  {measure}"), if measure.parts() { Tone::Warning } else { Tone::Good })
            }));
        }
        rows.extend(
            self.record.entries.get(row).into_iter().flat_map(|entry| &entry.inputs).map(|port| port_row(port, '←')),
        );
        rows
    }

    pub fn about_rows(&self) -> Vec<Row> {
        let (Record { header, entries, end, .. }, mut rows) = (&*self.record, self.difference_rows());
        let outcome = end.as_ref().map_or("the record ends before the run", |end| &end.outcome);
        rows.push(Row::prose(format!("{}, {outcome}", counted(entries.len(), "invocation")), Tone::Strong));
        rows.push(Row::fact("tensors", if header.has_tensors { "kept" } else { "not kept" }));
        rows.extend([Row::fact("ran", &header.path), Row::fact("with", &header.program)]);
        rows.extend(header.settings.iter().map(|(key, value)| Row::fact(key, value)));
        rows.extend(header.identity.iter().map(|identity| Row::fact("identity", identity)));
        rows.extend(
            header
                .graphs
                .iter()
                .map(|(name, graph)| Row::of(name, Tone::Plain).right(format!("{:.12}", graph.sha256), Tone::Dim)),
        );
        rows
    }

    fn difference_rows(&self) -> Vec<Row> {
        let difference = &self.difference;
        let mut rows =
            Vec::from_iter((!difference.gaps.is_empty()).then(|| Row::prose(difference.summary(), Tone::Strong)));
        let growth: Vec<_> = difference.growth(&self.record).into_iter().map(|(.., distance)| distance.rms()).collect();
        rows.extend(growth.last().map(|&last| {
            Row::of(format!("RMS error to {}", brief(last)), Tone::Plain).right_piece(Piece::Spark(growth.clone()))
        }));
        rows.extend(difference.notes.iter().map(|note| Row::prose(note, Tone::Dim)));
        let first = self.operators.iter().find(|gap| gap.measure.parts());
        rows.extend(
            first.map(|gap| Row::prose(format!("first operator to differ: {} `{}`", gap.op, gap.node), Tone::Warning)),
        );
        let mut ranked: Vec<_> = self.operators.iter().filter(|gap| gap.added > 0.0).collect();
        ranked.sort_by(|a, b| b.added.total_cmp(&a.added));
        rows.extend((!ranked.is_empty()).then(|| Row::heading("Relative error added")));
        let row = |gap: &OperatorGap| {
            Row::of(&gap.node, Tone::Plain)
                .right(brief(gap.added), Tone::Plain)
                .to(Link::Text(gap.node.clone(), gap.measure.to_string()))
        };
        rows.extend(ranked.into_iter().take(RANKED).map(row));
        rows
    }

    pub fn searchable(&self) -> Choices {
        let record = self.record.clone();
        Choices::new(record.entries.len(), move |index| {
            let text = format!("{index} {}", record.entries[index].title());
            Some(Choice::new(&text, "", Link::Row(Pane::Invocations, index)))
        })
    }
}

impl App {
    pub(super) fn first_nonfinite_in_record(&mut self) -> Result<(), String> {
        let tab = self.record.as_ref().ok_or("there is no record here")?;
        if let Some((row, text)) = tab.first_nonfinite() {
            self.follow(Link::Row(Pane::Invocations, row))?;
            self.say(text, Tone::Warning);
            return Ok(());
        }
        let invocations = counted(tab.record.entries.len(), "invocation");
        if tab.record.is_finished() {
            self.say(format!("every invocation's outputs are finite, over {invocations}"), Tone::Good);
        } else {
            self.say(format!("no NaN or Inf in {invocations}, but the run did not finish"), Tone::Warning);
        }
        Ok(())
    }

    pub(super) fn diff(&mut self, file: &str) -> Result<(), String> {
        let record = self.opened.record.clone().ok_or("open a record to compare it; :record FILE makes one")?;
        self.start(Job::Diff(
            record,
            typed_path(file.as_ref()),
            self.preferences.tolerance,
            self.preferences.settings.clone(),
        ));
        Ok(())
    }

    pub(super) fn take_difference(&mut self, difference: Difference, operators: Vec<OperatorGap>) {
        let findings: Vec<_> = difference.findings.iter().skip(self.opened.findings.len()).cloned().collect();
        let verdict = findings.iter().rfind(|finding| finding.is_error()).map(|finding| finding.message.clone());
        self.checked(difference.summary(), findings);
        verdict.into_iter().for_each(|verdict| self.say(verdict, Tone::Bad));
        if let Some(row) =
            difference.first().map(|gap| gap.entry).or(difference.detour.as_ref().map(|(index, _)| *index))
        {
            self.go_to(Pane::Invocations, row);
        }
        if let Some(tab) = &mut self.record {
            (tab.difference, tab.operators) = (difference, operators);
        }
    }
}
