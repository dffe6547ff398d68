//! The weights of an ONNX model.

mod initializers;
mod operand;
mod quantised;

pub use initializers::{claimed_len, hash_initializers, hashed_shape};
pub use operand::{Operand, Precision, Route, Step};
pub use quantised::{Dequantised, Saturation};
