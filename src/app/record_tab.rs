//! The Record tab: the invocations of a recorded run, and how they stand to another's.

use std::{cell::OnceCell, sync::Arc, time::Duration};

use super::{
    Acted, Action, Flow, Level, Link, Mark, Pane, Piece, Row, Rows, Shell, TabState, Tone,
    search::{Choice, Choices},
};
use crate::{
    engine::{
        background::jobs::Job,
        diagnose::diff::{Gap, OperatorGap, Role, RunDiff},
    },
    finding::{Checks, Conclusion, Finding, Verdict, listed},
    format::record::{Port, Record, Session, options_of},
    tensor::{Distance, Tensor, brief, compare::Measure, counted, duration},
};

/// Of the operators, of what is unchecked, and of the items of a sequence.
const LISTED: usize = 50;
const STRINGS_SHOWN: usize = 8;
/// A journal has no statistics. Those of so many bytes of an invocation are worked out as it is shown.
const MEASURED_BYTES: usize = 4 << 20;

pub struct RecordTab {
    record: Arc<Record>,
    contents: OnceCell<Vec<String>>,
    /// `None` until it has been compared.
    diff: Option<RunDiff>,
}

impl RecordTab {
    pub fn new(record: Arc<Record>) -> Self {
        Self { record, contents: OnceCell::new(), diff: None }
    }

    pub fn compared(diff: RunDiff) -> Self {
        let record = diff.record.clone();
        Self { diff: Some(diff), ..Self::new(record) }
    }

    /// The ranked operators of the first invocation that differs.
    pub fn ranking_rows(&self, most: usize) -> Vec<Row> {
        let ranking = self.diff.iter().flat_map(|diff| &diff.ranking);
        Row::section("Relative error added", ranking.take(most).map(operator_row))
    }

    /// The row after the last invocation is the end of the run.
    fn gaps(&self, row: usize) -> &[Gap] {
        let gaps = self.diff.as_ref().map_or(&[][..], |diff| &diff.gaps);
        &gaps[gaps.partition_point(|gap| gap.entry < row)..gaps.partition_point(|gap| gap.entry <= row)]
    }

    fn mark(&self, row: usize) -> Mark {
        let has_failed = self.record.entries.get(row).is_some_and(|entry| entry.error().is_some());
        if has_failed || self.record.outputs_at(row).iter().any(|port| port.stats().nonfinite() > 0) {
            return Mark::FAILED;
        }
        let Some(diff) = &self.diff else {
            return Mark::NONE;
        };
        let gaps = self.gaps(row);
        let mut checks = Checks::default();
        gaps.iter().for_each(|gap| checks.add(&gap.name, Verdict::from(&gap.measure)));
        let has_every_output =
            gaps.iter().filter(|gap| gap.role == Role::Output).count() >= self.record.outputs_at(row).len();
        match checks.conclusion() {
            _ if diff.first_entry() == Some(row) => Mark::new('≠', Tone::Warning),
            Conclusion::Failed => Mark::new('≠', Tone::Warning),
            Conclusion::Passed if has_every_output => Mark::PASSED,
            _ if gaps.is_empty() => Mark::NONE,
            _ => Mark::UNKNOWN,
        }
    }

    fn first_nonfinite(&self) -> Option<(usize, String)> {
        (0..=self.record.entries.len()).find_map(|row| {
            let mut ports = self.record.outputs_at(row).iter();
            let (port, text) = ports.find_map(|port| Some((port, port.stats().nonfinite_text()?)))?;
            let place = match self.record.entries.get(row) {
                Some(entry) => format!("invocation {row} ({})", entry.title()),
                None => "the run's outputs".into(),
            };
            Some((row, format!("{place}: `{}` has {text}", port.name)))
        })
    }

    pub fn invocation_rows(&self) -> Rows<'_> {
        Rows::new(self.record.entries.len() + 1, |row| {
            let mark = self.mark(row);
            let line = Row::of(mark.symbol, mark.tone);
            let Some(entry) = self.record.entries.get(row) else {
                return line.then("      outputs", Tone::Strong);
            };
            let distances = self.gaps(row).iter().filter_map(|gap| gap.measure.distance());
            let lowest = distances.map(Distance::signal_to_noise).reduce(f64::min);
            let time = duration(Duration::from_micros(entry.microseconds));
            let figure = lowest.map_or(time, |decibels| format!("{decibels:.0} dB"));
            line.then(format!("{row:>5} "), Tone::Dim)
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
        if let Some(session) = self.record.header.sessions.get(call.session)
            && let Some(provider) = session.providers.first()
        {
            let process = call.process.unwrap_or(session.process);
            rows.push(Row::fact("on", format!("{provider}, in {} of process {process}", call.thread)));
        }
        rows.extend(call.error.iter().map(|error| Row::prose(error, Tone::Bad)));
        rows
    }

    pub fn port_rows(&self, row: usize) -> Vec<Row> {
        let inputs = self.record.entries.get(row).map_or(&[][..], |entry| &entry.inputs);
        let outputs = self.record.outputs_at(row);
        let has_port = |gap: &Gap| match gap.role {
            Role::Input => inputs.iter().any(|port| port.name == gap.name),
            Role::Output => outputs.iter().any(|port| port.name == gap.name),
            Role::Inner => false,
        };
        let mut rows = self.call_rows(row);
        // Values inside the graph, and outputs that only the other side has.
        for gap in self.gaps(row).iter().filter(|gap| !has_port(gap)) {
            let made_by = gap.site.as_ref().map_or(String::new(), |site| format!(" from {}", site.title));
            rows.push(Row::of(&gap.name, Tone::Strong).then(made_by, Tone::Dim));
            rows.push(measure_row(&gap.measure));
        }
        let mut budget = MEASURED_BYTES;
        let mut port_row = |port, flow| port_row(port, self.record.measured(port, &mut budget), flow);
        for (role, flow, ports) in [(Role::Output, Flow::Out, outputs), (Role::Input, Flow::In, inputs)] {
            for (index, port) in ports.iter().enumerate() {
                let mut line = port_row(port, flow);
                if role == Role::Input
                    && let Some(source) = self.record.source_of(row, index)
                {
                    line = line.right(self.record.source_text(source), Tone::Accent);
                    line.producer = Some(Link::Row(Pane::Invocations, source.entry));
                }
                rows.push(line);
                let gaps = self.gaps(row).iter().filter(|gap| gap.role == role && gap.name == port.name);
                rows.extend(gaps.map(|gap| measure_row(&gap.measure)));
                rows.extend(port.items.iter().take(LISTED).map(|item| port_row(item, flow)));
            }
        }
        rows
    }

    /// An input or an output of the invocation in this row.
    pub fn tensor_at(&self, row: usize, name: &str) -> Option<Tensor> {
        let entry = self.record.entries.get(row)?;
        self.record
            .tensor(entry.inputs.iter().chain(&entry.outputs).find(|port| port.name == name)?)
            .ok()?
    }

    fn about_rows(&self) -> Vec<Row> {
        let Record { header, entries, .. } = &*self.record;
        let mut rows = self.verdict_rows();
        rows.extend(self.ranking_rows(LISTED));
        let outcome = format!("{}, {}", counted(entries.len(), "invocation"), self.record.outcome());
        let is_finished = self.record.is_finished();
        rows.push(Row::prose(outcome, if is_finished { Tone::Strong } else { Tone::Warning }));
        let failures = header
            .sessions
            .iter()
            .filter_map(|session| Some((session, session.failure.as_ref()?)));
        for (session, failure) in failures.take(LISTED) {
            let text = format!("`{}` failed to load at {}: {}", session.component, session.site, failure.error);
            rows.push(Row::prose(text, Tone::Bad));
        }
        rows.push(Row::fact("tensors", if header.has_tensors { "kept" } else { "not kept" }));
        rows.extend([Row::fact("ran", &header.path), Row::fact("with", &header.program)]);
        rows.extend(header.settings.iter().map(|(key, value)| Row::fact(key, value)));
        let sessions = header
            .sessions
            .iter()
            .filter(|session| session.failure.is_none() && header.export.is_none());
        rows.extend(sessions.take(LISTED).map(session_row));
        rows.extend(header.identity.iter().map(|identity| Row::fact("identity", identity)));
        for (name, graph) in &header.graphs {
            rows.push(Row::plain(name).right(format!("{:.12}", graph.sha256), Tone::Dim));
        }
        let contents = self.contents.get_or_init(|| self.record.contents());
        rows.extend(Row::section("It holds", contents.iter().map(|phrase| Row::prose(phrase, Tone::Plain))));
        rows
    }

    pub fn verdict_rows(&self) -> Vec<Row> {
        let Some(diff) = &self.diff else { return Vec::new() };
        let mut rows = vec![Row::prose(diff.headline(), Tone::Strong)];
        rows.extend(diff.survey.lines().into_iter().map(|line| Row::prose(line, Tone::Plain)));
        rows.extend(
            diff.explanations()
                .into_iter()
                .map(|sentence| Row::prose(sentence, Tone::Accent)),
        );
        let growth: Vec<_> = diff.growth().iter().map(|point| point.distance.rms()).collect();
        if let Some(&last) = growth.last() {
            rows.push(Row::plain(format!("RMS error to {}", brief(last))).right_piece(Piece::Spark(growth)));
        }
        if let Some(culprit) = &diff.culprit {
            rows.push(Row::warning(format!("first operator to differ: {}", culprit.site.title)));
        }
        rows.extend(diff.notes.iter().map(Row::note));
        let unchecked = &diff.checks.unchecked;
        let listed = unchecked.iter().take(LISTED).map(|item| Row::warning(item.to_string()));
        rows.extend(Row::section(format!("Unchecked: {}", unchecked.len()), listed));
        rows
    }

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
        let port = match *link {
            Link::Recorded(ref port) => port.clone(),
            Link::RecordedInput(entry, input) => {
                shell.jump(Pane::Invocations, entry);
                self.record.entries[entry].inputs[input].clone().into()
            }
            _ => return None,
        };
        shell.start(Job::RecordedTensor { record: self.record.clone(), port });
        Some(Ok(()))
    }

    fn link_to(&self, finding: &Finding) -> Option<Link> {
        let scene = finding.scene.as_ref()?;
        let entry = scene.invocation?;
        let inputs = &self.record.entries.get(entry)?.inputs;
        let input = inputs.iter().position(|port| Some(&port.name) == scene.port.as_ref());
        Some(input.map_or(Link::Row(Pane::Invocations, entry), |input| Link::RecordedInput(entry, input)))
    }
}

fn session_row(session: &Session) -> Row {
    let options = session.setup.iter().flat_map(options_of).chain(session.options.clone());
    let mut facts = session.providers.clone();
    facts.extend(options.map(|(key, value)| format!("{key} {value}")));
    if let Some(setup) = &session.setup {
        let weights = setup.initializers.iter().map(|initializer| &initializer.name);
        let weights: Vec<_> = weights.chain(setup.files.keys()).collect();
        facts.extend((!weights.is_empty()).then(|| format!("supplied with {}", listed(weights))));
    }
    Row::fact(&session.component, format!("made at {}: {}", session.site, facts.join(", ")))
}

/// `measured` is the port with its digest and statistics, if those are known.
fn port_row(port: &Port, measured: Option<Port>, flow: Flow) -> Row {
    let stats = measured.as_ref().unwrap_or(port).stats();
    let contents = match (&port.strings, &measured) {
        (Some(strings), _) => strings.iter().take(STRINGS_SHOWN).map(|s| format!("{s:?} ")).collect(),
        (None, Some(_)) => stats.spread_text(),
        (None, None) => "Enter measures it".into(),
    };
    let digest = measured.map(|measured| measured.identity).unwrap_or_default();
    Row::of(&port.name, Tone::Strong)
        .then(format!(" {} ", flow.arrow()), Tone::Dim)
        .name(&port.value, Tone::Plain)
        .right(port.type_text(), Tone::Plain)
        .right(format!(" {digest:.8}"), Tone::Dim)
        .values_below(stats.nonfinite_text(), contents)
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

fn operator_row(OperatorGap { site, measure, added, .. }: &OperatorGap) -> Row {
    let link = Link::Text(site.title.clone(), measure.to_string());
    Row::named(&site.node, Tone::Plain).right(brief(*added), Tone::Plain).to(link)
}
