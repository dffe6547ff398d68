//! One record against another: each invocation, how they ended, and their final outputs.
//!
//! A message names the other before the reference, which is the order in which the user gave them.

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
    format::record::{End, Entry, Port, Record, RecordError},
    tensor::{
        DType,
        compare::{Measure, Tolerance},
        counted,
    },
};

#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub reference: &'a Record,
    pub other: &'a Record,
}

impl RunDiff {
    pub(super) fn compare_records(&mut self, records: Records, options: &Options) -> Result<(), RunDiffError> {
        records.check_same_workflow()?;
        let Records { reference, other } = records;
        for record in [other, reference] {
            if record.header.graphs.values().any(|graph| graph.external.is_none()) {
                let verdict = Verdict::Unchecked("it was made by a release that took no digests of them".into());
                self.checks
                    .add(format_args!("any external weights of {}", record.name), verdict);
            }
        }
        self.notes = setup::differences(&reference.header, &other.header);

        let progress = &options.context.progress;
        progress.expect(other.entries.len() as u64);
        for (index, (of_other, of_reference)) in other.entries.iter().zip(&reference.entries).enumerate() {
            if let Some(how) = how_calls_differ(of_reference, of_other) {
                self.detour = Some(Detour::at(index, Some(of_other), how));
                break;
            }
            self.compare_outputs(records, index, reference.outputs_at(index), options.tolerance)?;
            progress.advance(1)?;
        }
        // A replay makes the calls, and not the outputs that a workflow made of them.
        let has_outputs = |record: &Record| record.is_finished() && record.header.replays.is_none();
        if has_outputs(other) && has_outputs(reference) {
            let finals = reference.outputs_at(reference.entries.len());
            self.compare_outputs(records, other.entries.len(), finals, options.tolerance)?;
        }
        if self.detour.is_none() {
            self.compare_endings(reference, other);
        }
        Ok(())
    }

    /// The outputs of the other's invocation at `index`, or its final ones, against these of the reference.
    fn compare_outputs(
        &mut self,
        records: Records,
        index: usize,
        of_reference: &[Port],
        tolerance: Tolerance,
    ) -> Result<(), RecordError> {
        let Records { reference, other } = records;
        let is_same_program = records.is_same_program(other.entries.get(index));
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
        let mut unpaired: HashMap<_, _> = of_reference.iter().map(|port| (&port.name, port)).collect();
        for port in other.outputs_at(index) {
            let measure = match unpaired.remove(&port.name) {
                Some(namesake) => {
                    let side = Side::recorded(other, port)?;
                    compare_sides(&Side::recorded(reference, namesake)?, &side, tolerance)
                }
                None => lacking(reference, port),
            };
            self.gaps.push(Gap::new(index, Role::Output, &port.name, measure));
        }
        for port in of_reference.iter().filter(|port| unpaired.contains_key(&port.name)) {
            self.gaps.push(Gap::new(index, Role::Output, &port.name, lacking(other, port)));
        }
        Ok(())
    }

    /// For runs that took the same steps as far as both go.
    fn compare_endings(&mut self, reference: &Record, other: &Record) {
        let common = other.entries.len().min(reference.entries.len());
        let next = other.entries.get(common).or(reference.entries.get(common));
        let endings = [other, reference].map(|record| Ending::after(record, common));
        let how = format!("{} {}, and {} {}", other.name, endings[0].text(), reference.name, endings[1].text());
        let invocations = counted(common, "invocation");
        let unchecked = Verdict::Unchecked(format!("after {invocations}, {how}"));
        match endings {
            [Ending::Finished, Ending::Finished] => self.checks.add("the outcome", Verdict::Passed),
            [Ending::Stopped(_), Ending::Stopped(_)] => self.checks.add("the rest of the run", unchecked),
            [Ending::Failed(of_other), Ending::Failed(of_reference)] if of_other == of_reference => {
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

    /// Runs both graphs of the first invocation that differs, on the other's inputs.
    pub(super) fn compare_operators(&mut self, records: Records, options: &Options) -> Result<(), RerunError> {
        let Records { reference, other } = records;
        let calls_of = |gap: &Gap| reference.entries.get(gap.entry).zip(other.entries.get(gap.entry));
        let Some((of_reference, of_other)) = self.first().and_then(calls_of) else {
            return Ok(());
        };
        let contender = |record: &Record, entry: &Entry| -> Result<_, RerunError> {
            let call = recorded_call(other, of_other, &open_graph(record, entry.graph())?)?;
            let context = as_recorded(record, options.context);
            Ok(Contender { call, context })
        };
        let other = contender(other, of_other)?;
        let ranking = rank(&contender(reference, of_reference)?, &other, options.tolerance)?;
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

impl Records<'_> {
    fn check_same_workflow(self) -> Result<(), RunDiffError> {
        let Self { reference, other } = self;
        let has_same_metadata = other.header.identity.is_some() && other.header.identity == reference.header.identity;
        let starts = reference.entries.first().zip(other.entries.first());
        let starts_alike = starts.is_none_or(|(reference, other)| is_same_call(reference, other));
        if (has_same_metadata || starts_alike) && other.header.graphs.keys().eq(reference.header.graphs.keys()) {
            return Ok(());
        }
        let [first, second] = [other, reference].map(|record| {
            let graphs = listed(record.header.graphs.keys());
            let start = record.entries.first().map_or("nothing".into(), call_text);
            format!("{} has the graphs {graphs} and starts with {start}", record.name)
        });
        Err(RunDiffError::Workflows { first, second })
    }

    /// Whether both ran the same metadata and the same graph for this call. For the final outputs, a package's metadata
    /// decides.
    fn is_same_program(self, call: Option<&Entry>) -> bool {
        let Self { reference, other } = self;
        let is_same_graph = |component: &String| has_same_graph(&reference.header, &other.header, component);
        let has_same_graphs = match call {
            Some(call) => is_same_graph(&call.component),
            None => other.header.identity.is_some() || other.header.graphs.keys().all(is_same_graph),
        };
        other.header.identity == reference.header.identity && has_same_graphs
    }
}

fn has_namesake(ports: &[Port], port: &Port) -> bool {
    ports.iter().any(|known| known.name == port.name)
}

fn is_same_call(reference: &Entry, other: &Entry) -> bool {
    let is_same_step = other.component == reference.component && other.iteration == reference.iteration;
    let has_no_output = other.outputs.is_empty() || reference.outputs.is_empty();
    is_same_step && (has_no_output || other.outputs.iter().any(|port| has_namesake(&reference.outputs, port)))
}

/// `None` if their outputs can be compared.
fn how_calls_differ(reference: &Entry, other: &Entry) -> Option<String> {
    if !is_same_call(reference, other) {
        return Some(format!("one calls {} and the other {}", call_text(other), call_text(reference)));
    }
    let error = other.error().xor(reference.error())?;
    Some(format!("`{}` fails in only one: {error}", other.title()))
}

fn call_text(entry: &Entry) -> String {
    format!("`{}` making {}", entry.title(), listed(entry.outputs.iter().map(|port| &port.name)))
}

impl<'a> Records<'a> {
    /// The names of those that differ, or that only one has. `None` if either lacks the invocation.
    pub(super) fn changed_inputs(self, index: usize) -> Option<Vec<&'a str>> {
        let (reference, other) = self.reference.entries.get(index).zip(self.other.entries.get(index))?;
        let is_kept = |port: &Port| {
            let namesake = reference.inputs.iter().find(|own| own.name == port.name);
            namesake.is_some_and(|own| self.are_equal(own, port))
        };
        let changed = other.inputs.iter().filter(|port| !is_kept(port));
        let added = reference.inputs.iter().filter(|port| !has_namesake(&other.inputs, port));
        Some(changed.chain(added).map(|port| &*port.name).collect())
    }

    /// Goes on a sentence about an invocation whose outputs differ.
    pub(super) fn inputs_text(self, index: usize) -> Option<String> {
        let names = self.changed_inputs(index)?;
        Some(if names.is_empty() {
            "; its inputs were the same".into()
        } else {
            format!("; its inputs differed already in {}", listed(names))
        })
    }

    /// Two records may store equal tensors in different ways, and so under different identities.
    fn are_equal(self, of_reference: &Port, of_other: &Port) -> bool {
        let digest = |record, port| Side::recorded(record, port).ok().map(|side| side.digest());
        of_reference.identity == of_other.identity
            || digest(self.reference, of_reference).is_some_and(|own| Some(own) == digest(self.other, of_other))
    }
}
