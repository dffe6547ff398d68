//! The order of two models' outputs. Values are compared by name, but most programs read them by place.

use std::collections::HashSet;

use super::Difference;
use crate::{
    engine::diagnose::diff::rules::DIFF_ORDER,
    finding::{Finding, Verdict, listed},
    format::onnx::Model,
};

impl Difference {
    /// Only the outputs that both have count, so that one which was added or removed moves none.
    pub fn compare_order_of_outputs(&mut self, a: &Model, b: &Model) {
        let ours = shared_outputs(a, b);
        let theirs = shared_outputs(b, a);
        if ours == theirs {
            return;
        }
        let message = format!(
            "the outputs come in another order, so a program that reads them by place gets other values: {} against {}",
            listed(ours),
            listed(theirs)
        );
        self.findings.push(Finding::error(&DIFF_ORDER, message));
        self.checks.add("the order of the outputs", Verdict::Failed);
    }
}

fn shared_outputs<'a>(model: &'a Model, other: &Model) -> Vec<&'a str> {
    let mut unpaired: HashSet<_> = other.graph.output.iter().map(|output| output.name()).collect();
    let names = model.graph.output.iter().map(|output| output.name());
    names.filter(|name| unpaired.remove(name)).collect()
}
