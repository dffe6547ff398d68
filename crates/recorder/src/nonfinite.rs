//! Counting NaN and infinities as a tensor is written, so that a reader finds the first without reading any.

use crate::value::DType;

/// The bits of a float without its sign order as its size does, with the infinity just below every NaN.
macro_rules! count {
    ($bytes:expr, $word:ty, infinity: $infinity:expr) => {{
        let magnitudes = || {
            let words = $bytes.as_chunks().0.iter();
            words.map(|&bytes| <$word>::from_le_bytes(bytes) & (<$word>::MAX >> 1))
        };
        // Most tensors are finite, and this pass is the one that the compiler makes fast.
        let is_finite = !magnitudes().fold(false, |found, bits| found | (bits >= $infinity));
        (!is_finite).then(|| {
            let nans = magnitudes().filter(|&bits| bits > $infinity).count();
            (nans, magnitudes().filter(|&bits| bits == $infinity).count())
        })
    }};
}

/// The NaN and the infinities. `None` if there is neither.
pub fn count(dtype: DType, bytes: &[u8]) -> Option<(usize, usize)> {
    match dtype {
        DType::FLOAT32 => count!(bytes, u32, infinity: 0x7f80_0000),
        DType::FLOAT16 => count!(bytes, u16, infinity: 0x7c00),
        DType::BFLOAT16 => count!(bytes, u16, infinity: 0x7f80),
        DType::FLOAT64 => count!(bytes, u64, infinity: 0x7ff0 << 48),
        DType::FLOAT8_E5M2 => count!(bytes, u8, infinity: 0x7c),
        // It has no infinity, and one NaN in that place.
        DType::FLOAT8_E4M3 => count!(bytes, u8, infinity: 0x7f).map(|(_, nans)| (nans, 0)),
        _ => None,
    }
}
