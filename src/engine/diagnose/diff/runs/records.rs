//! One record against another: each invocation, how they ended, and their final outputs.

use std::collections::HashMap;

use super::{
    Detour, Fault, Gap, Role, RunDiff,
    error::RunDiffError,
    setup::{self, has_same_graph},
    side::{Side, compare_sides},
};
use crate::{
    engine::diagnose::diff::{
        Options,
        operators::{Contender, rank},
        rerun::{RerunError, as_recorded, open_graph, recorded_call},
        rules::DIFF_INCOMPLETE,
    },
    finding::{Finding, Verdict, listed},
    format::record::{End, Entry, Header, Port, Record, RecordError},
    tensor::{
        DType,
        compare::{Measure, Tolerance},
        counted,
    },
};

impl RunDiff {
    pub(super) fn compare_records(&mut self, a: &Record, b: &Record, options: &Options) -> Result<(), RunDiffError> {
        check_same_workflow(a, b)?;
        for record in [a, b] {
            if record.header.graphs.values().any(|graph| graph.external.is_none()) {
                let verdict = Verdict::Unchecked("it was made by a release that took no digests of them".into());
                self.checks
                    .add(format_args!("any external weights of {}", record.name), verdict);
            }
        }
        self.notes = setup::differences(&a.header, &b.header);

        let progress = &options.context.progress;
        progress.expect(a.entries.len() as u64);
        for (index, (of_a, of_b)) in a.entries.iter().zip(&b.entries).enumerate() {
            if let Some(how) = how_calls_differ(of_a, of_b) {
                self.detour = Some(Detour::at(index, Some(of_a), how));
                break;
            }
            self.compare_outputs(a, b, index, b.outputs_at(index), options.tolerance)?;
            progress.advance(1)?;
        }
        // A replay makes the calls, and not the outputs that a workflow made of them.
        let has_outputs = |record: &Record| record.is_finished() && record.header.replays.is_none();
        if has_outputs(a) && has_outputs(b) {
            self.compare_outputs(a, b, a.entries.len(), b.outputs_at(b.entries.len()), options.tolerance)?;
        }
        if self.detour.is_none() {
            self.compare_endings(a, b);
        }
        Ok(())
    }

    /// Those of A's invocation at `index`, or its final ones, against these of B.
    fn compare_outputs(
        &mut self,
        a: &Record,
        b: &Record,
        index: usize,
        of_b: &[Port],
        tolerance: Tolerance,
    ) -> Result<(), RecordError> {
        let is_same_program = is_same_program(&a.header, &b.header, a.entries.get(index));
        let lacking = |record: &Record, port: &Port| {
            let why = format!("{} has no such output", record.name);
            // Earlier releases, which list no names, left out what is not a tensor of numbers.
            let would_be_kept = port.dtype().is_some_and(DType::is_numeric) || !record.header.names.is_empty();
            if is_same_program && would_be_kept {
                Measure::Evident(why)
            } else {
                Measure::Unchecked(why)
            }
        };
        let mut unpaired: HashMap<_, _> = of_b.iter().map(|port| (&port.name, port)).collect();
        for port in a.outputs_at(index) {
            let measure = match unpaired.remove(&port.name) {
                Some(reference) => {
                    let other = Side::recorded(a, port)?;
                    compare_sides(&Side::recorded(b, reference)?, &other, tolerance)
                }
                None => lacking(b, port),
            };
            self.gaps.push(Gap::new(index, Role::Output, &port.name, measure));
        }
        for port in of_b.iter().filter(|port| unpaired.contains_key(&port.name)) {
            self.gaps.push(Gap::new(index, Role::Output, &port.name, lacking(a, port)));
        }
        Ok(())
    }

    /// For runs that took the same steps as far as both go.
    fn compare_endings(&mut self, a: &Record, b: &Record) {
        let common = a.entries.len().min(b.entries.len());
        let next = a.entries.get(common).or(b.entries.get(common));
        let endings = [a, b].map(|record| Ending::after(record, common));
        let how = format!("{} {}, and {} {}", a.name, endings[0].text(), b.name, endings[1].text());
        let invocations = counted(common, "invocation");
        let unchecked = Verdict::Unchecked(format!("after {invocations}, {how}"));
        match endings {
            [Ending::Finished, Ending::Finished] => self.checks.add("the outcome", Verdict::Passed),
            [Ending::Stopped(_), Ending::Stopped(_)] => self.checks.add("the rest of the run", unchecked),
            [Ending::Failed(of_a), Ending::Failed(of_b)] if of_a == of_b => {
                self.checks.add("the rest of the run", unchecked)
            }
            [Ending::Stopped(_) | Ending::Cut, _] | [_, Ending::Stopped(_) | Ending::Cut] => {
                self.checks.add("the rest of the run", unchecked);
                if self.first().is_none() {
                    let message = format!("no difference was found in {invocations}, but there {how}");
                    self.findings.push(Finding::error(&DIFF_INCOMPLETE, message));
                    self.fault = Some(Fault::Incomplete);
                }
            }
            _ => self.detour = Some(Detour::at(common, next, how)),
        }
    }

    /// Runs both graphs of the first invocation that differs, on A's inputs.
    pub(super) fn compare_operators(&mut self, a: &Record, b: &Record, options: &Options) -> Result<(), RerunError> {
        let Some((of_a, of_b)) = self
            .first()
            .and_then(|gap| a.entries.get(gap.entry).zip(b.entries.get(gap.entry)))
        else {
            return Ok(());
        };
        let first = recorded_call(a, of_a, &open_graph(a, of_a.graph())?)?;
        let second = recorded_call(a, of_a, &open_graph(b, of_b.graph())?)?;
        let first = Contender {
            call: &first,
            context: &as_recorded(a, options.context),
        };
        let second = Contender {
            call: &second,
            context: &as_recorded(b, options.context),
        };
        let ranking = rank(first, second, options.tolerance)?;
        self.culprit = ranking.culprit;
        self.ranking = ranking.gaps;
        self.notes.extend(ranking.notes);
        self.checks.unchecked.extend(ranking.unchecked);
        Ok(())
    }
}

impl Detour {
    fn at(entry: usize, call: Option<&Entry>, how: String) -> Self {
        Self {
            entry,
            component: call.map(|call| call.component.clone()),
            iteration: call.and_then(|call| call.iteration),
            how,
        }
    }
}

/// What a run does after some number of invocations.
#[derive(Clone, Copy)]
enum Ending<'a> {
    GoesOn,
    Finished,
    Failed(&'a str),
    Stopped(&'a str),
    Cut,
}

impl<'a> Ending<'a> {
    fn after(record: &'a Record, invocations: usize) -> Self {
        match &record.end {
            _ if record.entries.len() > invocations => Self::GoesOn,
            None => Self::Cut,
            Some(End { is_finished: true, .. }) => Self::Finished,
            Some(end) if end.has_failed() => Self::Failed(&end.outcome),
            Some(end) => Self::Stopped(&end.outcome),
        }
    }

    fn text(self) -> String {
        match self {
            Self::GoesOn => "goes on".into(),
            Self::Finished => "has finished".into(),
            Self::Failed(outcome) | Self::Stopped(outcome) => format!("ends ({outcome})"),
            Self::Cut => "is cut short".into(),
        }
    }
}

fn check_same_workflow(a: &Record, b: &Record) -> Result<(), RunDiffError> {
    let has_same_metadata = a.header.identity.is_some() && a.header.identity == b.header.identity;
    let starts_alike = a.entries.first().zip(b.entries.first()).is_none_or(|(a, b)| is_same_call(a, b));
    if (has_same_metadata || starts_alike) && a.header.graphs.keys().eq(b.header.graphs.keys()) {
        return Ok(());
    }
    let [a, b] = [a, b].map(|record| {
        let graphs = listed(record.header.graphs.keys());
        let start = record.entries.first().map_or("nothing".into(), call_text);
        format!("{} has the graphs {graphs} and starts with {start}", record.name)
    });
    Err(RunDiffError::Workflows { a, b })
}

/// Whether both ran the same metadata and the same graph for this call. For the final outputs, a package's metadata
/// decides.
fn is_same_program(a: &Header, b: &Header, call: Option<&Entry>) -> bool {
    let has_same_graphs = match call {
        Some(call) => has_same_graph(a, b, &call.component),
        None => a.identity.is_some() || a.graphs.keys().all(|component| has_same_graph(a, b, component)),
    };
    a.identity == b.identity && has_same_graphs
}

fn named<'a>(ports: &'a [Port], name: &str) -> impl Iterator<Item = &'a Port> {
    ports.iter().filter(move |port| port.name == name)
}

fn is_same_call(a: &Entry, b: &Entry) -> bool {
    let shares_output = a.outputs.iter().any(|port| named(&b.outputs, &port.name).next().is_some());
    let has_no_output = a.outputs.is_empty() || b.outputs.is_empty();
    a.component == b.component && a.iteration == b.iteration && (shares_output || has_no_output)
}

/// `None` if their outputs can be compared.
fn how_calls_differ(a: &Entry, b: &Entry) -> Option<String> {
    if !is_same_call(a, b) {
        return Some(format!("one calls {} and the other {}", call_text(a), call_text(b)));
    }
    let error = a.error().xor(b.error())?;
    Some(format!("`{}` fails in only one: {error}", a.title()))
}

fn call_text(entry: &Entry) -> String {
    format!("`{}` making {}", entry.title(), listed(entry.outputs.iter().map(|port| &port.name)))
}

/// Goes on a sentence about an invocation whose outputs differ.
pub(super) fn inputs_text(a: &Entry, b: &Entry) -> String {
    let is_changed = |port: &&Port| named(&b.inputs, &port.name).all(|other| other.sha256 != port.sha256);
    let is_added = |port: &&Port| named(&a.inputs, &port.name).next().is_none();
    let ports = a.inputs.iter().filter(is_changed).chain(b.inputs.iter().filter(is_added));
    let names: Vec<_> = ports.map(|port| &port.name).collect();
    if names.is_empty() {
        "; its inputs were the same".into()
    } else {
        format!("; its inputs differed already in {}", listed(names))
    }
}
