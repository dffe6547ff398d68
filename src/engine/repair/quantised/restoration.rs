//! A quantised graph in which some layers are made from the reference's again.

use std::collections::{HashMap, HashSet};

use super::matching::{Cut, Matching, Span};
use crate::{
    engine::repair::{RepairError, forms::Writer},
    format::onnx::{
        ValuesError,
        proto::{ModelProto, NodeProto, TensorProto},
    },
    graph::{
        edit::{Draft, Splice},
        operators::{BodyId, Encoding, NodeId, ValueId},
    },
    tensor::DType,
};

pub struct Restoration<'a> {
    matching: &'a Matching,
    /// The quantised graph's nodes stay in their places until the end, when what is not needed goes.
    pub draft: Draft<'a>,
    /// Its nodes wait there until they are [placed](Self::place).
    pub added: Splice,
    /// What each value of the reference is called here.
    floats: HashMap<ValueId, String>,
    /// The reference's nodes that were copied.
    copied: HashSet<NodeId>,
}

/// `writer` gives the weights of those spans their new form.
pub fn restore(matching: &Matching, spans: &HashSet<usize>, mut writer: Writer) -> Result<ModelProto, RepairError> {
    let mut restoration = Restoration::taking_over(matching, spans);
    let restored = matching.spans.iter().enumerate().filter(|(index, _)| spans.contains(index));
    for (_, span) in restored {
        restoration.copy_span(span, |node, proto, splice| writer.write(node, proto, splice))?;
    }
    writer.finish(&mut restoration.draft);
    restoration.finish()
}

impl<'a> Restoration<'a> {
    /// Each of these spans must then be copied.
    pub fn taking_over(matching: &'a Matching, spans: &HashSet<usize>) -> Self {
        let source = &matching.quantised.model;
        let mut restoration = Self {
            matching,
            draft: Draft::of(source),
            added: Splice::beside(&source.graph),
            floats: HashMap::new(),
            copied: HashSet::new(),
        };
        let (restored, others): (Vec<_>, Vec<_>) =
            matching.spans.iter().enumerate().partition(|(index, _)| spans.contains(index));
        let others = others.into_iter().filter(|(_, span)| span.is_quantised);
        let still_quantised = others.flat_map(|(_, span)| &span.quantised_nodes).copied().collect();
        for cut in restored.iter().flat_map(|(_, span)| &span.makes) {
            restoration.take_over(cut, &still_quantised);
        }
        restoration
    }

    /// Puts the nodes that were added into a body of the quantised graph.
    pub fn place(&mut self, body: BodyId) {
        let nodes = self.added.end_body();
        self.draft.body_mut(&self.matching.quantised, body).node.extend(nodes);
    }

    /// Makes the readers of a cut read what the reference's nodes will make.
    fn take_over(&mut self, cut: &Cut, still_quantised: &HashSet<NodeId>) {
        let Matching { reference, quantised, .. } = self.matching;
        let own_name = quantised.values[cut.value].name.to_string();
        let body = quantised.values[cut.value].body;
        if let Some(maker) = quantised.producer(cut.value) {
            let outputs = &mut self.draft.node_mut(quantised, maker).output;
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
        self.place(body);
        for decoder in self.matching.decoders(cut) {
            let Some(decoded) = quantised.nodes[decoder].makes().next() else {
                continue;
            };
            let name = &*quantised.values[decoded].name;
            if quantised.is_result(decoded) {
                *self.draft.node_mut(quantised, decoder) = NodeProto::of("Identity", &[&float], name);
            }
            for &reader in &quantised.values[decoded].readers {
                // A quantised reader keeps its pair of nodes, or the runtime would not give it an integer kernel.
                if !still_quantised.contains(&reader) {
                    self.draft.node_mut(quantised, reader).redirect(name, &float);
                }
            }
        }
        self.floats.insert(cut.original, float);
    }

    /// As plain arithmetic. ONNX Runtime takes a float Conv or Gemm between `DequantizeLinear` and `QuantizeLinear`
    /// for one whose weights were forgotten, and would quantise the restored weights again as it loads.
    pub fn add_decoder(&mut self, cut: &Cut, encoding: &Encoding, integers: &str, output: &str) {
        let quantised = &self.matching.quantised;
        let name_of = |value: ValueId| &*quantised.values[value].name;
        if encoding.scales.len() != 1 {
            return self.add_coder("DequantizeLinear", cut, encoding, integers, output);
        }
        let dtype = self.matching.types[encoding.scale_value].unwrap_or(DType::F32);
        let mut steps = self.added.cast(integers, dtype, &format!("{output}_steps"));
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

    /// `write` adds what stands for each of the reference's nodes that no other span has needed already.
    pub fn copy_span(
        &mut self,
        span: &Span,
        mut write: impl FnMut(NodeId, NodeProto, &mut Splice),
    ) -> Result<(), ValuesError> {
        let Matching { reference, quantised, bodies, .. } = self.matching;
        for &node in &span.original_nodes {
            if self.copied.insert(node) {
                let proto = self.renamed(node)?;
                let body = bodies[&reference.nodes[node].body];
                // The quantised node that it stands for may have the same name, and no two nodes may.
                for other in &mut self.draft.body_mut(quantised, body).node {
                    other.name.take_if(|name| name == proto.name());
                }
                write(node, proto, &mut self.added);
                self.place(body);
            }
        }
        Ok(())
    }

    /// A node of the reference, with the names that its values have here.
    fn renamed(&mut self, node: NodeId) -> Result<NodeProto, ValuesError> {
        let reference = &self.matching.reference;
        let mut proto = reference.proto(node).clone().named(reference.label(node));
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
        Ok(proto)
    }

    /// The name of one of the reference's values, which is added if it is not here yet.
    fn float(&mut self, value: ValueId) -> Result<String, ValuesError> {
        if let Some(name) = self.floats.get(&value) {
            return Ok(name.clone());
        }
        let Matching { reference, quantised, cuts, .. } = self.matching;
        let name = match cuts.get(&value) {
            Some(cut @ Cut { encoding: Some(encoding), .. }) => {
                let decoded = self.added.names.like(&format!("{}_decoded", reference.values[value].name));
                let integers = &quantised.values[cut.value];
                self.add_decoder(cut, encoding, &integers.name, &decoded);
                self.place(integers.body);
                decoded
            }
            Some(cut) => quantised.values[cut.value].name.to_string(),
            None => self.weight(value)?,
        };
        self.floats.insert(value, name.clone());
        Ok(name)
    }

    /// The name of one of the reference's weights, which is added unless the quantiser has left it in.
    fn weight(&mut self, value: ValueId) -> Result<String, ValuesError> {
        let Matching { reference, quantised, .. } = self.matching;
        let own_name = &*reference.values[value].name;
        let weight = match reference.transient(value) {
            Some(weight) => weight,
            None => reference.stored(value)?.clone(),
        };
        let twin = quantised.find(own_name).filter(|&twin| quantised.initializer(twin).is_some());
        if twin
            .and_then(|twin| quantised.transient(twin))
            .is_some_and(|twin| twin == weight)
        {
            return Ok(own_name.into());
        }
        let name = self.added.names.like(own_name);
        self.draft.graph.initializer.push(TensorProto::of(&name, &weight));
        Ok(name)
    }

    pub fn finish(self) -> Result<ModelProto, RepairError> {
        let mut draft = self.draft;
        draft.prune()?;
        draft.allow_unlisted_weights();
        draft.import(&self.matching.reference.model.header.opset_import);
        Ok(draft.into_proto())
    }
}
