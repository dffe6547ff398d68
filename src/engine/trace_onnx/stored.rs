//! A graph's weights as matrices of floats.

use std::collections::HashSet;

use ndarray::Array2;

use crate::{
    graph::operators::{NodeId, Operators, ValueId},
    tensor::DType,
};

/// Operators whose constant operand, if it is a matrix, must have been learnt.
const LEARNT: [&str; 8] = [
    "MatMul",
    "Gemm",
    "Conv",
    "ConvTranspose",
    "MatMulNBits",
    "MatMulInteger",
    "QLinearMatMul",
    "Attention",
];
/// Operators that lie between a weight and the layer that it belongs to.
const PASSING: [&str; 4] = ["DequantizeLinear", "Cast", "Transpose", "Identity"];

pub struct Stored {
    /// The first axis by all the others.
    pub values: Array2<f32>,
    pub precision: Precision,
}

pub enum Precision {
    Float(DType),
    /// By element: the step between the values that it could have had.
    Quantised {
        steps: Array2<f32>,
        bits: usize,
    },
}

/// Every initializer that is a weight: not a scale, a zero point, a shape or a lone number.
pub fn weights(graph: &Operators) -> Vec<ValueId> {
    let stored = || (0..graph.values.len()).filter_map(|value| Some((value, graph.initializer(value)?)));
    let mut parameters = HashSet::new();
    for (value, _) in stored() {
        parameters.extend(
            graph
                .encoding_of(value)
                .iter()
                .flat_map(|encoding| [Some(encoding.scale_value), encoding.zero_point_value])
                .flatten(),
        );
    }
    for node in (0..graph.nodes.len()).filter(|&node| graph.proto(node).op_type() == "MatMulNBits") {
        parameters.extend((2..5).filter_map(|position| graph.nodes[node].input(position)));
    }
    let is_weight = |value: ValueId, dtype: Option<DType>| match dtype {
        Some(DType::I64 | DType::Bool | DType::String) => false,
        Some(DType::I32) => graph.encoding_of(value).is_some(),
        _ => true,
    };
    let weights = stored()
        .filter(|(value, proto)| proto.dims.iter().any(|&extent| extent > 1) && is_weight(*value, proto.dtype()));
    weights
        .map(|(value, _)| value)
        .filter(|value| !parameters.contains(value))
        .collect()
}

fn matrix(shape: &[usize], values: Vec<f32>) -> Option<Array2<f32>> {
    let rows = shape.iter().copied().find(|&extent| extent != 1).filter(|&rows| rows > 0)?;
    Array2::from_shape_vec((rows, values.len() / rows), values).ok()
}

impl Stored {
    /// `None` if it cannot be decoded.
    pub fn of(graph: &Operators, value: ValueId) -> Option<Self> {
        if let Some(decoded) = graph.decoded_weight(value) {
            let precision = Precision::Quantised {
                steps: matrix(&decoded.shape, decoded.steps)?,
                bits: decoded.bits,
            };
            return Some(Self {
                values: matrix(&decoded.shape, decoded.values)?,
                precision,
            });
        }
        let tensor = graph.stored(value).ok().filter(|tensor| tensor.dtype().is_float())?;
        Some(Self {
            values: matrix(tensor.shape(), tensor.to_f32())?,
            precision: Precision::Float(tensor.dtype()),
        })
    }
}

/// The nodes that apply the weight.
pub fn layers_of(graph: &Operators, value: ValueId) -> Vec<NodeId> {
    let mut layers = Vec::new();
    let mut open = vec![value];
    while let Some(value) = open.pop() {
        for &reader in graph.values[value]
            .readers
            .iter()
            .filter(|&&reader| !graph.nodes[reader].is_holder())
        {
            if PASSING.contains(&graph.proto(reader).op_type()) {
                open.extend(graph.nodes[reader].makes());
            } else {
                layers.push(reader);
            }
        }
    }
    layers
}

/// Whether it must come from the checkpoint, as against a table that the exporter computes.
pub fn is_learnt(graph: &Operators, value: ValueId, stored: &Stored) -> bool {
    stored.values.ncols() > 1
        && layers_of(graph, value)
            .iter()
            .any(|&node| LEARNT.contains(&graph.proto(node).op_type()))
}
