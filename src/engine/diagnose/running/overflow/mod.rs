//! A value of a float16 graph that is past the type's range, where the run here shows no NaN.
//!
//! `x / sqrt(inf)` is 0, so the outputs may be finite and wrong. And the CPU provider computes most of float16 in
//! float32, so what overflowed on the program's GPU does not overflow here.
//!
//! Some overflows do no harm, as that of `exp` in a sigmoid. So they are tried in a float32 copy of the graph.

mod culprit;
mod harm;

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use culprit::Culprit;

use crate::{
    engine::{
        context::{Cancelled, Context},
        debugger::rules::RUN_NONFINITE,
        diagnose::case::{
            Case, Examination, Examined, Form, Lab, LabError, Observed, Origin, Outcome, Rank, is_spoilt,
        },
        probe::{Blame, Call, OverflowSearch, PastRange, as_taken},
    },
    finding::Finding,
    graph::{operators::Operators, precision::Emulation, workflow::ComponentId},
    tensor::{DType, NamedTensors, counted},
};

pub const OVERFLOW: Examination = Examination { name: "overflow", examine };

/// Each experiment loads the graph anew.
const MOST_TRIED: usize = 4;
const HELP: &str = "keep it in float32; `repair MODEL --to float16` writes a model that stays in range";

/// What is kept between the calls of one graph.
struct Subject {
    /// With its functions inlined, since a value in one cannot be rounded by itself.
    graph: Arc<Operators>,
    /// How it is rounded, and a context that does so.
    emulation: Emulation,
    emulating: Context,
    search: OverflowSearch,
    /// How many of its calls have had their overflows tried.
    tried: usize,
}

struct Examiner<'a> {
    lab: &'a mut Lab,
    subjects: HashMap<ComponentId, Subject>,
    examined: Examined,
    sound_calls: usize,
}

fn examine(case: &mut Case) -> Outcome {
    let Some(lab) = case.lab.as_mut().filter(|lab| lab.obstacle.is_none()) else {
        return Ok(None);
    };
    let takes_every_call = lab.context().settings.emulation.is_some();
    let firsts = Case::first_calls(&case.calls, 1);
    let of_rounded_graphs = firsts
        .iter()
        .filter(|call| lab.graph(call).is_some_and(|graph| takes_every_call || has_halves(&graph)));
    let mut calls = Vec::new();
    for first in of_rounded_graphs {
        let is_own = |call: &&Observed| call.component == first.component && !call.has_failed();
        let own = Vec::from_iter(case.calls.iter().filter(is_own));
        calls.extend(if takes_every_call { own } else { likeliest(&own) });
    }
    if calls.is_empty() {
        return Ok(None);
    }
    calls.sort_by_key(|call| call.index);

    let mut examined = Examiner::new(lab).judge_all(&calls)?;
    if !takes_every_call {
        examined.leave("float16 as a GPU computes it, in every call", "add --emulate float16");
    }
    // Random numbers may lie far outside what the model was made for.
    if case.origin == Origin::Noise {
        examined.findings = examined.findings.into_iter().map(Finding::lowered).collect();
    }
    Ok(Some(examined))
}

fn has_halves(graph: &Operators) -> bool {
    graph.types().iter().any(|&dtype| dtype == Some(DType::F16))
}

/// The first, the first with a NaN, and the last.
fn likeliest<'a>(calls: &[&'a Observed]) -> Vec<&'a Observed> {
    let first_nan = calls.iter().find(|call| call.has_nan_output());
    let mut chosen = Vec::from_iter([calls.first(), first_nan, calls.last()].into_iter().flatten().copied());
    chosen.dedup_by_key(|call| call.index);
    chosen
}

impl Subject {
    /// Without `--emulate`, only the values that the graph has in float16 are rounded.
    fn of(call: &Observed, lab: &Lab) -> Result<Self, LabError> {
        let settings = lab
            .context()
            .settings
            .sparing_float32(lab.program().is_auxiliary(call.component));
        let emulation = settings.emulation.unwrap_or(Emulation::declared(DType::F16));
        Ok(Self {
            graph: lab.graph(call).ok_or(LabError::NoGraph)?.without_functions()?,
            emulation,
            emulating: lab.context().with_settings(settings.on_cpu(Some(emulation))),
            search: OverflowSearch::default(),
            tried: 0,
        })
    }

    /// `None` if no value is out of range.
    fn search(&mut self, call: &Observed, inputs: &NamedTensors) -> Option<PastRange> {
        let graph = &self.graph;
        let taken = inputs.iter().map(|(name, tensor)| (&**name, as_taken(graph, name, tensor)));
        let found = self
            .search
            .find_all(&Call::new(call.title(), graph, taken), &self.emulating)
            .ok()?;
        (!found.overflows.is_empty() || found.underflow.is_some()).then_some(found)
    }
}

impl<'a> Examiner<'a> {
    fn new(lab: &'a mut Lab) -> Self {
        Self {
            lab,
            subjects: HashMap::new(),
            examined: Examined::new(Rank::Overflow),
            sound_calls: 0,
        }
    }

    fn judge_all(mut self, calls: &[&Observed]) -> Result<Examined, Cancelled> {
        for call in calls {
            if let Err(error) = self.judge(call) {
                self.examined
                    .leave(format!("overflows inside {}", call.name), error.to_string());
            }
            self.lab.check_cancelled()?;
            if self.examined.has_failed() {
                break;
            }
        }
        let unprobed = self.subjects.into_values().flat_map(|subject| subject.search.unchecked);
        self.examined.unchecked.extend(unprobed);
        if self.examined.findings.is_empty() && self.examined.unchecked.is_empty() && self.sound_calls > 0 {
            let calls = counted(self.sound_calls, "call");
            self.examined.pass(format!("no overflow changes an output, in {calls}"));
        }
        Ok(self.examined)
    }

    fn judge(&mut self, call: &Observed) -> Result<(), LabError> {
        let inputs = call.inputs().ok_or(LabError::NotKept)?;
        let here = self.lab.run(Form::AsItIs, call, &inputs)?;
        // The examination of the run names the node of what shows here.
        if is_spoilt(&Vec::from_iter(here.iter().map(|(_, tensor)| tensor.clone()))) {
            return Ok(());
        }
        let subject = match self.subjects.entry(call.component) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Subject::of(call, self.lab)?),
        };
        let (graph, emulation) = (subject.graph.clone(), subject.emulation);
        if let Some(found) = subject.search(call, &inputs) {
            if subject.tried >= MOST_TRIED && !call.has_nan_output() {
                let why = format!("values overflow in them, and what that does was tried in only {MOST_TRIED}");
                self.examined.leave(format!("the later calls of {}", call.name), why);
                return Ok(());
            }
            subject.tried += 1;
            self.report(call, &graph, emulation, &found, &here)?;
        }
        self.sound_calls += 1;
        Ok(())
    }

    /// `here` is what the call gives on this provider.
    fn report(
        &mut self,
        call: &Observed,
        graph: &Arc<Operators>,
        emulation: Emulation,
        found: &PastRange,
        here: &NamedTensors,
    ) -> Result<(), LabError> {
        let finding_of = |blame: &Blame| {
            let node = blame.culprit.as_ref().map(|culprit| graph.label(culprit.node));
            Finding::error(&RUN_NONFINITE, &blame.text)
                .about(&call.name)
                .help(HELP.to_owned())
                .in_scene(call.scene_at_node(node))
        };
        if graph.nodes.keys().any(|node| graph.draws(node)) {
            // Its noise would pass for what an overflow does.
            let first = found.overflows.first().or(found.underflow.as_ref());
            self.examined.findings.extend(first.map(|blame| finding_of(blame).lowered()));
            return Ok(());
        }
        let Some(Culprit { blame, harm, cure }) = culprit::find(self.lab, call, graph, emulation, found)? else {
            return Ok(());
        };
        let finding = if harm.shows_in(&call.outputs()) {
            // Then it is why the program got NaN, or other values than a replay gives.
            if !harm.shows_in(here) {
                self.examined.rank = Rank::Fatal;
            }
            finding_of(blame).proved(format!("in float32, {cure}"))
        } else {
            let proof = format!("this run did not round it, and a GPU would; without the overflow, {cure}");
            finding_of(blame).proved(proof).lowered()
        };
        let is_known = |known: &Finding| !finding.is_error() && known.subject == finding.subject;
        if !self.examined.findings.iter().any(is_known) {
            self.examined.findings.push(finding);
        }
        Ok(())
    }
}
