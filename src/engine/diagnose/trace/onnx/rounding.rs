//! An operand against a recipe: how far rounding may have moved each value. `docs/trace-onnx.md` has the rule.

use super::recipe::Recipe;
use crate::{
    engine::weights::{Operand, Precision, Saturation, Sketch, chunks},
    tensor::compare::{
        is_same_number,
        tolerance::initializers::{
            COARSEST, COMPENSATED_ONE_IN, COMPENSATED_SCALE, STEP_SHARE, computed, near_zero, rounded_once, scaled,
        },
    },
};

/// The values that are looked at before all are.
pub const SKETCH_LEN: usize = 48;
/// The values that are read at a time.
const CHUNK: usize = 1 << 22;

/// What rounding explains, for one operand and one recipe.
pub struct Rounding<'a> {
    operand: &'a Operand,
    recipe: &'a Recipe,
    relative: f32,
    absolute: f32,
}

#[derive(Default)]
pub struct Comparison {
    pub count: usize,
    /// The values that are further off than rounding explains.
    pub beyond: usize,
    pub is_exact: bool,
    /// The sum of the squares of the expected values.
    reference: f64,
    /// The sum of the squares of the errors.
    pub error: f64,
    /// The sum of the squares of the errors that rounding would explain.
    pub allowed: f64,
    /// The sum of the squares of the errors of values that lie outside the range of their codes.
    clipped: f64,
    /// The sum of each expected value times the stored one.
    product: f64,
    is_coarse: bool,
}

pub fn dot(first: &[f32], second: &[f32]) -> f64 {
    first.iter().zip(second).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

impl<'a> Rounding<'a> {
    pub fn new(operand: &'a Operand, recipe: &'a Recipe) -> Self {
        let (relative, absolute) = match &operand.precision {
            &Precision::Float { stored, narrowest } => {
                let relative = if recipe.is_computed() { computed } else { rounded_once };
                (relative(narrowest), near_zero(stored).max(near_zero(narrowest)))
            }
            Precision::Quantised(grid) => {
                let codes = 2f32.powi(grid.bits.min(8) as i32);
                (scaled(grid.scale_type), near_zero(grid.scale_type) * codes)
            }
        };
        Self { operand, recipe, relative, absolute }
    }

    #[inline]
    fn allowed(&self, index: usize, magnitude: f32) -> f32 {
        let of_step = self.operand.grid().map_or(0.0, |grid| grid.steps[index] * STEP_SHARE);
        (magnitude + self.operand.added) * self.relative + self.absolute + of_step
    }

    /// Whether the value has the last code on the side where the expected one lies.
    fn is_clipped(&self, index: usize, expected: f32) -> bool {
        self.operand.grid().is_some_and(|grid| match grid.saturation[index] {
            Saturation::Lowest => expected < self.operand.values[index],
            Saturation::Highest => expected > self.operand.values[index],
            Saturation::Neither => false,
        })
    }

    /// Whether a few values fit, with the recipe laid over the operand from this offset on.
    pub fn fits_samples(&self, offset: usize) -> bool {
        let magnitudes = self.recipe.magnitudes();
        Sketch::positions(self.recipe.len(), SKETCH_LEN).all(|position| {
            let index = offset + position;
            let expected = self.recipe.value_at(position);
            let magnitude = magnitudes.map_or(expected.abs(), |magnitudes| magnitudes[position]);
            is_within(expected, self.operand.values[index], self.allowed(index, magnitude))
                || self.is_clipped(index, expected)
        })
    }

    /// The recipe is as long as the operand.
    pub fn compare(&self) -> Comparison {
        let count = self.operand.len();
        let mut comparison = Comparison { count, is_exact: true, ..Comparison::default() };
        let magnitudes = self.recipe.magnitudes();
        for range in chunks(0..count, CHUNK) {
            let expected = self.recipe.read(range.clone());
            let values = &self.operand.values[range.clone()];
            for ((index, expected), &value) in range.zip(expected).zip(values) {
                let magnitude = magnitudes.map_or(expected.abs(), |magnitudes| magnitudes[index]);
                let allowed = self.allowed(index, magnitude);
                let is_within = is_within(expected, value, allowed);
                if is_within && !expected.is_finite() {
                    continue;
                }
                let error = f64::from(value) - f64::from(expected);
                comparison.is_exact &= error == 0.0;
                comparison.error += error * error;
                comparison.reference += f64::from(expected) * f64::from(expected);
                comparison.product += f64::from(expected) * f64::from(value);
                comparison.allowed += f64::from(allowed) * f64::from(allowed);
                if !is_within && self.is_clipped(index, expected) {
                    comparison.clipped += error * error;
                } else if !is_within {
                    comparison.beyond += 1;
                }
            }
        }
        self.recipe.release();
        // A bias of 32 bits has the steps of its layer's sums, however small it is.
        comparison.is_coarse =
            self.operand.grid().is_some_and(|grid| grid.bits < 32) && comparison.relative_error() > COARSEST;
        comparison
    }
}

fn is_within(expected: f32, value: f32, allowed: f32) -> bool {
    if expected.is_finite() {
        (expected - value).abs() <= allowed && value.is_finite()
    } else {
        is_same_number(expected.into(), value.into())
    }
}

impl Comparison {
    /// A quantiser may clip the extremes to get finer steps, but not so much that it loses more than by rounding.
    pub fn is_sound(&self) -> bool {
        self.beyond == 0 && self.clipped <= self.allowed && !self.is_coarse
    }

    pub fn relative_error(&self) -> f64 {
        if self.error == 0.0 {
            0.0
        } else {
            (self.error / self.reference).sqrt()
        }
    }

    /// The factor that brings the expected values nearest to the stored ones.
    pub fn slope(&self) -> f64 {
        self.product / self.reference
    }

    /// GPTQ moves many codes away from the nearest, to make up for the errors of others, but not far or all one way.
    pub fn may_be_compensated(&self) -> bool {
        let is_widespread = self.beyond * COMPENSATED_ONE_IN > self.count;
        let keeps_scale = (self.slope() - 1.0).abs() < COMPENSATED_SCALE;
        is_widespread && keeps_scale && self.error <= self.allowed && !self.is_coarse
    }
}
