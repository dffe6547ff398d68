//! Stored values against their source, block by block. `docs/trace.md` has the rule and where its numbers come from.

use std::ops::Range;

use rayon::prelude::*;

use crate::{
    engine::{
        Cancelled, Progress,
        weights::{CHUNK, Values},
    },
    tensor::Codec,
};

/// The median relative error of a block, measured on real weights through libggml's quantisers.
const TYPICAL_ERRORS: [(&str, f64); 26] = [
    ("Q8_0", 0.0053),
    ("Q8_1", 0.0053),
    ("Q8_K", 0.0075),
    ("Q6_K", 0.018),
    ("Q5_K", 0.037),
    ("Q5_1", 0.038),
    ("Q5_0", 0.042),
    ("Q4_K", 0.073),
    ("IQ4_NL", 0.076),
    ("IQ4_XS", 0.078),
    ("Q4_1", 0.078),
    ("Q4_0", 0.085),
    ("NVFP4", 0.094),
    ("MXFP4", 0.11),
    ("Q3_K", 0.15),
    ("IQ3_S", 0.17),
    ("IQ3_XXS", 0.22),
    ("IQ2_S", 0.27),
    ("Q2_K", 0.30),
    ("IQ2_XS", 0.31),
    ("IQ2_XXS", 0.35),
    ("IQ1_S", 0.50),
    ("IQ1_M", 0.58),
    ("Q1_0", 0.61),
    ("TQ1_0", 0.82),
    ("TQ2_0", 0.82),
];
/// The error in each value that is always allowed, since tiny rows underflow their f16 scale and come back as zeros.
const FLOOR: f64 = 0.000125;
/// The relative error of a value that has been through bf16.
const COARSEST_FLOAT: f64 = 1.0 / 256.0;
/// The values that one thread takes at a time.
const SEGMENT: usize = CHUNK << 7;

/// What a tensor's type explains.
#[derive(Clone, Copy)]
pub struct Noise {
    /// `None` for a float type, whose bits must agree.
    pub typical: Option<f64>,
    pub block: usize,
    has_importance_matrix: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Comparison {
    values: usize,
    sums: Sums,
    pub blocks: usize,
    pub bad: usize,
    /// Of the bad blocks.
    pub nonfinite: usize,
    pub zeroed: usize,
    /// The first and the last bad block.
    pub span: Option<(usize, usize)>,
    pub worst: Worst,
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
        if (later.is_bad, later.excess) > (self.is_bad, self.excess) { later } else { self }
    }

    /// A block with less is neither bad nor worse than this one.
    fn notable_excess(self) -> f64 {
        self.excess.min(1.0)
    }
}

/// Of squares.
#[derive(Clone, Copy, Default)]
struct Sums {
    error: f64,
    source: f64,
    stored: f64,
}

impl Sums {
    #[inline(always)]
    fn of(source: &[f32], stored: &[f32]) -> Self {
        let ((sources, source_rest), (storeds, stored_rest)) = (source.as_chunks(), stored.as_chunks());
        let total = |[a, b, c, d, e, f, g, h]: Lanes| f64::from(((a + e) + (c + g)) + ((b + f) + (d + h)));
        let [error, source, stored] = squares_by_lane(sources, storeds);
        let whole = Self { error: total(error), source: total(source), stored: total(stored) };
        source_rest.iter().zip(stored_rest).fold(whole, |sums, (&a, &b)| {
            sums.plus(Self { error: ((b - a) * (b - a)).into(), source: (a * a).into(), stored: (b * b).into() })
        })
    }

    fn plus(self, other: Self) -> Self {
        Self { error: self.error + other.error, source: self.source + other.source, stored: self.stored + other.stored }
    }

    fn cosine(self) -> f64 {
        (self.source + self.stored - self.error) / 2.0 / (self.source * self.stored).sqrt()
    }
}

type Lanes = [f32; 8];

/// Of the error, the source and the stored values. Inlined beside the sums across lanes, it is no longer vectorised.
#[inline(never)]
fn squares_by_lane(source: &[Lanes], stored: &[Lanes]) -> [Lanes; 3] {
    let [mut error, mut own, mut other] = [Lanes::default(); 3];
    for (a, b) in source.iter().zip(stored) {
        for lane in 0..a.len() {
            error[lane] += (b[lane] - a[lane]) * (b[lane] - a[lane]);
            own[lane] += a[lane] * a[lane];
            other[lane] += b[lane] * b[lane];
        }
    }
    [error, own, other]
}

impl Noise {
    pub fn new(codec: Option<Codec>, has_importance_matrix: bool) -> Self {
        let typical =
            TYPICAL_ERRORS.iter().find(|(name, _)| matches!(codec, Some(Codec::Blocks(kind)) if kind.name == *name));
        Self {
            typical: typical.map(|&(_, error)| error),
            block: codec.map_or(1, Codec::block_values) as usize,
            has_importance_matrix,
        }
    }

    /// The relative error that a whole tensor may have.
    pub fn tensor_limit(self) -> f64 {
        self.typical.map_or(COARSEST_FLOAT, |typical| (2.5 * typical).min(0.95))
    }

    pub fn explains(self, comparison: &Comparison) -> bool {
        let Comparison { values, sums, bad, .. } = *comparison;
        let is_within = sums.error.sqrt() <= self.tensor_limit() * sums.source.sqrt() + FLOOR * (values as f64).sqrt();
        bad == 0 && (self.typical.is_none() || is_within)
    }

    /// The whole of both, in parallel.
    pub fn compare(self, source: &Values, stored: &Values, progress: &Progress) -> Result<Comparison, Cancelled> {
        let segments = (0..stored.len.div_ceil(SEGMENT)).into_par_iter().with_max_len(1);
        let segments = segments.map(|segment| {
            self.compare_range(source, stored, segment * SEGMENT..stored.len.min((segment + 1) * SEGMENT), progress)
        });
        let whole = segments.try_reduce(Comparison::default, |first, second| Ok(first.then(second)));
        [source, stored].into_iter().for_each(Values::release);
        whole
    }

    /// The range starts at a block.
    pub fn compare_range(
        self,
        source: &Values,
        stored: &Values,
        range: Range<usize>,
        progress: &Progress,
    ) -> Result<Comparison, Cancelled> {
        let (mut comparison, mut expected, mut found) = (Comparison::default(), Vec::new(), Vec::new());
        for start in range.clone().step_by(CHUNK) {
            for (values, read) in [(source, &mut expected), (stored, &mut found)] {
                read.clear();
                values.read(start..range.end.min(start + CHUNK), read);
            }
            match self.typical {
                Some(typical) => self.judge_blocks(typical, start / self.block, &expected, &found, &mut comparison),
                None => judge_bits(start, &expected, &found, &mut comparison),
            }
            (comparison.values, comparison.blocks) =
                (comparison.values + found.len(), comparison.blocks + found.len() / self.block);
            progress.advance(found.len() as u64)?;
        }
        Ok(comparison)
    }

    fn judge_blocks(self, typical: f64, first: usize, source: &[f32], stored: &[f32], comparison: &mut Comparison) {
        let (share, floor) = ((4.0 * typical).min(0.99), FLOOR * (self.block as f64).sqrt());
        let mut notable = comparison.worst.notable_excess().powi(2);
        for (block, (source, stored)) in (first..).zip(source.chunks(self.block).zip(stored.chunks(self.block))) {
            let sums = Sums::of(source, stored);
            comparison.sums = comparison.sums.plus(sums);
            // Nearly every block is sound and not the worst so far, which this lower bound shows without a square root.
            if sums.error < notable * (share * share * sums.source + floor * floor) {
                continue;
            }
            let excess = sums.error.sqrt() / (share * sums.source.sqrt() + floor);
            // An importance matrix may give up a whole block for one column, but the block's direction survives.
            let is_sound =
                excess <= 1.0 || (self.has_importance_matrix && sums.cosine() > 0.4 && sums.error <= 4.0 * sums.source);
            comparison.note(block, is_sound, excess, stored);
            notable = comparison.worst.notable_excess().powi(2);
        }
    }
}

fn judge_bits(first: usize, source: &[f32], stored: &[f32], comparison: &mut Comparison) {
    comparison.sums = comparison.sums.plus(Sums::of(source, stored));
    if source.iter().zip(stored).fold(0, |bits, (a, b)| bits | (a.to_bits() ^ b.to_bits())) == 0 {
        return;
    }
    for (index, (&a, &b)) in (first..).zip(source.iter().zip(stored)) {
        comparison.note(index, a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan()), (b - a).abs().into(), &[b]);
    }
}

impl Comparison {
    #[inline]
    fn note(&mut self, block: usize, is_sound: bool, excess: f64, stored: &[f32]) {
        let excess = if excess.is_nan() { f64::INFINITY } else { excess };
        self.worst = self.worst.or_later(Worst { is_bad: !is_sound, excess, block });
        if !is_sound {
            (self.bad, self.span) = (self.bad + 1, Some((self.span.map_or(block, |(first, _)| first), block)));
            self.nonfinite += usize::from(stored.iter().any(|x| !x.is_finite()));
            self.zeroed += usize::from(stored.iter().all(|&x| x == 0.0));
        }
    }

    /// With that of the range after it.
    fn then(self, next: Self) -> Self {
        let ends = self.span.or(next.span).zip(next.span.or(self.span));
        Self {
            values: self.values + next.values,
            sums: self.sums.plus(next.sums),
            blocks: self.blocks + next.blocks,
            bad: self.bad + next.bad,
            nonfinite: self.nonfinite + next.nonfinite,
            zeroed: self.zeroed + next.zeroed,
            span: ends.map(|((first, _), (_, last))| (first, last)),
            worst: self.worst.or_later(next.worst),
        }
    }

    /// In the L2 norm, as a share of the source. It is infinite if a value is not finite.
    pub fn relative_error(&self) -> f64 {
        if self.sums.error == 0.0 { 0.0 } else { (self.sums.error / self.sums.source).sqrt().min(f64::INFINITY) }
    }

    pub fn signal_to_noise(&self) -> f64 {
        -20.0 * self.relative_error().log10()
    }

    pub fn cosine(&self) -> f64 {
        self.sums.cosine()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// A block judged alone has no worst before it, so it is never passed over.
        #[test]
        fn blocks_are_judged_together_as_they_are_alone(
            blocks in prop::collection::vec((-6..2i32, 0.0..0.03f32), 1..40), block in 1..40usize, has_importance_matrix: bool,
        ) {
            let (noise, mut random) = (Noise { typical: Some(0.0053), block, has_importance_matrix }, fastrand::Rng::with_seed(1));
            let (mut sources, mut storeds, mut alone, mut together) = (vec![], vec![], Comparison::default(), Comparison::default());
            for (index, (scale, error)) in blocks.into_iter().enumerate() {
                let source: Vec<_> = (0..block).map(|_| (random.f32() - 0.5) * 10f32.powi(scale)).collect();
                let (stored, mut one): (Vec<_>, _) = (source.iter().map(|value| value * (1.0 + error)).collect(), Comparison::default());
                noise.judge_blocks(0.0053, index, &source, &stored, &mut one);
                let squares: f64 = source.iter().map(|&value| f64::from(value).powi(2)).sum();
                prop_assert!((one.sums.source - squares).abs() <= 1e-5 * squares);
                alone = alone.then(one);
                sources.extend(source);
                storeds.extend(stored);
            }
            noise.judge_blocks(0.0053, 0, &sources, &storeds, &mut together);
            let told = |of: Comparison| (of.bad, of.span, of.worst.block, of.relative_error());
            prop_assert_eq!(told(together), told(alone));
        }
    }
}
