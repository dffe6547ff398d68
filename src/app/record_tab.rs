//! The Record tab: the invocations of a recorded run, and how they stand to another's.

use std::{sync::Arc, time::Duration};

use super::{
    Acted, Action, Level, Link, Pane, Piece, Row, Rows, Shell, TabState, Tone,
    search::{Choice, Choices},
};
use crate::{
    engine::{
        diagnose::diff::{Gap, OperatorGap, Role, RunDiff},
        jobs::Job,
    },
    finding::{Checks, Conclusion, Verdict},
    format::record::{Port, Record},
    tensor::{Distance, brief, compare::Measure, counted, duration},
};

/// Of the operators, of what is unchecked, and of the items of a sequence.
const LISTED: usize = 50;
const STRINGS_SHOWN: usize = 8;

pub struct RecordTab {
    record: Arc<Record>,
    /// `None` until it has been compared.
    diff: Option<RunDiff>,
}

impl RecordTab {
    pub fn new(record: Arc<Record>) -> Self {
        Self { record, diff: None }
    }

    pub fn compared(diff: RunDiff) -> Self {
        Self { record: diff.record.clone(), diff: Some(diff) }
    }

    /// The ranked operators of the first invocation that differs.
    pub fn ranking(&self) -> &[OperatorGap] {
        self.diff.as_ref().map_or(&[], |diff| &diff.ranking)
    }

    /// The row after the last invocation is the end of the run.
    fn gaps(&self, row: usize) -> &[Gap] {
        let gaps = self.diff.as_ref().map_or(&[][..], |diff| &diff.gaps);
        &gaps[gaps.partition_point(|gap| gap.entry < row)..gaps.partition_point(|gap| gap.entry <= row)]
    }

    fn mark(&self, row: usize) -> (char, Tone) {
        let has_failed = self.record.entries.get(row).is_some_and(|entry| entry.error().is_some());
        if has_failed || self.record.outputs_at(row).iter().any(|port| port.stats().nonfinite() > 0) {
            return ('✗', Tone::Bad);
        }
        let Some(diff) = &self.diff else {
            return (' ', Tone::Plain);
        };
        let gaps = self.gaps(row);
        let mut checks = Checks::default();
        gaps.iter().for_each(|gap| checks.add(&gap.name, Verdict::from(&gap.measure)));
        let has_every_output =
            gaps.iter().filter(|gap| gap.role == Role::Output).count() >= self.record.outputs_at(row).len();
        match checks.conclusion() {
            _ if diff.first_entry() == Some(row) => ('≠', Tone::Warning),
            Conclusion::Failed => ('≠', Tone::Warning),
            Conclusion::Passed if has_every_output => ('✓', Tone::Good),
            _ if gaps.is_empty() => (' ', Tone::Plain),
            _ => ('?', Tone::Dim),
        }
    }

    fn first_nonfinite(&self) -> Option<(usize, String)> {
        (0..=self.record.entries.len()).find_map(|row| {
            let (port, text) = self
                .record
                .outputs_at(row)
                .iter()
                .find_map(|port| Some((port, port.stats().nonfinite_text()?)))?;
            let place = match self.record.entries.get(row) {
                Some(entry) => format!("invocation {row} ({})", entry.title()),
                None => "the run's outputs".into(),
            };
            Some((row, format!("{place}: `{}` has {text}", port.name)))
        })
    }

    pub fn invocation_rows(&self) -> Rows<'_> {
        Rows::new(self.record.entries.len() + 1, |row| {
            let (mark, tone) = self.mark(row);
            let Some(entry) = self.record.entries.get(row) else {
                return Row::of(mark, tone).then("      outputs", Tone::Strong);
            };
            let distances = self.gaps(row).iter().filter_map(|gap| gap.measure.distance());
            let lowest = distances.map(Distance::signal_to_noise).reduce(f64::min);
            let figure = lowest.map_or(duration(Duration::from_micros(entry.microseconds)), |decibels| {
                format!("{decibels:.0} dB")
            });
            Row::of(mark, tone)
                .then(format!("{row:>5} "), Tone::Dim)
                .then(entry.title(), Tone::Plain)
                .right(figure, Tone::Dim)
        })
    }

    /// Where in its program a call was made, and what it raised.
    fn call_rows(&self, row: usize) -> Vec<Row> {
        let Some(call) = self.record.entries.get(row).and_then(|entry| entry.call.as_ref()) else {
            return Vec::new();
        };
        let mut rows = vec![Row::fact("called at", &call.site)];
        if let Some(session) = self
            .record
            .header
            .sessions
            .get(call.session)
            .filter(|session| !session.providers.is_empty())
        {
            rows.push(Row::fact(
                "on",
                format!("{}, in {} of process {}", session.providers[0], call.thread, session.process),
            ));
        }
        rows.extend(call.error.iter().map(|error| Row::prose(error, Tone::Bad)));
        rows
    }

    pub fn port_rows(&self, row: usize) -> Vec<Row> {
        let inputs = self.record.entries.get(row).map_or(&[][..], |entry| &entry.inputs);
        let sides = [
            (Role::Output, self.record.outputs_at(row), '→'),
            (Role::Input, inputs, '←'),
        ];
        let is_of = |gap: &Gap, role: Role, port: &Port| gap.role == role && gap.name == port.name;
        let has_port = |gap: &&Gap| {
            sides
                .iter()
                .any(|(role, ports, _)| ports.iter().any(|port| is_of(gap, *role, port)))
        };
        let mut rows = self.call_rows(row);
        // Values inside the graph, and outputs that only the other side has.
        for gap in self.gaps(row).iter().filter(|gap| !has_port(gap)) {
            let made_by = gap.site.as_ref().map_or(String::new(), |site| format!(" from {}", site.title));
            rows.extend([
                Row::of(&gap.name, Tone::Strong).then(made_by, Tone::Dim),
                measure_row(&gap.measure),
            ]);
        }
        for (role, ports, arrow) in sides {
            for (index, port) in ports.iter().enumerate() {
                let source = self.record.source_of(row, index).filter(|_| role == Role::Input);
                rows.push(match source {
                    Some(source) => Row {
                        producer: Some(Link::Row(Pane::Invocations, source.entry)),
                        ..port_row(port, arrow).right(self.record.source_text(source), Tone::Accent)
                    },
                    None => port_row(port, arrow),
                });
                let gaps = self.gaps(row).iter().filter(|gap| is_of(gap, role, port));
                rows.extend(gaps.map(|gap| measure_row(&gap.measure)));
                rows.extend(port.items.iter().take(LISTED).map(|item| port_row(item, arrow)));
            }
        }
        rows
    }

    pub fn about_rows(&self) -> Vec<Row> {
        let Record { header, entries, .. } = &*self.record;
        let mut rows = self.verdict_rows();
        if !self.ranking().is_empty() {
            rows.push(Row::heading("Relative error added"));
            rows.extend(self.ranking().iter().take(LISTED).map(operator_row));
        }
        let tone = if self.record.is_finished() {
            Tone::Strong
        } else {
            Tone::Warning
        };
        rows.push(Row::prose(
            format!("{}, {}", counted(entries.len(), "invocation"), self.record.outcome()),
            tone,
        ));
        rows.push(Row::fact("tensors", if header.has_tensors { "kept" } else { "not kept" }));
        rows.extend([Row::fact("ran", &header.path), Row::fact("with", &header.program)]);
        rows.extend(header.settings.iter().map(|(key, value)| Row::fact(key, value)));
        for session in header
            .sessions
            .iter()
            .filter(|session| !session.providers.is_empty())
            .take(LISTED)
        {
            let options = session.options.iter().map(|(key, value)| format!("{key} {value}"));
            let facts: Vec<_> = session.providers.iter().cloned().chain(options).collect();
            rows.push(Row::fact(&session.component, format!("made at {}: {}", session.site, facts.join(", "))));
        }
        rows.extend(header.identity.iter().map(|identity| Row::fact("identity", identity)));
        rows.extend(
            header
                .graphs
                .iter()
                .map(|(name, graph)| Row::of(name, Tone::Plain).right(format!("{:.12}", graph.sha256), Tone::Dim)),
        );
        rows
    }

    pub fn verdict_rows(&self) -> Vec<Row> {
        let Some(diff) = &self.diff else {
            return Vec::new();
        };
        let mut rows = vec![Row::prose(diff.headline(), Tone::Strong)];
        let growth: Vec<_> = diff.growth().iter().map(|point| point.distance.rms()).collect();
        if let Some(&last) = growth.last() {
            rows.push(Row::of(format!("RMS error to {}", brief(last)), Tone::Plain).right_piece(Piece::Spark(growth)));
        }
        let culprit = diff
            .culprit
            .as_ref()
            .map(|gap| format!("first operator to differ: {}", gap.site.title));
        rows.extend(culprit.map(|text| Row::prose(text, Tone::Warning)));
        rows.extend(diff.notes.iter().map(|note| Row::prose(note, Tone::Dim)));
        let unchecked = &diff.checks.unchecked;
        if !unchecked.is_empty() {
            rows.push(Row::heading(format!("Unchecked: {}", unchecked.len())));
            rows.extend(
                unchecked
                    .iter()
                    .take(LISTED)
                    .map(|unchecked| Row::prose(unchecked.to_string(), Tone::Warning)),
            );
        }

        rows
    }
}

impl TabState for RecordTab {
    fn rows<'a>(&'a self, pane: Pane, shell: &'a Shell) -> Rows<'a> {
        match pane {
            Pane::Invocations => self.invocation_rows(),
            Pane::Invocation => self.port_rows(shell.selected(Pane::Invocations)).into(),
            _ => self.about_rows().into(),
        }
    }

    fn searchable(&self, _: &Shell) -> Choices {
        let record = self.record.clone();
        Choices::new(record.entries.len(), move |index| {
            let text = format!("{index} {}", record.entries[index].title());
            Some(Choice::new(&text, "", Link::Row(Pane::Invocations, index)))
        })
    }

    fn act(&mut self, action: Action, shell: &mut Shell) -> Option<Acted> {
        match action {
            Action::Follow if shell.focus == Pane::Invocations => shell.next_pane(1),
            Action::FirstNonfinite => return Some(self.go_to_first_nonfinite(shell)),
            _ => return None,
        }
        Some(Ok(()))
    }

    fn follow(&mut self, link: &Link, shell: &mut Shell) -> Option<Acted> {
        let Link::Recorded(port) = link else { return None };
        shell.start(Job::RecordedTensor { record: self.record.clone(), port: port.clone() });
        Some(Ok(()))
    }
}

fn port_row(port: &Port, arrow: char) -> Row {
    let stats = port.stats();
    let contents = match &port.strings {
        Some(strings) => strings
            .iter()
            .take(STRINGS_SHOWN)
            .map(|string| format!("{string:?} "))
            .collect(),
        None => stats.spread_text(),
    };
    Row::of(&port.name, Tone::Strong)
        .then(format!(" {arrow} "), Tone::Dim)
        .name(&port.value, Tone::Plain)
        .right(port.type_text(), Tone::Plain)
        .right(format!(" {:.8}", port.sha256), Tone::Dim)
        .below()
        .then(stats.nonfinite_text().map_or("  ".into(), |text| format!("  {text}  ")), Tone::Bad)
        .then(contents, Tone::Dim)
        .to(Link::Recorded(port.clone().into()))
}

fn measure_row(measure: &Measure) -> Row {
    let tone = match Verdict::from(measure) {
        Verdict::Passed => Tone::Good,
        Verdict::Failed => Tone::Warning,
        Verdict::Unchecked(_) => Tone::Dim,
    };
    Row::prose(format!("  {measure}"), tone)
}

pub fn operator_row(OperatorGap { site, measure, added, .. }: &OperatorGap) -> Row {
    let link = Link::Text(site.title.clone(), measure.to_string());
    Row::named(&site.node, Tone::Plain).right(brief(*added), Tone::Plain).to(link)
}

impl RecordTab {
    pub(super) fn go_to_first_nonfinite(&self, shell: &mut Shell) -> Acted {
        let invocations = counted(self.record.entries.len(), "invocation");
        if let Some((row, text)) = self.first_nonfinite() {
            shell.jump(Pane::Invocations, row);
            shell.say(Level::Warning, text);
        } else if self.record.is_finished() {
            shell.say(Level::Success, format!("every invocation's outputs are finite, over {invocations}"));
        } else {
            shell.say(Level::Warning, format!("no NaN or Inf in {invocations}, but the run did not finish"));
        }
        Ok(())
    }
}
