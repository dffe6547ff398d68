//! The forms in which a float graph's weights can be stored and multiplied with, and the nodes that stand for each.

mod encoding;
mod rung;
mod stock;
mod usage;
mod weights;
mod writer;

pub use rung::Rung;
pub use stock::Stock;
pub use usage::Usage;
pub use weights::{Role, WeightId, Weights};
pub use writer::Writer;
