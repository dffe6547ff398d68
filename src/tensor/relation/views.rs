//! Two tensors, with the bytes of one read in another order or as another type.

use crate::tensor::{DType, Tensor};

const TYPES: [DType; 8] = [
    DType::U8,
    DType::I8,
    DType::I16,
    DType::I32,
    DType::I64,
    DType::F16,
    DType::F32,
    DType::F64,
];
/// So many elements are looked at to see whether bytes read as numbers at all.
const GLANCE: usize = 64;

pub struct View {
    pub a: Tensor,
    pub b: Tensor,
    /// `None` if both are read as they are.
    pub phrase: Option<String>,
}

/// A buffer of a narrower type fills only the start of the tensor, and one of a wider type is cut off.
fn retyped(tensor: &Tensor, dtype: DType, counterpart: &Tensor) -> Option<(Tensor, Tensor)> {
    let count = counterpart.len().min(tensor.bytes().len() / dtype.size());
    let start = tensor.bytes().slice(..count * dtype.size());
    if count == counterpart.len() {
        return Some((Tensor::new(dtype, counterpart.shape().to_vec(), start).ok()?, counterpart.clone()));
    }
    let flat = counterpart.reshaped(vec![counterpart.len()]);
    Some((Tensor::new(dtype, vec![count], start).ok()?, flat.slice(0, 0..count)))
}

/// Bytes of another type mostly give NaN, or numbers that no program would use.
fn is_plausible(tensor: &Tensor) -> bool {
    let glance = (0..tensor.len()).step_by(tensor.len().div_ceil(GLANCE).max(1));
    let sizes = glance.map(|index| tensor.scalar(index).to_f64().abs());
    tensor.len() > 1 && sizes.into_iter().all(|size| size == 0.0 || (1e-20..1e12).contains(&size))
}

/// The plain one comes first, if the two have as many elements.
pub fn all(a: &Tensor, b: &Tensor) -> Vec<View> {
    let mut views = Vec::new();
    let mut add = |a: Tensor, b: Tensor, phrase: Option<String>| {
        if a.len() == b.len() && (phrase.is_none() || is_plausible(&a) && is_plausible(&b)) {
            views.push(View { a, b, phrase });
        }
    };
    add(a.clone(), b.clone(), None);
    let order = || Some("with its bytes in the other order".to_owned());
    if let Some(swapped) = b.with_bytes_swapped() {
        add(a.clone(), swapped, order());
    }
    if let Some(swapped) = a.with_bytes_swapped() {
        add(swapped, b.clone(), order());
    }
    for dtype in TYPES {
        if dtype != b.dtype()
            && let Some((read, a)) = retyped(b, dtype, a)
        {
            add(a, read, Some(format!("written as {dtype} and read as {}", b.dtype())));
        }
        if dtype != a.dtype()
            && let Some((read, b)) = retyped(a, dtype, b)
        {
            add(read, b, Some(format!("once the bytes of A are read as {dtype}")));
        }
    }
    views
}
