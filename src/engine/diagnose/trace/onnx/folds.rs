//! The scales that an exporter may fold into a weight. Each is computed from the checkpoint's own tensors.

use std::{iter::zip, sync::Arc};

use super::{
    recipe::{Change, Factor, Fold, Part, Recipe, Sum},
    rounding::dot,
    sources::Sources,
};
use crate::engine::{
    diagnose::trace::SourceId,
    weights::{swapped_axes, transposed},
};

/// The tensors of a BatchNorm. One without `affine` has only its statistics.
struct BatchNorm {
    gain: Option<SourceId>,
    shift: Option<SourceId>,
    mean: SourceId,
    variance: SourceId,
}

/// Where the output channels of a weight lie.
#[derive(Clone, Copy)]
pub enum Channels {
    FirstAxis,
    /// Of a transposed convolution: on the second axis, in each of these groups of the first.
    SecondAxis {
        groups: usize,
    },
}

impl BatchNorm {
    fn of(sources: &Sources, variance: SourceId) -> Option<Self> {
        let channels = sources[variance].len();
        let sibling = |leaf| sources.sibling(variance, leaf).filter(|&id| sources[id].len() == channels);
        if sources[variance].name.leaf != "running_var" {
            return None;
        }
        Some(Self {
            gain: sibling("weight"),
            shift: sibling("bias"),
            mean: sibling("running_mean")?,
            variance,
        })
    }

    fn scales(&self, sources: &Sources, epsilon: f32) -> Vec<f32> {
        let variances = sources[self.variance].read();
        let gains = self
            .gain
            .map_or_else(|| vec![1.0; variances.len()], |gain| sources[gain].read());
        let scale = |(variance, gain): (f32, f32)| 1.0 / (variance + epsilon).sqrt() * gain;
        zip(variances, gains).map(scale).collect()
    }

    /// `(bias - mean) * scale + shift`
    fn applied_to(&self, sources: &Sources, epsilon: f32, bias: &[f32]) -> Vec<Sum> {
        let scales = self.scales(sources, epsilon);
        let means = sources[self.mean].read();
        let shifts = self.shift.map_or_else(|| vec![0.0; bias.len()], |shift| sources[shift].read());
        let sum = |channel: usize| Sum {
            value: (bias[channel] - means[channel]) * scales[channel] + shifts[channel],
            magnitude: (bias[channel].abs() + means[channel].abs()) * scales[channel].abs() + shifts[channel].abs(),
        };
        (0..bias.len()).map(sum).collect()
    }
}

/// The recipe with each BatchNorm of as many channels folded in, at each epsilon that it may have.
pub fn with_batch_norms(sources: &Sources, recipe: &Recipe, shape: &[usize], channels: Channels) -> Vec<Recipe> {
    let count = match channels {
        Channels::FirstAxis => shape[0],
        Channels::SecondAxis { groups } if shape[0].is_multiple_of(groups) => shape[1] * groups,
        Channels::SecondAxis { .. } => return Vec::new(),
    };
    let factor = |scales: Vec<f32>| match channels {
        Channels::FirstAxis => Factor {
            values: scales.into(),
            stride: shape[1..].iter().product(),
        },
        Channels::SecondAxis { groups } => Factor {
            values: scales
                .chunks(shape[1])
                .flat_map(|group| group.repeat(shape[0] / groups))
                .collect(),
            stride: shape[2..].iter().product(),
        },
    };
    let mut recipes = Vec::new();
    for norm in sources.of_len(count).iter().filter_map(|&id| BatchNorm::of(sources, id)) {
        for &epsilon in &sources.conventions.batch_norm_epsilons {
            let helpers = norm.gain.into_iter().chain([norm.variance]);
            let mut folded = recipe.clone().times(factor(norm.scales(sources, epsilon)), helpers);
            folded.fold = Some(Fold::BatchNorm { variance: norm.variance, epsilon });
            recipes.push(folded);
        }
    }
    recipes
}

/// A frozen BatchNorm is exported as one product and one sum. These are the factors that this gain's may have.
pub fn frozen_batch_norms(sources: &Sources, gain: SourceId) -> Vec<Recipe> {
    let variance = sources.sibling(gain, "running_var");
    let norm = variance.and_then(|variance| BatchNorm::of(sources, variance));
    let Some(norm) = norm.filter(|norm| norm.gain == Some(gain)) else {
        return Vec::new();
    };
    let recipe = |&epsilon: &f32| {
        let scales = norm.scales(sources, epsilon).into_iter();
        let sums: Vec<_> = scales.map(|value| Sum { value, magnitude: value.abs() }).collect();
        Recipe {
            fold: Some(Fold::BatchNorm { variance: norm.variance, epsilon }),
            helpers: vec![norm.variance],
            ..Recipe::of(Part::of_sums(Some(gain), None, &sums))
        }
    };
    sources.conventions.batch_norm_epsilons.iter().map(recipe).collect()
}

pub fn is_norm_gain(sources: &Sources, id: SourceId) -> bool {
    sources[id].name.leaf == "weight" && sources[id].shape.len() == 1 && sources.sibling(id, "running_var").is_none()
}

/// The recipe of a matrix with this many inputs, with each norm of that width folded in.
pub fn with_norms(sources: &Sources, recipe: &Recipe, inputs: usize) -> Vec<Recipe> {
    let fold = |&gain: &SourceId| {
        let added = if sources.adds_one_to(gain) { 1.0 } else { 0.0 };
        let values = sources[gain].read().iter().map(|gain| gain + added).collect();
        let mut folded = recipe.clone().times(Factor { values, stride: 1 }, [gain]);
        folded.fold = Some(Fold::Norm { gain });
        folded
    };
    let gains = sources.of_len(inputs).iter().filter(|&&id| is_norm_gain(sources, id));
    gains.map(fold).collect()
}

/// The weight that a weight norm makes of its direction. `None` if the checkpoint has no lengths that fit.
pub fn with_weight_norm(sources: &Sources, recipe: Recipe, direction: SourceId) -> Option<Recipe> {
    let lengths = sources.sibling(direction, "weight_g")?;
    let shape = &sources[direction].shape;
    let count = sources[lengths].len();
    let axis = sources[lengths].shape.iter().position(|&extent| extent > 1).unwrap_or(0);
    if count > 1 && shape.get(axis) != Some(&count) {
        return None;
    }
    let stride = shape.iter().skip(axis + 1).product();
    let values = sources[direction].norm_factors.get_or_init(|| {
        let mut squares = vec![0.0_f64; count];
        for (index, value) in sources[direction].read().into_iter().enumerate() {
            squares[index / stride % count] += f64::from(value).powi(2);
        }
        let pairs = zip(sources[lengths].read(), squares);
        pairs.map(|(length, squares)| length / squares.sqrt() as f32).collect()
    });
    let factor = Factor { values: Arc::clone(values), stride };
    Some(recipe.times(factor, [lengths]).with(Change::WeightNorm))
}

/// The raw weight over `u · W v`, where `W` has the outputs as its rows. `None` unless the checkpoint has both vectors.
pub fn with_spectral_norm(sources: &Sources, recipe: Recipe, raw: SourceId, output_axis: usize) -> Option<Recipe> {
    let left = sources.sibling(raw, "weight_u")?;
    let right = sources.sibling(raw, "weight_v")?;
    let shape = &sources[raw].shape;
    let outputs = *shape.get(output_axis)?;
    if sources[left].len() != outputs || sources[right].len() * outputs != sources[raw].len() {
        return None;
    }
    let values = sources[raw].norm_factors.get_or_init(|| {
        let matrix = transposed(&sources[raw].read(), shape, &swapped_axes(shape.len(), 0, output_axis));
        let right = sources[right].read();
        let rows = matrix.chunks(right.len()).zip(sources[left].read());
        let sigma: f64 = rows.map(|(row, left)| f64::from(left) * dot(row, &right)).sum();
        [sigma.recip() as f32].into()
    });
    let factor = Factor { values: Arc::clone(values), stride: 1 };
    Some(recipe.times(factor, [left, right]).with(Change::SpectralNorm))
}

/// What becomes of a layer's bias when its weight has a fold. `None` if they do not fit together.
pub fn folded_bias(sources: &Sources, weight: &Recipe, bias: Recipe) -> Option<Recipe> {
    let Some(fold) = weight.fold else {
        return Some(bias);
    };
    let own = bias.read(0..bias.len());
    let (sums, helpers) = match fold {
        Fold::BatchNorm { variance, epsilon } => {
            if sources[variance].len() != own.len() {
                return None;
            }
            let norm = BatchNorm::of(sources, variance)?;
            let helpers = [norm.shift, Some(norm.mean), norm.gain, Some(variance)];
            (norm.applied_to(sources, epsilon, &own), helpers.into_iter().flatten().collect())
        }
        Fold::Norm { gain } => {
            let is_as_wide = |&shift: &SourceId| sources[shift].len() == sources[gain].len();
            let Some(shift) = sources.bias_of(gain).filter(is_as_wide) else {
                return Some(bias);
            };
            let mut matrix = weight.clone();
            matrix.factors.pop();
            (bias_after_norm(&matrix, &sources[shift].read(), &own), vec![shift])
        }
    };
    let mut own_sources = bias.own_sources();
    let part = Part::of_sums(own_sources.next(), bias.parts.first()?.split.clone(), &sums);
    let recipe = Recipe {
        fold: Some(fold),
        helpers: own_sources.chain(helpers).collect(),
        ..Recipe::of(part)
    };
    (recipe.len() == own.len()).then_some(recipe)
}

/// `bias + matrix · shift`
fn bias_after_norm(matrix: &Recipe, shift: &[f32], bias: &[f32]) -> Vec<Sum> {
    let sum = |(row, &bias): (&[f32], &f32)| {
        let products = zip(row, shift).map(|(&weight, &shift)| f64::from(weight * shift));
        let terms = products.chain([bias.into()]);
        Sum {
            value: terms.clone().sum::<f64>() as f32,
            magnitude: terms.map(f64::abs).sum::<f64>() as f32,
        }
    };
    matrix.read(0..matrix.len()).chunks(shift.len()).zip(bias).map(sum).collect()
}

/// How plainly the names put a norm at a weight's layer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Affinity {
    shared_modules: usize,
    are_numbered_alike: bool,
}

pub fn affinity(sources: &Sources, weight: SourceId, fold: Fold) -> Affinity {
    let [layer, norm] = [weight, fold.source()].map(|id| &sources[id]);
    let modules = zip(layer.path.split('.'), norm.path.split('.'));
    let shared_modules = modules.take_while(|(a, b)| a == b).count();
    let index = |path: &str| path.rsplit('.').next()?.parse::<i64>().ok();
    let are_numbered_alike = match (index(layer.path), index(norm.path)) {
        // Neighbours in a `Sequential`.
        (Some(layer_index), Some(norm_index)) if layer.parent() == norm.parent() => match fold {
            Fold::BatchNorm { .. } => norm_index - layer_index == 1,
            Fold::Norm { .. } => layer_index - norm_index == 1,
        },
        // `conv2` and `bn2`.
        _ => {
            let [own, other] =
                [layer.path, norm.path].map(|path| path.rsplit(|letter: char| !letter.is_ascii_digit()).next());
            own == other
        }
    };
    Affinity { shared_modules, are_numbered_alike }
}
