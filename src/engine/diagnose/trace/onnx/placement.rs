//! Whether weights that each have their source's values are also in the right places.

use std::collections::{HashMap, HashSet};

use super::{
    mistake::Mistake,
    names,
    outcome::{Doubt, Judged, Obstacle, Outcome},
    recipe::{Change, Fold, Recipe, Split},
    roles::{self, Role},
    sources::Source,
};
use crate::{engine::diagnose::trace::SourceId, graph::operators::BodyId};

/// The modules that are packed together, in the order in which they always are.
const PACKING_ORDERS: [&[&str]; 6] = [
    &["q_proj", "k_proj", "v_proj"],
    &["query", "key", "value"],
    &["q_lin", "k_lin", "v_lin"],
    &["to_q", "to_k", "to_v"],
    &["q", "k", "v"],
    &["gate_proj", "up_proj"],
];

/// A use whose source no node's name vouches for.
struct Unplaced {
    index: usize,
    source: SourceId,
    split: Option<Split>,
}

impl Judged<'_> {
    pub fn check_placement(&mut self) {
        self.ignore_neutral_constants();
        self.allow_for_compensation();
        self.check_layers();
        self.check_parameters();
        self.check_packing();
        self.check_folds();
        self.check_order();
        self.note_doubts();
    }

    /// A function counts as part of the body that calls it.
    pub(super) fn body(&self, index: usize) -> BodyId {
        self.graph.nodes[names::outermost_call(self.graph, self.uses[index].route.node)].body
    }

    /// The uses whose values are right, each with its recipe.
    pub(super) fn sound(&self) -> Vec<(usize, Recipe)> {
        let with_recipe = |index: usize| Some((index, self.matches[index].sound_recipe()?.clone()));
        (0..self.matches.len()).filter_map(with_recipe).collect()
    }

    pub(super) fn fail(&mut self, index: usize, mistake: Mistake) {
        self.matches[index].outcome = Outcome::Differs(mistake);
    }

    /// Ones and zeros stand where an operator needs an operand, and the module's own is applied elsewhere.
    fn ignore_neutral_constants(&mut self) {
        let mut holders = HashSet::new();
        for (index, recipe) in self.sound() {
            // A folded bias is computed from the gain too, but does not apply it.
            let is_bias = self.uses[index].role() == Role::Bias;
            let applied = recipe.sources().filter(|&id| !is_bias || self.sources[id].leaf() != "weight");
            holders.extend(applied.map(|source| (source, recipe.split().cloned(), self.body(index))));
        }
        for index in 0..self.matches.len() {
            let found = &self.matches[index];
            let Some(recipe) = found.recipe.as_ref().filter(|recipe| recipe.fold.is_none()) else {
                continue;
            };
            let is_held = |anchor| holders.contains(&(anchor, recipe.split().cloned(), self.body(index)));
            if found.is_neutral && !found.outcome.is_pass() && recipe.anchor().is_some_and(is_held) {
                self.matches[index].outcome = Outcome::Ignored;
            }
        }
    }

    /// A quantiser treats all its layers alike, so one that stands out from the rest has no such excuse.
    fn allow_for_compensation(&mut self) {
        let is_quantised_matrix =
            |&index: &usize| self.uses[index].role() == Role::Linear && self.matches[index].bits.is_some();
        let quantised = (0..self.uses.len()).filter(is_quantised_matrix);
        let (compensated, others): (Vec<_>, Vec<_>) =
            quantised.partition(|&index| self.matches[index].may_be_compensated);
        if compensated.len() > others.len().max(1) {
            for index in compensated {
                self.matches[index].outcome = Outcome::Unchecked(Obstacle::Compensated);
            }
        }
    }

    /// A node's name may give its layer, even if it does not give its module.
    fn check_layers(&mut self) {
        for (index, recipe) in self.sound() {
            let found = &self.matches[index];
            let is_placed = found.is_placed_by_node || self.is_named_after_fold(index, &recipe);
            if is_placed || !self.is_of_one_layer(index, &recipe) {
                continue;
            }
            let other_layer = |source: SourceId| {
                let layer = names::other_layer(&found.scope, &self.sources[source].name.module)?;
                (!self.sources.has_twin(source)).then(|| layer.to_owned())
            };
            if let Some(layer) = recipe.own_sources().find_map(other_layer) {
                self.fail(index, Mistake::OtherLayer(layer));
            }
        }
    }

    /// What else is added or passed on in a layer may be shared, as T5's table of positions is.
    fn is_of_one_layer(&self, index: usize, recipe: &Recipe) -> bool {
        let applied = &self.uses[index];
        let is_bias = recipe.own_sources().all(|id| self.sources[id].leaf().ends_with("bias"));
        let is_added_alone = applied.leader.is_none() && self.graph.proto(applied.route.node).is("Add");
        applied.role().leads() || (is_bias && is_added_alone && recipe.fold.is_none())
    }

    /// The dynamo exporter names a merged node after the BatchNorm, which in a `Sequential` has the next index.
    fn is_named_after_fold(&self, index: usize, recipe: &Recipe) -> bool {
        recipe.fold.zip(recipe.anchor()).is_some_and(|(fold, weight)| {
            let norm = &self.sources[fold.source()];
            let is_beside = norm.parent() == self.sources[weight].parent();
            is_beside && names::other_layer(&self.matches[index].scope, &norm.name.module).is_none()
        })
    }

    /// A module that has a parameter of its own under this name, such as a weight norm's lengths, reads no other's.
    fn check_parameters(&mut self) {
        for (index, recipe) in self.sound() {
            let scope = names::without_parametrisation(&self.matches[index].scope);
            let Some(source) = recipe.anchor() else { continue };
            let held = &self.sources[source];
            // Weights and biases have been looked for by their nodes' names already.
            if scope.is_empty() || matches!(held.leaf(), "weight" | "bias") {
                continue;
            }
            let is_alike = |other: &Source| other.leaf() == held.leaf() && other.shape == held.shape;
            let own = self.sources.in_module(scope, is_alike);
            if !own.is_empty() && !own.iter().any(|&other| self.sources.are_twins(source, other)) {
                self.fail(index, Mistake::InPlaceOf(self.sources[own[0]].full_name.to_owned()));
            }
        }
    }

    fn check_packing(&mut self) {
        for (index, recipe) in self.sound() {
            let is_packed = recipe.parts.len() > 1 && !matches!(self.uses[index].role(), Role::Recurrent(..));
            if !is_packed || self.is_packed_as_usual(&recipe) {
                continue;
            }
            let is_attention = roles::is_attention(self.graph.proto(self.uses[index].route.node));
            if is_attention && self.has_known_parts(&recipe) {
                self.fail(index, Mistake::PackedWrongly);
            } else {
                self.matches[index].doubt = Some(Doubt::Packing);
            }
        }
    }

    fn has_known_parts(&self, recipe: &Recipe) -> bool {
        let is_known = |id: SourceId| PACKING_ORDERS.iter().any(|order| self.sources[id].name.is_in_any(order));
        recipe.own_sources().all(|id| is_known(id) && !self.sources.has_twin(id))
    }

    fn is_packed_as_usual(&self, recipe: &Recipe) -> bool {
        let parent = recipe.anchor().map(|anchor| self.sources[anchor].parent());
        let is_of_module = |source: SourceId, module: &str| {
            let source = &self.sources[source];
            Some(source.parent()) == parent && source.name.is_in_any(&[module])
        };
        let is_in = |order: &[&str]| {
            // Cross-attention packs only its keys and values.
            let Some(skipped) = order.len().checked_sub(recipe.parts.len()) else {
                return false;
            };
            let mut pairs = recipe.parts.iter().zip(&order[skipped..]);
            pairs.all(|(part, module)| part.source.is_none_or(|source| is_of_module(source, module)))
        };
        PACKING_ORDERS.into_iter().any(is_in)
    }

    /// Whether the use would have passed with that source too.
    fn admits(&self, index: usize, source: SourceId) -> bool {
        let found = &self.matches[index];
        if found.named.is_empty() {
            names::other_layer(&found.scope, &self.sources[source].name.module).is_none()
        } else {
            found.named.contains(&source)
        }
    }

    /// What was done to the source that could as well be a mistake.
    fn doubt_of_its_own(&self, index: usize, recipe: &Recipe) -> Option<Doubt> {
        let expected_epsilon = self.sources.conventions.batch_norm_epsilons[0];
        match recipe.fold {
            Some(Fold::BatchNorm { epsilon, .. }) if epsilon != expected_epsilon => Some(Doubt::Epsilon(epsilon)),
            _ if self.uses[index].is_altered => Some(Doubt::Arithmetic),
            _ if recipe.changes.contains(&Change::EitherWayRound) => Some(Doubt::Orientation),
            _ if recipe.changes.contains(&Change::SideBySide) => Some(Doubt::Packing),
            _ => None,
        }
    }

    fn note_doubts(&mut self) {
        let mut by_shape = HashMap::<_, Vec<_>>::new();
        for (index, recipe) in self.sound() {
            if let Some(doubt) = self.doubt_of_its_own(index, &recipe) {
                self.matches[index].doubt = Some(doubt);
            }
            let found = &self.matches[index];
            let leader = self.uses[index].leader;
            let follows = leader.is_some_and(|leader| self.matches[leader].outcome.is_pass());
            if !follows
                && !found.is_placed_by_node
                && let Some(source) = recipe.anchor()
            {
                let alike = by_shape.entry((self.body(index), found.shape.clone())).or_default();
                alike.push(Unplaced { index, source, split: recipe.split().cloned() });
            }
        }
        for group in by_shape.values() {
            for one in group {
                if group.iter().any(|other| self.could_swap_unseen(one, other)) {
                    self.matches[one.index].doubt.get_or_insert(Doubt::FoundByContent);
                }
            }
        }
    }

    /// A swap goes unseen only if each of the two would have been content with the other's source.
    fn could_swap_unseen(&self, one: &Unplaced, other: &Unplaced) -> bool {
        let would_pass = self.admits(one.index, other.source) && self.admits(other.index, one.source);
        would_pass && (one.split != other.split || !self.sources.are_twins(one.source, other.source))
    }
}
