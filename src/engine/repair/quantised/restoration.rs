//! A quantised graph in which some layers are the reference's again.

use std::collections::{HashMap, HashSet};

use super::matching::{Cut, Matching};
use crate::{
    engine::repair::{Kept, RepairError},
    format::onnx::{
        ValuesError,
        proto::{ModelProto, NodeProto, TensorProto},
    },
    graph::{
        edit::{Draft, Splice},
        operators::{Encoding, MAIN, NodeId, ValueId},
    },
    tensor::{DType, Tensor},
};

struct Restoration<'a> {
    matching: &'a Matching,
    /// The quantised graph's nodes stay in their places until the end, when what is not needed goes.
    draft: Draft<'a>,
    added: Splice,
    /// What each value of the reference is called here.
    floats: HashMap<ValueId, String>,
    /// The reference's nodes that were copied.
    copied: HashSet<NodeId>,
    /// The name that each copy should have, by its outputs.
    labels: HashMap<Vec<String>, String>,
}

pub fn restore(matching: &Matching, kept: &Kept) -> Result<ModelProto, RepairError> {
    let source = &matching.quantised.model;
    let mut restoration = Restoration {
        matching,
        draft: Draft::of(source),
        added: Splice::beside(&source.graph),
        floats: HashMap::new(),
        copied: HashSet::new(),
        labels: HashMap::new(),
    };
    let (restored, others): (Vec<_>, Vec<_>) = matching.spans.iter().partition(|span| kept.contains(&span.node));
    let still_quantised = others.iter().flat_map(|span| &span.quantised_nodes).copied().collect();
    for cut in restored.iter().flat_map(|span| &span.makes) {
        restoration.take_over(cut, &still_quantised);
    }
    for &node in restored.iter().flat_map(|span| &span.original_nodes) {
        restoration.copy(node)?;
    }
    restoration.finish()
}

impl Restoration<'_> {
    /// Makes the readers of a cut read what the reference's nodes will make.
    fn take_over(&mut self, cut: &Cut, still_quantised: &HashSet<NodeId>) {
        let Matching { reference, quantised, .. } = self.matching;
        let own_name = quantised.values[cut.value].name.to_string();
        if let Some(maker) = quantised.producer(cut.value) {
            let outputs = &mut self.draft.node_mut(maker).output;
            for output in outputs.iter_mut().filter(|output| **output == own_name) {
                *output = self.added.names.like("unused");
            }
        }
        let Some(encoding) = &cut.encoding else {
            self.floats.insert(cut.original, own_name);
            return;
        };

        let float = self.added.names.like(&format!("{}_float", reference.values[cut.original].name));
        self.add_coder("QuantizeLinear", cut, encoding, &float, &own_name);
        for decoder in self.matching.decoders(cut) {
            let Some(decoded) = quantised.nodes[decoder].makes().next() else {
                continue;
            };
            let name = &*quantised.values[decoded].name;
            if quantised.is_output(decoded) {
                *self.draft.node_mut(decoder) = NodeProto::of("Identity", &[&float], name);
            }
            for &reader in &quantised.values[decoded].readers {
                // A quantised reader keeps its pair of nodes, or the runtime would not give it an integer kernel.
                if quantised.nodes[reader].body == MAIN && !still_quantised.contains(&reader) {
                    self.draft.node_mut(reader).redirect(name, &float);
                }
            }
        }
        self.floats.insert(cut.original, float);
    }

    /// As plain arithmetic. ONNX Runtime takes a float Conv or Gemm between `DequantizeLinear` and `QuantizeLinear`
    /// for one whose weights were forgotten, and would quantise the restored weights again as it loads.
    fn add_decoder(&mut self, cut: &Cut, encoding: &Encoding, output: &str) {
        let quantised = &self.matching.quantised;
        let name_of = |value: ValueId| &*quantised.values[value].name;
        if encoding.scales.len() != 1 {
            return self.add_coder("DequantizeLinear", cut, encoding, name_of(cut.value), output);
        }
        let dtype = self.matching.types[encoding.scale_value].unwrap_or(DType::F32);
        let mut steps = self.added.cast(name_of(cut.value), dtype, &format!("{output}_steps"));
        if let Some(zero_point) = encoding.zero_point_value {
            let zero = self.added.cast(name_of(zero_point), dtype, &format!("{output}_zero"));
            steps = self.added.add("Sub", &[&steps, &zero], &format!("{output}_centred"));
        }
        self.added
            .push(NodeProto::of("Mul", &[&steps, name_of(encoding.scale_value)], output));
    }

    /// A node that goes between a cut's integers and its floats.
    fn add_coder(&mut self, op: &str, cut: &Cut, encoding: &Encoding, input: &str, output: &str) {
        let quantised = &self.matching.quantised;
        let name_of = |value: ValueId| &*quantised.values[value].name;
        let mut inputs = vec![input, name_of(encoding.scale_value)];
        inputs.extend(encoding.zero_point_value.map(name_of));
        // Before opset 21, only ONNX Runtime's own twin takes 16 bits.
        let decoder = self.matching.decoders(cut).next();
        let domain = decoder.and_then(|decoder| quantised.proto(decoder).domain.clone());
        self.added.push(NodeProto { domain, ..NodeProto::of(op, &inputs, output) });
    }

    /// Copies a node of the reference, unless another layer has needed it already.
    fn copy(&mut self, node: NodeId) -> Result<(), ValuesError> {
        if !self.copied.insert(node) {
            return Ok(());
        }
        let reference = &self.matching.reference;
        let mut proto = NodeProto { name: None, ..reference.proto(node).clone() };
        for tensor in proto.attribute.iter_mut().filter_map(|attribute| attribute.t.as_deref_mut()) {
            *tensor = reference.model.resolved(tensor)?;
        }
        for (position, value) in reference.nodes[node].operands() {
            proto.input[position] = self.float(value)?;
        }
        for (position, value) in reference.nodes[node].results() {
            let name = &mut proto.output[position];
            *name = self.floats.entry(value).or_insert_with(|| self.added.names.like(name)).clone();
        }
        self.labels.insert(proto.output.clone(), reference.label(node));
        self.added.push(proto);
        Ok(())
    }

    /// The name of one of the reference's values, which is added if it is not here yet.
    fn float(&mut self, value: ValueId) -> Result<String, ValuesError> {
        if let Some(name) = self.floats.get(&value) {
            return Ok(name.clone());
        }
        let Matching { reference, quantised, cuts, .. } = self.matching;
        let own_name = &*reference.values[value].name;
        let name = match cuts.get(&value) {
            Some(cut @ Cut { encoding: Some(encoding), .. }) => {
                let decoded = self.added.names.like(&format!("{own_name}_decoded"));
                self.add_decoder(cut, encoding, &decoded);
                decoded
            }
            Some(cut) => quantised.values[cut.value].name.to_string(),
            None => self.weight(own_name, reference.stored(value)?),
        };
        self.floats.insert(value, name.clone());
        Ok(name)
    }

    /// The name of one of the reference's weights, which is added unless the quantiser has left it in.
    fn weight(&mut self, own_name: &str, weight: &Tensor) -> String {
        let quantised = &self.matching.quantised;
        let twin = quantised.find(own_name).and_then(|twin| quantised.stored(twin).ok());
        if twin == Some(weight) {
            return own_name.into();
        }
        let name = self.added.names.like(own_name);
        self.draft.graph.initializer.push(TensorProto::of(&name, weight));
        name
    }

    fn finish(mut self) -> Result<ModelProto, RepairError> {
        let mut draft = self.draft;
        draft.graph.node.extend(self.added.end_body());
        draft.prune()?;
        draft.allow_unlisted_weights();
        draft.import(&self.matching.reference.model.header.opset_import);

        // Only now is it known which of the quantised graph's names are gone.
        let mut taken: HashSet<_> = draft.graph.node.iter().map(|node| node.name().to_owned()).collect();
        for node in &mut draft.graph.node {
            if let Some(label) = self.labels.remove(&node.output) {
                node.name = taken.insert(label.clone()).then_some(label);
            }
        }
        Ok(draft.into_proto())
    }
}
