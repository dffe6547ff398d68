//! B as A before or after what a program usually does last: a softmax, a sigmoid, or scaling to length 1.

use super::{Relation, Step};
use crate::tensor::{
    Tensor,
    compare::tolerance::relation,
    rows::{log_softmax, sigmoid, softmax, unit},
};

struct Activation {
    step: Step,
    /// Completes "before" and "after".
    name: &'static str,
    of_row: fn(&[f32]) -> Vec<f32>,
}

const ACTIVATIONS: [Activation; 4] = [
    Activation {
        step: Step::Softmax,
        name: "softmax",
        of_row: softmax,
    },
    Activation {
        step: Step::Softmax,
        name: "log-softmax",
        of_row: log_softmax,
    },
    Activation {
        step: Step::Sigmoid,
        name: "a sigmoid",
        of_row: sigmoid,
    },
    Activation {
        step: Step::Scale,
        name: "scaling each row to length 1",
        of_row: unit,
    },
];

impl Activation {
    fn gives(&self, input: &Tensor, output: &Tensor, axis: usize) -> bool {
        let length = input.shape()[axis];
        let stride: usize = input.shape()[axis + 1..].iter().product();
        let starts = (0..input.len())
            .step_by(length * stride)
            .flat_map(|outer| outer..outer + stride);
        starts.into_iter().all(|start| {
            let row = |tensor: &Tensor| {
                Vec::from_iter((0..length).map(|at| tensor.scalar(start + at * stride).to_f64() as f32))
            };
            let found = row(output);
            let allowed = relation::ACTIVATED * found.iter().fold(0.0, |largest, value| value.abs().max(largest));
            (self.of_row)(&row(input))
                .iter()
                .zip(found)
                .all(|(expected, found)| (expected - found).abs() <= allowed)
        })
    }
}

pub fn find(a: &Tensor, b: &Tensor) -> Option<Relation> {
    if a.len() != b.len() || !a.dtype().is_float() || !b.dtype().is_float() {
        return None;
    }
    let b = &b.reshaped(a.shape().to_vec());
    let axes = || (0..a.rank()).rev().filter(|&axis| a.shape()[axis] > 1 || a.len() == 1);
    ACTIVATIONS.iter().find_map(|activation| {
        let gives = |input, output| axes().any(|axis| activation.gives(input, output, axis));
        // One that changes nothing, as on rows of length 1 already, holds both ways.
        let side = match (gives(a, b), gives(b, a)) {
            (true, false) if a.len() > 1 || activation.step == Step::Sigmoid => "after",
            (false, true) if a.len() > 1 || activation.step == Step::Sigmoid => "before",
            _ => return None,
        };
        Some(Relation::of(activation.step, format!("{side} {}", activation.name)))
    })
}
