//! The recipes by which an operand may come from given tensors. Each needs the role and the shape to allow it.

mod pieces;

use std::{cmp::Reverse, sync::Arc};

use super::{
    folds::{self, Channels},
    names::Name,
    recipe::{Change, Fold, Part, Recipe},
    recurrent,
    roles::{self, Role},
    sources::{Layout, Sources},
    uses::Use,
};
use crate::{
    engine::{
        diagnose::trace::SourceId,
        weights::{Operand, Values},
    },
    graph::operators::Operators,
};

pub struct Candidates<'a> {
    pub graph: &'a Operators,
    pub sources: &'a Sources<'a>,
    pub applied: &'a Use,
    pub operand: &'a Operand,
    /// The operand's shape without the axes of length 1.
    pub extents: Vec<usize>,
}

/// A source, perhaps transposed.
struct Oriented {
    values: Arc<Values>,
    extents: Vec<usize>,
    change: Option<Change>,
}

impl Candidates<'_> {
    pub fn role(&self) -> Role {
        self.applied.role()
    }

    pub fn stored_name(&self) -> &str {
        self.applied.stored_name(self.graph)
    }

    fn oriented(&self, id: SourceId, is_transposed: bool) -> Option<Oriented> {
        let source = &self.sources[id];
        let values = source.values()?;
        let mut oriented = Oriented {
            values: values.clone(),
            extents: source.extents.clone(),
            change: None,
        };
        if is_transposed && source.extents.len() == 2 {
            oriented.values = values.transposed(source.extents.clone(), vec![1, 0]);
            oriented.extents.reverse();
            oriented.change = Some(Change::Transposed);
        }
        Some(oriented)
    }

    /// The recipes that take all of one source.
    pub fn whole(&self, id: SourceId) -> Vec<Recipe> {
        let source = &self.sources[id];
        if let Role::Recurrent(cell, input) = self.role() {
            let recipe = recurrent::recipe(self.sources, id, cell, input, self.operand.shape[0]);
            return Vec::from_iter(recipe.filter(|recipe| recipe.len() == self.operand.len()));
        }
        if source.len() != self.operand.len() || !self.may_play_role(id) {
            return Vec::new();
        }
        let mut recipes = match source.extents[..] {
            [rows, columns] if rows == columns && self.extents == source.extents => self.square(id),
            // The shape tells which way round it is.
            [rows, columns] if self.extents == [columns, rows] => Vec::from_iter(self.laid(id, true)),
            _ if self.has_shape_of(id) => Vec::from_iter(self.laid(id, false)),
            _ => Vec::new(),
        };
        if self.role().is_matrix() {
            recipes = recipes.into_iter().filter_map(|recipe| self.normalised(recipe, id)).collect();
        }
        recipes.extend(self.exponentials(id));
        recipes
    }

    /// A layer never applies the raw tensor of a weight norm or a spectral norm.
    fn normalised(&self, recipe: Recipe, id: SourceId) -> Option<Recipe> {
        match self.sources[id].leaf() {
            "weight_v" => folds::with_weight_norm(self.sources, recipe, id),
            "weight_orig" => {
                let output_axis = if self.role() == Role::TransposedKernel { 1 } else { 0 };
                folds::with_spectral_norm(self.sources, recipe, id, output_axis)
            }
            _ => Some(recipe),
        }
    }

    /// A norm's gain and its bias have one shape, but neither can stand in for the other.
    fn may_play_role(&self, id: SourceId) -> bool {
        let source = &self.sources[id];
        match (self.role(), source.leaf()) {
            (Role::Other, _) | (Role::Mean, "running_mean") | (Role::Variance, "running_var") => true,
            (_, "running_mean" | "running_var") | (Role::Gain | Role::Mean | Role::Variance, "bias") => false,
            (Role::Bias | Role::Mean | Role::Variance, "weight") => source.shape.len() > 1,
            _ => true,
        }
    }

    fn laid(&self, id: SourceId, is_transposed: bool) -> Option<Recipe> {
        let Oriented { values, change, .. } = self.oriented(id, is_transposed)?;
        if self.role() == Role::Gain && self.sources.adds_one_to(id) {
            return Some(Recipe::whole(id, values.each(|gain| gain + 1.0), Change::PlusOne));
        }
        Some(Recipe::whole(id, values, change))
    }

    fn square(&self, id: SourceId) -> Vec<Recipe> {
        let source = &self.sources[id];
        // An exporter that keeps a tensor's very name has not touched its values.
        let has_its_name = Name::of_tensor(self.stored_name()).leaf == source.name.leaf;
        let guess = |is_transposed| self.laid(id, is_transposed).map(|recipe| recipe.with(Change::EitherWayRound));
        let recipes = match (self.role(), source.layout) {
            (Role::Linear, Layout::InputsFirst) => [self.laid(id, true), None],
            (Role::Linear, Layout::Unknown) if has_its_name => [guess(self.applied.is_turned()), None],
            (Role::Linear, Layout::Unknown) => [guess(false), guess(true)],
            (Role::Other, _) if !has_its_name => [guess(false), guess(true)],
            _ => [self.laid(id, false), None],
        };
        recipes.into_iter().flatten().collect()
    }

    /// For a source with as many values as the operand.
    fn has_shape_of(&self, id: SourceId) -> bool {
        let source = &self.sources[id];
        match self.role() {
            Role::Kernel | Role::TransposedKernel if source.shape.len() == self.operand.shape.len() => {
                source.shape == self.operand.shape
            }
            Role::Kernel | Role::TransposedKernel | Role::Table => source.extents == self.extents,
            // A convolution over whole patches may be exported as a product.
            Role::Linear => source.extents.first() == self.extents.first(),
            _ => true,
        }
    }

    /// A parameter that is kept as a logarithm says so in its name.
    fn exponentials(&self, id: SourceId) -> Option<Recipe> {
        let source = &self.sources[id];
        let is_still_the_logarithm = Name::of_initializer(self.stored_name()).leaf == source.leaf();
        if is_still_the_logarithm {
            return None;
        }
        let values = source.values()?;
        match source.leaf() {
            "a_log" => Some(Recipe::whole(id, values.each(|log| -log.exp()), Change::NegatedExponential)),
            "logit_scale" => Some(Recipe::whole(id, values.each(f32::exp), Change::Exponential)),
            _ => None,
        }
    }

    /// The same with each layer folded in that could be, the nearest by name first.
    pub fn folded(&self, recipe: &Recipe) -> Vec<Recipe> {
        let mut recipes = self.with_batch_norms(recipe);
        if let (Role::Linear, &[_, inputs]) = (self.role(), &self.operand.shape[..]) {
            recipes.extend(folds::with_norms(self.sources, recipe, inputs));
        }
        let affinity = |folded: &Recipe| Some(folds::affinity(self.sources, folded.anchor()?, folded.fold?));
        recipes.sort_by_cached_key(|folded| Reverse(affinity(folded)));
        recipes
    }

    pub fn with_batch_norms(&self, recipe: &Recipe) -> Vec<Recipe> {
        let shape = &self.operand.shape;
        let proto = self.graph.proto(self.applied.route.node);
        let folded_along = |channels| folds::with_batch_norms(self.sources, recipe, shape, channels);
        match (self.role(), &recipe.parts[..], recipe.anchor()) {
            (Role::Kernel, ..) => folded_along(Channels::FirstAxis),
            (Role::Linear, ..) if shape.len() == 2 => folded_along(Channels::FirstAxis),
            (Role::TransposedKernel, ..) => {
                let groups = proto.find("group").map_or(1, |groups| groups.i().max(1) as usize);
                folded_along(Channels::SecondAxis { groups })
            }
            (Role::Gain, [_], Some(gain)) if roles::is_plain_product(proto) => {
                folds::frozen_batch_norms(self.sources, gain)
            }
            _ => Vec::new(),
        }
    }

    /// What goes with a weight that has this recipe. `None` if the checkpoint has nothing of the operand's size for it.
    pub fn following(&self, weight: &Recipe) -> Option<Recipe> {
        let anchor = weight.anchor()?;
        let statistic = |leaf| self.whole(self.sources.sibling(anchor, leaf)?).into_iter().next();
        let recipe = match self.role() {
            Role::Recurrent(..) => self.whole(anchor).into_iter().next(),
            Role::Mean => statistic("running_mean"),
            Role::Variance => statistic("running_var"),
            _ => self.bias_for(weight),
        };
        recipe.filter(|recipe| recipe.len() == self.operand.len() && recipe.anchor().is_some())
    }

    fn bias_for(&self, weight: &Recipe) -> Option<Recipe> {
        let parts = weight.parts.iter().map(|part| self.bias_of_part(weight, part));
        let bias = Recipe {
            parts: parts.collect::<Option<_>>()?,
            ..Recipe::default()
        };
        if bias.len() != self.operand.len() {
            return None;
        }
        folds::folded_bias(self.sources, weight, bias)
    }

    fn bias_of_part(&self, weight: &Recipe, part: &Part) -> Option<Part> {
        let source = part.source?;
        // The bias of a frozen BatchNorm comes in with its fold.
        let is_frozen = match weight.fold {
            Some(Fold::BatchNorm { variance, .. }) => self.sources[variance].path == self.sources[source].path,
            Some(Fold::Norm { .. }) | None => false,
        };
        let bias = match self.sources.bias_of(source) {
            Some(bias) if !is_frozen => bias,
            _ => return Some(Part::zeros((part.len() * self.operand.len() / weight.len()).max(1))),
        };
        let values = self.sources[bias].values()?;
        match &part.split {
            None => Some(Part::of(bias, values.clone())),
            Some(split) => (values.len == split.of).then(|| Part::rows(bias, values, split.clone())),
        }
    }
}
