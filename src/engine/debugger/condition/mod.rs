//! Conditions such as `component == "unet" && absmax(latent_state) > 20`, and whether they hold.

mod error;
mod parse;

use std::{cmp::Ordering, fmt};

use crate::{
    engine::run::{Invocation, Run},
    finding::Unchecked,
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

/// A condition that holds, and the values on which it does.
#[derive(Clone)]
pub struct Firing {
    pub condition: String,
    evidence: Vec<String>,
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
    /// Says what has overflowed inside its graph.
    overflow: Option<&'a str>,
}

impl Condition {
    pub fn nonfinite() -> Self {
        Self {
            text: "nonfinite".into(),
            test: Test::Nonfinite,
            is_after: true,
            looks_back: false,
        }
    }

    pub(super) fn looks_back(&self) -> bool {
        self.looks_back
    }

    /// Whether it has `nonfinite` in it.
    pub(super) fn is_after(&self) -> bool {
        self.is_after
    }

    pub(super) fn fires_before(&self, plan: &Plan, run: &Run, earlier: Option<&Run>) -> Option<Firing> {
        (!self.is_after).then(|| self.fires(&Scene { plan, run, earlier, done: None, overflow: None }))?
    }

    pub(super) fn fires_after(
        &self,
        plan: &Plan,
        run: &Run,
        done: &Invocation,
        overflow: Option<&str>,
    ) -> Option<Firing> {
        self.is_after.then(|| {
            self.fires(&Scene {
                plan,
                run,
                earlier: None,
                done: Some(done),
                overflow,
            })
        })?
    }

    /// Asks about the last invocation once more, with the values that the run ends on.
    pub(super) fn fires_at_end(
        &self,
        plan: &Plan,
        run: &Run,
        earlier: Option<&Run>,
        last: Option<&Invocation>,
    ) -> Option<Firing> {
        // What reads no value has had its answer already.
        let is_open = !self.is_after && !self.test.values().is_empty();
        is_open.then(|| self.fires(&Scene { plan, run, earlier, done: last, overflow: None }))?
    }

    /// For `nonfinite`: an output may be bad although no invocation made it, as when an input is emitted.
    pub(super) fn fires_on_outputs(&self, plan: &Plan, run: &Run) -> Option<Firing> {
        if !self.test.follows_from_nonfinite() {
            return None;
        }
        let evidence = run.slots.iter().find_map(|(key, slot)| {
            Some(format!("the output `{}` has {}", key.name(plan), slot.joined().stats().nonfinite_text()?))
        })?;
        Some(Firing {
            condition: self.text.clone(),
            evidence: vec![evidence],
        })
    }

    /// For a run that has finished: why the condition could not have fired, if it names a value that gives no number.
    pub fn unanswered(&self, run: &Run) -> Option<Unchecked> {
        let why = self.test.values().into_iter().find_map(|read| match held(run, read.ids) {
            None => Some(format!("the run never computed the value in `{}`", read.text)),
            Some(tensor) if read.is_bare && tensor.len() != 1 => {
                Some(format!("`{0}` is {tensor}, not one number; try `absmax({0})`", read.text))
            }
            Some(_) => None,
        })?;
        Some(Unchecked::new(format!("the condition `{}`", self.text), why))
    }

    fn fires(&self, scene: &Scene) -> Option<Firing> {
        let mut evidence = Vec::new();
        let holds = scene.holds(&self.test, &mut evidence);
        evidence.dedup();
        holds.then(|| Firing { condition: self.text.clone(), evidence })
    }
}

impl fmt::Display for Firing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}` fired: {}", self.condition, self.evidence.join(", "))
    }
}

/// A value as a condition names it.
struct ValueRead<'a> {
    text: &'a str,
    ids: &'a [ValueId],
    /// Whether it stands without a statistic, and so must be one number.
    is_bare: bool,
}

impl Test {
    /// Whether `nonfinite` alone makes it hold.
    fn follows_from_nonfinite(&self) -> bool {
        match self {
            Self::Any(tests) => tests.iter().any(Self::follows_from_nonfinite),
            Self::All(tests) => tests.iter().all(Self::follows_from_nonfinite),
            other => matches!(other, Self::Nonfinite),
        }
    }

    fn values(&self) -> Vec<ValueRead<'_>> {
        match self {
            Self::Any(tests) | Self::All(tests) => tests.iter().flat_map(Self::values).collect(),
            Self::Not(test) => test.values(),
            Self::Compare(left, _, right) => left.value().into_iter().chain(right.value()).collect(),
            Self::Changed(text, ids) => vec![ValueRead { text, ids, is_bare: false }],
            Self::Component(_) | Self::Nonfinite => Vec::new(),
        }
    }
}

impl Term {
    fn value(&self) -> Option<ValueRead<'_>> {
        let Self::Value(text, ids, statistic) = self else {
            return None;
        };
        Some(ValueRead { text, ids, is_bare: statistic.is_none() })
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
                let (Some(earlier), Some(new)) = (self.earlier, held(self.run, ids)) else {
                    return false;
                };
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
                    let floats = invoke
                        .outputs
                        .iter()
                        .zip(&done.outputs)
                        .filter(|(_, tensor)| tensor.has_floats());
                    floats.filter_map(|((port, _), tensor)| {
                        Some(format!("{}.{port} has {}", invoke.name, tensor.newest().stats().nonfinite_text()?))
                    })
                });
                let fault = outputs.next().or(self.overflow.map(str::to_owned));
                fault.map(|text| seen.push(text)).is_some()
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
