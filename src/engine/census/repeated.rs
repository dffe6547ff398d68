//! A component's census in its package: the pins that its ports imply, and the work that a loop repeats.

use std::collections::{HashMap, HashSet};

use typed_index_collections::{TiVec, ti_vec};

use super::{Blocker, Census, Pins, Status};
use crate::{
    format::workflow::Contract,
    graph::{
        operators::{NodeId, Operators, ValueId},
        workflow::{ComponentId, Plan, Program},
    },
};

/// The extents that the contracts fix, for each input whose declaration allows them.
pub fn contract_pins(program: &Program, component: ComponentId, graph: &Operators) -> Pins {
    let pin = |(input, _): (ValueId, bool)| {
        let port = &*graph.values[input].name;
        let extents = port_extents(&program.plan, component, port)?;
        let is_allowed = graph.signature(input).allows(None, extents.len(), |axis| extents[axis]);
        is_allowed.then(|| (port.to_owned(), extents))
    };
    let shapes = graph.inputs().filter_map(pin).collect();
    Pins { shapes, ..Pins::default() }
}

/// Those of the port's own contract, or else those on which all values that are bound to it agree.
fn port_extents(plan: &Plan, id: ComponentId, port: &str) -> Option<Vec<Option<usize>>> {
    let extents = |contract: &Contract| (0..contract.rank).map(|axis| contract.fixed(axis)).collect::<Vec<_>>();
    let (_, component) = &plan.components[id];
    if let Some(own) = component.inputs.get(port).filter(|contract| contract.is_sound()) {
        return Some(extents(own));
    }
    let calls = plan.calls_of(id);
    let reads = calls.filter_map(|(_, invoke)| invoke.inputs.iter().find(|(name, _)| &**name == port));
    let mut bound = reads.map(|(_, read)| plan.contract(read.value).map(extents));
    let first = bound.next()??;
    bound.all(|other| other.as_ref() == Some(&first)).then_some(first)
}

/// Whether the operation invokes a graph that draws random numbers, or one that cannot be read.
fn may_draw(program: &Program, op: usize) -> bool {
    let component = program.plan.invoke_at(op).and_then(|invoke| invoke.component);
    match component.and_then(|id| program.operators(id)) {
        Some(Ok(graph)) => graph.nodes.iter().any(|node| node.is_random),
        Some(Err(_)) => true,
        None => false,
    }
}

/// By component: the ports that no loop around a call of it changes, or `None` if no loop calls it.
pub fn steady_ports(program: &Program) -> TiVec<ComponentId, Option<HashSet<String>>> {
    let plan = &program.plan;
    let mut by_loop = HashMap::new();
    let of_component = |component: ComponentId| {
        let mut bound = None::<HashSet<_>>;
        let mut unsteady = HashSet::new();
        for (op, invoke) in plan.calls_of(component) {
            let Some(each) = plan.loop_around(op) else { continue };
            let find_changing = || program.dataflow.changing_in(plan, each, |op| may_draw(program, op));
            let changing = by_loop.entry(each.test).or_insert_with(find_changing);
            for (port, read) in &invoke.inputs {
                bound.get_or_insert_default().insert(port.to_string());
                if changing.contains(&read.value) {
                    unsteady.insert(port.to_string());
                }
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
        for (input, _) in graph.inputs() {
            changes[input] = !steady_ports.contains(self.value_name(input));
        }
        let mut repeated = Vec::new();
        for &node in &graph.main().order {
            let ruling = &self.rulings[node];
            let reads_changing = || graph.nodes[node].reads().any(|value| changes[value]);
            let draws = ruling.blocker == Some(Blocker::Random(node));
            let is_changing = draws || (ruling.blocker.is_some() && reads_changing());
            graph.nodes[node].makes().for_each(|value| changes[value] = is_changing);
            if !is_changing && ruling.status == Status::Runtime {
                repeated.push(node);
            }
        }
        repeated
    }
}
