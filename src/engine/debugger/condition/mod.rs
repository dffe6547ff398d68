//! Conditions such as `component == "unet" && absmax(latent_state) > 20`, and whether they hold.

mod parse;

use std::cmp::Ordering;

use crate::{
    engine::run::{Invocation, Run},
    graph::workflow::{Plan, ValueId},
    tensor::{Stats, Tensor, brief},
};

type Statistic = fn(&Stats) -> f64;
type Comparison = fn(Ordering) -> bool;

#[derive(Clone)]
pub struct Condition {
    pub text: String,
    test: Test,
    is_after: bool,
    looks_back: bool,
}

#[derive(Clone)]
enum Test {
    Any(Vec<Test>),
    All(Vec<Test>),
    Not(Box<Test>),
    Compare(Term, Comparison, Term),
    Component(String),
    Changed(String, Vec<ValueId>),
    Nonfinite,
}

#[derive(Clone)]
enum Term {
    Number(f64),
    Iteration,
    Invocation,
    /// As it was written, and the values of that name. Without a statistic, the value must be one number.
    Value(String, Vec<ValueId>, Option<Statistic>),
}

/// The invocation that a condition is asked about.
struct Scene<'a> {
    plan: &'a Plan,
    run: &'a Run,
    earlier: Option<&'a Run>,
    done: Option<&'a Invocation>,
}

impl Condition {
    pub fn nonfinite() -> Self {
        Self { text: "nonfinite".into(), test: Test::Nonfinite, is_after: true, looks_back: false }
    }

    pub(super) fn looks_back(&self) -> bool {
        self.looks_back
    }

    pub(super) fn fires_before(&self, plan: &Plan, run: &Run, earlier: Option<&Run>) -> Option<String> {
        (!self.is_after).then(|| self.fires(&Scene { plan, run, earlier, done: None }))?
    }

    pub(super) fn fires_after(&self, plan: &Plan, run: &Run, done: &Invocation) -> Option<String> {
        self.is_after.then(|| self.fires(&Scene { plan, run, earlier: None, done: Some(done) }))?
    }

    fn fires(&self, scene: &Scene) -> Option<String> {
        let mut seen = Vec::new();
        let holds = scene.holds(&self.test, &mut seen);
        seen.dedup();
        holds.then(|| format!("`{}` fired: {}", self.text, seen.join(", ")))
    }
}

/// Of several values of one name, the last that the run has computed.
fn held<'a>(run: &'a Run, ids: &[ValueId]) -> Option<&'a Tensor> {
    ids.iter().rev().find_map(|&id| run.value(id))
}

impl Scene<'_> {
    fn holds(&self, test: &Test, seen: &mut Vec<String>) -> bool {
        let invoke = self.plan.invoke_at(self.done.map_or(self.run.position, |done| done.op));
        match test {
            Test::Any(tests) => tests.iter().any(|test| self.holds(test, seen)),
            Test::All(tests) => tests.iter().all(|test| self.holds(test, seen)),
            Test::Not(test) => !self.holds(test, seen),
            Test::Compare(left, accepts, right) => self
                .number(left, seen)
                .zip(self.number(right, seen))
                .and_then(|(a, b)| a.partial_cmp(&b))
                .is_some_and(accepts),
            Test::Component(name) => {
                seen.extend(invoke.map(|invoke| format!("component is {}", invoke.name)));
                invoke.is_some_and(|invoke| *invoke.name == **name)
            }
            Test::Changed(name, ids) => {
                let (Some(earlier), Some(new)) = (self.earlier, held(self.run, ids)) else { return false };
                let shown = |tensor: &Tensor| tensor.elements_text(4).unwrap_or_else(|| tensor.digest().short());
                let (old, has_changed) = (held(earlier, ids), held(earlier, ids) != Some(new));
                seen.extend(
                    has_changed
                        .then(|| format!("{name} went from {} to {}", old.map_or("nothing".into(), shown), shown(new))),
                );
                has_changed
            }
            Test::Nonfinite => {
                let mut outputs = invoke.into_iter().zip(self.done).flat_map(|(invoke, done)| {
                    let floats =
                        invoke.outputs.iter().zip(&done.outputs).filter(|(_, tensor)| tensor.dtype().is_float());
                    floats.filter_map(|((port, _), tensor)| {
                        Some(format!("{}.{port} has {}", invoke.name, tensor.stats().nonfinite_text()?))
                    })
                });
                outputs.next().map(|text| seen.push(text)).is_some()
            }
        }
    }

    /// `None`, which makes a comparison false, outside any loop or for a value that is not there.
    fn number(&self, term: &Term, seen: &mut Vec<String>) -> Option<f64> {
        let (name, number) = match term {
            Term::Number(number) => return Some(*number),
            Term::Iteration => ("iteration", self.done.map_or(self.run.iteration(), |done| done.iteration)? as f64),
            Term::Invocation => ("invocation", self.done.map_or(self.run.invocations, |done| done.index) as f64),
            Term::Value(text, ids, Some(statistic)) => (&**text, statistic(held(self.run, ids)?.stats())),
            Term::Value(text, ids, None) => {
                (&**text, held(self.run, ids).filter(|tensor| tensor.len() == 1)?.scalar(0).to_f64())
            }
        };
        seen.push(format!("{name} is {}", brief(number)));
        Some(number)
    }
}
