//! Where a value goes: to the nodes that read it, and into and out of bodies.

use std::{collections::HashSet, hash::Hash};

use super::{BodyId, MAIN, NodeId, Operators, ValueId};

/// A value that crosses into or out of a body, with no operator between.
#[derive(Clone, Copy)]
pub struct Flow {
    pub from: ValueId,
    pub to: ValueId,
}

/// Where a path arrives.
pub enum Use {
    Operand { node: NodeId, position: usize },
    ModelOutput,
}

/// What becomes of a path at a [`Use`].
pub enum Step<T> {
    Ends,
    /// It goes on through the node's outputs, and now carries this.
    PassesOn(T),
    Found,
}

impl Flow {
    /// Position by position, without the omitted slots.
    pub fn pairs(from: &[Option<ValueId>], to: &[Option<ValueId>]) -> impl Iterator<Item = Self> {
        from.iter()
            .zip(to)
            .filter_map(|(&from, &to)| Some(Self { from: from?, to: to? }))
    }
}

impl Operators {
    /// Each node that has the value as an operand, with its position there.
    pub fn uses(&self, value: ValueId) -> impl Iterator<Item = (NodeId, usize)> {
        self.values[value].readers.iter().flat_map(move |&reader| {
            let operands = self.nodes[reader].operands().filter(move |&(_, operand)| operand == value);
            operands.map(move |(position, _)| (reader, position))
        })
    }

    /// What a holder's operand is called inside a function, a `Loop` or a `Scan`.
    pub fn parameter(&self, holder: NodeId, position: usize) -> Option<ValueId> {
        let &body = self.nodes[holder].bodies.first()?;
        *self.bodies[body].inputs.get(position)?
    }

    /// What a holder's output is called inside its first body.
    pub fn result_for(&self, holder: NodeId, position: usize) -> Option<ValueId> {
        let &body = self.nodes[holder].bodies.first()?;
        *self.returned(holder, body).get(position)?
    }

    pub fn flows_into(&self, body: BodyId) -> impl Iterator<Item = Flow> {
        let holder = self.bodies[body].holder().into_iter();
        holder.flat_map(move |holder| Flow::pairs(&self.nodes[holder].inputs, &self.bodies[body].inputs))
    }

    pub fn flows_out_of(&self, body: BodyId) -> impl Iterator<Item = Flow> {
        let holder = self.bodies[body].holder().into_iter();
        holder.flat_map(move |holder| Flow::pairs(self.returned(holder, body), &self.nodes[holder].outputs))
    }

    /// The outputs of a body that become its holder's. A `Loop`'s body gives its condition before them.
    fn returned(&self, holder: NodeId, body: BodyId) -> &[Option<ValueId>] {
        match &self.bodies[body].outputs[..] {
            [_condition, rest @ ..] if self.proto(holder).is("Loop") => rest,
            all => all,
        }
    }

    /// What the value is called outside the bodies that return it. A subgraph may return an outer value as it is.
    fn returned_as(&self, value: ValueId) -> impl Iterator<Item = ValueId> {
        let capturing = self.values[value].readers.iter().flat_map(|&reader| &self.nodes[reader].bodies);
        let bodies = capturing.chain([&self.values[value].body]);
        let flows = bodies.flat_map(|&body| self.flows_out_of(body));
        flows.filter(move |flow| flow.from == value).map(|flow| flow.to)
    }

    /// Follows every path from a value, into and out of bodies, until `step` finds what it looks for.
    pub fn any_path<T: Copy + Eq + Hash>(&self, start: ValueId, carried: T, step: impl Fn(Use, T) -> Step<T>) -> bool {
        let mut seen = HashSet::new();
        let mut open = vec![(start, carried)];
        while let Some((value, carried)) = open.pop() {
            if !seen.insert((value, carried)) {
                continue;
            }
            if self.is_output(value) && matches!(step(Use::ModelOutput, carried), Step::Found) {
                return true;
            }
            open.extend(self.returned_as(value).map(|outside| (outside, carried)));
            for (node, position) in self.uses(value) {
                if let Some(inside) = self.parameter(node, position) {
                    open.push((inside, carried));
                    continue;
                }
                match step(Use::Operand { node, position }, carried) {
                    Step::Ends => {}
                    Step::PassesOn(passed) => open.extend(self.nodes[node].makes().map(|made| (made, passed))),
                    Step::Found => return true,
                }
            }
        }
        false
    }

    /// Whether it is an output of the main graph.
    pub fn is_output(&self, value: ValueId) -> bool {
        self.values[value].body == MAIN && self.main().outputs.contains(&Some(value))
    }
}
