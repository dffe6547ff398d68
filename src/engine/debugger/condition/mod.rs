//! Conditions such as `component == "unet" && absmax(latent_state) > 20`, and whether they hold.

mod error;
mod evaluate;
mod parse;

use std::{cmp::Ordering, fmt};

pub(super) use evaluate::Scene;

use crate::{
    engine::run::Run,
    finding::Unchecked,
    graph::workflow::ValueId,
    tensor::{Stats, Tensor},
};

type Statistic = fn(&Stats) -> f64;
type Relation = fn(Ordering) -> bool;

#[derive(Clone)]
pub struct Condition {
    pub text: String,
    test: Test,
    pub(super) needs: Needs,
}

/// What a condition must be given, as the parser has noted it.
#[derive(Clone, Default)]
pub struct Needs {
    /// Whether it has `nonfinite` in it, and so is asked after an invocation and not before.
    pub is_asked_after: bool,
    /// Whether it has `changed` in it, and so needs the run at the pause before.
    pub looks_back: bool,
    /// Each that it reads, from left to right.
    variables: Vec<Variable>,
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
    Compare {
        left: Term,
        relation: Relation,
        right: Term,
    },
    Component(String),
    Changed(Variable),
    Nonfinite,
}

#[derive(Clone)]
enum Term {
    Number(f64),
    Iteration,
    Invocation,
    Scalar(Variable),
    Statistic(Statistic, Variable),
}

/// The values of one name.
#[derive(Clone)]
struct Variable {
    /// As it was written, with its statistic.
    text: String,
    ids: Vec<ValueId>,
    must_be_scalar: bool,
}

impl Condition {
    pub fn nonfinite() -> Self {
        let needs = Needs { is_asked_after: true, ..Needs::default() };
        Self {
            text: "nonfinite".into(),
            test: Test::Nonfinite,
            needs,
        }
    }

    /// Asks about the last invocation once more, with the values that the run ends on.
    pub(super) fn fires_at_end(&self, scene: &Scene) -> Option<Firing> {
        if self.needs.is_asked_after {
            return self.fires_on_outputs(scene);
        }
        // What reads no value has had its answer already.
        if self.needs.variables.is_empty() {
            return None;
        }
        self.fires(scene)
    }

    /// An output may be bad although no invocation made it, as when an input is emitted.
    fn fires_on_outputs(&self, Scene { plan, run, .. }: &Scene) -> Option<Firing> {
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
        let why = self.needs.variables.iter().find_map(|variable| variable.fault(run))?;
        Some(Unchecked::new(format!("the condition `{}`", self.text), why))
    }

    pub(super) fn fires(&self, scene: &Scene) -> Option<Firing> {
        let mut evidence = Vec::new();
        let holds = scene.holds(&self.test, &mut evidence);
        evidence.dedup();
        holds.then(|| Firing { condition: self.text.clone(), evidence })
    }
}

impl Firing {
    pub fn evidence(&self) -> String {
        self.evidence.join(", ")
    }
}

impl fmt::Display for Firing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}` fired: {}", self.condition, self.evidence())
    }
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
}

impl Variable {
    /// Of several values, the last that the run has computed.
    fn in_run<'a>(&self, run: &'a Run) -> Option<&'a Tensor> {
        self.ids.iter().rev().find_map(|&id| run.value(id))
    }

    /// Why it gives no number.
    fn fault(&self, run: &Run) -> Option<String> {
        let text = &self.text;
        let Some(tensor) = self.in_run(run) else {
            return Some(format!("the run never computed the value in `{text}`"));
        };
        let is_too_large = self.must_be_scalar && tensor.len() != 1;
        is_too_large.then(|| format!("`{text}` is {tensor}, not one number; try `absmax({text})`"))
    }
}
