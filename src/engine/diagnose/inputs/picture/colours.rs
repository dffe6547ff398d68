//! Which of the source's colours each channel of a tensor holds, and on which scale.

use super::{planes::Ranges, sighting::regression};
use crate::tensor::ValueRange;

/// Each is the source's colour of one cell, and the tensor's.
pub type Pairs<'a> = &'a [([f64; 3], [f64; 3])];

pub const RGB: [usize; 3] = [0, 1, 2];
pub const BGR: [usize; 3] = [2, 1, 0];
const ORDERS: [[usize; 3]; 6] = [RGB, BGR, [1, 0, 2], [0, 2, 1], [1, 2, 0], [2, 0, 1]];
/// One order is told from another if it is off by this many times as much.
const CLEARLY: f64 = 2.5;
/// Decoders and resamplers differ by less, in levels, in the mean of a cell.
const NOTICEABLE_LEVELS: f64 = 2.0;
/// The same for a line through the cells, as a share of their variance.
const NOTICEABLE_SHARE: f64 = 0.002;

pub enum Order {
    Right,
    /// By channel, the source's colour that it holds.
    Other([usize; 3]),
    Grey,
    /// The picture has too little colour to tell.
    Unknown,
}

pub fn name_of(order: [usize; 3]) -> String {
    order.iter().map(|&colour| ['R', 'G', 'B'][colour]).collect()
}

/// For a tensor that holds levels: the mean difference from the source.
pub fn difference(pairs: Pairs, order: [usize; 3]) -> f64 {
    let of_cell = |(own, seen): &([f64; 3], [f64; 3])| (0..3).map(|at| (own[order[at]] - seen[at]).abs()).sum::<f64>();
    pairs.iter().map(of_cell).sum::<f64>() / (3 * pairs.len()) as f64
}

fn line(pairs: Pairs, channel: usize, colour: usize) -> (f64, f64, f64) {
    regression(pairs.iter().map(move |(own, seen)| (own[colour], seen[channel])))
}

/// For a tensor on any scale: the share of its variance that a line for each channel leaves unexplained.
fn unexplained(pairs: Pairs, order: [usize; 3]) -> f64 {
    (0..3).map(|at| 1.0 - line(pairs, at, order[at]).2.powi(2)).sum::<f64>() / 3.0
}

/// By channel, what the tensor has for black and for white.
pub fn fitted_ranges(pairs: Pairs, order: [usize; 3]) -> Option<Ranges> {
    let lines = [0, 1, 2].map(|channel| line(pairs, channel, order[channel]));
    let is_straight = lines.iter().all(|&(_, _, correlation)| correlation.abs() > 0.95);
    is_straight.then(|| lines.map(|(slope, offset, _)| ValueRange(offset, offset + 255.0 * slope)))
}

/// Whether all three channels go together in the tensor, and not in the source.
fn has_lost_colour(pairs: Pairs) -> bool {
    type Pair = ([f64; 3], [f64; 3]);
    let apart = |colours: &dyn Fn(&Pair) -> [f64; 3]| {
        let of = |a: usize, b: usize| 1.0 - regression(pairs.iter().map(|pair| (colours(pair)[a], colours(pair)[b]))).2;
        of(0, 1).max(of(0, 2))
    };
    // The tensor's values are brought to the size of levels, below which nothing counts as varying.
    let size = pairs
        .iter()
        .flat_map(|(_, seen)| seen)
        .fold(0.0, |size: f64, value| size.max(value.abs()));
    let in_tensor = apart(&|(_, seen)| seen.map(|value| value * 255.0 / size));
    in_tensor < 1e-5 && apart(&|(own, _)| *own) > NOTICEABLE_SHARE
}

impl Order {
    /// `holds_levels` if the tensor's scale is known, and has been undone.
    pub fn of(pairs: Pairs, right: [usize; 3], holds_levels: bool) -> Self {
        if has_lost_colour(pairs) {
            return Self::Grey;
        }
        let by_levels = holds_levels.then(|| Self::by(|order| difference(pairs, order), right, NOTICEABLE_LEVELS));
        match by_levels {
            Some(Self::Unknown) | None => Self::by(|order| unexplained(pairs, order), right, NOTICEABLE_SHARE),
            Some(order) => order,
        }
    }

    fn by(error_of: impl Fn([usize; 3]) -> f64, right: [usize; 3], noticeable: f64) -> Self {
        let is_clearly_worse = |order, than| error_of(order) > noticeable.max(CLEARLY * error_of(than));
        // Green may be as red is, and then blue first is still the likelier story.
        let reversed = [right[2], right[1], right[0]];
        let best = ORDERS
            .into_iter()
            .min_by(|&a, &b| error_of(a).total_cmp(&error_of(b)))
            .unwrap_or(right);
        let found = if is_clearly_worse(reversed, best) {
            best
        } else {
            reversed
        };
        if is_clearly_worse(right, found) {
            Self::Other(found)
        } else if is_clearly_worse(reversed, right) {
            Self::Right
        } else {
            Self::Unknown
        }
    }
}
