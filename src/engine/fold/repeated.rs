//! A component's census in its package: the pins that its ports imply, and the work that a loop repeats.

use std::collections::HashSet;

use super::{Blocker, Census, Pins, Status};
use crate::{
    format::workflow::Contract,
    graph::{
        operators::{NodeId, Operators},
        workflow::{ComponentId, Invoke, Loop, Package, Producer, ValueId},
    },
};

fn calls(package: &Package, component: ComponentId) -> impl Iterator<Item = (usize, &Invoke)> {
    let calls = (0..package.plan.ops.len()).filter_map(|op| Some((op, package.plan.invoke_at(op)?)));
    calls.filter(move |(_, invoke)| invoke.component == Some(component))
}

/// The extents that a port's own contract fixes, else those on which the values bound to it agree.
pub fn contract_pins(package: &Package, component: ComponentId, graph: &Operators) -> Pins {
    let extents = |contract: &Contract| (0..contract.rank).map(|axis| contract.fixed(axis)).collect::<Vec<_>>();
    let pin = |(input, _): (usize, bool)| {
        let port = &*graph.values[input].name;
        let declared = package.plan.components[component].1.inputs.get(port).filter(|contract| contract.is_sound());
        let bound =
            calls(package, component).filter_map(|(_, invoke)| invoke.inputs.iter().find(|(name, _)| &**name == port));
        let mut bound = bound.map(|(_, read)| package.plan.contract(read.value).map(extents));
        let first = bound.next().flatten().filter(|first| bound.all(|other| other.as_ref() == Some(first)));
        let pin = declared.map(|contract| extents(contract)).or(first)?;
        graph.signature(input).allows(None, pin.len(), |axis| pin[axis]).then(|| (port.to_owned(), pin))
    };
    Pins { shapes: graph.inputs().filter_map(pin).collect(), ..Pins::default() }
}

/// The values that are the same in every iteration of the loop.
fn steady_values(package: &Package, each: &Loop) -> HashSet<ValueId> {
    let plan = &package.plan;
    let is_outside = |value: &ValueId| match plan.values[*value].producer {
        Producer::Iteration(step) | Producer::Cell(step) if step == each.step => false,
        ref producer => {
            producer.step().is_none_or(|step| !(each.test..each.exit).contains(&plan.steps[step].ops.start))
        }
    };
    let mut steady: HashSet<_> = (0..plan.values.len()).filter(is_outside).collect();
    steady.extend(each.carries.iter().filter(|carry| carry.next.value == carry.inside).map(|carry| carry.inside));
    for invoke in (each.test..each.exit).filter_map(|op| plan.invoke_at(op)) {
        let is_random = || {
            let graph = invoke.component.and_then(|id| package.operators(id));
            graph.is_some_and(|graph| !graph.is_ok_and(|graph| graph.nodes.iter().all(|node| !node.is_random)))
        };
        if invoke.inputs.iter().all(|(_, read)| steady.contains(&read.value)) && !is_random() {
            steady.extend(invoke.outputs.iter().map(|&(_, value)| value));
        }
    }
    steady
}

/// The ports that no loop around a call of the component changes, or `None` if no loop calls it.
pub fn steady_ports(package: &Package, component: ComponentId) -> Option<HashSet<String>> {
    let (mut bound, mut changing) = (None::<HashSet<_>>, HashSet::new());
    for (op, invoke) in calls(package, component) {
        let around = package.plan.loops.iter().filter(|each| (each.test..each.exit).contains(&op));
        let Some(innermost) = around.max_by_key(|each| each.test) else { continue };
        let steady = steady_values(package, innermost);
        for (port, read) in &invoke.inputs {
            bound.get_or_insert_default().insert(port.to_string());
            changing.extend((!steady.contains(&read.value)).then(|| port.to_string()));
        }
    }
    Some(&bound? - &changing)
}

impl Census {
    /// The run-time nodes that read only these inputs, and so compute the same thing at every step.
    pub fn repeated(&self, steady_ports: &HashSet<String>) -> Vec<NodeId> {
        let graph = &self.graph;
        let mut changes = vec![false; graph.values.len()];
        graph.inputs().for_each(|(input, _)| changes[input] = !steady_ports.contains(&*graph.values[input].name));
        let mut repeated = Vec::new();
        for &node in &graph.order {
            let verdict = &self.verdicts[node];
            let is_changing = verdict.blocker == Some(Blocker::Random(node))
                || (verdict.blocker.is_some() && graph.nodes[node].reads().any(|value| changes[value]));
            graph.nodes[node].makes().for_each(|value| changes[value] = is_changing);
            repeated.extend((!is_changing && verdict.status == Status::Runtime).then_some(node));
        }
        repeated
    }
}
