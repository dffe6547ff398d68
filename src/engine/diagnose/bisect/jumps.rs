//! Cutting a model where a change in the last digit makes a jump, as at an `ArgMax` or a quantiser.
//!
//! Past such a node the two sides of a sound model may be far apart, and a fault can hide in that noise. In the pinned
//! case both sides get the same values there. So its integers must agree exactly, and its floats to within rounding.

use std::collections::BTreeMap;

use super::{
    baseline::by_name,
    case::{Case, open_signature},
};
use crate::{
    format::onnx::proto::{TensorProto, ValueInfoProto},
    graph::{
        edit::{Draft, FreshNames},
        operators::{MAIN, NodeId, Operators, ValueId},
    },
    tensor::{DType, NamedTensors},
};

/// These jump although they make floats, or make a type that is not always declared.
const DECIDING_OPS: [&str; 14] = [
    "Ceil",
    "Floor",
    "Hardmax",
    "Mod",
    "NonMaxSuppression",
    "NonZero",
    "Round",
    "Shrink",
    "Sign",
    "ThresholdedRelu",
    "TopK",
    "TreeEnsemble",
    "TreeEnsembleClassifier",
    "TreeEnsembleRegressor",
];
/// These make integers from floats, and not by their values.
const BLIND_OPS: [&str; 3] = ["Dropout", "Shape", "Size"];
/// These round their first operand to integers, by a scale that they find in it.
const DYNAMIC_QUANTISERS: [&str; 4] = [
    "DynamicQuantizeLSTM",
    "DynamicQuantizeLinear",
    "DynamicQuantizeMatMul",
    "MatMulNBits",
];

#[derive(Clone, Copy)]
pub enum Jump {
    /// From floats to an index, a sign, a truth value or a whole number.
    Decision,
    Quantiser,
    /// From floats to integers and back. What lies between two of these is exact.
    Conversion,
}

/// The values at which a model is cut, each with the nodes that are to read a given value in its place.
pub struct Cuts<'a> {
    graph: &'a Operators,
    readers: BTreeMap<ValueId, Vec<NodeId>>,
    /// The nodes that jump.
    pub nodes: Vec<NodeId>,
}

impl<'a> Cuts<'a> {
    /// At the jumps of this kind, in the main graph, on the way to the outputs.
    pub fn before(graph: &'a Operators, outputs: &[ValueId], kind: Jump) -> Self {
        let types = graph.types();
        let varies = graph.varying();
        let is_needed = graph.needed_for(outputs, |_| false);
        let is_whole = |value: ValueId| types[value].is_some_and(|dtype| dtype.is_dense() && !dtype.is_float());
        let is_computed = |value: ValueId| varies[value] && graph.producer(value).is_some();
        let is_computed_whole = |&value: &ValueId| is_computed(value) && is_whole(value);
        let is_computed_float = |&value: &ValueId| is_computed(value) && types[value].is_none_or(DType::is_float);
        let mut cuts = Self { graph, readers: BTreeMap::new(), nodes: Vec::new() };
        for &node in graph.main().order.iter().filter(|&&node| is_needed[node]) {
            let operator = &graph.nodes[node];
            let op = graph.proto(node).op_type();
            let makes_whole_numbers = operator.makes().any(is_whole) && !BLIND_OPS.contains(&op);
            let decides = DECIDING_OPS.contains(&op) || makes_whole_numbers;
            match kind {
                Jump::Decision if decides && !graph.quantises(node) && !operator.is_holder() => {
                    for operand in operator.reads().filter(is_computed_float) {
                        cuts.add(node, operand, &[node]);
                    }
                }
                Jump::Quantiser if DYNAMIC_QUANTISERS.contains(&op) => {
                    if let Some(operand) = operator.input(0).filter(is_computed_float) {
                        cuts.add(node, operand, &[node]);
                    }
                }
                // A cut before it would keep it from being fused with the operator that it follows.
                Jump::Quantiser if op == "QuantizeLinear" => {
                    for result in operator.makes().filter(is_computed_whole) {
                        cuts.add(node, result, &graph.values[result].readers);
                    }
                }
                Jump::Conversion if !operator.makes().all(is_whole) && !operator.is_holder() => {
                    for operand in operator.reads().filter(is_computed_whole) {
                        cuts.add(node, operand, &[node]);
                    }
                }
                Jump::Conversion if !operator.reads().all(is_whole) && !BLIND_OPS.contains(&op) => {
                    for result in operator.makes().filter(is_computed_whole) {
                        cuts.add(node, result, &graph.values[result].readers);
                    }
                }
                _ => {}
            }
        }
        cuts.nodes.dedup();
        cuts
    }

    fn add(&mut self, jump: NodeId, value: ValueId, readers: &[NodeId]) {
        let in_main = readers.iter().filter(|&&reader| self.graph.nodes[reader].body == MAIN);
        self.readers.entry(value).or_default().extend(in_main);
        self.nodes.push(jump);
    }

    fn name(&self, value: ValueId) -> &str {
        &self.graph.values[value].name
    }

    /// The same model, with the values at the cuts as further outputs.
    pub fn exposed(&self, case: &Case) -> Case {
        case.exposing(self.readers.keys().map(|&value| self.name(value)))
    }

    /// The model cut apart, given the outputs of the [exposed](Self::exposed) one. `None` if they lack a value.
    pub fn pinned(&self, case: &Case, exposed: &NamedTensors) -> Option<Case> {
        let tensors = by_name(exposed);
        let mut draft = Draft::of(&case.model);
        let mut names = FreshNames::beside(&draft.graph);
        let mut inputs = case.inputs.clone();
        let mut ports = Vec::new();
        for (&value, readers) in &self.readers {
            let name = self.name(value);
            let tensor = *tensors.get(name)?;
            let given = names.like(&format!("{name}_given"));
            for &reader in readers {
                draft.node_mut(reader).redirect(name, &given);
            }
            draft.graph.input.push(TensorProto::of(&given, tensor).as_input());
            inputs.push((given, tensor.clone()));
            ports.push(ValueInfoProto::typed(name, open_signature(tensor).to_proto()));
        }
        draft.expose(ports);
        Some(Case {
            model: draft.finish().into(),
            inputs,
            pinned: case.pinned + self.readers.len(),
        })
    }
}
