//! New names that collide with none in a model.

use std::collections::HashSet;

use crate::{format::onnx::proto::GraphProto, graph::operators::NodeId};

/// Those of values and of nodes, at any depth.
pub struct FreshNames(HashSet<String>);

/// The names given to the nodes of one model. Those of two functions, or of two calls, may have the same label.
#[derive(Default)]
pub struct Labels(HashSet<String>);

impl Labels {
    pub fn unique(&mut self, label: String, node: NodeId) -> String {
        if self.0.insert(label.clone()) {
            label
        } else {
            format!("{label}#{}", node.index())
        }
    }
}

impl FreshNames {
    pub fn beside(graph: &GraphProto) -> Self {
        let mut taken = HashSet::new();
        let mut open = vec![graph];
        while let Some(graph) = open.pop() {
            taken.extend(graph.input.iter().map(|input| input.name().to_owned()));
            taken.extend(graph.initializer.iter().map(|stored| stored.name().to_owned()));
            for node in &graph.node {
                taken.extend(node.output.iter().chain(&node.name).cloned());
                open.extend(node.bodies());
            }
        }
        Self(taken)
    }

    /// The name itself if it is free, and else with a number after it.
    pub fn like(&mut self, name: &str) -> String {
        let mut fresh = name.to_owned();
        let mut number = 1;
        while !self.0.insert(fresh.clone()) {
            number += 1;
            fresh = format!("{name}_{number}");
        }
        fresh
    }
}
