//! Holding every folded value and shape fact against a run of the original in ONNX Runtime.

use std::{collections::HashMap, ops::ControlFlow};

use super::{Census, Status};
use crate::{
    engine::{
        Progress,
        probe::Prober,
        random::sample,
        runtime::{Announce, Settings},
    },
    finding::Finding,
    graph::operators::{NodeId, ValueId},
    tensor::{DType, MAX_BUILT_BYTES, Scalar, Tensor, byte_count, coordinates, counted, dims},
};

#[derive(Default)]
pub struct Verification {
    pub values: usize,
    pub shapes: usize,
    /// Nodes that were not run, because they or nodes before them are refused or too large.
    pub unchecked: usize,
    pub findings: Vec<Finding>,
}

impl Verification {
    pub fn differences(&self) -> usize {
        self.findings.iter().filter(|finding| finding.rule == "census/differs").count()
    }

    pub fn summary(&self) -> String {
        format!(
            "held {} and {} against ONNX Runtime: {}, {} unchecked",
            counted(self.values, "folded value"),
            counted(self.shapes, "shape"),
            counted(self.differences(), "difference"),
            counted(self.unchecked, "node")
        )
    }
}

/// The inputs are seeded, and what the pins leave open gets a size that suits the model.
pub fn verify(
    census: &Census,
    settings: &Settings,
    progress: &Progress,
    announce: &Announce,
) -> Result<Verification, Finding> {
    let graph = &census.graph;
    let sized = Census::take(graph.clone(), census.pins_for_a_run(), census.budget)?;
    let mut inputs = HashMap::new();
    for (input, _) in graph.inputs().filter(|&(input, _)| {
        graph.initializer(input).is_none() || census.pins.shapes.contains_key(&*graph.values[input].name)
    }) {
        let (name, fact) = (&graph.values[input].name, &sized.facts[input]);
        let made = fact
            .dtype
            .zip(fact.complete_shape())
            .ok_or("its dtype or its rank is not known; --pin gives a shape".into());
        let unmade = |why| {
            Finding::error("census/unverified", format!("no value can be made for the input `{name}`: {why}"))
                .about(&**name)
        };
        inputs.insert(input, made.and_then(|(dtype, shape)| sample(dtype, shape, 0, name)).map_err(unmade)?);
    }
    let nodes = runnable(&sized);
    let mut result = Verification { unchecked: graph.nodes.len() - nodes.len(), ..Verification::default() };
    let ended = Prober::new(sized, settings, progress, announce)?.sweep(inputs, &nodes, |node, values| {
        for (value, real) in graph.nodes[node].makes().filter_map(|value| Some((value, values.get(&value)?))) {
            let difference = result.compare(census, node, value, real).map(|why| {
                let message = format!("{} gives `{}`, of which {why}", graph.title(node), graph.values[value].name);
                Finding::error("census/differs", message).about(graph.label(node))
            });
            result.findings.extend(difference);
        }
        ControlFlow::Continue(())
    });
    if let Err((node, failure)) = ended {
        result.unchecked += nodes.iter().skip_while(|&&other| other != node).count();
        let message = format!("the original does not run, so the rest is unchecked: {}", failure.message);
        result.findings.push(Finding::error("census/unverified", message).about(graph.label(node)));
    }
    Ok(result)
}

fn runnable(census: &Census) -> Vec<NodeId> {
    let (graph, mut is_lost) = (&census.graph, vec![false; census.facts.len()]);
    let is_too_large = |value: ValueId| {
        let fact = &census.facts[value];
        fact.dtype
            .zip(fact.complete_shape())
            .is_some_and(|(dtype, shape)| byte_count(dtype, &shape).is_none_or(|size| size > MAX_BUILT_BYTES))
    };
    let mut can_run = |&node: &NodeId| {
        let operator = &graph.nodes[node];
        let lost = census.verdicts[node].status == Status::Refused
            || operator.makes().any(is_too_large)
            || operator.reads().any(|value| is_lost[value]);
        operator.makes().for_each(|value| is_lost[value] = lost);
        !lost
    };
    graph.order.iter().copied().filter(|node| can_run(node)).collect()
}

impl Verification {
    fn compare(&mut self, census: &Census, node: NodeId, value: ValueId, real: &Tensor) -> Option<String> {
        let fact = &census.facts[value];
        let extents = fact.extents()?;
        self.shapes += 1;
        let fits = extents.len() == real.rank()
            && extents.iter().zip(real.shape()).all(|(ours, real)| ours.is_none_or(|ours| ours == *real));
        if !fits || fact.dtype.is_some_and(|dtype| dtype != real.dtype()) {
            return Some(format!("the census has {}, and ONNX Runtime {}", census.type_text(value), real.short_type()));
        }
        let folded = fact.value().filter(|_| census.verdicts[node].status == Status::Folded)?;
        self.values += 1;
        let tolerance = match (real.dtype(), fact.is_inexact) {
            (DType::F16 | DType::BF16, _) => 1e-2,
            (_, true) => 1e-4,
            (_, false) => 1e-6,
        };
        let agree = |pair| match pair {
            (Scalar::Float(a), Scalar::Float(b)) => {
                a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance * a.abs().min(b.abs()).max(1.0)
            }
            (a, b) => a == b,
        };
        let index = folded.scalars().zip(real.scalars()).position(|pair| !agree(pair))?;
        let at = dims(&coordinates(index, real.shape()));
        Some(format!("the census has {} at {at}, and ONNX Runtime {}", folded.scalar(index), real.scalar(index)))
    }
}
