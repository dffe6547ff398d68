//! A node's attributes.

use super::{
    proto::{AttributeProto, GraphProto, NodeProto, attribute_proto::AttributeType},
    value_of,
};
use crate::tensor::{Scalar, counted, dims};

/// `ai.onnx` and the empty name are one domain.
pub fn plain_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

/// The nodes, and those in their subgraphs, in no particular order.
pub fn at_any_depth(nodes: &[NodeProto]) -> impl Iterator<Item = &NodeProto> {
    let mut open = Vec::from_iter(nodes);
    std::iter::from_fn(move || {
        let node = open.pop()?;
        open.extend(node.bodies().flat_map(|body| &body.node));
        Some(node)
    })
}

impl NodeProto {
    pub fn find(&self, attribute: &str) -> Option<&AttributeProto> {
        self.attribute.iter().find(|found| found.name() == attribute)
    }

    /// Whether it is the standard operator of that name.
    pub fn is(&self, op: &str) -> bool {
        self.op_type() == op && plain_domain(self.domain()).is_empty()
    }

    /// The modules around the node, the outermost first, if PyTorch's dynamo exporter has noted them.
    ///
    /// Its note ends with the node itself: `['', 'head.0', 'linear']`.
    pub fn dynamo_scopes(&self) -> Option<Vec<&str>> {
        let note = value_of(&self.metadata_props, "pkg.torch.onnx.name_scopes")?;
        let mut scopes: Vec<_> = note.split('\'').skip(1).step_by(2).collect();
        scopes.pop();
        Some(scopes)
    }

    /// With its domain, unless that is the standard one.
    pub fn full_op(&self) -> String {
        match plain_domain(self.domain()) {
            "" => self.op_type().into(),
            domain => format!("{domain}.{}", self.op_type()),
        }
    }

    pub fn bodies(&self) -> impl Iterator<Item = &GraphProto> {
        self.named_bodies().map(|(_, body)| body)
    }

    /// Each subgraph with the name of its attribute.
    pub fn named_bodies(&self) -> impl Iterator<Item = (&str, &GraphProto)> {
        self.attribute
            .iter()
            .flat_map(|attribute| attribute.bodies().map(|body| (attribute.name(), body)))
    }

    pub fn bodies_mut(&mut self) -> impl Iterator<Item = &mut GraphProto> {
        self.attribute.iter_mut().flat_map(AttributeProto::bodies_mut)
    }

    /// `y = Transpose<perm=[1,0]>(x)`
    pub fn text(&self) -> String {
        let attributes: Vec<_> = self
            .attribute
            .iter()
            .map(|attribute| format!("{}={}", attribute.name(), attribute.text()))
            .collect();
        let attributes = if attributes.is_empty() {
            String::new()
        } else {
            format!("<{}>", attributes.join(", "))
        };
        format!("{} = {}{attributes}({})", self.output.join(", "), self.full_op(), self.input.join(", "))
    }
}

impl AttributeProto {
    pub(super) fn bodies(&self) -> impl Iterator<Item = &GraphProto> {
        self.g.as_deref().into_iter().chain(&self.graphs)
    }

    pub(super) fn bodies_mut(&mut self) -> impl Iterator<Item = &mut GraphProto> {
        self.g.as_deref_mut().into_iter().chain(&mut self.graphs)
    }

    pub fn text(&self) -> String {
        let float = |&x: &f32| Scalar::Float(x.into()).to_string();
        match self.r#type() {
            AttributeType::Float => float(&self.f()),
            AttributeType::Int => self.i().to_string(),
            AttributeType::String => format!("{:.500}", String::from_utf8_lossy(self.s())),
            AttributeType::Floats => list_text(&self.floats, float),
            AttributeType::Ints => list_text(&self.ints, i64::to_string),
            AttributeType::Strings => list_text(&self.strings, |text| String::from_utf8_lossy(text).into()),
            other => match (&self.t, &self.g) {
                (Some(tensor), _) => tensor.type_text(),
                (_, Some(graph)) => format!("a subgraph of {}", counted(graph.node.len(), "node")),
                _ => other.as_str_name().to_lowercase(),
            },
        }
    }
}

fn list_text<T>(items: &[T], text: impl Fn(&T) -> String) -> String {
    const SHOWN: usize = 64;
    let shown: Vec<_> = items.iter().take(SHOWN).map(text).collect();
    dims(&shown) + if items.len() > SHOWN { "…" } else { "" }
}
