//! The floats that an operator gets from a constant, laid out as its role has them.

use half::{bf16, f16};

use super::{
    roles::Role,
    uses::{Step, Use},
};
use crate::{
    graph::operators::{Codes, Decoded, NodeId, Operators, Saturation},
    tensor::{DType, strides},
};

/// ONNX Runtime's own convolutions, whose channels are padded and interleaved to suit the processor.
const BLOCKED_CHANNELS: &str = "com.microsoft.nchwc";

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

/// The values that each element of a quantised weight could have had.
pub struct Grid {
    pub steps: Vec<f32>,
    pub saturation: Vec<Saturation>,
    pub bits: usize,
    pub scale_type: DType,
}

enum Stage {
    Codes(Codes),
    Floats(Operand),
}

impl Operand {
    /// `None` if it cannot be decoded.
    pub fn of(graph: &Operators, applied: &Use) -> Option<Self> {
        if graph.proto(applied.node).domain() == BLOCKED_CHANNELS {
            return None;
        }
        let mut stage = Stage::stored(graph, applied)?;
        let mut earlier_steps = 0.0;
        for step in &applied.steps {
            if let Step::Quantise(_) = step {
                earlier_steps += stage.largest_step();
            }
            stage = stage.after(graph, step)?;
        }
        let mut operand = match stage {
            Stage::Floats(operand) => operand,
            Stage::Codes(codes) => graph.decoded_at(applied.node, applied.position, &codes)?.into(),
        };
        // A weight that is quantised once more keeps the errors of the first time.
        if let Precision::Quantised(grid) = &mut operand.precision {
            grid.steps.iter_mut().for_each(|step| *step += earlier_steps);
        }
        if applied.reading.is_turned {
            let rank = operand.shape.len();
            let mut order = Vec::from_iter(0..rank);
            order.swap(rank.checked_sub(2)?, rank - 1);
            operand.transpose(&order);
        }
        if let Some(factor) = gemm_factor(graph, applied.node, applied.role()) {
            operand.compute(factor, 0.0);
        }
        (!operand.values.is_empty()).then_some(operand)
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Without the axes of length 1.
    pub fn extents(&self) -> Vec<usize> {
        self.shape.iter().copied().filter(|&extent| extent != 1).collect()
    }

    pub fn is_all(&self, number: f32) -> bool {
        self.values.iter().all(|&value| value == number)
    }

    fn compute(&mut self, factor: f32, term: f32) {
        self.values.iter_mut().for_each(|value| *value = *value * factor + term);
        self.added = self.added * factor.abs() + term.abs();
        if let Precision::Quantised(grid) = &mut self.precision {
            grid.steps.iter_mut().for_each(|step| *step *= factor.abs());
        }
    }

    fn transpose(&mut self, order: &[usize]) {
        self.values = transposed(&self.values, &self.shape, order);
        if let Precision::Quantised(grid) = &mut self.precision {
            grid.steps = transposed(&grid.steps, &self.shape, order);
            grid.saturation = transposed(&grid.saturation, &self.shape, order);
        }
        self.shape = order.iter().map(|&axis| self.shape[axis]).collect();
    }
}

impl From<Decoded> for Operand {
    fn from(Decoded { shape, values, steps, saturation, bits, scale_type }: Decoded) -> Self {
        Self {
            shape,
            values,
            precision: Precision::Quantised(Grid { steps, saturation, bits, scale_type }),
            added: 0.0,
        }
    }
}

impl Stage {
    fn stored(graph: &Operators, applied: &Use) -> Option<Self> {
        if let Some(codes) = graph.codes_of(applied.stored) {
            return Some(Self::Codes(codes));
        }
        let tensor = graph
            .constant(applied.stored)
            .filter(|tensor| tensor.dtype().is_float() && tensor.dtype().size() > 1)?;
        let values = tensor.to_f32();
        let precision = Precision::Float {
            stored: tensor.dtype(),
            narrowest: narrowest_type(&values, tensor.dtype()),
        };
        Some(Self::Floats(Operand {
            shape: tensor.shape().to_vec(),
            values,
            precision,
            added: 0.0,
        }))
    }

    /// 0 unless it has been decoded.
    fn largest_step(&self) -> f32 {
        match self {
            Self::Floats(Operand { precision: Precision::Quantised(grid), .. }) => {
                grid.steps.iter().copied().fold(0.0, f32::max)
            }
            _ => 0.0,
        }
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
            (&Step::Arithmetic { factor, term }, Self::Floats(operand)) => operand.compute(factor, term),
            (&Step::Quantise(node), Self::Floats(operand)) => {
                return graph
                    .quantised_by(node, operand.shape.clone(), &operand.values)
                    .map(Self::Codes);
            }
            (&Step::Dequantise(node), Self::Codes(codes)) => {
                return Some(Self::Floats(graph.decoded_at(node, 0, codes)?.into()));
            }
            (Step::Quantise(_) | Step::Arithmetic { .. }, Self::Codes(_)) | (Step::Dequantise(_), Self::Floats(_)) => {
                return None;
            }
        }
        Some(self)
    }
}

fn gemm_factor(graph: &Operators, node: NodeId, role: Role) -> Option<f32> {
    let proto = graph.proto(node);
    let attribute = match (proto.op_type(), role) {
        ("Gemm" | "FusedGemm" | "QGemm", Role::Linear) | ("QGemm", Role::Bias) => "alpha",
        ("Gemm" | "FusedGemm", Role::Bias) => "beta",
        _ => return None,
    };
    Some(proto.find(attribute)?.f())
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

pub fn dot(first: &[f32], second: &[f32]) -> f64 {
    first.iter().zip(second).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// Axis `i` of the result is axis `order[i]` of the elements.
pub fn transposed<T: Copy>(elements: &[T], shape: &[usize], order: &[usize]) -> Vec<T> {
    let Some((&last, outer)) = order.split_last() else {
        return elements.to_vec();
    };
    let strides = strides(shape);
    let mut starts = vec![0];
    for &axis in outer {
        let stride = strides[axis];
        starts = starts
            .iter()
            .flat_map(|start| (0..shape[axis]).map(move |index| start + index * stride))
            .collect();
    }
    let mut result = Vec::with_capacity(elements.len());
    for start in starts {
        result.extend(elements[start..].iter().step_by(strides[last]).take(shape[last]));
    }
    result
}
