//! A component's census in its package: the pins that its ports imply, and the work that a loop repeats.

use std::collections::{HashMap, HashSet};

use typed_index_collections::{TiVec, ti_vec};

use super::{Blocker, Census, Pins, Status};
use crate::{
    format::workflow::Contract,
    graph::{
        operators::{NodeId, Operators, ValueId},
        workflow::{ComponentId, Program},
    },
};

/// The extents that a port's own contract fixes, else those on which the values bound to it agree.
pub fn contract_pins(program: &Program, component: ComponentId, graph: &Operators) -> Pins {
    let extents = |contract: &Contract| (0..contract.rank).map(|axis| contract.fixed(axis)).collect::<Vec<_>>();
    let pin = |(input, _): (ValueId, bool)| {
        let port = &*graph.values[input].name;
        let declared = program.plan.components[component]
            .1
            .inputs
            .get(port)
            .filter(|contract| contract.is_sound());
        let bound = program
            .plan
            .calls_of(component)
            .filter_map(|(_, invoke)| invoke.inputs.iter().find(|(name, _)| &**name == port));
        let mut bound = bound.map(|(_, read)| program.plan.contract(read.value).map(extents));
        let first = bound
            .next()
            .flatten()
            .filter(|first| bound.all(|other| other.as_ref() == Some(first)));
        let pin = declared.map(|contract| extents(contract)).or(first)?;
        graph
            .signature(input)
            .allows(None, pin.len(), |axis| pin[axis])
            .then(|| (port.to_owned(), pin))
    };
    Pins {
        shapes: graph.inputs().filter_map(pin).collect(),
        ..Pins::default()
    }
}

/// Whether the operation invokes a graph that draws random numbers, or one that cannot be read.
fn may_draw(program: &Program, op: usize) -> bool {
    let graph = program
        .plan
        .invoke_at(op)
        .and_then(|invoke| program.operators(invoke.component?));
    graph.is_some_and(|graph| !graph.is_ok_and(|graph| graph.nodes.iter().all(|node| !node.is_random)))
}

/// By component: the ports that no loop around a call of it changes, or `None` if no loop calls it.
pub fn steady_ports(program: &Program) -> TiVec<ComponentId, Option<HashSet<String>>> {
    let (plan, mut by_loop) = (&program.plan, HashMap::new());
    let of_component = |component: ComponentId| {
        let (mut bound, mut unsteady) = (None::<HashSet<_>>, HashSet::new());
        for (op, invoke) in plan.calls_of(component) {
            let Some(each) = plan.loop_around(op) else { continue };
            let changing = by_loop
                .entry(each.test)
                .or_insert_with(|| program.dataflow.changing_in(plan, each, |op| may_draw(program, op)));
            for (port, read) in &invoke.inputs {
                bound.get_or_insert_default().insert(port.to_string());
                unsteady.extend(changing.contains(&read.value).then(|| port.to_string()));
            }
        }
        Some(&bound? - &unsteady)
    };
    plan.components.keys().map(of_component).collect()
}

impl Census {
    /// The run-time nodes that read only these inputs, and so compute the same thing at every step.
    pub fn repeated(&self, steady_ports: &HashSet<String>) -> Vec<NodeId> {
        let graph = &self.graph;
        let mut changes: TiVec<ValueId, _> = ti_vec![false; graph.values.len()];
        graph
            .inputs()
            .for_each(|(input, _)| changes[input] = !steady_ports.contains(&*graph.values[input].name));
        let mut repeated = Vec::new();
        for &node in &graph.main().order {
            let ruling = &self.rulings[node];
            let is_changing = ruling.blocker == Some(Blocker::Random(node))
                || (ruling.blocker.is_some() && graph.nodes[node].reads().any(|value| changes[value]));
            graph.nodes[node].makes().for_each(|value| changes[value] = is_changing);
            repeated.extend((!is_changing && ruling.status == Status::Runtime).then_some(node));
        }
        repeated
    }
}
