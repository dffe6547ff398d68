//! A quantised graph in which some layers are the reference's again.

use std::collections::{HashMap, HashSet};

use super::matching::{Cut, Matching, Span};
use crate::{
    engine::repair::{Kept, Part, Remedy, Target, bench::Bench},
    finding::Finding,
    format::onnx::{
        Model,
        proto::{ModelProto, NodeProto, TensorProto},
    },
    graph::{
        edit::{Draft, Splice},
        operators::{MAIN, NodeId, ValueId},
    },
    tensor::DType,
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

impl Remedy for Matching {
    fn source(&self) -> &Model {
        &self.quantised.model
    }

    fn choose(&self, part: &mut Part, aim: Target, bench: &Bench) -> Result<(), Finding> {
        super::choose(part, aim, bench)
    }

    fn leaves_nothing(&self, kept: &Kept) -> bool {
        self.unchecked.is_empty() && self.spans.iter().all(|span| kept.contains(&span.node))
    }

    fn build(&self, kept: &Kept) -> Result<ModelProto, Finding> {
        if kept.is_empty() {
            return Ok(self.source().to_proto());
        }
        let mut restoration = Restoration {
            matching: self,
            draft: Draft::of(self.source()),
            added: Splice::beside(&self.source().graph),
            floats: HashMap::new(),
            copied: HashSet::new(),
            labels: HashMap::new(),
        };
        let (restored, others): (Vec<_>, Vec<_>) = self.spans.iter().partition(|span| kept.contains(&span.node));
        let still_quantised = others.iter().flat_map(|span| &span.quantised_nodes).copied().collect();
        for cut in restored.iter().flat_map(|span| &span.makes) {
            restoration.take_over(cut, &still_quantised);
        }
        for span in restored {
            restoration.copy(span)?;
        }
        restoration.finish()
    }
}

impl Restoration<'_> {
    /// Makes the readers of a cut read what the reference's nodes will make.
    fn take_over(&mut self, cut: &Cut, still_quantised: &HashSet<NodeId>) {
        let Matching { reference, quantised, .. } = self.matching;
        let own_name = quantised.values[cut.value].name.to_string();
        if let Some(maker) = quantised.producer(cut.value) {
            for output in self
                .draft
                .node_mut(maker)
                .output
                .iter_mut()
                .filter(|output| **output == own_name)
            {
                *output = self.added.names.like("unused");
            }
        }
        if cut.encoding.is_none() {
            self.floats.insert(cut.original, own_name);
            return;
        }

        let float = self.added.names.like(&format!("{}_float", reference.values[cut.original].name));
        self.add_coder("QuantizeLinear", cut, &float, &own_name);
        for view in self.matching.views(cut) {
            let Some(decoded) = quantised.nodes[view].makes().next() else {
                continue;
            };
            let name = &*quantised.values[decoded].name;
            if quantised.is_output(decoded) {
                *self.draft.node_mut(view) = NodeProto::of("Identity", &[&float], name);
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
    fn add_decoder(&mut self, cut: &Cut, output: &str) {
        let quantised = &self.matching.quantised;
        let name_of = |value: ValueId| &*quantised.values[value].name;
        let Some(encoding) = cut.encoding.as_ref().filter(|encoding| encoding.scales.len() == 1) else {
            return self.add_coder("DequantizeLinear", cut, name_of(cut.value), output);
        };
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
    fn add_coder(&mut self, op: &str, cut: &Cut, input: &str, output: &str) {
        let quantised = &self.matching.quantised;
        let parameters = cut
            .encoding
            .iter()
            .flat_map(|encoding| [Some(encoding.scale_value), encoding.zero_point_value])
            .flatten();
        let inputs: Vec<_> = [input]
            .into_iter()
            .chain(parameters.map(|value| &*quantised.values[value].name))
            .collect();
        // Before opset 21, only ONNX Runtime's own twin takes 16 bits.
        let domain = self
            .matching
            .views(cut)
            .first()
            .and_then(|&view| quantised.proto(view).domain.clone());
        self.added.push(NodeProto { domain, ..NodeProto::of(op, &inputs, output) });
    }

    fn copy(&mut self, span: &Span) -> Result<(), Finding> {
        let reference = &self.matching.reference;
        for &node in &span.original_nodes {
            if !self.copied.insert(node) {
                continue;
            }
            let operator = &reference.nodes[node];
            let mut proto = NodeProto { name: None, ..reference.proto(node).clone() };
            for tensor in proto.attribute.iter_mut().filter_map(|attribute| attribute.t.as_deref_mut()) {
                *tensor = reference.model.resolved(tensor)?;
            }
            for (name, value) in proto.input.iter_mut().zip(&operator.inputs) {
                *name = value.map(|value| self.float(value)).transpose()?.unwrap_or_default();
            }
            for (position, value) in operator.results() {
                let name = &mut proto.output[position];
                *name = self.floats.entry(value).or_insert_with(|| self.added.names.like(name)).clone();
            }
            self.labels.insert(proto.output.clone(), reference.label(node));
            self.added.push(proto);
        }
        Ok(())
    }

    /// The name of one of the reference's values, which is added if it is not here yet.
    fn float(&mut self, value: ValueId) -> Result<String, Finding> {
        if let Some(name) = self.floats.get(&value) {
            return Ok(name.clone());
        }
        let Matching { reference, quantised, cuts, .. } = self.matching;
        let own_name = &*reference.values[value].name;
        let name = match cuts.get(&value) {
            Some(cut) if cut.encoding.is_some() => {
                let decoded = self.added.names.like(&format!("{own_name}_decoded"));
                self.add_decoder(cut, &decoded);
                decoded
            }
            Some(cut) => quantised.values[cut.value].name.to_string(),
            None => {
                let weight = reference.stored(value)?;
                let is_shared = quantised
                    .find(own_name)
                    .is_some_and(|twin| quantised.stored(twin).is_ok_and(|twin| twin == weight));
                if is_shared {
                    own_name.to_owned()
                } else {
                    let name = self.added.names.like(own_name);
                    self.draft.graph.initializer.push(TensorProto::of(&name, weight));
                    name
                }
            }
        };
        self.floats.insert(value, name.clone());
        Ok(name)
    }

    fn finish(mut self) -> Result<ModelProto, Finding> {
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
