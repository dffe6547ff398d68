//! One record against another: how they were set up, each invocation, how they ended, and their final outputs.

use std::collections::HashMap;

use super::{
    Detour, Difference, Gap, Options, cancelled,
    side::{Side, compare_sides},
};
use crate::{
    engine::diagnose::diff::rules::{DIFF_INCOMPLETE, DIFF_WORKFLOWS},
    finding::{Finding, Verdict, listed},
    format::record::{End, Entry, Header, Port, Record},
    tensor::{DType, compare::Measure, counted},
};

impl Difference {
    pub(super) fn against_record(&mut self, a: &Record, b: &Record, options: &Options) -> Result<(), Finding> {
        check_same_workflow(a, b)?;
        self.note_set_up(a, b);
        options.context.progress.expect(a.entries.len() as u64);
        for (index, (ours, theirs)) in a.entries.iter().zip(&b.entries).enumerate() {
            if !is_same_call(ours, theirs) {
                let how = format!("one calls {} and the other {}", call_text(ours), call_text(theirs));
                self.detour = Some(Detour::at(index, Some(ours), how));
                break;
            }
            if ours.error().is_some() != theirs.error().is_some() {
                let how = format!(
                    "`{}` fails in only one: {}",
                    ours.title(),
                    ours.error().or(theirs.error()).unwrap_or_default()
                );
                self.detour = Some(Detour::at(index, Some(ours), how));
                break;
            }
            self.compare_outputs([a, b], [index, index], options)?;
            options.context.progress.advance(1).map_err(|_| cancelled())?;
        }
        // A replay makes the calls, and not the outputs that a workflow made of them.
        let has_outputs = |record: &Record| record.is_finished() && record.header.replays.is_none();
        if has_outputs(a) && has_outputs(b) {
            self.compare_outputs([a, b], [a.entries.len(), b.entries.len()], options)?;
        }
        if self.detour.is_none() {
            self.compare_endings(a, b);
        }
        Ok(())
    }

    /// Those of one invocation in each record, or their final ones.
    fn compare_outputs(
        &mut self,
        [a, b]: [&Record; 2],
        [index, their_index]: [usize; 2],
        options: &Options,
    ) -> Result<(), Finding> {
        let is_same_program = is_same_program(&a.header, &b.header, a.entries.get(index));
        let lacking = |record: &Record, port: &Port| {
            let why = format!("{} has no such output", record.name);
            // Earlier releases left out what is not a tensor of numbers.
            let is_difference =
                is_same_program && (port.dtype().is_some_and(DType::is_numeric) || !record.header.names.is_empty());
            if is_difference {
                Measure::Evident(why)
            } else {
                Measure::Unchecked(why)
            }
        };
        let mut unpaired: HashMap<_, _> = b.outputs_at(their_index).iter().map(|port| (&port.name, port)).collect();
        for ours in a.outputs_at(index) {
            let measure = match unpaired.remove(&ours.name) {
                Some(theirs) => {
                    let other = Side::recorded(a, ours)?;
                    compare_sides(&Side::recorded(b, theirs)?, &other, options.tolerance)
                }
                None => lacking(b, ours),
            };
            self.gaps.push(Gap::of_output(index, &ours.name, measure));
        }
        for theirs in b
            .outputs_at(their_index)
            .iter()
            .filter(|port| unpaired.contains_key(&port.name))
        {
            self.gaps.push(Gap::of_output(index, &theirs.name, lacking(a, theirs)));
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
        let rest_is_unchecked = Verdict::Unchecked(format!("after {invocations}, {how}"));
        match endings {
            [Ending::Finished, Ending::Finished] => self.checks.add("the outcome", Verdict::Passed),
            [Ending::Stopped(_), Ending::Stopped(_)] => self.checks.add("the rest of the run", rest_is_unchecked),
            [Ending::Failed(ours), Ending::Failed(theirs)] if ours == theirs => {
                self.checks.add("the rest of the run", rest_is_unchecked)
            }
            [Ending::Stopped(_) | Ending::Cut, _] | [_, Ending::Stopped(_) | Ending::Cut] => {
                self.checks.add("the rest of the run", rest_is_unchecked);
                if self.first().is_none() {
                    let message = format!("no difference was found in {invocations}, but there {how}");
                    self.findings.push(Finding::error(&DIFF_INCOMPLETE, message));
                }
            }
            _ => self.detour = Some(Detour::at(common, next, how)),
        }
    }

    fn note_set_up(&mut self, a: &Record, b: &Record) {
        for record in [a, b] {
            if record.header.graphs.values().any(|graph| graph.external.is_none()) {
                let why = "it was made by a release that took no digests of them".into();
                self.checks
                    .add(format_args!("any external weights of {}", record.name), Verdict::Unchecked(why));
            }
        }
        let (a, b) = (&a.header, &b.header);
        if a.identity != b.identity {
            self.notes.push("the metadata differs".into());
        }
        let graphs = || a.graphs.iter().zip(b.graphs.values());
        let changed: Vec<_> = graphs().filter(|((_, ours), theirs)| ours.sha256 != theirs.sha256).collect();
        let providers = |header: &Header| {
            header
                .sessions
                .iter()
                .filter_map(|session| Some(session.providers.first()?.to_lowercase().replace("executionprovider", "")))
                .collect::<std::collections::BTreeSet<_>>()
        };
        if !a.sessions.is_empty() && !b.sessions.is_empty() && providers(a) != providers(b) {
            self.notes
                .push(format!("the providers were {} and {}", listed(providers(a)), listed(providers(b))));
        }
        if !changed.is_empty() {
            self.notes.push(format!(
                "the graph files differ for {}",
                listed(changed.iter().map(|((name, _), _)| name))
            ));
        }
        for ((name, ours), theirs) in graphs() {
            let locations = ours.changed_weights(theirs);
            if !locations.is_empty() {
                self.notes
                    .push(format!("the external weights of `{name}` differ: {}", listed(locations)));
            }
        }
        if a.settings.contains_key("emulate") != b.settings.contains_key("emulate") {
            self.notes.push("only one was run with --emulate".into());
        }
        for (key, ours) in &a.settings {
            if let Some(theirs) = b.settings.get(key).filter(|&theirs| theirs != ours) {
                self.notes.push(format!("{key} was {ours} and {theirs}"));
            }
        }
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

fn check_same_workflow(a: &Record, b: &Record) -> Result<(), Finding> {
    let has_same_metadata = a.header.identity.is_some() && a.header.identity == b.header.identity;
    let starts_alike = a.entries.first().zip(b.entries.first()).is_none_or(|(a, b)| is_same_call(a, b));
    if (has_same_metadata || starts_alike) && a.header.graphs.keys().eq(b.header.graphs.keys()) {
        return Ok(());
    }
    let [a, b] = [a, b].map(|record| {
        let start = record.entries.first().map_or("nothing".into(), call_text);
        format!(
            "{} has the graphs {} and starts with {start}",
            record.name,
            listed(record.header.graphs.keys())
        )
    });
    Err(Finding::error(
        &DIFF_WORKFLOWS,
        format!("the records are of different workflows: {a}, but {b}"),
    ))
}

/// Whether both ran the same metadata and the same graph for this call. For the final outputs, a package's metadata decides.
fn is_same_program(a: &Header, b: &Header, call: Option<&Entry>) -> bool {
    let is_same_graph =
        |name: &String| a.graphs.get(name).map(|graph| &graph.sha256) == b.graphs.get(name).map(|graph| &graph.sha256);
    a.identity == b.identity
        && match call {
            Some(call) => is_same_graph(&call.component),
            None => a.identity.is_some() || a.graphs.keys().all(is_same_graph),
        }
}

fn is_same_call(a: &Entry, b: &Entry) -> bool {
    let shares_output = a
        .outputs
        .iter()
        .any(|port| b.outputs.iter().any(|other| other.name == port.name));
    let has_no_output = a.outputs.is_empty() || b.outputs.is_empty();
    a.component == b.component && a.iteration == b.iteration && (shares_output || has_no_output)
}

fn call_text(entry: &Entry) -> String {
    format!("`{}` making {}", entry.title(), listed(entry.outputs.iter().map(|port| &port.name)))
}

/// Goes on a sentence about an invocation whose outputs differ.
pub(super) fn inputs_text(ours: &Entry, theirs: &Entry) -> String {
    let is_in = |port: &Port, entry: &Entry| {
        entry
            .inputs
            .iter()
            .any(|other| other.name == port.name && other.sha256 == port.sha256)
    };
    let changed = ours.inputs.iter().filter(|port| !is_in(port, theirs));
    let added = theirs
        .inputs
        .iter()
        .filter(|port| ours.inputs.iter().all(|other| other.name != port.name));
    let names: Vec<_> = changed.chain(added).map(|port| &port.name).collect();
    if names.is_empty() {
        "; its inputs were the same".into()
    } else {
        format!("; its inputs differed already in {}", listed(names))
    }
}
