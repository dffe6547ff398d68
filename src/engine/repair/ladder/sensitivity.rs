//! What rounding one layer's weights does to the final outputs, by experiment.
//!
//! The float graph takes its weights as inputs here. So one session serves all the experiments, at any depth.

use std::collections::HashMap;

use crate::{
    engine::{
        probe::Call,
        repair::{
            RepairError,
            bench::{Bench, Trial},
            forms::{WeightId, Weights},
            score::Score,
        },
    },
    format::onnx::proto::TensorProto,
    graph::edit::{Draft, FreshNames},
    tensor::{NamedTensors, Tensor},
};

pub struct OpenWeights<'a> {
    weights: &'a Weights,
    trial: Trial,
    /// The weights' own values.
    inputs: NamedTensors,
    /// For each of those inputs: its weight, and a use that reads it so.
    origins: Vec<(WeightId, usize)>,
}

/// ONNX Runtime would get a copy of any other at each run.
fn aligned(tensor: Tensor) -> Tensor {
    if tensor.address().is_multiple_of(tensor.dtype().size()) {
        tensor
    } else {
        tensor.copied()
    }
}

impl<'a> OpenWeights<'a> {
    pub fn load(weights: &'a Weights, bench: &Bench) -> Result<Self, RepairError> {
        let graph = &weights.graph;
        let mut draft = Draft::of(&graph.model);
        let mut names = FreshNames::beside(&draft.graph);
        let (mut inputs, mut origins) = (NamedTensors::new(), Vec::new());
        for (id, weight) in weights.all.iter_enumerated() {
            let mut by_layout = HashMap::new();
            for (place, read) in weight.uses.iter().enumerate() {
                let name = by_layout.entry((read.is_transposed, &read.shape)).or_insert_with(|| {
                    let name = names.like(&weight.name);
                    let exact = aligned(weight.exact_operand(graph, read));
                    draft.graph.input.push(TensorProto::of(&name, &exact).as_input());
                    inputs.push((name.clone(), exact));
                    origins.push((id, place));
                    name
                });
                draft.node_mut(graph, read.node).input[read.position].clone_from(name);
            }
        }
        draft.prune()?;
        let trial = Trial::load(&graph.model, draft.into_proto(), &bench.exact)?;
        Ok(Self { weights, trial, inputs, origins })
    }

    /// The outputs with these weights in place of their own. Each is a matrix, row by row.
    pub fn score_with(&mut self, changed: Vec<(WeightId, Vec<f32>)>, calls: &[Call]) -> Result<Score, RepairError> {
        let mut inputs = self.inputs.clone();
        for (id, values) in changed {
            let weight = &self.weights.all[id];
            for ((_, tensor), &(own, place)) in inputs.iter_mut().zip(&self.origins) {
                if own == id {
                    *tensor = weight.as_operand(&values, &weight.uses[place]);
                }
            }
        }
        self.trial.score_with(calls, &inputs)
    }
}
