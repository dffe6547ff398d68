//! Whether the integers of a `QuantizeLinear` differ only where its operand lies half-way between two steps.
//!
//! A fused kernel may round such a tie the other way. Any other integer that is off is a fault, even by one step.

use super::{
    BisectError,
    baseline::{Baseline, ByName, Output, by_name},
    weigh::Weigher,
};
use crate::{
    format::onnx::proto::AttributeProto,
    graph::operators::{Operators, ValueId},
    tensor::{
        Tensor,
        compare::tolerance::{Arithmetic, providers},
    },
};

/// A `QuantizeLinear` whose result is an output, and is nowhere off by more than one.
struct Quantiser<'a> {
    /// The output's place in the baseline.
    index: usize,
    trusted: &'a Tensor,
    suspect: &'a Tensor,
    operand: &'a str,
    scale: &'a str,
    axis: i64,
    /// The relative error of the operand that counts as rounding.
    error: f64,
}

impl Weigher<'_> {
    /// Those of the `open` outputs that differ only at ties.
    pub fn tied(&mut self, baseline: &Baseline, open: &[usize], suspect: &ByName) -> Result<Vec<usize>, BisectError> {
        let quantiser_of = |&index: &usize| {
            let output = &baseline.outputs[index];
            Quantiser::of(&baseline.graph, index, output, suspect.get(&*output.name)?)
        };
        let quantisers: Vec<_> = open.iter().filter_map(quantiser_of).collect();
        if quantisers.is_empty() {
            return Ok(Vec::new());
        }
        let names = quantisers.iter().flat_map(|quantiser| [quantiser.operand, quantiser.scale]);
        let exposed = baseline.case.exposing(names);
        let values = exposed.run(self.isolated, self.trusted)?.unwrap_or_default();
        let values = by_name(&values);
        let tied = quantisers.iter().filter(|quantiser| quantiser.differs_only_at_ties(&values));
        Ok(tied.map(|quantiser| quantiser.index).collect())
    }
}

impl<'a> Quantiser<'a> {
    fn of(graph: &'a Operators, index: usize, output: &'a Output, suspect: &'a Tensor) -> Option<Self> {
        let node = graph.producer(output.value?)?;
        let proto = graph.proto(node);
        let is_one_step_off = suspect.dtype().is_integer() && output.deviation(Some(suspect)) <= 1.0;
        if proto.op_type() != "QuantizeLinear" || !is_one_step_off {
            return None;
        }
        let name = |value: ValueId| &*graph.values[value].name;
        let operand = graph.nodes[node].input(0)?;
        let follows_softmax = graph.producer(operand).is_some_and(|maker| graph.proto(maker).is("Softmax"));
        Some(Self {
            index,
            trusted: &output.tensor,
            suspect,
            operand: name(operand),
            scale: name(graph.nodes[node].input(1)?),
            axis: proto.find("axis").map_or(1, AttributeProto::i),
            error: if follows_softmax {
                providers::QUANTISED_SOFTMAX
            } else {
                providers::floor(Arithmetic::Single)
            },
        })
    }

    /// How many elements in a row share a scale. `None` for scales by block.
    fn run_length(&self, scale: &Tensor) -> Option<usize> {
        let shape = self.trusted.shape();
        match scale.shape() {
            [] | [1] => Some(self.trusted.len()),
            [_] => {
                let axis = self.axis.checked_rem_euclid(shape.len() as i64)? as usize;
                Some(shape[axis + 1..].iter().product())
            }
            _ => None,
        }
    }

    fn differs_only_at_ties(&self, values: &ByName) -> bool {
        let (Some(operand), Some(scale)) = (values.get(self.operand), values.get(self.scale)) else {
            return false;
        };
        let Some(run_length) = self.run_length(scale) else {
            return false;
        };
        let pairs = self.trusted.scalars().zip(self.suspect.scalars());
        let mut elements = pairs.zip(operand.scalars()).enumerate();
        elements.all(|(place, ((trusted, suspect), operand))| {
            let step = || scale.scalar(place / run_length % scale.len()).to_f64();
            trusted == suspect || self.is_tie(operand.to_f64() / step())
        })
    }

    fn is_tie(&self, steps: f64) -> bool {
        let half_way = steps.floor() + 0.5;
        (steps - half_way).abs() <= providers::TIE + self.error * steps.abs()
    }
}
