//! What an overflow does to the outputs.
//!
//! Only the elements that it reaches count, against their own spread.
//! Else a banned logit, a common offset, or a box beside its scores would hide it.

use crate::{
    engine::diagnose::case::{named, percent},
    tensor::{
        Distance, NamedTensors, Tensor,
        compare::{
            is_same_number,
            tolerance::{
                MASKED_LOGIT,
                cause::{LEAST_HALF_SPREAD, SHARE_OF_OVERFLOW, SMALL_FOR_HALVES},
            },
        },
    },
};

/// In one row of one output.
pub struct Harm {
    output: String,
    /// The elements that are changed: their places in the output, and what they should be.
    reached: Vec<(usize, f32)>,
    /// The root of the mean of their squared errors. It is infinite if one is not finite.
    error: f64,
    /// That against their spread.
    pub size: f64,
}

impl Harm {
    /// `None` if the two are the same.
    pub fn worst(exact: &NamedTensors, spoilt: &NamedTensors) -> Option<Self> {
        let numeric = exact
            .iter()
            .filter(|(_, tensor)| tensor.dtype().is_numeric() && !tensor.is_empty());
        let of_outputs = numeric.filter_map(|(name, own)| Some(Self::by_row(name, own, named(spoilt, name)?)));
        of_outputs.flatten().max_by(|a, b| a.size.total_cmp(&b.size))
    }

    fn by_row(output: &str, exact: &Tensor, spoilt: &Tensor) -> Vec<Self> {
        if exact.shape() != spoilt.shape() {
            let (error, size) = (f64::INFINITY, f64::INFINITY);
            return vec![Self {
                output: output.into(),
                reached: Vec::new(),
                error,
                size,
            }];
        }
        let width = exact.len() / if exact.rank() > 1 { exact.shape()[0] } else { 1 };
        let [exact, spoilt] = [exact, spoilt].map(Tensor::to_f32);
        let is_reached = |&place: &usize| {
            let is_ban = exact[place] < MASKED_LOGIT && spoilt[place] < MASKED_LOGIT;
            !is_ban && !is_same_number(exact[place].into(), spoilt[place].into())
        };
        let of_row = |start: usize| {
            let places = (start..start + width).filter(is_reached);
            let reached = Vec::from_iter(places.map(|place| (place, exact[place])));
            let error = error_of(&reached, &spoilt);
            (!reached.is_empty()).then(|| Self {
                output: output.into(),
                size: error / spread_of(&reached, &exact[start..start + width]),
                reached,
                error,
            })
        };
        (0..exact.len()).step_by(width).filter_map(of_row).collect()
    }

    /// Whether these outputs of the same call are off where the overflow reaches, and about as far.
    pub fn shows_in(&self, outputs: &NamedTensors) -> bool {
        let Some(own) = named(outputs, &self.output).map(Tensor::to_f32) else {
            return false;
        };
        let is_shorter = self.reached.last().is_some_and(|&(place, _)| place >= own.len());
        is_shorter || error_of(&self.reached, &own) >= SHARE_OF_OVERFLOW * self.error
    }

    pub fn text(&self) -> String {
        let changed = format!("{} of the elements of `{}`", self.reached.len(), self.output);
        match self.size.is_finite() {
            true => format!("{changed} change by {} of their spread", percent(self.size)),
            false => format!("`{}` is finite, and of its right shape", self.output),
        }
    }
}

fn error_of(reached: &[(usize, f32)], values: &[f32]) -> f64 {
    let mut distance = Distance::default();
    reached
        .iter()
        .for_each(|&(place, exact)| distance.add(exact.into(), values[place].into()));
    distance.rms()
}

/// A few small elements among ordinary ones count against the ordinary size, since rounding alone may double them.
fn spread_of(reached: &[(usize, f32)], row: &[f32]) -> f64 {
    let mut sizes = Vec::from_iter(row.iter().map(|value| value.abs()).filter(|&size| size < -MASKED_LOGIT));
    sizes.sort_unstable_by(f32::total_cmp);
    let ordinary = sizes.get(sizes.len() / 2).map_or(0.0, |&median| f64::from(median));
    let exact = Tensor::from_f32(vec![reached.len()], reached.iter().map(|&(_, exact)| exact));
    let stats = exact.stats();
    stats
        .deviation
        .max(LEAST_HALF_SPREAD * stats.mean.abs().max(ordinary))
        .max(SMALL_FOR_HALVES)
}
