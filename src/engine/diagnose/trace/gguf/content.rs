//! Finding a source by its values, for the tensors of an unknown family whose names lead nowhere.
//!
//! A source serves once, and only its own layer, so that a copied or moved layer is still found out.

use typed_index_collections::{TiVec, ti_vec};

use super::{
    guess::possible_changes,
    inputs::GgufInputs,
    name::{self, Name},
    recipe::{Change, Recipe},
};
use crate::engine::{
    diagnose::trace::SourceId,
    weights::{Shortlist, Sketch},
};

/// A matrix that is nearer than this to a source comes from it, however damaged. Unrelated values give about 1.4.
const RELATED: f64 = 0.9;
/// Once a matrix has a source with less than this error, no better one is looked for.
const SURELY_THE_SOURCE: f64 = 0.1;

struct Search<'a> {
    inputs: &'a GgufInputs,
    index: Shortlist<SourceId>,
    is_taken: TiVec<SourceId, bool>,
    layers: TiVec<SourceId, Option<usize>>,
}

struct Match {
    recipe: Recipe,
    error: f64,
}

pub fn match_the_rest(inputs: &GgufInputs, recipes: &mut [Recipe]) {
    let mut search = None;
    for tensor in 0..recipes.len() {
        let Some(stored) = sketch_if_unexplained(inputs, tensor, &recipes[tensor]) else {
            continue;
        };
        let search = search.get_or_insert_with(|| Search::new(inputs, recipes));
        let Some(Match { recipe, error }) = search.nearest(tensor, &stored) else {
            continue;
        };
        // Two norms are always near each other, and a name is not overruled by a mere likeness.
        let is_unnamed_matrix = inputs.gguf.entry(tensor).shape.len() > 1 && recipes[tensor].parts.is_empty();
        let limit = inputs.noise_of(tensor).tensor_limit();
        if error <= limit || (error < RELATED && is_unnamed_matrix) {
            search.is_taken[recipe.parts[0].source] = true;
            recipes[tensor] = Recipe { is_by_content: true, ..recipe };
        }
    }
}

/// `None` if the tensor's name has found its source, or there is nothing to compare.
fn sketch_if_unexplained(inputs: &GgufInputs, tensor: usize, named: &Recipe) -> Option<Sketch> {
    let entry = inputs.gguf.entry(tensor);
    let is_packed = named.sources().any(|source| inputs.checkpoint.is_packed(source));
    if is_packed || name::is_rope_table(&entry.name) || named.change() == Change::NotReplayed {
        return None;
    }
    let stored = inputs.stored_sketch(tensor)?;
    let limit = inputs.noise_of(tensor).tensor_limit();
    let is_explained = inputs.error_of(tensor, named, &stored).is_some_and(|error| error <= limit);
    (!is_explained).then_some(stored)
}

impl<'a> Search<'a> {
    fn new(inputs: &'a GgufInputs, recipes: &[Recipe]) -> Self {
        let checkpoint = &inputs.checkpoint;
        let mut is_taken = ti_vec![false; checkpoint.set.len()];
        for source in recipes.iter().flat_map(Recipe::sources) {
            is_taken[source] = true;
        }
        let mut index = Shortlist::default();
        for (source, entry) in checkpoint.entries().filter(|&(source, _)| !is_taken[source]) {
            let mut orders = vec![Change::None, Change::Transpose];
            orders.extend(["attn_q", "attn_k"].iter().filter_map(|local| inputs.permutation(local, entry)));
            orders.dedup();
            for change in orders {
                if let Some(values) = Recipe::of(source, change).values(checkpoint) {
                    index.insert(&Sketch::of_runs(&values), source);
                }
            }
        }
        let layers = checkpoint.entries().map(|(_, entry)| Name::parse(&entry.name).layer).collect();
        Self { inputs, index, is_taken, layers }
    }

    fn nearest(&self, tensor: usize, stored: &Sketch) -> Option<Match> {
        let entry = self.inputs.gguf.entry(tensor);
        let name = Name::parse(&entry.name);
        let is_free = |source: SourceId| {
            let is_other_layer = self.layers[source].zip(name.layer).is_some_and(|(a, b)| a != b);
            // The embedding and the output layer may be tied.
            !is_other_layer && (!self.is_taken[source] || name.is_vocabulary())
        };
        let mut best: Option<Match> = None;
        for group in self.index.candidates(stored) {
            let free = group.iter().copied().filter(|&source| is_free(source));
            let Some(source) = free.min_by_key(|&source| (self.layers[source] != name.layer, self.is_taken[source]))
            else {
                continue;
            };
            for change in possible_changes(self.inputs, entry, self.inputs.checkpoint.entry(source)) {
                let recipe = Recipe::of(source, change);
                let Some(error) = self.inputs.error_of(tensor, &recipe, stored) else {
                    continue;
                };
                if best.as_ref().is_none_or(|best| error < best.error) {
                    best = Some(Match { recipe, error });
                }
                if error == 0.0 {
                    return best;
                }
            }
            // Vectors are too alike for the less likely candidates to be left unread.
            if entry.shape.len() > 1 && best.as_ref().is_some_and(|best| best.error < SURELY_THE_SOURCE) {
                break;
            }
        }
        best
    }
}
