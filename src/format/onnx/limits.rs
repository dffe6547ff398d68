//! The limits on a model's file.

/// Nodes, attributes, tensors, shapes and so on. A node with all that belongs to it has about ten.
pub const MAX_PARTS: usize = 4_000_000;
/// The text parser recurses without a limit of its own. This is also the limit of the binary reader.
pub const MAX_NESTING: usize = 100;
/// Text takes many times its size in memory, and is meant for small graphs.
pub const MAX_MESSAGES: usize = 500_000;
pub const MAX_TEXT_BYTES: usize = 64 << 20;
