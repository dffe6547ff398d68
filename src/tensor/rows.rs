//! What is done to one row of scores or of an embedding.

/// `torch.nn.functional.normalize` divides by no less.
const LEAST_LENGTH: f64 = 1e-12;

pub fn log_softmax(row: &[f32]) -> Vec<f32> {
    let top = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f64 = row.iter().map(|&score| f64::from(score - top).exp()).sum();
    row.iter().map(|&score| (f64::from(score - top) - total.ln()) as f32).collect()
}

pub fn softmax(row: &[f32]) -> Vec<f32> {
    log_softmax(row).into_iter().map(f32::exp).collect()
}

pub fn sigmoid(row: &[f32]) -> Vec<f32> {
    row.iter().map(|&score| 1.0 / (1.0 + (-score).exp())).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// Scaled to length 1.
pub fn unit(row: &[f32]) -> Vec<f32> {
    let length = dot(row, row).sqrt().max(LEAST_LENGTH);
    row.iter().map(|&value| (f64::from(value) / length) as f32).collect()
}

pub fn cosine(a: &[f32], b: &[f32]) -> f64 {
    dot(a, b) / (dot(a, a).sqrt().max(LEAST_LENGTH) * dot(b, b).sqrt().max(LEAST_LENGTH))
}

/// The places of the scores, the highest first. As in `torch.argmax`, NaN is the highest and the first of equals wins.
pub fn ranked(row: &[f32]) -> Vec<usize> {
    let mut order: Vec<_> = (0..row.len()).collect();
    order.sort_by(|&a, &b| rank_key(row[b]).total_cmp(&rank_key(row[a])));
    order
}

/// The first of [`ranked`], and 0 for an empty row.
pub fn highest(row: &[f32]) -> usize {
    (0..row.len())
        .rev()
        .max_by(|&a, &b| rank_key(row[a]).total_cmp(&rank_key(row[b])))
        .unwrap_or(0)
}

fn rank_key(score: f32) -> f32 {
    if score.is_nan() { f32::INFINITY } else { score }
}

impl super::Tensor {
    /// Those along its last axis.
    pub fn float_rows(&self) -> Vec<Vec<f32>> {
        let width = self.shape().last().map_or(1, |&width| width.max(1));
        self.to_f32().chunks_exact(width).map(<[f32]>::to_vec).collect()
    }

    /// As float32. `change` must keep a row's length.
    pub fn map_rows(&self, change: impl Fn(&[f32]) -> Vec<f32>) -> Self {
        Self::from_f32(self.shape().to_vec(), self.float_rows().iter().flat_map(|row| change(row)))
    }
}
