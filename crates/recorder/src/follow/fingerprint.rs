//! A tensor's hashes, chunk by chunk. They tell what has changed in it with one pass, and without a copy.

use std::ops::Range;

use twox_hash::XxHash3_64;

use crate::value::Numbers;

/// A change is found to within this many bytes. Smaller chunks hash more slowly.
const CHUNK: usize = 4096;

/// The tensor is cut into blocks, one for each index before the axis along which it may grow, and each block into
/// chunks. Growing then leaves the chunks as they were, but for the last of each block.
#[derive(Clone, PartialEq)]
pub struct Fingerprint {
    pub blocks: usize,
    pub block_len: usize,
    hashes: Vec<u64>,
}

impl Fingerprint {
    /// The bytes must not be empty.
    pub fn of(bytes: &[u8], blocks: usize) -> Self {
        let block_len = bytes.len() / blocks;
        let mut hashes = Vec::with_capacity(blocks * block_len.div_ceil(CHUNK));
        for block in bytes.chunks(block_len) {
            hashes.extend(block.chunks(CHUNK).map(XxHash3_64::oneshot));
        }
        Self { blocks, block_len, hashes }
    }

    fn chunks_in_block(&self) -> usize {
        self.block_len.div_ceil(CHUNK)
    }

    pub fn chunk_count(&self) -> usize {
        self.hashes.len()
    }

    /// The bytes of the tensor that make up a chunk.
    pub fn range_of(&self, chunk: usize) -> Range<usize> {
        let block_start = chunk / self.chunks_in_block() * self.block_len;
        let start = chunk % self.chunks_in_block() * CHUNK;
        block_start + start..block_start + (start + CHUNK).min(self.block_len)
    }

    pub fn set(&mut self, chunk: usize, contents: &[u8]) {
        self.hashes[chunk] = XxHash3_64::oneshot(contents);
    }

    /// The two must be cut alike.
    pub fn differing_chunks(&self, other: &Self) -> Vec<usize> {
        (0..self.hashes.len())
            .filter(|&chunk| self.hashes[chunk] != other.hashes[chunk])
            .collect()
    }

    /// How long the blocks of the base are, if it is cut into as many as this.
    fn old_block_len(&self, base: &Self) -> usize {
        base.blocks * base.block_len / self.blocks
    }

    /// Whether each of its blocks starts with the base's. `bytes` are those of which it is the fingerprint.
    pub fn extends(&self, base: &Self, bytes: &[u8]) -> bool {
        let old_len = self.old_block_len(base);
        if base.blocks != self.blocks {
            // The base was cut before its axis was known.
            let old_rows: Vec<_> = bytes.chunks(self.block_len).map(|block| &block[..old_len]).collect();
            return Self::of(&old_rows.concat(), base.blocks) == *base;
        }
        let full = old_len / CHUNK;
        let hashes = self.hashes.chunks(self.chunks_in_block());
        let mut blocks = hashes
            .zip(base.hashes.chunks(base.chunks_in_block()))
            .zip(bytes.chunks(self.block_len));
        blocks.all(|((new, old), block)| {
            let has_same_rest = |&last: &u64| last == XxHash3_64::oneshot(&block[full * CHUNK..old_len]);
            new[..full] == old[..full] && old.get(full).is_none_or(has_same_rest)
        })
    }

    pub fn copy_new_rows(&self, base: &Self, numbers: &Numbers, out: &mut Vec<u8>) {
        for block in numbers.bytes.chunks(self.block_len) {
            out.extend_from_slice(&block[self.old_block_len(base)..]);
        }
    }
}
