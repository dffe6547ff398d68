//! Judging one use: names say which tensors it may come from, and only without them is it looked for by content.

use super::{
    candidates::Candidates,
    evidence,
    mistake::{self, Mistake},
    names::{self, Name},
    outcome::{Match, Obstacle, Outcome},
    recipe::{Fold, Recipe},
    recurrent::INPUT_WEIGHTS,
    roles::{self, Role},
    rounding::{Comparison, Rounding, SKETCH_LEN},
    sources::Sources,
    uses::Use,
};
use crate::{
    engine::{
        diagnose::trace::SourceId,
        weights::{Operand, Sketch},
    },
    graph::operators::Operators,
    tensor::{DType, Tensor},
};

/// Values that correlate with a source by more than this come from it, however changed.
const RELATED: f64 = 0.9;
/// A matrix with a smaller relative error is no other tensor.
const NEAR: f64 = 0.3;
/// Fewer values than this may correlate by chance.
const FEWEST_TO_CORRELATE: usize = 12;

pub struct Search<'a> {
    pub graph: &'a Operators,
    pub sources: &'a Sources<'a>,
    pub applied: &'a Use,
    /// What was found for the weight that it goes with.
    pub leader: Option<&'a Match>,
    /// The name of the bias that goes with it, if no other layer shares that.
    pub bias_name: Option<&'a str>,
}

/// What the names say.
struct Named {
    sources: Vec<SourceId>,
    is_by_node: bool,
}

impl Search<'_> {
    pub fn judge(&self) -> Match {
        let scope = names::scope_of(self.graph, self.applied.route.node);
        let Some(operand) = self.applied.operand(self.graph) else {
            let outcome = if self.is_index() {
                Outcome::Ignored
            } else {
                Outcome::Unchecked(Obstacle::Undecodable)
            };
            return Match {
                named: self.named(&scope, |_| true).sources,
                ..Match::new(outcome)
            };
        };
        let candidates = Candidates::new(self.graph, self.sources, self.applied, &operand);
        let found = self.by_leader(&candidates).or_else(|| self.by_name(&candidates, &scope));
        let found = found.unwrap_or_else(|| self.by_content(&candidates, &scope));
        Match {
            scope,
            bits: operand.grid().map(|grid| grid.bits),
            is_neutral: self.is_neutral(&operand),
            shape: operand.shape.clone(),
            ..found
        }
    }

    /// Of integers that no scale goes with.
    fn is_index(&self) -> bool {
        let is_index = |tensor: Tensor| tensor.len() == 1 || matches!(tensor.dtype(), DType::I32 | DType::U32);
        self.graph.constant(self.applied.route.stored).is_some_and(is_index)
    }

    fn is_neutral(&self, operand: &Operand) -> bool {
        match self.applied.role() {
            Role::Gain => operand.is_all(1.0),
            Role::Bias => operand.is_all(0.0),
            _ => false,
        }
    }

    /// The node's name rules. The initializer's name, then the bias's, narrow that down or stand in for it.
    fn named(&self, scope: &[String], could_fit: impl Fn(SourceId) -> bool) -> Named {
        let by_initializer = |name| evidence::by_initializer(self.sources, name);
        let alias = self.applied.alias.map(|alias| &*self.graph.values[alias].name);
        let by_other_names = [
            alias.map_or_else(Vec::new, by_initializer),
            by_initializer(self.applied.stored_name(self.graph)),
            self.bias_name
                .map_or_else(Vec::new, |name| evidence::by_bias(self.sources, name)),
        ];
        let mut sources = evidence::by_scope(self.sources, scope, self.applied.role());
        sources.retain(|&id| could_fit(id));
        let is_by_node = sources.len() == 1;
        for mut narrower in by_other_names {
            narrower.retain(|&id| could_fit(id) && (sources.is_empty() || sources.contains(&id)));
            if !narrower.is_empty() {
                sources = narrower;
            }
        }
        Named { sources, is_by_node }
    }

    /// A bias belongs to the layer that its weight does, and has what is folded into that.
    fn by_leader(&self, candidates: &Candidates) -> Option<Match> {
        let leader = self.leader?;
        let weight = leader.recipe.as_ref()?;
        let mut weights: Vec<_> = [weight].into_iter().chain(&leader.alternatives).cloned().collect();
        if let [part] = &weight.parts[..] {
            for twin in self.sources.twins_of(part.source?) {
                let mut other = weight.clone();
                other.parts[0].source = Some(twin);
                weights.push(other);
            }
        }
        let recipes: Vec<_> = weights.iter().filter_map(|weight| candidates.following(weight)).collect();
        if let Some(found) = self.first_sound(candidates, &recipes) {
            return Some(found);
        }
        let expected = candidates.following(leader.sound_recipe()?)?;
        // An exporter drops a bias of zeros, so what is added here may be something else.
        let may_be_dropped = self.applied.reading.added_to.is_some()
            && expected.read(0..expected.len()).iter().all(|&value| value == 0.0);
        (!may_be_dropped).then(|| self.differing(candidates, expected))
    }

    fn by_name(&self, candidates: &Candidates, scope: &[String]) -> Option<Match> {
        let is_unreadable = |id: SourceId| self.sources[id].is_unreadable();
        let mut named = self.named(scope, |id| is_unreadable(id) || !candidates.whole(id).is_empty());
        if named.sources.iter().any(|&id| is_unreadable(id)) {
            return Some(Match {
                named: named.sources,
                ..Match::new(Outcome::Unchecked(Obstacle::UnreadableSource))
            });
        }
        let mut recipes: Vec<_> = named.sources.iter().flat_map(|&id| candidates.whole(id)).collect();
        if !named.is_by_node
            && let Some(fused) = evidence::by_fused_scope(candidates, scope)
        {
            named = Named {
                sources: Vec::from_iter(fused.anchor()),
                is_by_node: true,
            };
            recipes = vec![fused];
        }
        let folded: Vec<_> = recipes.iter().flat_map(|recipe| candidates.folded(recipe)).collect();
        recipes.extend(folded);
        let found = match self.first_sound(candidates, &recipes) {
            Some(found) => found,
            None => {
                let nearest = self.nearest(candidates.operand, &recipes).or(recipes.first())?.clone();
                recipes.retain(|recipe| !matches!(recipe.fold, Some(Fold::Norm { .. })));
                Match {
                    alternatives: recipes,
                    ..self.differing(candidates, nearest)
                }
            }
        };
        Some(Match {
            named: named.sources,
            is_placed_by_node: named.is_by_node,
            ..found
        })
    }

    fn by_content(&self, candidates: &Candidates, scope: &[String]) -> Match {
        let operand = candidates.operand;
        if self.is_neutral(operand) {
            return Match::new(Outcome::Ignored);
        }
        let mut wholes = self.wholes(candidates);
        // Of equal tensors, that of the node's own layer.
        wholes.sort_by_key(|recipe| {
            recipe
                .anchor()
                .is_some_and(|id| names::other_layer(scope, &self.sources[id].name.module).is_some())
        });
        if let Some(found) = self.found_anywhere(candidates, &wholes) {
            return found;
        }
        let batch_norms: Vec<_> = wholes.iter().flat_map(|recipe| candidates.with_batch_norms(recipe)).collect();
        wholes.extend(batch_norms);
        match self.nearest(operand, &wholes).cloned() {
            Some(nearest) => {
                wholes.retain(|recipe| recipe.anchor() == nearest.anchor());
                Match {
                    alternatives: wholes,
                    ..self.differing(candidates, nearest)
                }
            }
            None => Match::new(self.without_source(operand)),
        }
    }

    fn wholes(&self, candidates: &Candidates) -> Vec<Recipe> {
        let ids = match self.applied.role() {
            Role::Recurrent(..) => self
                .sources
                .readable()
                .filter(|&id| self.sources[id].name.leaf.starts_with(INPUT_WEIGHTS))
                .collect(),
            _ => self.sources.of_len(candidates.operand.len()).to_vec(),
        };
        ids.into_iter().flat_map(|id| candidates.whole(id)).collect()
    }

    /// The plainest explanations are tried first.
    fn found_anywhere(&self, candidates: &Candidates, wholes: &[Recipe]) -> Option<Match> {
        let found = self.first_sound(candidates, wholes);
        if found.is_some() || candidates.operand.len() == 1 {
            return found;
        }
        let parts = self
            .sources
            .readable()
            .flat_map(|id| candidates.splits(id).into_iter().chain(candidates.looked_up(id)));
        let parts: Vec<_> = parts.chain(candidates.packed_by_content()).collect();
        let folded = |recipe| self.first_sound(candidates, &candidates.folded(recipe));
        self.first_sound(candidates, &parts)
            .or_else(|| wholes.iter().chain(&parts).find_map(folded))
            .or_else(|| self.first_sound(candidates, &candidates.side_by_side()))
    }

    fn first_sound(&self, candidates: &Candidates, recipes: &[Recipe]) -> Option<Match> {
        let operand = candidates.operand;
        let mut plausible = recipes.iter().filter(|recipe| Rounding::new(operand, recipe).fits_samples(0));
        let (recipe, comparison) = plausible.find_map(|recipe| {
            let comparison = Rounding::new(operand, recipe).compare();
            comparison.is_sound().then_some((recipe, comparison))
        })?;
        let outcome = if comparison.is_exact {
            Outcome::Identical
        } else {
            Outcome::Consistent
        };
        Some(Match {
            alternatives: plausible.cloned().collect(),
            ..compared(outcome, recipe.clone(), &comparison)
        })
    }

    fn differing(&self, candidates: &Candidates, recipe: Recipe) -> Match {
        let operand = candidates.operand;
        let comparison = Rounding::new(operand, &recipe).compare();
        let mut mistake = mistake::explain(operand, &recipe, &comparison);
        // In a fine-tune every matrix is near its source, and looking elsewhere for each would take long.
        let is_near = self.applied.role().is_matrix() && comparison.relative_error() < NEAR;
        if matches!(mistake, Mistake::Values { .. })
            && !is_near
            && let Some(other) = self
                .source_of_values(candidates)
                .filter(|&other| Some(other) != recipe.anchor())
        {
            mistake = Mistake::HoldsOther(self.sources[other].full_name.to_owned());
        }
        let may_be_compensated = self.applied.role() == Role::Linear && comparison.may_be_compensated();
        Match {
            may_be_compensated,
            ..compared(Outcome::Differs(mistake), recipe, &comparison)
        }
    }

    /// The tensor whose values the operand has, whatever the names say.
    fn source_of_values(&self, candidates: &Candidates) -> Option<SourceId> {
        let wholes = self.wholes(candidates);
        let folded = || {
            wholes
                .iter()
                .find_map(|recipe| self.first_sound(candidates, &candidates.with_batch_norms(recipe)))
        };
        self.first_sound(candidates, &wholes).or_else(folded)?.recipe?.anchor()
    }

    /// The first of those that a changed operand is most like, if it is like any.
    fn nearest<'r>(&self, operand: &Operand, recipes: &'r [Recipe]) -> Option<&'r Recipe> {
        if operand.len() < FEWEST_TO_CORRELATE {
            return None;
        }
        let sketch = |value_at: &dyn Fn(usize) -> f32| Sketch::new(operand.len(), SKETCH_LEN, value_at);
        let mut orientations = vec![sketch(&|position| operand.values[position])];
        if let [rows, columns] = operand.extents()[..]
            && rows == columns
        {
            orientations.push(sketch(&|position| operand.values[position % rows * rows + position / rows]));
        }
        let mut best = None;
        let mut least = RELATED;
        for recipe in recipes {
            let expected = sketch(&|position| recipe.value_at(position));
            let likeness = orientations
                .iter()
                .map(|stored| expected.correlation(stored))
                .fold(0.0, f64::max);
            if likeness > least {
                best = Some(recipe);
                // A later one, with a fold, must be clearly better.
                least = likeness + (1.0 - likeness) / 2.0 + 1e-9;
            }
        }
        best
    }

    /// Whether an operand in this role must come from the checkpoint.
    fn is_learnt(&self, operand: &Operand) -> bool {
        let proto = self.graph.proto(self.applied.route.node);
        match self.applied.role() {
            Role::Linear | Role::Kernel | Role::TransposedKernel => operand.extents().len() > 1,
            Role::Recurrent(..) => !operand.is_all(0.0),
            Role::Mean | Role::Variance => true,
            // A plain product or sum may also be of a table that the exporter computed.
            Role::Gain => !roles::is_plain_product(proto),
            Role::Bias => {
                self.applied.reading.added_to.is_none()
                    || Name::of_initializer(self.applied.stored_name(self.graph)).leaf == "bias"
            }
            // A tied output layer may hold the embedding, so that the checkpoint's would not be found lacking.
            Role::Table => self.sources.of_len(operand.len()).iter().any(|&id| {
                let source = &self.sources[id];
                source.is_token_embedding() && source.shape == operand.shape
            }),
            Role::Other => false,
        }
    }

    fn without_source(&self, operand: &Operand) -> Outcome {
        let proto = self.graph.proto(self.applied.route.node);
        let is_matrix = operand.extents().len() > 1;
        let is_learnt = self.is_learnt(operand);
        let is_quantised_checkpoint = self.sources.all().any(|id| self.sources[id].is_unreadable());
        let is_blank = self.applied.role() != Role::Gain && operand.is_all(0.0);
        if is_learnt && is_matrix && is_quantised_checkpoint {
            Outcome::Unchecked(Obstacle::UnreadableSource)
        } else if is_learnt {
            Outcome::NoSource
        } else if operand.len() == 1 || is_blank || operand.is_all(1.0) {
            Outcome::Ignored
        } else if is_matrix && roles::has_own_layout(proto) {
            Outcome::Unchecked(Obstacle::UnknownOperator)
        } else {
            Outcome::Unchecked(Obstacle::Computed)
        }
    }
}

fn compared(outcome: Outcome, recipe: Recipe, comparison: &Comparison) -> Match {
    Match {
        recipe: Some(recipe),
        relative_error: Some(comparison.relative_error()),
        ..Match::new(outcome)
    }
}
