//! Finding a source by its values, for the tensors of an unknown family whose names lead nowhere.
//!
//! A source serves once, and only its own layer, so that a copied or moved layer is still found out.

use super::{
    guess::possible_changes,
    inputs::GgufInputs,
    name::{self, Name},
    recipe::{Change, Recipe, values_of},
};
use crate::engine::weights::{Sample, SampleIndex};

/// A matrix that is nearer than this to a source comes from it, however damaged. Unrelated values give about 1.4.
const RELATED: f64 = 0.9;

struct Search<'a> {
    inputs: &'a GgufInputs,
    index: SampleIndex,
    /// By source, as is the next.
    is_taken: Vec<bool>,
    layers: Vec<Option<usize>>,
}

struct Match {
    recipe: Recipe,
    error: f64,
}

pub fn match_the_rest(inputs: &GgufInputs, recipes: &mut [Recipe]) {
    let mut search = None;
    for tensor in 0..recipes.len() {
        let Some(stored) = sample_if_unexplained(inputs, tensor, &recipes[tensor]) else {
            continue;
        };
        let search = search.get_or_insert_with(|| Search::new(inputs, recipes));
        let Some(Match { recipe, error }) = search.nearest(tensor, &stored) else {
            continue;
        };
        // Two norms are always near each other, and a name is not overruled by a mere likeness.
        let must_be_close = inputs.gguf.entry(tensor).shape.len() < 2 || !recipes[tensor].parts.is_empty();
        let limit = inputs.noise_of(tensor).tensor_limit();
        if error <= limit || (error < RELATED && !must_be_close) {
            search.is_taken[recipe.parts[0].source] = true;
            recipes[tensor] = Recipe { is_by_content: true, ..recipe };
        }
    }
}

/// `None` if the tensor's name has found its source, or there is nothing to compare.
fn sample_if_unexplained(inputs: &GgufInputs, tensor: usize, named: &Recipe) -> Option<Sample> {
    let entry = inputs.gguf.entry(tensor);
    let is_packed = named
        .sources()
        .any(|source| name::is_packed(&inputs.checkpoint.entry(source).name));
    if is_packed || name::is_rope_table(&entry.name) || named.change() == Change::NotReplayed {
        return None;
    }
    let stored = Sample::of(&*values_of(&inputs.gguf, tensor)?);
    match inputs.sample_for(tensor, named) {
        Some(source) if stored.error_from(&source) <= inputs.noise_of(tensor).tensor_limit() => None,
        _ => Some(stored),
    }
}

impl<'a> Search<'a> {
    fn new(inputs: &'a GgufInputs, recipes: &[Recipe]) -> Self {
        let checkpoint = &inputs.checkpoint;
        let mut is_taken = vec![false; checkpoint.len()];
        for source in recipes.iter().flat_map(Recipe::sources) {
            is_taken[source] = true;
        }
        let mut index = SampleIndex::default();
        for (source, entry) in checkpoint.entries().enumerate().filter(|&(source, _)| !is_taken[source]) {
            let mut orders = vec![Change::None, Change::Transpose];
            orders.extend(
                ["attn_q", "attn_k"]
                    .into_iter()
                    .filter_map(|local| inputs.permutation(local, entry)),
            );
            orders.dedup();
            for values in orders
                .into_iter()
                .filter_map(|change| Recipe::of(source, change).values(checkpoint))
            {
                index.insert(&Sample::of(&values), source);
            }
        }
        let layers = checkpoint.entries().map(|entry| Name::parse(&entry.name).layer).collect();
        Self { inputs, index, is_taken, layers }
    }

    fn nearest(&self, tensor: usize, stored: &Sample) -> Option<Match> {
        let entry = self.inputs.gguf.entry(tensor);
        let name = Name::parse(&entry.name);
        let is_free = |source: usize| {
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
                let Some(sample) = self.inputs.sample_for(tensor, &recipe) else {
                    continue;
                };
                let error = stored.error_from(&sample);
                if best.as_ref().is_none_or(|best| error < best.error) {
                    best = Some(Match { recipe, error });
                }
                if error == 0.0 {
                    return best;
                }
            }
            if best.as_ref().is_some_and(|best| is_certain(best, entry.shape.len())) {
                break;
            }
        }
        best
    }
}

/// Whether the less likely candidates can be left unread. Vectors are too alike for that.
fn is_certain(found: &Match, rank: usize) -> bool {
    const SURELY_THE_SOURCE: f64 = 0.1;
    rank > 1 && found.error < SURELY_THE_SOURCE
}
