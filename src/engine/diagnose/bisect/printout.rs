//! What `bisect` prints.

use serde::Serialize;

use super::{Bisection, Symptom};
use crate::{
    engine::task::Optimize,
    finding::{Printable, Printout, listed},
};

const INVOCATIONS_SHOWN: usize = 8;

#[derive(Default, Serialize)]
struct Printed<'a> {
    headline: String,
    symptom: Option<Symptom>,
    level: Option<Optimize>,
    intermittent: bool,
    culprits: &'a [String],
    nodes: &'a [String],
    /// Lines of Python.
    workaround: Vec<String>,
    /// With `--anonymise`: the values that had to stay.
    #[serde(skip_serializing_if = "Option::is_none")]
    kept_values: Option<&'a [String]>,
    compared: &'a [String],
    trials: usize,
}

pub fn of(bisection: &Bisection) -> Printout {
    Printout::of(&Printed::of(bisection))
}

pub fn of_refusal() -> Printout {
    Printout::json_of(&Printed::default())
}

impl<'a> Printed<'a> {
    fn of(bisection: &'a Bisection) -> Self {
        let report = Self {
            headline: bisection.headline(),
            compared: &bisection.compared,
            trials: bisection.trials,
            ..Self::default()
        };
        let Some(fault) = &bisection.fault else { return report };
        Self {
            symptom: Some(fault.symptom),
            level: fault.level,
            intermittent: fault.is_intermittent,
            culprits: &fault.culprits,
            nodes: &fault.nodes,
            workaround: fault.workaround(),
            kept_values: fault.kept_values.as_deref(),
            ..report
        }
    }
}

impl Printable for Printed<'_> {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.headline.clone()];
        if self.symptom.is_none() {
            lines.extend(self.compared.iter().take(INVOCATIONS_SHOWN).map(|line| format!("  {line}")));
            if self.compared.len() > INVOCATIONS_SHOWN {
                lines.push(format!("  and {} more, which --json lists", self.compared.len() - INVOCATIONS_SHOWN));
            }
            return lines;
        }
        lines.push(format!("the nodes: {}", listed(self.nodes)));
        if !self.workaround.is_empty() {
            lines.push("to work round it, in Python:".into());
            lines.extend(self.workaround.iter().map(|line| format!("  {line}")));
        }
        for value in self.kept_values.unwrap_or_default() {
            lines.push(format!("the anonymous case had to keep {value}"));
        }
        lines
    }
}
