//! What nodes and values are called, at any depth, and finding them by those names.

use std::fmt::Write;

use serde::Serialize;

use super::{BodyId, MAIN, NodeId, Operators, Origin, Source, ValueId};

/// One run of a node: the node, with the iteration of each `Loop` and `Scan` that holds it, outermost first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodePath {
    pub node: NodeId,
    pub iterations: Vec<u64>,
}

/// An `If`, a `Loop`, a `Scan` or a call of a function, as it holds a node.
#[derive(Clone, Debug, Serialize)]
pub struct Holder {
    pub node: String,
    pub iteration: Option<u64>,
}

impl Operators {
    /// Its name, or for an unnamed node its op and index.
    pub fn label(&self, node: NodeId) -> String {
        match self.proto(node) {
            proto if proto.name().is_empty() => format!("{}#{}", proto.op_type(), node.index()),
            proto => proto.name().into(),
        }
    }

    /// The label after those of its holders: `choose/then_branch/log`. Two branches may use one label, but not this.
    pub fn qualified_label(&self, node: NodeId) -> String {
        self.qualified(self.nodes[node].body, &self.label(node))
    }

    pub fn qualified_name(&self, value: ValueId) -> String {
        self.qualified(self.values[value].body, &self.values[value].name)
    }

    fn qualified(&self, body: BodyId, name: &str) -> String {
        if body == MAIN {
            name.into()
        } else {
            format!("{}/{}", self.body_label(body), name.trim_start_matches('/'))
        }
    }

    /// `choose/then_branch`. A node with only one body stands for it.
    pub fn body_label(&self, body: BodyId) -> String {
        let Some(holder) = self.bodies[body].holder() else {
            return String::new();
        };
        match self.attribute_of(body) {
            Some(attribute) if self.nodes[holder].bodies.len() > 1 => {
                format!("{}/{attribute}", self.qualified_label(holder))
            }
            _ => self.qualified_label(holder),
        }
    }

    /// The attribute that holds a subgraph, such as `then_branch`.
    pub fn attribute_of(&self, body: BodyId) -> Option<&str> {
        let Origin::Attribute { holder, position } = self.bodies[body].origin else {
            return None;
        };
        self.proto(holder).named_bodies().nth(position).map(|(attribute, _)| attribute)
    }

    /// For messages: ``Add `/layer/Add` ``.
    pub fn title(&self, node: NodeId) -> String {
        match self.proto(node) {
            proto if proto.name().is_empty() => format!("`{}`", self.label(node)),
            proto => format!("{} `{}`", proto.op_type(), proto.name()),
        }
    }

    /// The nodes that hold a node, outermost first.
    pub fn holders(&self, node: NodeId) -> Vec<NodeId> {
        let holder = |&node: &NodeId| self.bodies[self.nodes[node].body].holder();
        let mut holders: Vec<_> = std::iter::successors(holder(&node), holder).collect();
        holders.reverse();
        holders
    }

    /// The node of the main graph that this one is, or lies in.
    pub fn outermost(&self, node: NodeId) -> NodeId {
        self.holders(node).first().copied().unwrap_or(node)
    }

    fn holders_with_iterations(&self, path: &NodePath) -> Vec<(NodeId, Option<u64>)> {
        let mut iterations = path.iterations.iter().copied();
        let holders = self.holders(path.node).into_iter();
        let mut iteration_of = |holder| if self.iterates(holder) { iterations.next() } else { None };
        holders.map(|holder| (holder, iteration_of(holder))).collect()
    }

    /// Each `Loop` and `Scan` around this run of a node, outermost first, with its iteration.
    pub fn loops_of(&self, path: &NodePath) -> impl Iterator<Item = (NodeId, u64)> {
        let loops = self.holders(path.node).into_iter().filter(|&holder| self.iterates(holder));
        loops.zip(path.iterations.iter().copied())
    }

    pub fn within(&self, path: &NodePath) -> Vec<Holder> {
        let holders = self.holders_with_iterations(path).into_iter();
        holders
            .map(|(node, iteration)| Holder { node: self.label(node), iteration })
            .collect()
    }

    /// For messages: ``Sqrt `root` in iteration 1 of Loop `repeat` ``.
    pub fn path_title(&self, path: &NodePath) -> String {
        let mut text = self.title(path.node);
        let mut inner = path.node;
        for (holder, iteration) in self.holders_with_iterations(path).into_iter().rev() {
            let title = self.title(holder);
            _ = match (iteration, self.attribute_of(self.nodes[inner].body)) {
                (Some(iteration), _) => write!(text, " in iteration {iteration} of {title}"),
                (None, Some(attribute)) => write!(text, " in the {attribute} of {title}"),
                (None, None) => write!(text, " in the call {title}"),
            };
            inner = holder;
        }
        text
    }

    pub fn describe(&self, source: Source) -> String {
        match source {
            Source::Input { .. } => "a graph input".into(),
            Source::Initializer(_) => "an initializer".into(),
            Source::Node(node) => self.title(node),
        }
    }

    /// Every value of that name or qualified name, those of the main graph first.
    pub fn values_named(&self, name: &str) -> Vec<ValueId> {
        let mut found: Vec<_> = self.bodies.iter().filter_map(|body| body.by_name.get(name).copied()).collect();
        if found.is_empty() {
            let ends_alike = |&value: &ValueId| name.ends_with(self.values[value].name.trim_start_matches('/'));
            let inner = self.values.keys().filter(|&value| self.values[value].body != MAIN);
            found.extend(inner.filter(ends_alike).filter(|&value| self.qualified_name(value) == name));
        }
        found
    }

    /// By its name, the name of one of its outputs, its qualified label, or its index with or without `#`.
    pub fn find_node(&self, name: &str) -> Option<NodeId> {
        let all = || self.nodes.keys();
        let is_named = |&node: &NodeId| !name.is_empty() && self.proto(node).name() == name;
        let is_qualified = |&node: &NodeId| {
            name.ends_with(self.proto(node).name().trim_start_matches('/')) && self.qualified_label(node) == name
        };
        let by_index = || {
            let index = name.rsplit('#').next()?.parse().ok()?;
            (index < self.nodes.len()).then_some(NodeId::new(index))
        };
        let in_main = self.main().nodes.iter().find(is_named);
        in_main
            .or_else(|| self.producer(self.find(name)?))
            .or_else(|| all().find(is_named))
            .or_else(|| self.values_named(name).into_iter().find_map(|value| self.producer(value)))
            .or_else(|| all().filter(|&node| self.nodes[node].body != MAIN).find(is_qualified))
            .or_else(by_index)
    }
}
