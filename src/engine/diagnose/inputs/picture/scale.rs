//! How a picture was scaled, as far as its values alone tell.

use super::{
    lattice::Lattice,
    planes::{Planes, Ranges, level_of},
    recipes::{Recipe, colours_text},
};
use crate::{engine::diagnose::inputs::suspicion::Certainty, tensor::ValueRange};

/// Two scalings that put black and white within so many levels of each other are the same to a model.
const SAME_LEVELS: f64 = 8.0;
/// Bicubic and Lanczos filters overshoot a sharp edge by up to this many levels, if nothing clips them.
const RINGING: f64 = 64.0;
/// A photograph's darkest and brightest pixels usually come within so many levels of black and of white.
const NEAR_THE_END: f64 = 16.0;

pub enum Scaling {
    /// Its values are those of 8-bit pixels under the right arithmetic.
    Right,
    /// No file says what is right, and some model takes this.
    Usual(Recipe),
    Wrong {
        recipe: Recipe,
        certainty: Certainty,
        /// Whether a sound picture could look so by chance, so that every other picture must look so too.
        is_by_range: bool,
    },
    /// Levels past 127 have become negative.
    Signed,
    /// With the reason.
    Unknown(&'static str),
}

/// How many levels apart the two put black or white.
pub fn distance(ranges: &Ranges, right: &Ranges) -> f64 {
    let ends = ranges.iter().zip(right).flat_map(|(&ValueRange(black, white), &right)| {
        [level_of(black, right).abs(), (level_of(white, right) - 255.0).abs()]
    });
    ends.fold(0.0, f64::max)
}

fn span(ranges: &Ranges) -> f64 {
    ranges.iter().map(|ValueRange(black, white)| white - black).sum()
}

/// Over all channels.
fn lowest_and_highest(levels: Ranges) -> (f64, f64) {
    let lowest = levels.iter().map(|range| range.0).fold(f64::INFINITY, f64::min);
    (lowest, levels.iter().map(|range| range.1).fold(lowest, f64::max))
}

impl Scaling {
    /// `right` is what the model takes, if that is known.
    pub fn of(planes: &Planes, lattice: &Lattice, right: Option<&Ranges>) -> Self {
        let recipes = Recipe::all(right);
        let Some(right) = right else {
            return Self::undescribed(lattice, recipes);
        };
        if lattice.fits(right) {
            if is_clamped(planes, right) {
                return Self::Unknown("none of its values is below 0 and many are 0, as if it had been clamped");
            }
            return Self::Right;
        }
        let (lowest, highest) = lowest_and_highest(lattice.levels(right));
        if lattice.is_telling() && lattice.is_spaced_as(right) && lowest > -128.5 && highest < 127.5 {
            return Self::Signed;
        }
        let is_out_of_range = is_out_of_range(planes, lattice, right);
        if let Some(recipe) = coarsest_fitting(lattice, &recipes) {
            let is_same = distance(&recipe.ranges, right) < SAME_LEVELS;
            return if is_same { Self::Right } else { Self::evident(recipe) };
        }
        if let Some(scaling) = lattice.spacing().and_then(|spacing| Self::by_spacing(lattice, spacing, right)) {
            return scaling;
        }
        if is_out_of_range {
            return Self::evident(narrowest_holding(lattice, &recipes).unwrap_or_else(|| stretched(lattice)));
        }
        Self::by_range(lattice, recipes, right)
    }

    fn evident(recipe: Recipe) -> Self {
        Self::Wrong {
            recipe,
            certainty: Certainty::Evident,
            is_by_range: false,
        }
    }

    fn undescribed(lattice: &Lattice, recipes: Vec<Recipe>) -> Self {
        match coarsest_fitting(lattice, &recipes) {
            Some(recipe) if recipe.meant.is_some() => Self::evident(recipe),
            Some(recipe) => Self::Usual(recipe),
            None => Self::Unknown("its values show no scaling that we know"),
        }
    }

    /// For an 8-bit picture under arithmetic that we do not know. `None` if its spacing may come of averaging pixels.
    fn by_spacing(lattice: &Lattice, spacing: [f64; 3], right: &Ranges) -> Option<Self> {
        let ratios = [0, 1, 2].map(|channel| spacing[channel] * 255.0 / (right[channel].1 - right[channel].0));
        let is_in_range = lattice.overshoot(right) < SAME_LEVELS;
        // A gain that is the same for all channels may be the picture's own, as of one that was darkened in floats.
        let is_a_gain = ratios.iter().all(|ratio| (ratio / ratios[0] - 1.0).abs() < 0.012);
        if is_in_range && (is_a_gain || ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.05)) {
            return None;
        }
        // The mean is known only as far as the picture must lie between black and white.
        let ranges = [0, 1, 2].map(|channel| {
            let ValueRange(lowest, highest) = lattice.extremes[channel];
            let black = (lowest + highest - 255.0 * spacing[channel]) / 2.0;
            ValueRange(black, black + 255.0 * spacing[channel])
        });
        let deviations = colours_text(spacing.map(|spacing| 1.0 / (255.0 * spacing)));
        let phrase = format!("normalised otherwise: the spacing of its levels gives a deviation of {deviations}");
        Some(Self::evident(Recipe::new(phrase, ranges)))
    }

    /// For values that are on no lattice and within the right range. A narrower scaling shows only by filling its own.
    fn by_range(lattice: &Lattice, recipes: Vec<Recipe>, right: &Ranges) -> Self {
        let unknown = Self::Unknown("its values are within the right range, but are not those of 8-bit pixels");
        let mut narrower = recipes;
        narrower.retain(|recipe| span(&recipe.ranges) < 0.6 * span(right) && lattice.overshoot(&recipe.ranges) < 3.0);
        let Some(recipe) = narrower.into_iter().min_by(|a, b| span(&a.ranges).total_cmp(&span(&b.ranges))) else {
            return unknown;
        };
        let (lowest, highest) = lowest_and_highest(lattice.levels(&recipe.ranges));
        if highest - lowest < 128.0 {
            return unknown;
        }
        // White is 1 both from 0 to 1 and from -1 to 1, and many pictures have white.
        let shares_an_end = recipe
            .ranges
            .iter()
            .zip(right)
            .all(|(own, right)| own.0 == right.0 || own.1 == right.1);
        let fills_it = lowest < NEAR_THE_END && highest > 255.0 - NEAR_THE_END && !shares_an_end;
        let is_within_a_level = span(&recipe.ranges) < span(right) / 100.0;
        let certainty = if fills_it || is_within_a_level {
            Certainty::IfItMatters
        } else {
            Certainty::Likely
        };
        Self::Wrong { recipe, certainty, is_by_range: true }
    }
}

/// Padding is 0 too, but in all channels at once.
fn is_clamped(planes: &Planes, right: &Ranges) -> bool {
    let is_centred = right.iter().all(|&range| level_of(0.0, range) > RINGING);
    if !is_centred || planes.channels.iter().flatten().any(|&value| value < 0.0) {
        return false;
    }
    let area = planes.height * planes.width;
    let zeros_at = |place: usize| planes.channels.iter().filter(|plane| plane[place] == 0.0).count();
    (0..area).filter(|&place| matches!(zeros_at(place), 1 | 2)).count() * 50 > area
}

/// A coarse lattice lies on many finer ones, so the coarsest says the most. Of equals, the first is taken.
fn coarsest_fitting(lattice: &Lattice, recipes: &[Recipe]) -> Option<Recipe> {
    if !lattice.is_telling() {
        return None;
    }
    let fitting = recipes.iter().rev().filter(|recipe| lattice.fits(&recipe.ranges));
    fitting.max_by(|a, b| span(&a.ranges).total_cmp(&span(&b.ranges))).cloned()
}

fn narrowest_holding(lattice: &Lattice, recipes: &[Recipe]) -> Option<Recipe> {
    let fills_half = |recipe: &&Recipe| lowest_and_highest(lattice.levels(&recipe.ranges)).1 > 128.0;
    let holding = recipes
        .iter()
        .filter(|recipe| lattice.overshoot(&recipe.ranges) < 3.0)
        .filter(fills_half);
    let closest = holding.min_by(|a, b| span(&a.ranges).total_cmp(&span(&b.ranges)))?;
    Some(Recipe {
        phrase: format!("out of range, as if {}", closest.phrase),
        is_reversed: false,
        ..closest.clone()
    })
}

/// The picture's own extremes stand for black and white.
fn stretched(lattice: &Lattice) -> Recipe {
    let (lowest, highest) = lowest_and_highest(lattice.extremes);
    let black = if lowest < highest { lowest } else { lowest - 1.0 };
    Recipe::new("out of range", [ValueRange(black, highest); 3])
}

/// Ringing takes a few pixels far past the ends. Another scaling takes many.
fn is_out_of_range(planes: &Planes, lattice: &Lattice, right: &Ranges) -> bool {
    let overshoot = lattice.overshoot(right);
    if overshoot < RINGING / 2.0 {
        return false;
    }
    let is_beyond = |level: f64| !(-RINGING / 2.0..255.0 + RINGING / 2.0).contains(&level);
    let beyond = planes
        .channels
        .iter()
        .zip(right)
        .map(|(plane, &range)| plane.iter().filter(|&&value| is_beyond(level_of(value.into(), range))).count());
    overshoot > 2.5 * RINGING || beyond.sum::<usize>() * 10 > 3 * planes.height * planes.width
}
