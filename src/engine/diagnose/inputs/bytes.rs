//! Floats whose bytes were written in the other order, or as another type.

use super::{rules::INPUT_BYTES, suspicion::Mistake};
use crate::tensor::{DType, Tensor, brief};

/// No program means to feed a number outside this range, but for 0. Bytes in the wrong order mostly give one.
const PLAUSIBLE: std::ops::Range<f64> = 1e-12..1e7;
const GLANCE: usize = 4096;
const LEAST_VALUES: usize = 4;

/// The share of its values, but for zeros, that no program would feed. `None` if there are too few to say.
fn implausible_share(tensor: &Tensor) -> Option<f64> {
    let glance = (0..tensor.len()).step_by(tensor.len().div_ceil(GLANCE).max(1) | 1);
    let sizes: Vec<_> = glance
        .map(|index| tensor.scalar(index).to_f64().abs())
        .filter(|&size| size != 0.0)
        .collect();
    let implausible = sizes.iter().filter(|size| !PLAUSIBLE.contains(size)).count();
    (sizes.len() >= LEAST_VALUES).then(|| implausible as f64 / sizes.len() as f64)
}

fn is_plausible(tensor: &Tensor) -> bool {
    implausible_share(tensor).is_some_and(|share| share < 0.01)
}

/// The start of the buffer as values of another type.
fn read_as(tensor: &Tensor, dtype: DType) -> Option<Tensor> {
    let count = tensor.len().min(tensor.bytes().len() / dtype.size());
    Tensor::new(dtype, vec![count], tensor.bytes().slice(..count * dtype.size())).ok()
}

/// For a picture of which some values are no such thing in any reading.
pub fn garbage(port: &str, tensor: &Tensor) -> Option<Mistake> {
    let stats = tensor.stats();
    // NaN alone may as well come of a division by 0, and the run names it.
    if stats.absmax() <= PLAUSIBLE.end || !stats.absmax().is_finite() {
        return None;
    }
    let size = brief(stats.absmax());
    let message = format!("`{port}` holds numbers as large as {size}, as memory does that was freed or never filled");
    let help = "a tensor only points into your buffer, so keep that alive until the call returns, and fill all of it";
    Some(Mistake::evident(&INPUT_BYTES, message, help, ""))
}

/// The mistake, and the tensor without it if that can be had.
pub fn misread(port: &str, tensor: &Tensor) -> Option<(Mistake, Option<Tensor>)> {
    // Every pattern of 16 bits is a plausible number, and a mask is meant to hold huge ones.
    if !matches!(tensor.dtype(), DType::F32 | DType::F64) || port.contains("mask") || port.contains("bias") {
        return None;
    }
    let used = tensor.bytes().iter().rposition(|&byte| byte != 0)? + 1;
    let is_garbage = implausible_share(tensor)? > 0.2;
    let stats = tensor.stats();
    let holds = format!("`{port}` holds numbers from {} to {}", brief(stats.min), brief(stats.max));
    let range_of = |tensor: &Tensor| format!("{} to {}", brief(tensor.stats().min), brief(tensor.stats().max));

    let swapped = tensor.with_bytes_swapped().filter(is_plausible);
    if let Some(swapped) = swapped.filter(|swapped| is_garbage && swapped.stats().min < swapped.stats().max) {
        let message =
            format!("{holds}; with each one's bytes in the other order, they lie from {}", range_of(&swapped));
        let help = "write the floats in the machine's own order; in Java, `buffer.order(ByteOrder.nativeOrder())`";
        return Some((Mistake::evident(&INPUT_BYTES, message, help, "the bytes swapped back"), Some(swapped)));
    }
    let fills_its_share = |dtype: DType| {
        let length = tensor.len() * dtype.size();
        tensor.len() >= GLANCE / 16 && (length / 2..=length).contains(&used) && dtype.size() < tensor.dtype().size()
    };
    let (dtype, values) = [DType::U8, DType::I16, DType::F64].into_iter().find_map(|dtype| {
        let values = read_as(tensor, dtype)?;
        let fits = fills_its_share(dtype) || (dtype.size() > tensor.dtype().size() && is_plausible(&values));
        (is_garbage && fits).then_some((dtype, values))
    })?;
    let message = format!("{holds}; its bytes are those of {dtype} values from {}", range_of(&values));
    let help = format!("convert each value to {}, and do not copy the bytes", tensor.dtype());
    let mistake = Mistake::evident(&INPUT_BYTES, message, help, "the values converted");
    let is_whole = values.len() == tensor.len();
    Some((mistake, is_whole.then(|| values.cast(tensor.dtype()).reshaped(tensor.shape().to_vec()))))
}
