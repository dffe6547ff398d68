//! Whether a tensor that we did not find may be inside a constant that we could not place.

use std::collections::HashSet;

use super::{
    outcome::{Match, Obstacle, Outcome},
    roles::Role,
    sources::{Source, Sources},
};
use crate::engine::diagnose::trace::SourceId;

/// Why the graph may have the tensor in a form that we cannot recognise. `held` is what was found in it.
pub fn hiding_place(
    sources: &Sources,
    id: SourceId,
    matches: &[(Role, &Match)],
    held: &HashSet<SourceId>,
) -> Option<&'static str> {
    let source = &sources[id];
    let unplaced = |wanted: Obstacle| {
        matches.iter().filter(move |(_, found)| {
            matches!(found.outcome, Outcome::Unchecked(obstacle) if obstacle == wanted) && found.named.is_empty()
        })
    };
    let is_undecoded = |&(role, _): &(Role, &Match)| match role {
        Role::Kernel => goes_into_kernel(sources, id, held),
        Role::Bias => false,
        _ => source.extents.len() > 1,
    };
    let is_repacked =
        |(_, found): &(Role, &Match)| source.extents.len() > 1 && found.shape.iter().product::<usize>() >= source.len();
    let is_result = |(role, found): &(Role, &Match)| {
        matches!(role, Role::Bias | Role::Other) && found.shape.len() > 1 && is_computed_from(sources, source, found)
    };
    if unplaced(Obstacle::Undecodable).any(is_undecoded) || unplaced(Obstacle::UnknownOperator).any(is_repacked) {
        Some("we did not find it, but it may be in a weight that we cannot decode")
    } else if unplaced(Obstacle::Computed).any(is_result) {
        Some("we did not find it, but the exporter may have computed a constant from it")
    } else if source.len() == 1 && !matches!(source.leaf(), "weight" | "bias") {
        Some("we did not find it, but the exporter may have folded a lone number into another")
    } else {
        None
    }
}

/// A kernel that was not found, its bias, or a BatchNorm.
fn goes_into_kernel(sources: &Sources, id: SourceId, held: &HashSet<SourceId>) -> bool {
    let is_absent_kernel = |kernel: SourceId| sources[kernel].shape.len() > 2 && !held.contains(&kernel);
    let mut of_module = sources.siblings(id, ["weight", "weight_v", "weight_orig"]);
    is_absent_kernel(id) || of_module.any(is_absent_kernel) || sources.sibling(id, "running_var").is_some()
}

/// An exporter works out whatever does not depend on the inputs.
fn is_computed_from(sources: &Sources, source: &Source, constant: &Match) -> bool {
    if constant.shape == source.shape {
        return false;
    }
    // The rows of a table keep their length, though perhaps on another axis.
    let has_its_rows = source.is_table() && source.shape.last().is_some_and(|width| constant.shape.contains(width));
    // A recurrent cell's first step starts from a state of zeros.
    let is_first_step = source.name.leaf.ends_with("_hh") && constant.shape.last() == source.shape.first();
    has_its_rows || is_first_step || sources.conventions.reads_no_input(source.path)
}
