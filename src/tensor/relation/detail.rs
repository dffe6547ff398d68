//! Whether two pictures differ as two resamplers make them: they agree over blocks, and differ most at edges.

use super::{
    arrangement::Frame,
    line::{Fit, Line},
    pairs::Pairs,
};
use crate::tensor::{Tensor, compare::tolerance::relation};

const BLOCK: usize = 8;
/// Fewer blocks than this along a side show too little.
const LEAST_BLOCKS: usize = 3;

pub fn is_picture(frame: &Frame) -> bool {
    let long = frame.long_axes();
    frame.channel_axis.is_some()
        && long.len() == 2
        && long.iter().all(|&axis| frame.shape[axis] >= LEAST_BLOCKS * BLOCK)
}

fn block_means(plane: &[f32], width: usize) -> Vec<f32> {
    let mut means = Vec::new();
    for band in plane.chunks_exact(BLOCK * width) {
        let mut sums = vec![0.0; width / BLOCK];
        for row in band.chunks_exact(width) {
            sums.iter_mut()
                .zip(row.chunks_exact(BLOCK))
                .for_each(|(sum, part)| *sum += part.iter().sum::<f32>());
        }
        means.extend(sums.into_iter().map(|sum| sum / (BLOCK * BLOCK) as f32));
    }
    means
}

/// The mean error where A changes more than it does on average, over that elsewhere. Noise has 1.
fn share_at_edges(a: &[f32], b: &[f32], width: usize, fit: &Fit) -> f64 {
    let inner = || (width..a.len() - width).filter(|index| (1..width - 1).contains(&(index % width)));
    let contrast = |at: usize| (a[at + 1] - a[at - 1]).abs() + (a[at + width] - a[at - width]).abs();
    let usual = inner().map(|at| f64::from(contrast(at))).sum::<f64>() / inner().count() as f64;
    let mut errors = [0.0; 2];
    let mut counts = [0.0; 2];
    for at in inner() {
        let side = usize::from(f64::from(contrast(at)) > usual);
        errors[side] += (fit.line.at(a[at]) - f64::from(b[at])).abs();
        counts[side] += 1.0;
    }
    (errors[1] / counts[1]) / (errors[0] / counts[0])
}

/// A resampler changes a picture all over, and not in one patch.
fn is_widespread(a: &[f32], b: &[f32], fit: &Fit) -> bool {
    let usual = fit.line.root_mean_square_error(a, b);
    let changed = a
        .iter()
        .zip(b)
        .filter(|&(&a, &b)| (fit.line.at(a) - f64::from(b)).abs() > usual / 2.0);
    changed.count() as f64 > relation::LEAST_CHANGED * a.len() as f64
}

/// The largest error as a share of A's range, if two pictures differ only by a few of their 255 levels.
pub fn rounding(a: &Tensor, b: &Tensor) -> Option<f64> {
    let frame = (a.shape() == b.shape()).then(|| Frame::of(a.shape()))?;
    let share = is_picture(&frame)
        .then(|| Line::SAME.largest_error(&a.to_f32(), &b.to_f32()) / (a.stats().max - a.stats().min))?;
    (share <= relation::FEW_LEVELS).then_some(share)
}

/// Gives the lines that take A's blocks to B's.
pub fn lines_if_resampled(pixels: &Pairs, frame: &Frame) -> Option<Vec<Fit>> {
    let width = frame.shape[*frame.long_axes().last()?];
    let [a, b] = [&pixels.a, &pixels.b].map(|planes| planes.iter().map(|plane| block_means(plane, width)).collect());
    let blocks = Pairs { a, b };
    let fits = blocks.fits();
    let coarse = blocks.unexplained(&fits);
    let is_in_detail = coarse < relation::MOST_IN_BLOCKS && 2.0 * coarse < pixels.unexplained(&fits);
    let is_at_edges = || share_at_edges(&pixels.a[0], &pixels.b[0], width, &fits[0]) > relation::LEAST_AT_EDGES;
    (is_in_detail && is_widespread(&pixels.a[0], &pixels.b[0], &fits[0]) && is_at_edges()).then_some(fits)
}
