//! How far rounding alone may move a graph's output. `bisect` and `diff` excuse a difference only by these measures.
//!
//! Each output is judged by what it is computed from, so a float16 or noisy branch excuses nothing in another.

use typed_index_collections::{TiVec, ti_vec};

use crate::{
    format::onnx::{Model, proto::TensorProto},
    graph::{
        edit::Draft,
        operators::{NodeId, Operators, ValueId},
    },
    tensor::{
        DType, NamedTensors, Scalar, Tensor,
        compare::{
            deviation, deviations, rms_deviation,
            tolerance::{Arithmetic, noise::WIDE_MARGIN},
        },
        random,
    },
};

/// The weights that are nudged too: biases and gains, but no matrices, and no scalars such as an exponent.
const NUDGED_WEIGHTS: std::ops::RangeInclusive<usize> = 16..=8192;

/// The coarsest arithmetic that each value has been through. A node with subgraphs counts as all the nodes inside it.
pub fn arithmetic_by_value(graph: &Operators) -> TiVec<ValueId, Arithmetic> {
    let of_type = |dtype: Option<DType>| dtype.map_or(Arithmetic::Exact, Arithmetic::of_type);
    let mut by_value: TiVec<ValueId, _> = graph.types().into_iter().map(of_type).collect();
    let mut by_node: TiVec<NodeId, _> = ti_vec![Arithmetic::Exact; graph.nodes.len()];
    let computes = |node: &NodeId| !graph.reads_only_shape(*node);
    for node in graph.order.iter().copied().filter(computes) {
        let operator = &graph.nodes[node];
        let mut own = operator.touches().map(|value| by_value[value]).max().unwrap_or_default();
        if graph.quantises(node) {
            own = own.max(Arithmetic::Quantised);
        }
        let outermost = graph.outermost(node);
        by_node[outermost] = by_node[outermost].max(own);
    }
    for node in graph.main().order.iter().copied().filter(computes) {
        let operator = &graph.nodes[node];
        let coarsest = operator
            .reads()
            .map(|value| by_value[value])
            .fold(by_node[node], Arithmetic::max);
        operator.makes().for_each(|value| by_value[value] = coarsest);
    }
    by_value
}

/// How far nudges have moved one tensor, which is the reference in each of its methods.
#[derive(Default)]
pub struct Noise {
    pub nudges: u64,
    /// The largest deviation of each element.
    by_element: Vec<f32>,
    /// The largest RMS deviation.
    rms: f64,
}

impl Noise {
    /// `None` stands for a nudge that broke the model, which says nothing about rounding.
    pub fn add(&mut self, reference: &Tensor, nudged: Option<&Tensor>) {
        self.nudges += 1;
        self.by_element.resize(reference.len(), 0.0);
        let Some(nudged) = nudged else { return };
        self.rms = self.rms.max(rms_deviation(reference, nudged));
        for (noise, deviation) in self.by_element.iter_mut().zip(deviations(reference, nudged)) {
            if deviation.is_finite() {
                *noise = noise.max(deviation as f32);
            }
        }
    }

    pub fn largest(&self) -> f64 {
        self.by_element.iter().copied().fold(0.0, f32::max).into()
    }

    /// Whether both the largest and the RMS deviation are within `margin` times the noise, or else within `floor`.
    pub fn covers(&self, reference: &Tensor, other: &Tensor, margin: f64, floor: f64) -> bool {
        self.nudges > 0
            && deviation(reference, other) <= floor.max(margin * self.largest())
            && rms_deviation(reference, other) <= floor.max(margin * self.rms)
    }

    /// Whether each element that is off is one that the nudges move too. So one noisy part does not excuse the rest.
    pub fn covers_each_element(&self, reference: &Tensor, other: &Tensor, floor: f64) -> bool {
        let mut elements = deviations(reference, other).zip(&self.by_element);
        elements.all(|(deviation, &noise)| deviation <= floor.max(WIDE_MARGIN * f64::from(noise)))
    }
}

/// A random change in the last digits. How far it moves an output is that output's noise.
#[derive(Clone, Copy)]
pub struct Nudge {
    pub size: f64,
    pub seed: u64,
}

impl Nudge {
    /// Gives `trial` the model and its inputs under this nudge, and then under one with each further seed.
    ///
    /// `trial` judges by its own rule, and answers with the size of the next nudge, or `None` once it has seen enough.
    pub fn repeat<E>(
        mut self,
        model: &Model,
        inputs: &[(String, Tensor)],
        mut trial: impl FnMut(Self, Model, NamedTensors) -> Result<Option<f64>, E>,
    ) -> Result<(), E> {
        while let Some(size) = trial(self, self.of_model(model), self.of_inputs(inputs))? {
            self = Self { size, seed: self.seed + 1 };
        }
        Ok(())
    }

    /// Whole numbers stay as they are, since they are often masks or positions.
    fn of_tensor(self, tensor: &Tensor) -> Tensor {
        if !tensor.dtype().is_float() || tensor.dtype().size() == 1 {
            return tensor.clone();
        }
        let nudged = |(x, index): (Scalar, u64)| match x.to_f64() {
            x if x.fract() == 0.0 => Scalar::Float(x),
            x => Scalar::Float(x * (1.0 + self.size * (2.0 * random::uniform(self.seed, index) - 1.0))),
        };
        Tensor::from_scalars(tensor.dtype(), tensor.shape().to_vec(), tensor.scalars().zip(0..).map(nudged))
    }

    pub fn of_inputs(self, inputs: &[(String, Tensor)]) -> NamedTensors {
        inputs
            .iter()
            .map(|(name, tensor)| (name.clone(), self.of_tensor(tensor)))
            .collect()
    }

    fn of_model(self, model: &Model) -> Model {
        let mut draft = Draft::of(model);
        draft.visit_tensors(|weight| {
            if let Ok(tensor) = model.values(weight)
                && NUDGED_WEIGHTS.contains(&tensor.len())
            {
                *weight = TensorProto::of(weight.name(), &self.of_tensor(&tensor));
            }
        });
        draft.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_noisy_element_excuses_no_other() {
        let floats = |values: [f32; 2]| Tensor::from_f32(vec![2], values);
        let reference = floats([1.0, 1.0]);
        let mut noise = Noise::default();
        assert!(!noise.covers(&reference, &reference, 4.0, 0.0));
        noise.add(&reference, Some(&floats([1.25, 1.0])));
        assert_eq!(noise.largest(), 0.125);
        assert!(noise.covers(&reference, &floats([1.0, 2.0]), 4.0, 0.0));
        assert!(!noise.covers(&reference, &floats([1.0, 2.5]), 4.0, 0.0));
        assert!(noise.covers_each_element(&reference, &floats([2.0, 1.0]), 0.0));
        assert!(!noise.covers_each_element(&reference, &floats([1.0, 2.0]), 0.0));
    }

    #[test]
    fn a_nudge_leaves_whole_numbers_alone() {
        let nudged = Nudge { size: 1e-3, seed: 0 }
            .of_tensor(&Tensor::from_f32(vec![2], [3.0, 0.5]))
            .to_f32();
        assert_eq!(nudged[0], 3.0);
        assert!(nudged[1] != 0.5 && (nudged[1] - 0.5).abs() <= 5e-4);
    }
}
