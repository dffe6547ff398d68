//! Which weight each bias or statistic goes with.

use std::collections::HashMap;

use super::{roles::Role, uses::Use};
use crate::graph::operators::{NodeId, Operators, ValueId};

pub fn find_leaders(graph: &Operators, uses: &mut [Use]) {
    let leading = (0..uses.len()).filter(|&index| !uses[index].is_cut && uses[index].role().leads());
    let leaders: HashMap<_, _> = leading.map(|index| (uses[index].route.node, index)).collect();
    let followers = uses.iter_mut().filter(|applied| follows(applied));
    let (own_inputs, added_later): (Vec<_>, Vec<_>) = followers.partition(|applied| applied.reading.added_to.is_none());
    // A layer that takes its bias as an input gets no other from a later node.
    let mut without_bias = leaders.clone();
    for applied in own_inputs {
        applied.leader = leaders.get(&applied.route.node).copied();
        without_bias.remove(&applied.route.node);
    }
    for applied in added_later {
        let adder = &graph.nodes[applied.route.node];
        let sums = applied.reading.added_to.and_then(|position| adder.input(position));
        applied.leader = sums.and_then(|sums| layer_before(graph, sums, &without_bias));
    }
}

fn follows(applied: &Use) -> bool {
    !applied.is_cut && !applied.role().leads() && !matches!(applied.role(), Role::Table | Role::Other)
}

/// Quantising puts a few nodes between a layer's product and its bias.
fn layer_before(graph: &Operators, mut value: ValueId, leaders: &HashMap<NodeId, usize>) -> Option<usize> {
    loop {
        let node = graph.producer(value)?;
        if let Some(&leader) = leaders.get(&node) {
            return Some(leader);
        }
        value = graph.nodes[node].input(0)?;
        let is_after_cast = graph.producer(value).is_some_and(|before| graph.proto(before).is("Cast"));
        match graph.proto(node).op_type() {
            "Cast" | "Identity" | "QuantizeLinear" | "DequantizeLinear" => {}
            "Mul" if is_after_cast => {}
            _ => return None,
        }
    }
}
