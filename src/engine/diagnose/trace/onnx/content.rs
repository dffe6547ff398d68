//! Which recipe an operand's values bear out: of those that its names allow, or of all.

use super::{
    candidates::Candidates,
    mistake::{self, Mistake},
    names::{self, Name},
    outcome::{Match, Obstacle, Outcome},
    recipe::Recipe,
    recurrent::INPUT_WEIGHTS,
    roles::{self, Role},
    rounding::{Comparison, Rounding, SKETCH_LEN},
};
use crate::engine::{diagnose::trace::SourceId, weights::Sketch};

/// Values that correlate with a source by more than this come from it, however changed.
const RELATED: f64 = 0.9;
/// A matrix with a smaller relative error is no other tensor.
const NEAR: f64 = 0.3;
/// Fewer values than this may correlate by chance.
const FEWEST_TO_CORRELATE: usize = 12;

impl Candidates<'_> {
    pub fn is_neutral(&self) -> bool {
        match self.role() {
            Role::Gain => self.operand.is_all(1.0),
            Role::Bias => self.operand.is_all(0.0),
            _ => false,
        }
    }

    pub fn by_content(&self, scope: &[String]) -> Match {
        if self.is_neutral() {
            return Match::new(Outcome::Ignored);
        }
        let mut wholes = self.wholes();
        // Of equal tensors, that of the node's own layer.
        let is_of_other_layer = |id: SourceId| names::other_layer(scope, &self.sources[id].name.module).is_some();
        wholes.sort_by_key(|recipe| recipe.anchor().is_some_and(is_of_other_layer));
        if let Some(found) = self.found_anywhere(&wholes) {
            return found;
        }
        let batch_norms: Vec<_> = wholes.iter().flat_map(|recipe| self.with_batch_norms(recipe)).collect();
        wholes.extend(batch_norms);
        match self.nearest(&wholes).cloned() {
            Some(nearest) => {
                wholes.retain(|recipe| recipe.anchor() == nearest.anchor());
                self.differing(nearest, wholes)
            }
            None => Match::new(self.without_source()),
        }
    }

    fn wholes(&self) -> Vec<Recipe> {
        let starts_a_layer = |&id: &SourceId| self.sources[id].leaf().starts_with(INPUT_WEIGHTS);
        let ids = match self.role() {
            Role::Recurrent(..) => self.sources.readable().filter(starts_a_layer).collect(),
            _ => self.sources.of_len(self.operand.len()).to_vec(),
        };
        ids.into_iter().flat_map(|id| self.whole(id)).collect()
    }

    /// The plainest explanations are tried first.
    fn found_anywhere(&self, wholes: &[Recipe]) -> Option<Match> {
        let found = self.first_sound(wholes);
        if found.is_some() || self.operand.len() == 1 {
            return found;
        }
        let parts_of = |id| self.splits(id).into_iter().chain(self.looked_up(id));
        let mut parts: Vec<_> = self.sources.readable().flat_map(parts_of).collect();
        parts.extend(self.packed_by_content());
        let folded = |recipe| self.first_sound(&self.folded(recipe));
        self.first_sound(&parts)
            .or_else(|| wholes.iter().chain(&parts).find_map(folded))
            .or_else(|| self.first_sound(&self.side_by_side()))
    }

    pub fn first_sound(&self, recipes: &[Recipe]) -> Option<Match> {
        let mut plausible = recipes
            .iter()
            .filter(|recipe| Rounding::new(self.operand, recipe).fits_samples(0));
        let (recipe, comparison) = plausible.find_map(|recipe| {
            let comparison = Rounding::new(self.operand, recipe).compare();
            comparison.is_sound().then_some((recipe, comparison))
        })?;
        let outcome = if comparison.is_exact {
            Outcome::Identical
        } else {
            Outcome::Consistent
        };
        Some(compared(outcome, recipe.clone(), plausible.cloned().collect(), &comparison))
    }

    pub fn differing(&self, recipe: Recipe, alternatives: Vec<Recipe>) -> Match {
        let comparison = Rounding::new(self.operand, &recipe).compare();
        let mut mistake = mistake::explain(self.operand, &recipe, &comparison);
        // In a fine-tune every matrix is near its source, and looking elsewhere for each would take long.
        let is_near = self.role().is_matrix() && comparison.relative_error() < NEAR;
        if matches!(mistake, Mistake::Values { .. })
            && !is_near
            && let Some(other) = self.source_of_values()
            && Some(other) != recipe.anchor()
        {
            mistake = Mistake::HoldsOther(self.sources[other].full_name.to_owned());
        }
        Match {
            may_be_compensated: self.role() == Role::Linear && comparison.may_be_compensated(),
            ..compared(Outcome::Differs(mistake), recipe, alternatives, &comparison)
        }
    }

    /// The tensor whose values the operand has, whatever the names say.
    fn source_of_values(&self) -> Option<SourceId> {
        let wholes = self.wholes();
        let folded = |recipe| self.first_sound(&self.with_batch_norms(recipe));
        let found = self.first_sound(&wholes).or_else(|| wholes.iter().find_map(folded));
        found?.recipe?.anchor()
    }

    /// The first of those that a changed operand is most like, if it is like any.
    pub fn nearest<'r>(&self, recipes: &'r [Recipe]) -> Option<&'r Recipe> {
        if self.operand.len() < FEWEST_TO_CORRELATE {
            return None;
        }
        let sketch = |value_at: &dyn Fn(usize) -> f32| Sketch::scattered(self.operand.len(), SKETCH_LEN, value_at);
        let mut orientations = vec![sketch(&|position| self.operand.values[position])];
        if let [rows, columns] = self.extents[..]
            && rows == columns
        {
            orientations.push(sketch(&|position| self.operand.values[position % rows * rows + position / rows]));
        }
        let mut best = None;
        let mut least = RELATED;
        for recipe in recipes {
            let expected = sketch(&|position| recipe.value_at(position));
            let correlations = orientations.iter().map(|stored| expected.correlation(stored));
            let likeness = correlations.fold(0.0, f64::max);
            if likeness > least {
                best = Some(recipe);
                // A later one, with a fold, must be clearly better.
                least = likeness + (1.0 - likeness) / 2.0 + 1e-9;
            }
        }
        best
    }

    /// Whether an operand in this role must come from the checkpoint.
    fn is_learnt(&self) -> bool {
        let proto = self.graph.proto(self.applied.route.node);
        match self.role() {
            Role::Linear | Role::Kernel | Role::TransposedKernel => self.extents.len() > 1,
            Role::Recurrent(..) => !self.operand.is_all(0.0),
            Role::Mean | Role::Variance => true,
            // A plain product or sum may also be of a table that the exporter computed.
            Role::Gain => !roles::is_plain_product(proto),
            Role::Bias => {
                self.applied.reading.added_to.is_none() || Name::of_initializer(self.stored_name()).leaf == "bias"
            }
            // A tied output layer may hold the embedding, so that the checkpoint's would not be found lacking.
            Role::Table => self.sources.of_len(self.operand.len()).iter().any(|&id| {
                let source = &self.sources[id];
                source.is_token_embedding() && source.shape == self.operand.shape
            }),
            Role::Other => false,
        }
    }

    fn without_source(&self) -> Outcome {
        let proto = self.graph.proto(self.applied.route.node);
        let is_matrix = self.extents.len() > 1;
        let is_learnt = self.is_learnt();
        let is_quantised_checkpoint = self.sources.all().any(|id| self.sources[id].is_unreadable);
        let is_blank = self.role() != Role::Gain && self.operand.is_all(0.0);
        if is_learnt && is_matrix && is_quantised_checkpoint {
            Outcome::Unchecked(Obstacle::UnreadableSource)
        } else if is_learnt {
            Outcome::NoSource
        } else if self.operand.len() == 1 || is_blank || self.operand.is_all(1.0) {
            Outcome::Ignored
        } else if is_matrix && roles::has_own_layout(proto) {
            Outcome::Unchecked(Obstacle::UnknownOperator)
        } else {
            Outcome::Unchecked(Obstacle::Computed)
        }
    }
}

fn compared(outcome: Outcome, recipe: Recipe, alternatives: Vec<Recipe>, comparison: &Comparison) -> Match {
    Match {
        recipe: Some(recipe),
        alternatives,
        relative_error: Some(comparison.relative_error()),
        ..Match::new(outcome)
    }
}
