//! Reading a run that generates tokens, and the checks that are made on one.

mod cache_check;
mod compare;
mod generated;

pub use cache_check::{CacheCheck, check_cache};
pub use compare::{Figures, TextComparison, TokenComparison, compare, kl_divergence};
pub use generated::{Generated, Stream};
