//! Whether weights that each have their source's values are also in the right places.

use std::collections::{BTreeMap, HashMap, HashSet};

use typed_index_collections::{TiVec, ti_vec};

use super::{
    mistake::Mistake,
    names,
    outcome::{Doubt, Match, Obstacle, Outcome},
    recipe::{Change, Fold, Recipe},
    roles::Role,
    sources::{SourceId, Sources},
    uses::Use,
};
use crate::graph::operators::{BodyId, NodeId, Operators};

/// The modules that are packed together, in the order in which they always are.
const PACKING_ORDERS: [&[&str]; 6] = [
    &["q_proj", "k_proj", "v_proj"],
    &["query", "key", "value"],
    &["q_lin", "k_lin", "v_lin"],
    &["to_q", "to_k", "to_v"],
    &["q", "k", "v"],
    &["gate_proj", "up_proj"],
];

/// The uses of one graph, and by use what was found.
pub struct Placement<'a> {
    pub graph: &'a Operators,
    pub sources: &'a Sources<'a>,
    pub uses: &'a [Use],
    pub matches: &'a mut [Match],
}

/// One use of a weight in a list of layers.
struct InList {
    index: usize,
    layer: u64,
    depth: usize,
}

impl Placement<'_> {
    pub fn check_each(&mut self) {
        self.ignore_neutral_constants();
        self.allow_for_compensation();
        self.check_layers();
        self.check_parameters();
        self.check_packing();
    }

    pub fn check_together(&mut self) {
        self.check_order();
        self.note_doubts();
    }

    /// A function counts as part of the body that calls it.
    pub(super) fn body(&self, index: usize) -> BodyId {
        self.graph.nodes[names::outermost_call(self.graph, self.uses[index].route.node)].body
    }

    /// The uses whose values are right, each with its recipe.
    pub(super) fn sound(&self) -> Vec<(usize, Recipe)> {
        let recipes = self.matches.iter().enumerate();
        recipes
            .filter_map(|(index, found)| Some((index, found.sound_recipe()?.clone())))
            .collect()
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
            let applied = recipe
                .sources()
                .filter(|&source| !is_bias || self.sources[source].name.leaf != "weight");
            holders.extend(applied.map(|source| (source, recipe.parts[0].split.clone(), self.body(index))));
        }
        for index in 0..self.matches.len() {
            let found = &self.matches[index];
            let Some(recipe) = found.recipe.as_ref().filter(|recipe| recipe.fold.is_none()) else {
                continue;
            };
            let is_held = |anchor| holders.contains(&(anchor, recipe.parts[0].split.clone(), self.body(index)));
            if found.is_neutral && !found.outcome.is_pass() && recipe.anchor().is_some_and(is_held) {
                self.matches[index].outcome = Outcome::Ignored;
            }
        }
    }

    /// A quantiser treats all its layers alike, so one that stands out from the rest has no such excuse.
    fn allow_for_compensation(&mut self) {
        let is_quantised_matrix =
            |&index: &usize| self.uses[index].role() == Role::Linear && self.matches[index].bits.is_some();
        let quantised: Vec<_> = (0..self.uses.len()).filter(is_quantised_matrix).collect();
        let compensated: Vec<_> = quantised
            .iter()
            .filter(|&&index| self.matches[index].may_be_compensated)
            .collect();
        if compensated.len() > 1 && compensated.len() * 2 > quantised.len() {
            for &index in compensated {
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
                self.sources.twins_of(source).next().is_none().then(|| layer.to_owned())
            };
            if let Some(layer) = recipe.own_sources().find_map(other_layer) {
                self.fail(index, Mistake::OtherLayer(layer));
            }
        }
    }

    /// What else is added or passed on in a layer may be shared, as T5's table of positions is.
    fn is_of_one_layer(&self, index: usize, recipe: &Recipe) -> bool {
        let applied = &self.uses[index];
        let is_bias = recipe
            .own_sources()
            .all(|source| self.sources[source].name.leaf.ends_with("bias"));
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
            let Some(source) = recipe.anchor().filter(|_| !scope.is_empty()) else {
                continue;
            };
            let held = &self.sources[source];
            // Weights and biases have been looked for by their nodes' names already.
            if matches!(&*held.name.leaf, "weight" | "bias") {
                continue;
            }
            let own = self
                .sources
                .in_module(scope, |other| other.name.leaf == held.name.leaf && other.shape == held.shape);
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
            if self.graph.proto(self.uses[index].route.node).op_type().ends_with("Attention")
                && self.has_known_parts(&recipe)
            {
                self.fail(index, Mistake::PackedWrongly);
            } else {
                self.matches[index].doubt = Some(Doubt::Packing);
            }
        }
    }

    fn has_known_parts(&self, recipe: &Recipe) -> bool {
        let is_known = |source: SourceId| {
            let module = self.sources[source].name.module.last();
            module.is_some_and(|module| PACKING_ORDERS.iter().any(|order| order.contains(&&**module)))
        };
        recipe
            .own_sources()
            .all(|source| is_known(source) && self.sources.twins_of(source).next().is_none())
    }

    fn is_packed_as_usual(&self, recipe: &Recipe) -> bool {
        let parent = recipe.anchor().map(|anchor| self.sources[anchor].parent());
        let is_in = |order: &[&str]| {
            // Cross-attention packs only its keys and values.
            let expected = order.iter().skip(order.len().saturating_sub(recipe.parts.len()));
            order.len() >= recipe.parts.len()
                && recipe.parts.iter().zip(expected).all(|(part, expected)| {
                    part.source.map(|source| &self.sources[source]).is_none_or(|source| {
                        Some(source.parent()) == parent
                            && source.name.module.last().is_some_and(|module| module == expected)
                    })
                })
        };
        PACKING_ORDERS.into_iter().any(is_in)
    }

    /// The most layers that lie on a path from the inputs to each node.
    fn depths(&self) -> TiVec<NodeId, usize> {
        let mut depths = ti_vec![0; self.graph.nodes.len()];
        for applied in self.uses.iter().filter(|applied| applied.role().leads()) {
            depths[applied.route.node] = 1;
        }
        for &node in &self.graph.order {
            let before = self.graph.nodes[node].reads().filter_map(|value| self.graph.producer(value));
            depths[node] += before.map(|producer| depths[producer]).max().unwrap_or(0);
        }
        depths
    }

    /// By list of layers, then by the rest of the name: the weights that are applied just once.
    fn lists(&self) -> BTreeMap<(BodyId, String), BTreeMap<String, Vec<InList>>> {
        let depths = self.depths();
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        for (index, recipe) in self.sound().into_iter().filter(|&(index, _)| self.uses[index].role().leads()) {
            // Depths are counted within one function or subgraph.
            let body = self.graph.nodes[self.uses[index].route.node].body;
            by_source.entry((body, recipe.anchor())).or_default().push(index);
        }
        let mut lists = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for ((body, source), indices) in by_source {
            let (Some(source), &[index]) = (source, &indices[..]) else {
                continue;
            };
            if self.sources.twins_of(source).next().is_some() {
                continue;
            }
            let words: Vec<_> = self.sources[source].full_name.split('.').collect();
            for (at, layer) in words.iter().enumerate().filter_map(|(at, word)| Some((at, word.parse().ok()?))) {
                let kinds = lists.entry((body, words[..at].join("."))).or_default();
                let depth = depths[self.uses[index].route.node];
                kinds
                    .entry(words[at + 1..].join("."))
                    .or_default()
                    .push(InList { index, layer, depth });
            }
        }
        lists
    }

    /// Where no node has a name, a weight that runs against the order of its list is in another layer's place.
    fn check_order(&mut self) {
        for mut kinds in self.lists().into_values() {
            kinds.values_mut().for_each(|layers| layers.sort_by_key(|weight| weight.layer));
            let ascends = |layers: &&Vec<InList>| layers.len() > 1 && layers.is_sorted_by(|a, b| a.depth < b.depth);
            let ascending = kinds.values().filter(ascends).count();
            let pairs = kinds.values().flat_map(|layers| layers.windows(2));
            let inverted: Vec<_> = pairs.filter(|pair| pair[0].depth > pair[1].depth).collect();
            let descends = |layers: &&Vec<InList>| layers.windows(2).any(|pair| pair[0].depth > pair[1].depth);
            let is_against_the_rest = ascending > kinds.values().filter(descends).count();
            for pair in inverted {
                let (earlier, later) = (pair[0].index, pair[1].index);
                if self.matches[earlier].is_placed_by_node || self.matches[later].is_placed_by_node {
                    continue;
                }
                if is_against_the_rest {
                    let other = self.matches[later].sources()[0];
                    self.fail(earlier, Mistake::OutOfOrder(self.sources[other].full_name.to_owned()));
                } else {
                    self.matches[earlier].doubt = Some(Doubt::Order);
                }
            }
        }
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

    /// A swap goes unseen only if each of the two would have been content with the other's source.
    fn note_doubts(&mut self) {
        let mut by_shape = HashMap::<_, Vec<_>>::new();
        for (index, recipe) in self.sound() {
            if let Some(doubt) = self.doubt_of_its_own(index, &recipe) {
                self.matches[index].doubt = Some(doubt);
            }
            let found = &self.matches[index];
            let follows = self.uses[index]
                .leader
                .is_some_and(|leader| self.matches[leader].outcome.is_pass());
            if let Some(anchor) = recipe.anchor().filter(|_| !follows && !found.is_placed_by_node) {
                by_shape.entry((self.body(index), found.shape.clone())).or_default().push((
                    index,
                    anchor,
                    recipe.parts[0].split.clone(),
                ));
            }
        }
        for group in by_shape.values() {
            for (index, source, split) in group {
                let has_rival = group.iter().any(|(other, other_source, other_split)| {
                    let could_swap = self.admits(*index, *other_source) && self.admits(*other, *source);
                    could_swap && (split != other_split || !self.sources.are_twins(*source, *other_source))
                });
                if has_rival {
                    self.matches[*index].doubt.get_or_insert(Doubt::FoundByContent);
                }
            }
        }
    }
}
