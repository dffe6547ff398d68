//! Judging each use: names say which tensors it may come from, and only without them is it looked for by content.

use std::collections::HashMap;

use rayon::prelude::*;

use super::{
    candidates::Candidates,
    evidence,
    leaders::find_leaders,
    names,
    outcome::{Judged, Match, Obstacle, Outcome},
    recipe::Fold,
    roles::Role,
    sources::Sources,
    uses::{Use, find_uses},
};
use crate::{
    engine::{
        context::{Cancelled, Progress},
        diagnose::trace::SourceId,
    },
    graph::operators::Operators,
    tensor::{DType, Tensor},
};

struct Search<'a> {
    graph: &'a Operators,
    sources: &'a Sources<'a>,
    applied: &'a Use,
    /// What was found for the weight that it goes with.
    leader: Option<&'a Match>,
    /// The name of the bias that goes with it, if no other layer shares that.
    bias_name: Option<&'a str>,
}

/// What the names say.
struct Named {
    sources: Vec<SourceId>,
    is_by_node: bool,
}

impl<'a> Judged<'a> {
    /// Nothing is found for its uses yet.
    pub fn new(graph: &'a Operators, sources: &'a Sources<'a>) -> Self {
        let mut uses = find_uses(graph, sources.conventions.has_family);
        find_leaders(graph, &mut uses);
        let matches = uses.iter().map(|_| Match::default()).collect();
        Self { graph, sources, uses, matches }
    }

    /// Weights come before their biases, which depend on what was found for them.
    pub fn judge_each(&mut self, progress: &Progress) -> Result<(), Cancelled> {
        let bias_names = self.bias_names();
        let Self { graph, sources, uses, matches } = self;
        let (followers, others): (Vec<_>, Vec<_>) = (0..uses.len()).partition(|&index| uses[index].leader.is_some());
        for turn in [others, followers] {
            let judge = |&index: &usize| {
                progress.advance(1)?;
                let applied = &uses[index];
                let leader = applied.leader.map(|leader| &matches[leader]);
                let bias_name = bias_names.get(&index).copied();
                Ok(Search { graph, sources, applied, leader, bias_name }.judge())
            };
            let found: Result<Vec<_>, Cancelled> = turn.par_iter().with_max_len(1).map(judge).collect();
            for (index, found) in turn.into_iter().zip(found?) {
                matches[index] = found;
            }
        }
        Ok(())
    }

    /// By the use of a weight: the name of its bias. One that several layers share has the name of only one of them.
    fn bias_names(&self) -> HashMap<usize, &'a str> {
        let by_constant = self.uses.chunk_by(|a, b| a.route.stored == b.route.stored);
        let name = |uses: &[Use]| match uses {
            [bias] if bias.role() == Role::Bias => Some((bias.leader?, bias.stored_name(self.graph))),
            _ => None,
        };
        by_constant.filter_map(name).collect()
    }
}

impl Search<'_> {
    fn judge(&self) -> Match {
        let scope = names::scope_of(self.graph, self.applied.route.node);
        let Some(operand) = self.applied.operand(self.graph) else {
            let outcome = if self.is_index() {
                Outcome::Ignored
            } else {
                Outcome::Unchecked(Obstacle::Undecodable)
            };
            let named = self.named(&scope, |_| true).sources;
            return Match { named, ..Match::new(outcome) };
        };
        let candidates = Candidates {
            graph: self.graph,
            sources: self.sources,
            applied: self.applied,
            operand: &operand,
            extents: operand.extents(),
        };
        let found = self.by_leader(&candidates).or_else(|| self.by_name(&candidates, &scope));
        let found = found.unwrap_or_else(|| candidates.by_content(&scope));
        Match {
            scope,
            bits: operand.grid().map(|grid| grid.bits),
            is_neutral: candidates.is_neutral(),
            shape: operand.shape.clone(),
            ..found
        }
    }

    /// Of integers that no scale goes with.
    fn is_index(&self) -> bool {
        let is_index = |tensor: Tensor| tensor.len() == 1 || matches!(tensor.dtype(), DType::I32 | DType::U32);
        self.graph.constant(self.applied.route.stored).is_some_and(is_index)
    }

    /// The node's name rules. The initializer's name, then the bias's, narrow that down or stand in for it.
    fn named(&self, scope: &[String], could_fit: impl Fn(SourceId) -> bool) -> Named {
        let by_initializer = |name| evidence::by_initializer(self.sources, name);
        let alias = self.applied.alias.map(|alias| &*self.graph.values[alias].name);
        let by_other_names = [
            alias.map(by_initializer),
            Some(by_initializer(self.applied.stored_name(self.graph))),
            self.bias_name.map(|name| evidence::by_bias(self.sources, name)),
        ];
        let mut sources = evidence::by_scope(self.sources, scope, self.applied.role());
        sources.retain(|&id| could_fit(id));
        let is_by_node = sources.len() == 1;
        for mut narrower in by_other_names.into_iter().flatten() {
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
        if let Some(found) = candidates.first_sound(&recipes) {
            return Some(found);
        }
        let expected = candidates.following(leader.sound_recipe()?)?;
        // An exporter drops a bias of zeros, so what is added here may be something else.
        let may_be_dropped = self.applied.reading.added_to.is_some()
            && expected.read(0..expected.len()).iter().all(|&value| value == 0.0);
        (!may_be_dropped).then(|| candidates.differing(expected, Vec::new()))
    }

    fn by_name(&self, candidates: &Candidates, scope: &[String]) -> Option<Match> {
        let is_unreadable = |id: SourceId| self.sources[id].is_unreadable;
        let mut named = self.named(scope, |id| is_unreadable(id) || !candidates.whole(id).is_empty());
        if named.sources.iter().any(|&id| is_unreadable(id)) {
            let outcome = Outcome::Unchecked(Obstacle::UnreadableSource);
            return Some(Match { named: named.sources, ..Match::new(outcome) });
        }
        let mut recipes: Vec<_> = named.sources.iter().flat_map(|&id| candidates.whole(id)).collect();
        if !named.is_by_node
            && let Some(fused) = evidence::by_fused_scope(candidates, scope)
        {
            named.sources = Vec::from_iter(fused.anchor());
            named.is_by_node = true;
            recipes = vec![fused];
        }
        let folded: Vec<_> = recipes.iter().flat_map(|recipe| candidates.folded(recipe)).collect();
        recipes.extend(folded);
        let found = match candidates.first_sound(&recipes) {
            Some(found) => found,
            None => {
                let nearest = candidates.nearest(&recipes).or(recipes.first())?.clone();
                recipes.retain(|recipe| !matches!(recipe.fold, Some(Fold::Norm { .. })));
                candidates.differing(nearest, recipes)
            }
        };
        Some(Match {
            named: named.sources,
            is_placed_by_node: named.is_by_node,
            ..found
        })
    }
}
