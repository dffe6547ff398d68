//! The questions that can be asked about what is open.

pub mod bisect;
pub mod check;
pub mod diff;
pub mod headroom;
pub mod kv_cache;
pub mod optimised;
pub mod trace;
