//! Why a tensor differs.

use super::{
    judge::Judge,
    name::Name,
    noise::Comparison,
    outcome::{Excess, Mistake, Reason},
    recipe::{Change, Recipe},
};
use crate::{
    engine::weights::{Shortlist, nearest},
    tensor::Distance,
};

/// With more than this share of its blocks bad, a tensor is wrong as a whole and not damaged in one place.
const LOCAL_SHARE: f64 = 0.02;
/// A tensor whose cosine with its source is above this has drifted from it, and is not just another.
const DRIFTED: f64 = 0.5;
/// A sketch may be this many times further off than the whole tensor may, and the whole is still compared.
const SKETCH_MARGIN: f64 = 2.0;
/// Experts are told apart by this many of their first values.
const EXPERT_VALUES: usize = 256;

impl Judge<'_> {
    pub fn cause_of_wrong_shape(&self, tensor: usize) -> Reason {
        match self.mistake(tensor) {
            Some(mistake) => Reason::Mistake(mistake),
            None => Reason::Shape {
                stored: self.inputs.gguf.entry(tensor).shape.clone(),
                expected: self.recipes[tensor].shape(&self.inputs.checkpoint),
            },
        }
    }

    pub fn cause_of_wrong_values(&self, tensor: usize, comparison: &Comparison) -> Reason {
        let Comparison { blocks, bad, nonfinite, zeroed, squares, .. } = *comparison;
        let noise = self.inputs.noise_of(tensor);
        let unit = if noise.is_quantised() { "block" } else { "value" };
        let is_few = bad > 0 && bad as f64 <= (blocks as f64 * LOCAL_SHARE).max(2.0);
        let is_one_range = comparison
            .first_bad
            .is_some_and(|first| comparison.last_bad - first < blocks / 2);
        if !is_few && let Some(mistake) = self.mistake(tensor) {
            return Reason::Mistake(mistake);
        }
        if nonfinite > 0 && noise.is_quantised() {
            return Reason::NonFiniteScales(nonfinite);
        }
        if nonfinite > 0 {
            return Reason::NonFiniteValues(nonfinite);
        }
        let is_a_third_zeroed = zeroed > 0 && zeroed * 3 >= bad;
        if is_a_third_zeroed {
            return Reason::Zeroed { count: zeroed, unit };
        }
        if is_few || is_one_range {
            return Reason::LocalDamage { bad, all: blocks, unit };
        }
        let excess = Excess {
            error: squares.relative(),
            allowed: noise.allowed_error(),
        };
        if squares.cosine() > DRIFTED {
            Reason::Drifted(excess)
        } else {
            Reason::Unrelated(excess)
        }
    }

    fn mistake(&self, tensor: usize) -> Option<Mistake> {
        self.wrong_change(tensor)
            .or_else(|| self.wrong_expert_order(tensor))
            .or_else(|| self.wrong_place(tensor))
    }

    /// Whether the whole stored tensor is sound if it is taken to be made by this recipe.
    fn comes_from(&self, tensor: usize, recipe: &Recipe) -> bool {
        let noise = self.inputs.noise_of(tensor);
        let error = self
            .inputs
            .stored_sketch(tensor)
            .and_then(|stored| self.inputs.error_of(tensor, recipe, &stored));
        if error.is_none_or(|error| error > SKETCH_MARGIN * noise.tensor_limit()) {
            return false;
        }
        recipe
            .values(&self.inputs.checkpoint)
            .zip(self.inputs.stored(tensor))
            .is_some_and(|(source, stored)| {
                let comparison = noise.compare_rounded(&source, &stored, &self.progress.uncounted());
                comparison.is_ok_and(|comparison| noise.explains(&comparison))
            })
    }

    fn wrong_change(&self, tensor: usize) -> Option<Mistake> {
        let recipe = &self.recipes[tensor];
        let source = self.inputs.checkpoint.entry(recipe.sources().next()?);
        let suspects = match recipe.change() {
            Change::Permute { head_rows, .. } => vec![
                (Change::None, Mistake::PermutationMissing),
                (Change::Permute { head_rows, times: 2 }, Mistake::PermutedTwice),
            ],
            Change::AddOne => vec![(Change::None, Mistake::OneMissing)],
            Change::Transpose => vec![(Change::None, Mistake::TransposeMissing)],
            _ => {
                let name = Name::parse(&self.inputs.gguf.entry(tensor).name);
                let permutation = self.inputs.permutation(&name.local, source);
                let mut suspects = vec![
                    (Change::AddOne, Mistake::OneAdded),
                    (Change::Transpose, Mistake::Transposed),
                ];
                suspects.extend(permutation.map(|change| (change, Mistake::Permuted)));
                suspects
            }
        };
        let explains = |change| self.comes_from(tensor, &recipe.with_change(change));
        suspects
            .into_iter()
            .find_map(|(change, mistake)| explains(change).then_some(mistake))
    }

    fn index_expected(&self) -> Shortlist<usize> {
        let mut index = Shortlist::default();
        for (tensor, recipe) in self.recipes.iter().enumerate() {
            if let Some(sketch) = self.inputs.expected_sketch(tensor, recipe) {
                index.insert(&sketch, tensor);
            }
        }
        index
    }

    fn wrong_place(&self, tensor: usize) -> Option<Mistake> {
        let stored = self.inputs.stored_sketch(tensor)?;
        let groups = self.expected.get_or_init(|| self.index_expected()).candidates(&stored);
        let mut others = groups.filter_map(|group| group.iter().copied().find(|&other| other != tensor));
        let other = others.find(|&other| self.comes_from(tensor, &self.recipes[other]))?;
        let name = self.inputs.gguf.entry(other).name.clone();
        let is_mutual = self.comes_from(other, &self.recipes[tensor]);
        Some(if is_mutual {
            Mistake::SwappedWith(name)
        } else {
            Mistake::CopyOf(name)
        })
    }

    fn wrong_expert_order(&self, tensor: usize) -> Option<Mistake> {
        let recipe = &self.recipes[tensor];
        let count = recipe.parts.len();
        if recipe.experts != Some(count as u64) {
            return None;
        }
        let mut experts = Vec::new();
        for part in &recipe.parts {
            experts.push(part.values(&self.inputs.checkpoint)?.floats(0..EXPERT_VALUES));
        }
        let stored = self.inputs.stored(tensor)?;
        let mut order = Vec::new();
        for place in 0..count {
            let found = stored.rows(place..place + 1, count).floats(0..EXPERT_VALUES);
            let errors = experts.iter().map(|expert| Distance::of_slices(expert, &found).relative());
            order.push(nearest(errors)?);
        }
        let reordered = Recipe {
            parts: order.iter().map(|&expert| recipe.parts[expert]).collect(),
            ..*recipe
        };
        self.comes_from(tensor, &reordered).then_some(Mistake::ExpertOrder(order))
    }
}
