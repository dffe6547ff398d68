//! The first NaN or infinity: the run goes to the invocation that gave it, and a probe finds the operator.
//!
//! Any run that stops at one asks about that invocation, whether `:nonfinite` or `--break nonfinite` stopped it.

use std::path::Path;

use super::{About, Command, Diagnosed, Diagnosis, DiagnosisError, Method, Need, Question, Report, Takes, Topic};
use crate::{
    engine::{
        context::Context,
        debugger::{Goal, rules::RUN_NONFINITE},
        probe::Probe,
    },
    finding::{Finding, Printout},
};

static ABOUT: About = About {
    name: "nonfinite",
    activity: "probing",
    needs: Need::RUN,
    // It is a condition of `--break`.
    command_line: None,
    command: Some(Command {
        argument: "",
        takes: Takes::Nothing,
        help: "go to the first NaN or infinity, and on to the operator that made it",
    }),
    rules: &[],
};

pub struct FirstNonfinite;

/// The inside of the invocation whose outputs were the first that are not finite.
pub struct Origin {
    pub probe: Probe,
}

impl Diagnosis for FirstNonfinite {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn method(&self, question: &Question) -> Method {
        match question.selected_call() {
            Some(_) => Method::Alone(find_in_selected_call),
            None => Method::Move(Goal::FirstNonfinite),
        }
    }

    /// What it finds is listed with the faults of the run.
    fn topic(&self, _: &Question) -> Option<Topic> {
        None
    }
}

fn find_in_selected_call(question: &Question, context: &Context) -> Result<Diagnosed, DiagnosisError> {
    let call = question
        .selected_call()
        .ok_or(DiagnosisError::usage("no invocation is selected"))?;
    // The user goes on from the operator, so the probe shows the iteration in which it went wrong.
    let probe = Probe::take(call.clone(), context).and_then(|probe| probe.at_fault(context));
    let origin = Origin { probe: probe.map_err(DiagnosisError::refused)? };
    Ok(Diagnosed::measured(origin.warning().message.clone(), origin))
}

impl Origin {
    pub fn warning(&self) -> Finding {
        let cause = match &self.probe.blame {
            Some(blame) => blame.text.clone(),
            None => self.probe.doubt(),
        };
        Finding::warning(&RUN_NONFINITE, format!("in {}, {cause}", self.probe.call.title))
    }
}

impl Report for Origin {
    fn printout(&self, _: &Path) -> Printout {
        Printout {
            lines: vec![self.warning().to_string()],
            ..Printout::default()
        }
    }
}
