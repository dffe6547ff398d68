//! Which module each node came from, as far as the exporter has noted it.

use std::collections::{HashMap, HashSet};

use typed_index_collections::TiVec;

use crate::graph::operators::{NodeId, Operators};

struct Modules<'a> {
    names: HashSet<&'a str>,
    by_short_name: HashMap<&'a str, Vec<&'a str>>,
}

/// Whether `inner` is `outer` or a part of it, by their names in `named_modules()`.
pub fn is_within(inner: &str, outer: &str) -> bool {
    let rest = inner.strip_prefix(outer);
    outer.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// By node, the name of its innermost module. `names` are those of all modules, whether or not they were called.
pub fn owners<'a>(graph: &Operators, names: impl Iterator<Item = &'a str>) -> TiVec<NodeId, Option<&'a str>> {
    let mut modules = Modules {
        names: names.collect(),
        by_short_name: HashMap::new(),
    };
    for &name in &modules.names {
        modules.by_short_name.entry(short_name(name)).or_default().push(name);
    }
    let owner = |node| {
        let proto = graph.proto(node);
        proto
            .dynamo_scopes()
            .and_then(|scopes| modules.called(scopes.last()?))
            .or_else(|| modules.of_path(proto.name()))
            .or_else(|| modules.of_weights(graph, node))
    };
    graph.nodes.keys().map(owner).collect()
}

/// As the TorchScript exporter has it, from the last part that is no index: `encoder.layer.0` is `layer.0`.
fn short_name(name: &str) -> &str {
    let mut start = name.len();
    for part in name.rsplit('.') {
        start -= part.len();
        if start == 0 || part.parse::<usize>().is_err() {
            break;
        }
        start -= 1;
    }
    &name[start..]
}

impl<'a> Modules<'a> {
    /// The graph may be that of a wrapper, whose names have more at their start.
    fn called(&self, name: &str) -> Option<&'a str> {
        let mut starts = [0].into_iter().chain(name.match_indices('.').map(|(dot, _)| dot + 1));
        starts.find_map(|start| self.names.get(&name[start..]).copied())
    }

    /// The TorchScript exporter names a node `/encoder/layer.0/act_1/Relu`, where `_1` marks a second call.
    ///
    /// A scope that is no module's, such as a wrapper or a fused `qkv_proj`, is passed over.
    fn of_path(&self, node_name: &str) -> Option<&'a str> {
        if !node_name.starts_with('/') {
            return None;
        }
        let (scopes, _) = node_name.rsplit_once('/')?;
        let mut owner = scopes.is_empty().then_some("");
        for scope in scopes.split('/').skip(1) {
            let first_call = scope.rsplit_once('_').filter(|(_, call)| call.parse::<usize>().is_ok());
            let outer = owner.unwrap_or("");
            let part = self.part_of(outer, scope).or_else(|| self.part_of(outer, first_call?.0));
            owner = part.or(owner);
        }
        owner
    }

    /// The nearest one with this short name. A `ModuleDict` between them is never called, and leaves no scope.
    fn part_of(&self, outer: &str, short_name: &str) -> Option<&'a str> {
        let namesakes = self.by_short_name.get(short_name)?.iter().copied();
        namesakes
            .filter(|&name| name != outer && is_within(name, outer))
            .min_by_key(|name| (name.matches('.').count(), *name))
    }

    fn of_weights(&self, graph: &Operators, node: NodeId) -> Option<&'a str> {
        let mut weights = graph.nodes[node].reads().filter(|&value| graph.storage(value).is_some());
        weights.find_map(|weight| self.names.get(graph.values[weight].name.rsplit_once('.')?.0).copied())
    }
}
