//! The body of a local function, as one call of it sees it.

use std::collections::HashSet;

use crate::format::onnx::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto, ValueInfoProto};

/// The body with the call's attributes filled in, and with the inputs that the call omits left empty.
pub fn instantiate(function: &FunctionProto, call: &NodeProto) -> GraphProto {
    let is_given = |position: usize| call.input.get(position).is_some_and(|name| !name.is_empty());
    let omitted = function.input.iter().enumerate().filter(|&(position, _)| !is_given(position));
    let binding = Binding {
        function,
        call,
        omitted: omitted.map(|(_, name)| name.as_str()).collect(),
    };
    let port = |name: &String| {
        let name = if binding.omitted.contains(name.as_str()) {
            String::new()
        } else {
            name.clone()
        };
        ValueInfoProto { name: Some(name), ..ValueInfoProto::default() }
    };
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

struct Binding<'a> {
    function: &'a FunctionProto,
    call: &'a NodeProto,
    omitted: HashSet<&'a str>,
}

impl Binding<'_> {
    fn apply(&self, graph: &mut GraphProto) {
        for node in &mut graph.node {
            node.input
                .iter_mut()
                .filter(|name| self.omitted.contains(name.as_str()))
                .for_each(String::clear);
            node.bodies_mut().for_each(|body| self.apply(body));
            node.attribute = std::mem::take(&mut node.attribute)
                .into_iter()
                .filter_map(|own| self.resolve(own))
                .collect();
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
