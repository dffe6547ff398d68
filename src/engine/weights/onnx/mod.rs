//! The weights of an ONNX model.

mod initializers;
mod operand;
mod quantised;

pub use initializers::hash_initializers;
pub use operand::{Operand, Precision, Route, Step};
pub use quantised::{Dequantised, Saturation};
