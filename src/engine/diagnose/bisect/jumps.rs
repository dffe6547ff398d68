//! Cutting a model where a change in the last digit makes a jump, as at an `ArgMax` or a quantiser.
//!
//! Past such a node the two sides of a sound model may be far apart, and a fault can hide in that noise. In the pinned
//! case both sides get the same values there. So its integers must agree exactly, and its floats to within rounding.

use std::collections::BTreeMap;

use typed_index_collections::TiVec;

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
    types: TiVec<ValueId, Option<DType>>,
    varies: TiVec<ValueId, bool>,
    readers: BTreeMap<ValueId, Vec<NodeId>>,
    /// The nodes that jump.
    pub nodes: Vec<NodeId>,
}

impl<'a> Cuts<'a> {
    /// At the jumps of this kind, in the main graph, on the way to the outputs.
    pub fn before(graph: &'a Operators, outputs: &[ValueId], kind: Jump) -> Self {
        let mut cuts = Self {
            graph,
            types: graph.types(),
            varies: graph.varying(),
            readers: BTreeMap::new(),
            nodes: Vec::new(),
        };
        let is_needed = graph.needed_for(outputs, |_| false);
        for &node in graph.main().order.iter().filter(|&&node| is_needed[node]) {
            for value in cuts.values_to_cut(node, kind) {
                // A result is given to all its readers, and an operand only to the node that jumps.
                let is_result = graph.producer(value) == Some(node);
                let readers = if is_result {
                    &graph.values[value].readers[..]
                } else {
                    &[node]
                };
                let in_main = readers.iter().filter(|&&reader| graph.nodes[reader].body == MAIN);
                cuts.readers.entry(value).or_default().extend(in_main);
                cuts.nodes.push(node);
            }
        }
        cuts.nodes.dedup();
        cuts
    }

    fn is_whole(&self, value: ValueId) -> bool {
        self.types[value].is_some_and(|dtype| dtype.is_dense() && !dtype.is_float())
    }

    fn is_computed(&self, value: ValueId) -> bool {
        self.varies[value] && self.graph.producer(value).is_some()
    }

    fn computed_wholes(&self, values: impl Iterator<Item = ValueId>) -> Vec<ValueId> {
        let is_wanted = |&value: &ValueId| self.is_computed(value) && self.is_whole(value);
        values.filter(is_wanted).collect()
    }

    /// A value whose type is not known may be a float.
    fn computed_floats(&self, values: impl IntoIterator<Item = ValueId>) -> Vec<ValueId> {
        let is_wanted = |&value: &ValueId| self.is_computed(value) && self.types[value].is_none_or(DType::is_float);
        values.into_iter().filter(is_wanted).collect()
    }

    /// Some of the node's operands or of its results. There are none unless it makes a jump of this kind.
    fn values_to_cut(&self, node: NodeId, kind: Jump) -> Vec<ValueId> {
        let operator = &self.graph.nodes[node];
        let op = self.graph.proto(node).op_type();
        let is_whole = |value| self.is_whole(value);
        let reads_values = !BLIND_OPS.contains(&op);
        let decides = DECIDING_OPS.contains(&op) || (reads_values && operator.makes().any(is_whole));
        match kind {
            Jump::Decision if decides && !self.graph.quantises(node) && !operator.is_holder() => {
                self.computed_floats(operator.reads())
            }
            Jump::Quantiser if DYNAMIC_QUANTISERS.contains(&op) => self.computed_floats(operator.input(0)),
            // A cut before it would keep it from being fused with the operator that it follows.
            Jump::Quantiser if op == "QuantizeLinear" => self.computed_wholes(operator.makes()),
            Jump::Conversion if !operator.makes().all(is_whole) && !operator.is_holder() => {
                self.computed_wholes(operator.reads())
            }
            Jump::Conversion if reads_values && !operator.reads().all(is_whole) => {
                self.computed_wholes(operator.makes())
            }
            _ => Vec::new(),
        }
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
                draft.node_mut(self.graph, reader).redirect(name, &given);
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
