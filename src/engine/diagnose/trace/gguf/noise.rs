//! Stored values against their source, block by block. `docs/trace.md` has the rule and where its numbers come from.

use std::{iter::zip, ops::Range, sync::Arc};

use rayon::prelude::*;

use crate::{
    engine::{
        context::{Cancelled, Progress},
        weights::{CHUNK, Values, chunks},
    },
    tensor::{
        Codec, DType, Squares,
        compare::tolerance::gguf::{COARSEST_FLOAT, FLOOR, TYPICAL_ERRORS, block_limit, keeps_direction, tensor_limit},
    },
};

/// The values that one thread takes at a time.
const SEGMENT: usize = CHUNK << 7;

/// What a tensor's type explains.
#[derive(Clone, Copy)]
pub struct Noise {
    /// `None` for a float type, whose bits must agree.
    typical: Option<f64>,
    /// `None` for a block type.
    pub float_type: Option<DType>,
    /// The values in a block.
    pub block: usize,
    has_importance_matrix: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Comparison {
    values: usize,
    pub squares: Squares,
    pub blocks: usize,
    pub bad: usize,
    /// The bad blocks with a value that is not finite.
    pub nonfinite: usize,
    /// The bad blocks that are all zeros.
    pub zeroed: usize,
    pub first_bad: Option<usize>,
    /// 0 if no block is bad.
    pub last_bad: usize,
    pub worst: Worst,
    /// A narrower float type that the source was rounded to on the way.
    pub detour: Option<DType>,
}

#[derive(Clone, Copy, Default)]
pub struct Worst {
    is_bad: bool,
    /// Its error as a share of what is allowed.
    excess: f64,
    pub block: usize,
}

impl Worst {
    /// The earlier of two that are as bad.
    #[inline]
    fn or_later(self, later: Self) -> Self {
        if (later.is_bad, later.excess) > (self.is_bad, self.excess) {
            later
        } else {
            self
        }
    }

    /// A block with less is neither bad nor worse than this one.
    fn notable_excess(self) -> f64 {
        self.excess.min(1.0)
    }
}

impl Noise {
    pub fn new(codec: Option<Codec>, has_importance_matrix: bool) -> Self {
        let (float_type, typical) = match codec {
            Some(Codec::Dense(dtype)) => (Some(dtype), None),
            Some(Codec::Blocks(kind)) => {
                let row = TYPICAL_ERRORS.iter().find(|(name, _)| kind.name == *name);
                (None, row.map(|&(_, error)| error))
            }
            None => (None, None),
        };
        let block = codec.map_or(1, Codec::block_values) as usize;
        Self { typical, float_type, block, has_importance_matrix }
    }

    pub fn is_quantised(self) -> bool {
        self.typical.is_some()
    }

    /// The relative error that a whole tensor may have.
    pub fn tensor_limit(self) -> f64 {
        self.typical.map_or(COARSEST_FLOAT, tensor_limit)
    }

    /// As a user is told it: a float type allows none beyond its own rounding.
    pub fn allowed_error(self) -> f64 {
        self.typical.map_or(0.0, tensor_limit)
    }

    pub fn explains(self, comparison: &Comparison) -> bool {
        let Comparison { values, squares, bad, .. } = *comparison;
        let allowed = self.tensor_limit() * squares.reference.sqrt() + FLOOR * (values as f64).sqrt();
        bad == 0 && (!self.is_quantised() || squares.error.sqrt() <= allowed)
    }

    /// A float tensor is compared with its source as rounded, directly or else by way of a narrower type.
    pub fn compare_rounded(
        self,
        source: &Arc<Values>,
        stored: &Values,
        progress: &Progress,
    ) -> Result<Comparison, Cancelled> {
        let Some(dtype) = self.float_type else {
            return self.compare(source, stored, progress);
        };
        let mut best = self.compare(&source.rounded(dtype), stored, progress)?;
        for detour in [DType::F16, DType::BF16].into_iter().filter(|&detour| detour != dtype) {
            if best.bad == 0 {
                break;
            }
            let comparison = self.compare(&source.rounded(detour).rounded(dtype), stored, &progress.uncounted())?;
            if comparison.bad < best.bad {
                best = Comparison { detour: Some(detour), ..comparison };
            }
        }
        Ok(best)
    }

    /// The whole of both, in parallel.
    fn compare(self, source: &Values, stored: &Values, progress: &Progress) -> Result<Comparison, Cancelled> {
        let starts = (0..stored.len).into_par_iter().step_by(SEGMENT).with_max_len(1);
        let whole = starts
            .map(|start| self.compare_range(source, stored, start..stored.len.min(start + SEGMENT), progress))
            .try_reduce(Comparison::default, |first, second| Ok(first.then(second)));
        source.release();
        stored.release();
        whole
    }

    /// The range starts at a block.
    fn compare_range(
        self,
        source: &Values,
        stored: &Values,
        range: Range<usize>,
        progress: &Progress,
    ) -> Result<Comparison, Cancelled> {
        let mut comparison = Comparison::default();
        let mut expected = Vec::new();
        let mut found = Vec::new();
        for chunk in chunks(range, CHUNK) {
            let start = chunk.start;
            expected.clear();
            found.clear();
            source.read(chunk.clone(), &mut expected);
            stored.read(chunk, &mut found);
            match self.typical {
                Some(typical) => self.judge_blocks(typical, start / self.block, &expected, &found, &mut comparison),
                None => judge_bits(start, &expected, &found, &mut comparison),
            }
            comparison.values += found.len();
            comparison.blocks += found.len() / self.block;
            progress.advance(found.len() as u64)?;
        }
        Ok(comparison)
    }

    fn judge_blocks(self, typical: f64, first: usize, source: &[f32], stored: &[f32], comparison: &mut Comparison) {
        let share = block_limit(typical);
        let floor = FLOOR * (self.block as f64).sqrt();
        let mut notable = comparison.worst.notable_excess().powi(2);
        for (block, (source, stored)) in (first..).zip(source.chunks(self.block).zip(stored.chunks(self.block))) {
            let squares = Squares::of(source, stored);
            comparison.squares += squares;
            // Nearly every block is sound and not the worst so far, which this lower bound shows without a square root.
            if squares.error < notable * (share * share * squares.reference + floor * floor) {
                continue;
            }
            let excess = squares.error.sqrt() / (share * squares.reference.sqrt() + floor);
            let is_sound = excess <= 1.0 || (self.has_importance_matrix && keeps_direction(squares));
            comparison.note(block, is_sound, excess, stored);
            notable = comparison.worst.notable_excess().powi(2);
        }
    }
}

fn judge_bits(first: usize, source: &[f32], stored: &[f32], comparison: &mut Comparison) {
    comparison.squares += Squares::of(source, stored);
    let differing_bits = zip(source, stored).fold(0, |bits, (a, b)| bits | (a.to_bits() ^ b.to_bits()));
    if differing_bits == 0 {
        return;
    }
    for (index, (&a, &b)) in (first..).zip(zip(source, stored)) {
        let is_same = a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        comparison.note(index, is_same, (b - a).abs().into(), &[b]);
    }
}

impl Comparison {
    /// Here a value is bad if it is finite in the source and not as stored.
    pub fn of_overflows(source: &Values, stored: &Values, progress: &Progress) -> Result<Self, Cancelled> {
        let mut comparison = Self {
            values: stored.len,
            blocks: stored.len,
            ..Self::default()
        };
        Values::scan_pairs(source, stored, &progress.uncounted(), |first, expected, found| {
            comparison.squares += Squares::of(expected, found);
            for (index, (a, b)) in (first..).zip(expected.iter().zip(found)) {
                if a.is_finite() && !b.is_finite() {
                    comparison.note(index, false, f64::INFINITY, &[*b]);
                }
            }
        })?;
        Ok(comparison)
    }

    /// On either side.
    pub fn has_nonfinite_values(&self) -> bool {
        !self.squares.error.is_finite()
    }

    #[inline]
    fn note(&mut self, block: usize, is_sound: bool, excess: f64, stored: &[f32]) {
        let excess = if excess.is_nan() { f64::INFINITY } else { excess };
        self.worst = self.worst.or_later(Worst { is_bad: !is_sound, excess, block });
        if !is_sound {
            self.bad += 1;
            self.first_bad.get_or_insert(block);
            self.last_bad = block;
            if stored.iter().any(|value| !value.is_finite()) {
                self.nonfinite += 1;
            } else if stored.iter().all(|&value| value == 0.0) {
                self.zeroed += 1;
            }
        }
    }

    /// With that of the range after it.
    fn then(mut self, next: Self) -> Self {
        self.values += next.values;
        self.squares += next.squares;
        self.blocks += next.blocks;
        self.bad += next.bad;
        self.nonfinite += next.nonfinite;
        self.zeroed += next.zeroed;
        self.worst = self.worst.or_later(next.worst);
        self.first_bad = self.first_bad.or(next.first_bad);
        self.last_bad = self.last_bad.max(next.last_bad);
        self
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const TYPICAL: f64 = 0.0053;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// A block judged alone has no worst before it, so it is never passed over.
        #[test]
        fn blocks_are_judged_together_as_they_are_alone(
            blocks in prop::collection::vec((-6..2i32, 0.0..0.03f32), 1..40),
            block in 1..40usize,
            has_importance_matrix: bool,
        ) {
            let noise = Noise { typical: Some(TYPICAL), float_type: None, block, has_importance_matrix };
            let mut random = fastrand::Rng::with_seed(1);
            let mut all_source = Vec::new();
            let mut all_stored = Vec::new();
            let mut alone = Comparison::default();
            for (index, (scale, error)) in blocks.into_iter().enumerate() {
                let source: Vec<_> = (0..block).map(|_| (random.f32() - 0.5) * 10f32.powi(scale)).collect();
                let stored: Vec<_> = source.iter().map(|value| value * (1.0 + error)).collect();
                let mut one = Comparison::default();
                noise.judge_blocks(TYPICAL, index, &source, &stored, &mut one);
                let squares: f64 = source.iter().map(|&value| f64::from(value).powi(2)).sum();
                prop_assert!((one.squares.reference - squares).abs() <= 1e-5 * squares);
                alone = alone.then(one);
                all_source.extend(source);
                all_stored.extend(stored);
            }
            let mut together = Comparison::default();
            noise.judge_blocks(TYPICAL, 0, &all_source, &all_stored, &mut together);
            let figures = |of: Comparison| (of.bad, of.first_bad, of.last_bad, of.worst.block, of.squares.relative());
            prop_assert_eq!(figures(together), figures(alone));
        }
    }
}
