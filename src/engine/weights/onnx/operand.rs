//! The floats that an ONNX operator gets from a constant, after the nodes that turn, scale or decode it on the way.

use half::{bf16, f16};

use super::quantised::{Dequantised, Grid, Reader};
use crate::{
    engine::weights::{is_unscaled_float, transposed},
    graph::operators::{Codes, NodeId, Operators, ValueId},
    tensor::DType,
};

/// The way from a constant to one operator that reads it.
#[derive(Clone)]
pub struct Route {
    /// The initializer, or the output of a `Constant`.
    pub stored: ValueId,
    pub steps: Vec<Step>,
    pub node: NodeId,
    /// Among the node's inputs.
    pub position: usize,
}

#[derive(Clone)]
pub enum Step {
    Transpose(Vec<usize>),
    Reshape(Vec<usize>),
    /// Each value becomes `value * factor + term`.
    Arithmetic {
        factor: f32,
        term: f32,
    },
    Quantise(NodeId),
    Dequantise(NodeId),
}

pub struct Operand {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
    pub precision: Precision,
    /// The size of what the graph has added to each value. Rounding errors go by the terms, not by their sum.
    pub added: f32,
}

pub enum Precision {
    Float {
        stored: DType,
        /// The narrowest type that holds every value, and that they may therefore have been through.
        narrowest: DType,
    },
    Quantised(Grid),
}

/// A constant between two steps.
enum Stage {
    Codes(Codes),
    Floats(Operand),
}

impl Operand {
    /// `None` if it cannot be decoded.
    pub fn decode(graph: &Operators, route: &Route) -> Option<Self> {
        let mut stage = Stage::stored(graph, route.stored)?;
        let mut earlier_steps = 0.0;
        for step in &route.steps {
            if let (Step::Quantise(_), Stage::Floats(operand)) = (step, &stage) {
                earlier_steps += operand.grid().map_or(0.0, Grid::largest_step);
            }
            stage = stage.after(graph, step)?;
        }
        let mut operand = match stage {
            Stage::Floats(operand) => operand,
            Stage::Codes(codes) => Reader { graph, node: route.node }.dequantise(route.position, &codes)?.into(),
        };
        // A weight that is quantised once more keeps the errors of the first time.
        if let Precision::Quantised(grid) = &mut operand.precision {
            grid.steps.iter_mut().for_each(|step| *step += earlier_steps);
        }
        Some(operand)
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// The shape without the axes of length 1.
    pub fn extents(&self) -> Vec<usize> {
        self.shape.iter().copied().filter(|&extent| extent != 1).collect()
    }

    pub fn is_all(&self, number: f32) -> bool {
        self.values.iter().all(|&value| value == number)
    }

    /// `None` unless it is quantised.
    #[inline]
    pub fn grid(&self) -> Option<&Grid> {
        match &self.precision {
            Precision::Quantised(grid) => Some(grid),
            Precision::Float { .. } => None,
        }
    }

    pub fn multiply_add(&mut self, factor: f32, term: f32) {
        self.values.iter_mut().for_each(|value| *value = *value * factor + term);
        self.added = self.added * factor.abs() + term.abs();
        if let Precision::Quantised(grid) = &mut self.precision {
            grid.steps.iter_mut().for_each(|step| *step *= factor.abs());
        }
    }

    pub fn transpose(&mut self, order: &[usize]) {
        self.values = transposed(&self.values, &self.shape, order);
        if let Precision::Quantised(grid) = &mut self.precision {
            grid.steps = transposed(&grid.steps, &self.shape, order);
            grid.saturation = transposed(&grid.saturation, &self.shape, order);
        }
        self.shape = order.iter().map(|&axis| self.shape[axis]).collect();
    }
}

impl From<Dequantised> for Operand {
    fn from(Dequantised { shape, values, grid }: Dequantised) -> Self {
        let precision = Precision::Quantised(grid);
        Self { shape, values, precision, added: 0.0 }
    }
}

impl Stage {
    fn stored(graph: &Operators, value: ValueId) -> Option<Self> {
        if let Some(codes) = graph.codes_of(value) {
            return Some(Self::Codes(codes));
        }
        let tensor = graph.constant(value)?;
        let stored = tensor.dtype();
        if !is_unscaled_float(stored) {
            return None;
        }
        let values = tensor.to_f32();
        let precision = Precision::Float { stored, narrowest: narrowest_type(&values, stored) };
        let shape = tensor.shape().to_vec();
        Some(Self::Floats(Operand { shape, values, precision, added: 0.0 }))
    }

    fn after(mut self, graph: &Operators, step: &Step) -> Option<Self> {
        match (step, &mut self) {
            (Step::Transpose(order), Self::Floats(operand)) => operand.transpose(order),
            (Step::Transpose(order), Self::Codes(codes)) => {
                codes.values = transposed(&codes.values, &codes.shape, order);
                codes.shape = order.iter().map(|&axis| codes.shape[axis]).collect();
            }
            (Step::Reshape(new), Self::Floats(Operand { shape, .. }) | Self::Codes(Codes { shape, .. })) => {
                shape.clone_from(new)
            }
            (&Step::Arithmetic { factor, term }, Self::Floats(operand)) => operand.multiply_add(factor, term),
            (&Step::Quantise(node), Self::Floats(operand)) => {
                return Reader { graph, node }
                    .quantise(&operand.shape, &operand.values)
                    .map(Self::Codes);
            }
            (&Step::Dequantise(node), Self::Codes(codes)) => {
                return Some(Self::Floats(Reader { graph, node }.dequantise(0, codes)?.into()));
            }
            (Step::Quantise(_) | Step::Arithmetic { .. }, Self::Codes(_)) | (Step::Dequantise(_), Self::Floats(_)) => {
                return None;
            }
        }
        Some(self)
    }
}

fn narrowest_type(values: &[f32], stored: DType) -> DType {
    if values.iter().all(|&value| bf16::from_f32(value).to_f32() == value) {
        DType::BF16
    } else if values.iter().all(|&value| f16::from_f32(value).to_f32() == value) {
        DType::F16
    } else {
        stored
    }
}
