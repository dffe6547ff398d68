//! Whether a test holds at one point of a run, and on which values.

use super::{Term, Test, Variable};
use crate::{
    engine::run::{Invocation, Run},
    graph::workflow::{Invoke, Plan},
    tensor::{Tensor, brief},
};

/// A changed tensor with more elements is shown by its digest.
const ELEMENTS_SHOWN: usize = 4;

/// The invocation that a condition is asked about.
pub struct Scene<'a> {
    pub plan: &'a Plan,
    pub run: &'a Run,
    /// The run at the pause before.
    pub earlier: Option<&'a Run>,
    /// Without one, it is about the next invocation.
    pub done: Option<&'a Invocation>,
    /// Says what has overflowed inside its graph.
    pub overflow: Option<&'a str>,
}

impl<'a> Scene<'a> {
    pub fn of(plan: &'a Plan, run: &'a Run) -> Self {
        Self {
            plan,
            run,
            earlier: None,
            done: None,
            overflow: None,
        }
    }

    pub(super) fn holds(&self, test: &Test, evidence: &mut Vec<String>) -> bool {
        match test {
            Test::Any(tests) => tests.iter().any(|test| self.holds(test, evidence)),
            Test::All(tests) => tests.iter().all(|test| self.holds(test, evidence)),
            Test::Not(test) => !self.holds(test, evidence),
            Test::Compare { left, relation, right } => {
                let numbers = self.number(left, evidence).zip(self.number(right, evidence));
                numbers.and_then(|(left, right)| left.partial_cmp(&right)).is_some_and(relation)
            }
            Test::Component(name) => {
                let Some(invoke) = self.invoke() else { return false };
                evidence.push(format!("component is {}", invoke.name));
                *invoke.name == **name
            }
            Test::Changed(variable) => note(self.change(variable), evidence),
            Test::Nonfinite => note(self.nonfinite_output().or(self.overflow.map(str::to_owned)), evidence),
        }
    }

    fn invoke(&self) -> Option<&Invoke> {
        self.plan.invoke_at(self.done.map_or(self.run.position, |done| done.op))
    }

    fn change(&self, variable: &Variable) -> Option<String> {
        let old = variable.in_run(self.earlier?);
        let new = variable.in_run(self.run)?;
        if old == Some(new) {
            return None;
        }
        let shown = |tensor: &Tensor| tensor.elements_text(ELEMENTS_SHOWN).unwrap_or_else(|| tensor.digest().short());
        let before = old.map_or("nothing".into(), shown);
        Some(format!("{} went from {before} to {}", variable.text, shown(new)))
    }

    fn nonfinite_output(&self) -> Option<String> {
        let invoke = self.invoke()?;
        let outputs = invoke.outputs.iter().zip(&self.done?.outputs);
        let mut floats = outputs.filter(|(_, tensor)| tensor.has_floats());
        floats.find_map(|((port, _), tensor)| {
            Some(format!("{}.{port} has {}", invoke.name, tensor.newest().stats().nonfinite_text()?))
        })
    }

    /// `None`, which makes a comparison false, outside any loop or for a value that is not there.
    fn number(&self, term: &Term, evidence: &mut Vec<String>) -> Option<f64> {
        let (name, number) = match term {
            Term::Number(number) => return Some(*number),
            Term::Iteration => ("iteration", self.done.map_or(self.run.iteration(), |done| done.iteration)? as f64),
            Term::Invocation => ("invocation", self.done.map_or(self.run.invocations, |done| done.index) as f64),
            Term::Statistic(statistic, variable) => (&*variable.text, statistic(variable.in_run(self.run)?.stats())),
            Term::Scalar(variable) => {
                let scalar = variable.in_run(self.run).filter(|tensor| tensor.len() == 1)?.scalar(0);
                (&*variable.text, scalar.to_f64())
            }
        };
        evidence.push(format!("{name} is {}", brief(number)));
        Some(number)
    }
}

/// Whether something was found. If so, it joins the evidence.
fn note(found: Option<String>, evidence: &mut Vec<String>) -> bool {
    let is_found = found.is_some();
    evidence.extend(found);
    is_found
}
