//! The limits past which a header is not read.

/// Of a GGUF's tensors.
pub const MAX_RANK: u32 = 8;
/// Of a GGUF's metadata values.
pub const MAX_ARRAY_DEPTH: usize = 8;
/// Of a GGUF's keys, and of its tensors. The largest models have a few thousand tensors.
pub const MAX_ENTRIES: u64 = 1 << 20;
/// Of a safetensors header. It is the format's own limit.
pub const MAX_HEADER_BYTES: u64 = 100_000_000;
