//! The body of a local function, as one call of it sees it.

use std::collections::HashSet;

use crate::format::onnx::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto, ValueInfoProto};

struct Binding<'a> {
    function: &'a FunctionProto,
    call: &'a NodeProto,
    omitted: HashSet<&'a str>,
}

/// The body with the call's attributes filled in, and with the inputs that the call omits left empty.
pub fn instantiate(function: &FunctionProto, call: &NodeProto) -> GraphProto {
    let is_omitted = |position: usize| call.input.get(position).is_none_or(String::is_empty);
    let parameters = function.input.iter().enumerate();
    let omitted = parameters.filter_map(|(position, name)| is_omitted(position).then_some(name.as_str()));
    let binding = Binding { function, call, omitted: omitted.collect() };
    let port = |name: &String| ValueInfoProto::untyped(if binding.omitted.contains(&**name) { "" } else { name });
    let mut body = GraphProto {
        name: function.name.clone(),
        node: function.node.clone(),
        input: function.input.iter().map(port).collect(),
        output: function.output.iter().map(port).collect(),
        ..GraphProto::default()
    };
    binding.apply(&mut body);
    body
}

impl Binding<'_> {
    fn apply(&self, graph: &mut GraphProto) {
        for node in &mut graph.node {
            let omitted = node.input.iter_mut().filter(|name| self.omitted.contains(name.as_str()));
            omitted.for_each(String::clear);
            node.bodies_mut().for_each(|body| self.apply(body));
            let written = std::mem::take(&mut node.attribute);
            node.attribute = written.into_iter().filter_map(|own| self.resolve(own)).collect();
        }
    }

    /// `None` for a reference to an attribute that neither the call nor the function's defaults have.
    fn resolve(&self, attribute: AttributeProto) -> Option<AttributeProto> {
        let reference = attribute.ref_attr_name();
        if reference.is_empty() {
            return Some(attribute);
        }
        let default = || self.function.attribute_proto.iter().find(|default| default.name() == reference);
        let given = self.call.find(reference).or_else(default)?;
        Some(AttributeProto { name: attribute.name.clone(), ..given.clone() })
    }
}
