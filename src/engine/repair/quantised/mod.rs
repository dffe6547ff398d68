//! A model that someone else has quantised: how its layers match the float model's, what each does to the outputs and
//! why, and the same model with some of them replaced.

mod cause;
mod damage;
mod identity;
mod matching;
mod restoration;
mod rounding;

pub use cause::{Explainer, Explanations};
pub use damage::Switchboard;
pub use matching::{Matching, Span};
pub use restoration::restore;

use super::{RepairError, error::WrongReference, graphs};
use crate::graph::{
    operators::Operators,
    workflow::{ComponentId, Program},
};

/// A quantised graph, with the graph of the reference that it was made from.
pub struct Matched {
    pub id: ComponentId,
    pub reference_id: ComponentId,
    pub matching: Matching,
}

pub fn match_graphs(program: &Program, reference: &Program) -> Result<Vec<Matched>, RepairError> {
    let is_quantised = |graph: &Operators| graph.order.iter().any(|&node| graph.quantises(node));
    let mut matched = Vec::new();
    for (id, graph) in graphs(program).filter(|(_, graph)| is_quantised(graph)) {
        let (name, _) = &program.plan.components[id];
        let of_that_name = graphs(reference).find(|&(other, _)| reference.plan.components[other].0 == *name);
        let with_those_ports =
            || graphs(reference).find(|(_, original)| identity::check_ports(original, graph).is_ok());
        // Matching it with the first says how their ports differ.
        let original = of_that_name.or_else(with_those_ports).or_else(|| graphs(reference).next());
        let (reference_id, original) = original.ok_or(WrongReference::NoGraph)?;
        let matching = Matching::of(original, graph)?;
        matched.push(Matched { id, reference_id, matching });
    }
    Ok(matched)
}
