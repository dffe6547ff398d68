//! A quantised graph in which some layers are the reference's again.

use std::collections::{HashMap, HashSet};

use super::matching::{Cut, Matching, Span};
use crate::{
    engine::repair::{Kept, Part, Remedy, Target, bench::Bench},
    finding::Finding,
    format::onnx::{
        FreshNames, Model, plain_domain,
        proto::{GraphProto, ModelProto, NodeProto, TensorProto},
    },
    graph::operators::{MAIN, NodeId, Operators, ValueId},
    tensor::DType,
};

struct Splice<'a> {
    matching: &'a Matching,
    /// The quantised graph's nodes stay at their indices, and new ones follow them. What is not needed goes at the end.
    graph: GraphProto,
    names: FreshNames,
    /// What each value of the reference is called here.
    floats: HashMap<ValueId, String>,
    /// The reference's nodes that were copied, and by index the name that each copy should have.
    copied: HashSet<NodeId>,
    labels: HashMap<usize, String>,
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
        let graph = self.source().graph.clone();
        let mut splice = Splice {
            matching: self,
            names: FreshNames::beside(&graph),
            graph,
            floats: HashMap::new(),
            copied: HashSet::new(),
            labels: HashMap::new(),
        };
        let (restored, others): (Vec<_>, Vec<_>) = self.spans.iter().partition(|span| kept.contains(&span.node));
        let still_quantised = others.iter().flat_map(|span| &span.quantised_nodes).copied().collect();
        for cut in restored.iter().flat_map(|span| &span.makes) {
            splice.take_over(cut, &still_quantised);
        }
        for span in restored {
            splice.copy(span)?;
        }
        splice.finish()
    }
}

impl Splice<'_> {
    /// Makes the readers of a cut read what the reference's nodes will make.
    fn take_over(&mut self, cut: &Cut, still_quantised: &HashSet<NodeId>) {
        let Matching { reference, quantised, .. } = self.matching;
        let own_name = quantised.values[cut.value].name.to_string();
        if let Some(maker) = quantised.producer(cut.value) {
            for output in self.graph.node[maker.index()]
                .output
                .iter_mut()
                .filter(|output| **output == own_name)
            {
                *output = self.names.like("unused");
            }
        }
        if cut.encoding.is_none() {
            self.floats.insert(cut.original, own_name);
            return;
        }

        let float = self.names.like(&format!("{}_float", reference.values[cut.original].name));
        self.add_coder("QuantizeLinear", cut, &float, &own_name);
        for view in self.matching.views(cut) {
            let Some(decoded) = quantised.nodes[view].makes().next() else {
                continue;
            };
            let name = &*quantised.values[decoded].name;
            if quantised.main().results().any(|output| output == decoded) {
                self.graph.node[view.index()] = NodeProto::of("Identity", &[&float], name);
            }
            // A quantised reader keeps its pair of nodes, or the runtime would not give it an integer kernel.
            for &reader in quantised.values[decoded]
                .readers
                .iter()
                .filter(|reader| !still_quantised.contains(reader))
            {
                let inputs = self
                    .graph
                    .node
                    .get_mut(reader.index())
                    .filter(|_| quantised.nodes[reader].body == MAIN)
                    .into_iter()
                    .flat_map(|node| &mut node.input);
                inputs.filter(|input| *input == name).for_each(|input| input.clone_from(&float));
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
        let mut steps = self.names.like(&format!("{output}_steps"));
        self.graph.node.push(NodeProto::cast(name_of(cut.value), &steps, dtype));
        if let Some(zero_point) = encoding.zero_point_value {
            let zero = self.names.like(&format!("{output}_zero"));
            let centred = self.names.like(&format!("{output}_centred"));
            self.graph.node.push(NodeProto::cast(name_of(zero_point), &zero, dtype));
            self.graph.node.push(NodeProto::of("Sub", &[&steps, &zero], &centred));
            steps = centred;
        }
        self.graph
            .node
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
        self.graph.node.push(NodeProto { domain, ..NodeProto::of(op, &inputs, output) });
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
            for (name, value) in proto
                .output
                .iter_mut()
                .zip(&operator.outputs)
                .filter_map(|(name, value)| Some((name, (*value)?)))
            {
                *name = self.floats.entry(value).or_insert_with(|| self.names.like(name)).clone();
            }
            self.labels.insert(self.graph.node.len(), reference.label(node));
            self.graph.node.push(proto);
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
                let decoded = self.names.like(&format!("{own_name}_decoded"));
                self.add_decoder(cut, &decoded);
                decoded
            }
            Some(cut) => quantised.values[cut.value].name.to_string(),
            None => {
                let weight = reference.stored(value)?;
                let is_shared = quantised
                    .find(own_name)
                    .is_some_and(|twin| quantised.stored(twin).is_ok_and(|twin| twin == weight));
                let name = if is_shared {
                    own_name.to_owned()
                } else {
                    self.names.like(own_name)
                };
                self.graph
                    .initializer
                    .extend((!is_shared).then(|| TensorProto::of(&name, weight)));
                name
            }
        };
        self.floats.insert(value, name.clone());
        Ok(name)
    }

    /// Puts the nodes in order, and drops all that no output needs.
    fn finish(mut self) -> Result<ModelProto, Finding> {
        let source = self.matching.source();
        let spliced = Operators::of(Model { graph: self.graph.clone(), ..source.clone() })?;
        let outputs: Vec<_> = spliced.main().results().collect();
        let needed = spliced.needed_for(&outputs, |_| false);
        let order: Vec<_> = spliced.main().order.iter().copied().filter(|&node| needed[node]).collect();
        let touched = order
            .iter()
            .flat_map(|&node| spliced.nodes[node].reads().chain(spliced.nodes[node].makes()));
        let used: HashSet<_> = touched.chain(outputs).map(|value| &*spliced.values[value].name).collect();

        let mut taken: HashSet<_> = order.iter().map(|&node| spliced.proto(node).name().to_owned()).collect();
        let named = |&node: &NodeId| match self.labels.remove(&node.index()) {
            Some(label) => NodeProto {
                name: taken.insert(label.clone()).then_some(label),
                ..spliced.proto(node).clone()
            },
            None => spliced.proto(node).clone(),
        };
        self.graph.node = order.iter().map(named).collect();
        let is_dropped_weight = |name: &str| {
            !used.contains(name) && spliced.find(name).is_some_and(|value| spliced.storage(value).is_some())
        };
        self.graph.initializer.retain(|stored| used.contains(stored.name()));
        self.graph.input.retain(|port| !is_dropped_weight(port.name()));
        self.graph.value_info.retain(|info| used.contains(info.name()));

        let mut header = source.header.clone();
        // From version 4 on, an initializer need not be listed as an input.
        header.ir_version = Some(header.ir_version().max(4));
        let is_missing = |domain: &str| source.opset(plain_domain(domain)).is_none();
        header.opset_import.extend(
            self.matching
                .reference
                .model
                .header
                .opset_import
                .iter()
                .filter(|import| is_missing(import.domain()))
                .cloned(),
        );
        Ok(ModelProto { graph: Some(self.graph), ..header })
    }
}
