//! Every bound by which a difference is excused, by purpose and by dtype, each with its reason.

use crate::tensor::DType;

/// Two floats agree where `|other - reference| <= absolute + relative * |reference|`. Integers get none.
#[derive(Clone, Copy, PartialEq)]
pub struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

impl Default for Tolerance {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl Tolerance {
    pub const EXACT: Self = Self { absolute: 0.0, relative: 0.0 };
    /// Room for another order of float32 sums. `diff` has it without `--atol` and `--rtol`, and a replay always.
    pub const DEFAULT: Self = Self { absolute: 1e-5, relative: 1e-4 };

    pub fn allowed(self, reference: f64) -> f64 {
        self.absolute + self.relative * reference.abs()
    }
}

/// The relative error of a statistic that has been written as JSON and read again.
pub const RECORDED_STATISTIC: f64 = 4.0 * f64::EPSILON;

/// A number this low may be a masked logit. Counted as signal, it would drown the error of all the others.
pub const MASKED_LOGIT: f32 = -9e3;

/// How far apart the numbers of a float type lie, and how many such units in the last place are only rounding.
#[derive(Clone, Copy)]
pub(super) struct Spacing {
    pub dtype: DType,
    epsilon: f64,
    /// Below this the spacing shrinks no further.
    smallest_normal: f64,
    rounding_units: f64,
}

impl Spacing {
    fn of(dtype: DType) -> Option<Self> {
        let spacing = |fraction_bits: i32, least_exponent: i32| Self {
            dtype,
            epsilon: 2f64.powi(-fraction_bits),
            smallest_normal: 2f64.powi(least_exponent),
            // Four units of an 8-bit float would be half its value.
            rounding_units: if dtype.size() == 1 { 1.0 } else { 4.0 },
        };
        Some(match dtype {
            DType::F8E4M3 => spacing(3, -6),
            DType::F8E5M2 => spacing(2, -14),
            DType::F16 => spacing(10, -14),
            DType::BF16 => spacing(7, -126),
            DType::F32 => spacing(23, -126),
            DType::F64 => spacing(52, -1022),
            _ => return None,
        })
    }

    /// `None` unless both are float types.
    pub fn coarser_of(reference: DType, other: DType) -> Option<Self> {
        let reference = Self::of(reference)?;
        let other = Self::of(other)?;
        Some(if reference.epsilon > other.epsilon {
            reference
        } else {
            other
        })
    }

    pub fn explains(self, reference: f64, other: f64) -> bool {
        let magnitude = reference.abs().min(other.abs()).max(self.smallest_normal);
        let allowed = self.rounding_units * self.epsilon * magnitude;
        reference.is_finite() && other.is_finite() && (other - reference).abs() <= allowed
    }
}

/// The coarsest arithmetic that a value has been through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arithmetic {
    /// No float went into it.
    #[default]
    Exact,
    Single,
    Quantised,
    Half,
}

impl Arithmetic {
    pub fn of_type(dtype: DType) -> Self {
        match dtype {
            DType::F32 | DType::F64 => Self::Single,
            _ if dtype.is_float() => Self::Half,
            _ => Self::Exact,
        }
    }
}

/// Excusing a difference by how far a nudge, a change in the last digits of the inputs, moves the same output.
pub mod noise {
    use super::Arithmetic;

    /// A difference is put down to rounding up to this many times what rounding is seen to cause.
    pub const MARGIN: f64 = 4.0;
    /// A few nudges say little about one element, or about what more of them would show, so those get this margin.
    pub const WIDE_MARGIN: f64 = 64.0;
    /// An output with a larger relative error is too noisy for a nudge to vouch for it. This is 40 dB.
    pub const SWAMPED: f64 = 0.01;
    /// The relative error that swamps an output after a quantiser or a tie, where one flipped step is a large error.
    pub const COARSE_SWAMPED: f64 = 0.25;

    /// The relative change that stands for another order of rounding.
    pub fn nudge(arithmetic: Arithmetic) -> f64 {
        match arithmetic {
            Arithmetic::Exact | Arithmetic::Single => 1e-6,
            Arithmetic::Quantised => 1e-4,
            Arithmetic::Half => 1e-3,
        }
    }
}

/// One graph on two providers, or at two levels of optimisation.
pub mod providers {
    use super::Arithmetic;

    /// Rounding in float32 seldom deviates by more. Beyond it, even outputs that agree have the integers behind them
    /// compared.
    pub const NOTICEABLE: f64 = 2e-5;
    /// How near to half-way between two steps a tie is, in steps. A fused kernel rounds its bias to a fraction of a
    /// step.
    pub const TIE: f64 = 0.1;
    /// `QLinearSoftmax` cuts the reciprocal of its scale down to a whole number, which is at least 255.
    pub const QUANTISED_SOFTMAX: f64 = 1.0 / 255.0;

    /// The deviation of a float that is always put down to rounding, since a fused kernel sums in another order.
    pub fn floor(arithmetic: Arithmetic) -> f64 {
        if arithmetic == Arithmetic::Half { 4e-3 } else { 5e-4 }
    }
}

/// An export against its PyTorch module.
pub mod export {
    use std::ops::RangeInclusive;

    use super::Arithmetic;

    /// A value stands for a module's tensor only if it is this many times nearer than the wrong output is, so that a
    /// small fault is placed too.
    pub const NEARER: f64 = 10.0;

    /// The deviation of an output that needs no excuse, since the two frameworks have other kernels.
    pub fn floor(arithmetic: Arithmetic) -> f64 {
        if arithmetic == Arithmetic::Half { 1e-2 } else { 1e-4 }
    }

    /// Within which [`NEARER`] sets the relative error up to which a value is taken for a module's tensor.
    pub fn matching(arithmetic: Arithmetic) -> RangeInclusive<f64> {
        if arithmetic == Arithmetic::Half {
            2e-3..=1e-2
        } else {
            1e-5..=1e-4
        }
    }
}

/// Decoding with the KV cache against a fresh pass.
pub mod cache {
    /// The relative error of the logits that float32 explains.
    pub const LOGITS: f64 = 2e-4;
    /// The relative error of keys or values from which they are named as the cause of logits that differ.
    pub const ROWS: f64 = LOGITS / 2.0;
    /// 40 dB. Rounding that costs less is allowed, even if only the cache is rounded.
    pub const HARMLESS_ROUNDING: f64 = 0.01;
}

/// What `diagnose` takes for the cause of bad answers.
pub mod cause {
    /// 40 dB. A change of an output by a smaller share does not make an answer bad.
    pub const NOTICEABLE: f64 = 0.01;
    /// The relative error up to which an invariance holds in float32, where another shape picks another kernel.
    pub const INVARIANT: f64 = 1e-3;
    /// The relative error that half precision or quantised activations are seen to leave between two sound runs.
    /// Past it nothing is put down to rounding without the unrounded model's word.
    pub const MAY_BE_ROUNDING: f64 = 0.5;
    /// 20 dB. Another provider, or float16 on a GPU, stays well within it.
    pub const OTHER_PROVIDER: f64 = 0.1;
    /// How far a state may move between two calls and still be the same, as after a pass through float16.
    pub const SAME_STATE: f64 = 0.02;

    /// Values are taken to spread by at least this share of their mean, so that float16's rounding is small against it.
    pub const LEAST_HALF_SPREAD: f64 = 0.02;
    /// Nor by less than this. A tenth of it is about the least number that float16 holds in full.
    pub const SMALL_FOR_HALVES: f64 = 1e-3;
    /// A run that is off by this share of what an overflow does has met it.
    pub const SHARE_OF_OVERFLOW: f64 = 0.3;

    /// Up to these, quantising costs what it usually does. Past them, the model no longer does its task.
    pub const LEAST_AGREEMENT: f64 = 0.8;
    pub const LEAST_COSINE: f64 = 0.9;
    pub const MOST_WORD_ERRORS: f64 = 0.25;
    /// In nats, as a mean over tokens. Four bits cost a small model up to 0.5.
    pub const MOST_KL: f64 = 1.0;
    /// 6 dB, for outputs whose task is not known.
    pub const MOST_ERROR: f64 = 0.5;
}

/// A value that the census has folded against the one that ONNX Runtime computes.
pub mod folding {
    use crate::tensor::DType;

    /// As a share of the value, or of 1 if that is more. Implementations of an inexact kernel, such as `Exp`, differ
    /// more.
    pub fn allowed(dtype: DType, is_inexact: bool) -> f64 {
        match dtype {
            DType::F16 | DType::BF16 => 1e-2,
            _ if is_inexact => 1e-4,
            _ => 1e-6,
        }
    }

    /// The share by which runtimes may differ in an inexact value: a few units in its last place.
    pub fn last_bits(dtype: DType) -> f64 {
        match dtype {
            DType::BF16 => 1.6e-2,
            DType::F16 => 2e-3,
            DType::F64 => 1e-14,
            _ => 1e-6,
        }
    }
}

/// A tensor of a GGUF file against the checkpoint. `docs/trace.md` has the rule and where its numbers come from.
pub mod gguf {
    use crate::tensor::Squares;

    /// The median relative error of a block, measured on real weights through libggml's quantisers.
    #[rustfmt::skip]
    pub const TYPICAL_ERRORS: [(&str, f64); 26] = [
        ("Q8_0", 0.0053), ("Q8_1", 0.0053), ("Q8_K", 0.0075), ("Q6_K", 0.018), ("Q5_K", 0.037), ("Q5_1", 0.038),
        ("Q5_0", 0.042), ("Q4_K", 0.073), ("IQ4_NL", 0.076), ("IQ4_XS", 0.078), ("Q4_1", 0.078), ("Q4_0", 0.085),
        ("NVFP4", 0.094), ("MXFP4", 0.11), ("Q3_K", 0.15), ("IQ3_S", 0.17), ("IQ3_XXS", 0.22), ("IQ2_S", 0.27),
        ("Q2_K", 0.30), ("IQ2_XS", 0.31), ("IQ2_XXS", 0.35), ("IQ1_S", 0.50), ("IQ1_M", 0.58), ("Q1_0", 0.61),
        ("TQ1_0", 0.82), ("TQ2_0", 0.82),
    ];
    /// The error in each value that is always allowed, since tiny rows underflow their f16 scale and come back as
    /// zeros.
    pub const FLOOR: f64 = 0.000125;
    /// The relative error of a value that has been through bf16.
    pub const COARSEST_FLOAT: f64 = 1.0 / 256.0;

    /// The relative error that one block may have. It is under 1, which a block of zeros has.
    pub fn block_limit(typical: f64) -> f64 {
        (4.0 * typical).min(0.99)
    }

    /// The relative error that a whole tensor may have. It is less than a block's, since the blocks average out.
    pub fn tensor_limit(typical: f64) -> f64 {
        (2.5 * typical).min(0.95)
    }

    /// An importance matrix may give up a whole block for one column, but the block's direction survives.
    pub fn keeps_direction(block: Squares) -> bool {
        block.cosine() > 0.4 && block.error <= 4.0 * block.reference
    }
}

/// Whether a few steps make one tensor from another.
pub mod relation {
    /// The error that float32 arithmetic leaves in an element, as a share of the largest.
    pub const EXACT: f64 = 2e-6;
    /// The same, after a pass through float16.
    pub const ROUNDED: f64 = 2e-3;
    /// No error may be a larger share of the values' spread, or any line would fit values that hardly vary.
    pub const MOST_OF_SPREAD: f64 = 0.05;
    /// Whole numbers may have been rounded, if they spread so far that this says nothing for a line.
    pub const HALF_A_LEVEL: f64 = 0.51;
    pub const LEAST_SPREAD_OF_LEVELS: f64 = 10.0;
    /// How far a factor and an offset may be from changing nothing: between equal pictures, and resampled ones.
    pub const SAME_LINE: f64 = 1e-3;
    pub const SAME_ROUGH_LINE: f64 = 0.05;
    /// The error of a probability or of a unit vector's element, as a share of the largest.
    pub const ACTIVATED: f32 = 1e-3;

    /// What another resampler may change, as a share of the spread: in single pixels, and in the means of blocks.
    pub const MOST_IN_DETAIL: f64 = 0.7;
    pub const MOST_IN_BLOCKS: f64 = 0.15;
    /// Its error is this many times as large at edges as elsewhere.
    pub const LEAST_AT_EDGES: f64 = 1.15;
    /// It changes at least this share of the pixels by half its usual error.
    pub const LEAST_CHANGED: f64 = 0.1;
    /// As a share of the range: what two decoders of JPEG, or two programs for one filter, may differ by.
    pub const FEW_LEVELS: f64 = 3.0 / 255.0;
}

/// A language model in llama.cpp against its twin. `docs/gguf.md` has the measurements.
pub mod llama {
    /// A block that adds less than this share of its output is measured against that share, since the sum is rounded.
    pub const LEAST_UPDATE: f64 = 0.1;
    /// No block is taken to magnify an error by more. One that does may be the damaged one.
    const MOST_GAIN: f64 = 10.0;
    /// A stage is not blamed if a later one is this many times further past its limit.
    pub const DWARFED: f64 = 30.0;
    /// For that comparison, no stage counts as further past its limit than this.
    pub const GROSS: f64 = 1000.0;
    /// From this error of the weights on, a wrong hyperparameter may stay within a block's limit.
    pub const HIDES_POSITIONS: f64 = 0.001;
    /// Past this error of the weights, no limit tells a damaged block from a sound one.
    pub const TOO_COARSE: f64 = 0.4;
    /// The relative difference up to which two files state the same number.
    pub const SAME_HYPERPARAMETER: f64 = 1e-3;

    /// llama.cpp rounds what meets a quantised weight to 8 bits, in groups whose largest value sets the step.
    const ACTIVATIONS: f64 = 0.012;

    /// The relative error of a product with a weight of this type. One that we do not know counts as float32.
    pub fn typical_error(type_name: &str) -> f64 {
        let quantised = super::gguf::TYPICAL_ERRORS.iter().find(|(name, _)| *name == type_name);
        match (type_name, quantised) {
            (_, Some((_, of_weights))) => of_weights.hypot(ACTIVATIONS),
            ("F16", _) => 5e-4,
            ("BF16", _) => 2.5e-3,
            _ => 4e-5,
        }
    }

    /// The relative error that one block may add. It is under 1, which a block that does nothing has.
    ///
    /// `noise` is how far the block moves when its input is off by `typical`. It has seven matrices, each as far off.
    pub fn stage_limit(typical: f64, noise: f64) -> f64 {
        (4.0 * typical).max(3.0 * noise.min(MOST_GAIN * typical)).min(0.9)
    }

    /// The mean KL that a whole model may have, in nats. It goes with the square of the error.
    pub fn kl_limit(typical: f64) -> f64 {
        200.0 * typical * typical
    }

    /// The relative error of the logits between a batch and single tokens, which llama.cpp rounds differently.
    pub fn cache_limit(weights: f64, cache: f64) -> f64 {
        // Both ways read the same weights, so only the rounding of activations and of the cache counts.
        10.0 * weights.min(ACTIVATIONS).max(cache.min(2.0 * ACTIVATIONS))
    }
}

/// A weight of an ONNX model against the one that it was made from. `docs/trace-onnx.md` has the rule.
pub mod initializers {
    use crate::tensor::DType;

    /// The nearest code is half a step away at most. The rest is for a scale that was rounded after the codes were
    /// made.
    pub const STEP_SHARE: f32 = 0.55;
    /// A quantiser that corrects errors, as GPTQ does, moves a weight by more than half a step, but not by this many.
    pub const CORRECTED_STEPS: f32 = 2.0;
    /// Past this relative error, the steps are too coarse for the codes to stand for the source.
    pub const COARSEST: f64 = 0.7;
    /// GPTQ moves more than one code in this many away from the nearest.
    pub const COMPENSATED_ONE_IN: usize = 50;
    /// The errors of GPTQ go both ways, so they change the scale of a weight by less than this.
    pub const COMPENSATED_SCALE: f64 = 0.025;
    /// Past this relative error, two float weights of one name are not the same weight in two precisions.
    pub const SAME_WEIGHT: f64 = 0.01;

    /// The relative error of one rounding: half the distance between neighbouring values of a 16-bit type.
    pub fn rounded_once(dtype: DType) -> f32 {
        match dtype {
            DType::BF16 => 1.0 / 256.0,
            DType::F16 => 1.0 / 2048.0,
            _ => f32::EPSILON,
        }
    }

    /// The relative error of a weight that was computed: a fold rounds several times, and a norm sums thousands of
    /// squares.
    pub fn computed(dtype: DType) -> f32 {
        (4.0 * rounded_once(dtype)).max(2e-5)
    }

    /// The relative error that the rounding of its scale gives a quantised weight.
    pub fn scaled(scale_type: DType) -> f32 {
        (2.0 * rounded_once(scale_type)).max(1e-4)
    }

    /// The absolute error near 0. onnxconverter-common lifts smaller values to 1e-7, which float16 rounds to 1.2e-7.
    pub fn near_zero(dtype: DType) -> f32 {
        if dtype == DType::F16 { 1.2e-7 } else { f32::MIN_POSITIVE }
    }
}
