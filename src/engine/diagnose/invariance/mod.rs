//! What a result must not depend on, tried by experiment: chance, the rest of its batch, padding, the size at export.

mod batch;
mod fixed_batch;
mod padding;
mod part;
mod parting;
mod repeat;
mod rows;
pub mod rules;
mod size;
mod training;
mod trial;

use super::case::{Case, Examination, Examined, Lab, LabError, Observed, Outcome, Rank};

pub const REPEAT: Examination = Examination {
    name: "repeat",
    examine: |case| try_each_graph(case, Rank::Chance, "chance", repeat::try_call),
};
pub const BATCH: Examination = Examination { name: "batch", examine: try_batches };
pub const PADDING: Examination = Examination {
    name: "padding",
    examine: |case| try_each_graph(case, Rank::Invariance, "padding", padding::try_call),
};
pub const SIZE: Examination = Examination {
    name: "size",
    examine: |case| try_each_graph(case, Rank::Invariance, "the size at export", size::try_call),
};

/// The first call of one graph, on which an invariance is tried.
struct Subject<'a> {
    call: &'a Observed,
    /// All calls, if they are a program's own.
    recorded: Option<&'a [Observed]>,
    lab: &'a mut Lab,
    examined: &'a mut Examined,
    /// `` `encoder` ``, or `the model` if there is no other.
    name: String,
    /// What is left unchecked if the experiment cannot be made.
    question: String,
}

fn try_batches(case: &mut Case) -> Outcome {
    let failed = case.calls.iter().find(|call| call.has_failed());
    if let Some((failed, lab)) = failed.zip(case.lab.as_mut())
        && let Some(cause) = fixed_batch::cause_of(failed, lab)
    {
        let mut examined = Examined::new(Rank::Fatal);
        examined.findings.push(cause);
        return Ok(Some(examined));
    }
    try_each_graph(case, Rank::Invariance, "its batch", batch::try_call)
}

fn try_each_graph(
    case: &mut Case,
    rank: Rank,
    of: &str,
    try_call: fn(&mut Subject) -> Result<(), LabError>,
) -> Outcome {
    let Some(lab) = &mut case.lab else { return Ok(None) };
    let mut examined = Examined::new(rank);
    let mut calls = Case::first_calls(&case.calls, 1);
    calls.retain(|call| !lab.program().is_auxiliary(call.component));
    for call in &calls {
        let name = if calls.len() > 1 {
            format!("`{}`", call.name)
        } else {
            "the model".into()
        };
        let mut subject = Subject {
            call,
            recorded: case.opened.record.is_some().then_some(&case.calls[..]),
            lab,
            examined: &mut examined,
            question: format!("whether {name} depends on {of}"),
            name,
        };
        if let Err(error) = try_call(&mut subject) {
            subject.lab.check_cancelled()?;
            subject.leave(error.to_string());
        }
    }
    Ok(examined.unless_idle())
}

impl Subject<'_> {
    fn leave(&mut self, why: impl Into<String>) {
        self.examined.leave(&self.question, why);
    }
}
