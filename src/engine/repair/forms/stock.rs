//! The weights of one graph, each ready to be given in any storage.

use std::{
    collections::{BTreeMap, HashMap},
    iter::zip,
    sync::{Mutex, PoisonError},
};

use rayon::prelude::*;
use typed_index_collections::TiVec;

use super::{
    encoding::Encoded,
    rung::{Rung, Storage},
    usage::Usage,
    weights::{WeightId, Weights},
};

pub struct Stock {
    pub weights: Weights,
    pub usages: TiVec<WeightId, Usage>,
    /// Four bits take a search, so they are kept. Of the other storages, each weight's latest is.
    made: Mutex<HashMap<(WeightId, bool), Encoded>>,
}

/// What the rungs make of one weight.
pub struct Roundings {
    /// The power of the error in a product with it, as a share of the product's. It is infinite past float16's range.
    pub errors: BTreeMap<Rung, f64>,
    /// Its values on the lowest rung that it can take.
    pub coarse_values: Vec<f32>,
    /// What those alone add to the error, without the rounding of the input.
    pub coarse_error: f64,
}

/// The sum of the squares of the differences, each times its column's factor.
fn weighted_squares(exact: &[f32], other: Option<&[f32]>, factors: &[f32]) -> f64 {
    let width = factors.len().max(1);
    let of_row = |(row, exact): (usize, &[f32])| -> f64 {
        let square = |difference: f32, &factor: &f32| f64::from(difference).powi(2) * f64::from(factor);
        match other {
            Some(other) => zip(zip(exact, &other[row * width..]), factors)
                .map(|((a, b), f)| square(a - b, f))
                .sum(),
            None => zip(exact, factors).map(|(&value, factor)| square(value, factor)).sum(),
        }
    };
    // Added in order, so that the result does not depend on the threads.
    let rows: Vec<_> = exact.par_chunks(width).enumerate().map(of_row).collect();
    rows.iter().sum()
}

fn scale_columns(values: &mut [f32], factors: Option<&[f32]>) {
    let Some(factors) = factors else { return };
    for row in values.chunks_mut(factors.len()) {
        zip(row, factors).for_each(|(value, factor)| *value *= factor);
    }
}

pub fn inverses(factors: &[f32]) -> Vec<f32> {
    factors.iter().map(|factor| factor.recip()).collect()
}

impl Stock {
    pub fn new(weights: Weights, usages: TiVec<WeightId, Usage>) -> Self {
        Self { weights, usages, made: Mutex::default() }
    }

    pub fn encoded(&self, id: WeightId, storage: Storage) -> Encoded {
        self.kept_or_made(id, storage, || {
            let weight = &self.weights.all[id];
            let mut values = weight.values(&self.weights.graph);
            scale_columns(&mut values, self.smoothing(id, storage).as_deref());
            Encoded::of(weight, &values, storage, &self.usages[id].importance(weight))
        })
    }

    /// By column: what the weight is multiplied with in that storage.
    pub fn smoothing(&self, id: WeightId, storage: Storage) -> Option<Vec<f32>> {
        (storage.bits() <= 8).then(|| self.usages[id].smoothing(&self.weights.all[id]))?
    }

    fn kept_or_made(&self, id: WeightId, storage: Storage, make: impl FnOnce() -> Encoded) -> Encoded {
        let mut made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (id, storage == Storage::Int4Blocks);
        if made.get(&key).is_none_or(|encoded| encoded.storage != storage) {
            made.insert(key, make());
        }
        made[&key].clone()
    }

    pub fn roundings(&self, id: WeightId) -> Roundings {
        let (weight, usage) = (&self.weights.all[id], &self.usages[id]);
        let smoothing = usage.smoothing(weight);
        let mut values = weight.values(&self.weights.graph);
        scale_columns(&mut values, smoothing.as_deref());
        let importance = usage.importance(weight);
        let signal = weighted_squares(&values, None, &importance);
        let decoded = |storage| {
            let make = || Encoded::of(weight, &values, storage, &importance);
            let encoded = if storage == Storage::Int4Blocks {
                self.kept_or_made(id, storage, make)
            } else {
                make()
            };
            encoded.decoded(weight)
        };

        let share = |error: f64| match error / signal {
            _ if error == 0.0 => 0.0,
            share if share.is_nan() => f64::INFINITY,
            share => share,
        };

        let coarsest = weight.nearest(Rung::Int4Weights).storage();
        let mut coarse_values = decoded(coarsest);
        let coarse_error = weighted_squares(&values, Some(&coarse_values), &importance);
        scale_columns(&mut coarse_values, smoothing.map(|factors| inverses(&factors)).as_deref());
        let mut by_storage = HashMap::from([(weight.own_rung().storage(), 0.0), (coarsest, coarse_error)]);
        let mut errors = BTreeMap::new();
        for rung in Rung::OURS.into_iter().filter(|&rung| weight.nearest(rung) == rung) {
            let measure = || weighted_squares(&values, Some(&decoded(rung.storage())), &importance);
            let mut error = *by_storage.entry(rung.storage()).or_insert_with(measure);
            if let Some(noise) = usage.input_noise(weight, rung) {
                error += weighted_squares(&values, None, &noise);
            }
            errors.insert(rung, share(error));
        }
        Roundings {
            errors,
            coarse_values,
            coarse_error: share(coarse_error),
        }
    }
}
