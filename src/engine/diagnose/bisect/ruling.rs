//! What is said of each output of a case, starting from what can be said with no further trial.

use super::{
    baseline::{Baseline, Output, by_name},
    case::Case,
};
use crate::tensor::{
    NamedTensors, Tensor, brief,
    compare::{Mismatch, tolerance::Arithmetic},
};

#[derive(Clone)]
pub enum Ruling {
    /// With the deviation.
    Agrees(f64),
    /// With the evidence.
    Rounding(String),
    /// The model's parts are sound, but their rounding leaves little of this output. With the evidence.
    Swamped(String),
    Unchecked(String),
    /// With the deviation up to which it would be none.
    Fault(f64),
}

pub struct Ruled {
    pub name: String,
    /// Its place among the graph's outputs.
    pub port: usize,
    pub ruling: Ruling,
    /// How the sides differ, if by more than the floor.
    pub difference: String,
}

pub struct Weighing {
    pub outputs: Vec<Ruled>,
    /// Set if the fault showed with the model cut at its jumps. The outputs are then those of this case.
    pub pinned: Option<Case>,
}

fn difference(name: &str, reference: &Tensor, other: Option<&Tensor>) -> String {
    let Some(other) = other else {
        return format!("`{name}` is missing");
    };
    let mismatch = if reference.dtype() == other.dtype() {
        Mismatch::between(reference, other)
    } else {
        Mismatch::Types { reference, other }
    };
    match mismatch {
        Mismatch::Integers { largest, .. } => format!("`{name}` {mismatch}, by up to {}", brief(largest)),
        _ => format!("`{name}` {mismatch}"),
    }
}

/// What can be said with no further trial. Whatever is beyond its floor is a fault until it is excused.
fn first_ruling(output: &Output, suspect: Option<&Tensor>) -> Ruled {
    let deviation = output.deviation(suspect);
    let tensor = &output.tensor;
    let has_number = || tensor.scalars().any(|x| x.to_f64().is_finite());
    let is_lost = tensor.dtype().is_float() && !tensor.is_empty() && !has_number();
    let is_off = deviation > output.floor;
    let ruling = if output.is_unsteady {
        Ruling::Unchecked("it comes out otherwise each time, with nothing changed".into())
    } else if is_off {
        Ruling::Fault(output.floor)
    } else if is_lost {
        Ruling::Unchecked("it is all NaN or infinite on both sides".into())
    } else {
        Ruling::Agrees(deviation)
    };
    let difference = if is_off {
        difference(&output.name, tensor, suspect)
    } else {
        String::new()
    };
    Ruled {
        name: output.name.clone(),
        port: output.port,
        ruling,
        difference,
    }
}

impl Ruled {
    pub fn is_fault(&self) -> bool {
        matches!(self.ruling, Ruling::Fault(_))
    }
}

impl Weighing {
    /// With no excuse looked for.
    pub fn at_a_glance(baseline: &Baseline, suspect: &NamedTensors) -> Self {
        let tensors = by_name(suspect);
        let rule = |output: &Output| first_ruling(output, tensors.get(&*output.name).copied());
        let mut outputs: Vec<_> = baseline.outputs.iter().map(rule).collect();
        if suspect.len() > outputs.len() && outputs.iter().all(|output| !output.is_fault()) {
            outputs.push(Ruled {
                name: String::new(),
                port: 0,
                ruling: Ruling::Fault(0.0),
                difference: "a sequence has more items".into(),
            });
        }
        Self { outputs, pinned: None }
    }

    /// `None` unless an output that no float went into is off. Nothing excuses that, so the others need no trials.
    pub fn of_exact_fault(baseline: &Baseline, suspect: &NamedTensors) -> Option<Self> {
        let mut weighing = Self::at_a_glance(baseline, suspect);
        let is_exact = |&index: &usize| baseline.outputs[index].arithmetic == Arithmetic::Exact;
        let (exact, inexact): (Vec<_>, Vec<_>) = weighing.open(baseline).into_iter().partition(is_exact);
        for index in inexact {
            weighing.outputs[index].ruling = Ruling::Unchecked("another output shows a fault".into());
        }
        (!exact.is_empty()).then_some(weighing)
    }

    pub fn has_fault(&self) -> bool {
        self.outputs.iter().any(Ruled::is_fault)
    }

    /// In place of the trials that might excuse them, calls unchecked the outputs that rounding can reach.
    pub fn leave_open(&mut self, baseline: &Baseline) {
        for index in self.open(baseline) {
            if baseline.outputs[index].arithmetic != Arithmetic::Exact {
                let why = "it differs, and telling that from rounding takes too long for every call; try --invocation";
                self.outputs[index].ruling = Ruling::Unchecked(why.into());
            }
        }
    }

    /// The baseline's outputs that are not excused so far.
    pub fn open(&self, baseline: &Baseline) -> Vec<usize> {
        (0..baseline.outputs.len())
            .filter(|&index| self.outputs[index].is_fault())
            .collect()
    }
}
