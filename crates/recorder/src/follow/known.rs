//! A tensor that is in the journal, and how another stands to it.

use std::sync::Arc;

use super::fingerprint::Fingerprint;
use crate::value::{DType, Numbers};

/// A tensor that grows along a later axis than this allows has blocks too short to be worth following.
const MOST_BLOCKS: usize = 4096;
/// Of those that begin and end like a tensor. More are alike only where the ends say nothing, as in zeros.
const MOST_CANDIDATES: usize = 8;
/// The bytes at each end by which candidates are picked.
const GLIMPSE: usize = 32;

pub struct Known {
    pub id: u64,
    pub print: Fingerprint,
    dtype: DType,
    shape: Vec<usize>,
    first_bytes: [u8; GLIMPSE],
    last_bytes: [u8; GLIMPSE],
}

pub enum Relation {
    Same(Arc<Known>),
    Extends {
        base: Arc<Known>,
        axis: usize,
        print: Fingerprint,
    },
    /// Only these chunks differ.
    Patches {
        base: Arc<Known>,
        chunks: Vec<usize>,
    },
    New,
}

/// How the shape of a tensor stands to that of an earlier one.
#[derive(Clone, Copy)]
enum Fit {
    Same,
    Longer { axis: usize, blocks: usize },
}

impl Known {
    /// Its id is still to be set.
    pub fn new(numbers: &Numbers, print: Fingerprint) -> Self {
        Self {
            id: 0,
            print,
            dtype: numbers.dtype,
            shape: numbers.shape.clone(),
            first_bytes: *numbers.bytes.first_chunk().expect("only large tensors are followed"),
            last_bytes: *numbers.bytes.last_chunk().expect("only large tensors are followed"),
        }
    }

    /// `copy` has the bytes as they are stored.
    pub fn whole(numbers: &Numbers, copy: &[u8]) -> Self {
        Self::new(numbers, Fingerprint::of(copy, 1))
    }

    fn fit(&self, numbers: &Numbers) -> Option<Fit> {
        if self.shape.len() != numbers.shape.len() || self.dtype != numbers.dtype {
            return None;
        }
        let mut axes = (0..self.shape.len()).filter(|&axis| self.shape[axis] != numbers.shape[axis]);
        let Some(axis) = axes.next() else {
            return Some(Fit::Same);
        };
        let blocks = self.shape[..axis].iter().product();
        let grows = axes.next().is_none() && numbers.shape[axis] > self.shape[axis] && blocks <= MOST_BLOCKS;
        grows.then_some(Fit::Longer { axis, blocks })
    }

    /// Whether the tensor has this one's first and last bytes, where it would have them if it were made of it.
    fn is_glimpsed_in(&self, numbers: &Numbers) -> bool {
        let bytes = &numbers.bytes;
        // The cheapest test comes first, since most tensors fail it.
        if bytes[0] != self.first_bytes[0] {
            return false;
        }
        let blocks = match self.fit(numbers) {
            None => return false,
            Some(Fit::Same) => 1,
            Some(Fit::Longer { blocks, .. }) => blocks,
        };
        let old_block_len = self.print.blocks * self.print.block_len / blocks;
        let len = old_block_len.min(GLIMPSE);
        let old_end = bytes.len() - bytes.len() / blocks + old_block_len;
        bytes[..len] == self.first_bytes[..len] && bytes[old_end - len..old_end] == self.last_bytes[GLIMPSE - len..]
    }

    fn with_changes(self: &Arc<Self>, chunks: Vec<usize>) -> Relation {
        if chunks.is_empty() {
            Relation::Same(self.clone())
        } else if chunks.len() <= self.print.chunk_count() / 2 {
            Relation::Patches { base: self.clone(), chunks }
        } else {
            Relation::New
        }
    }

    /// Copies these chunks. Gives the tensor with them, and their offsets and lengths.
    pub fn patched(&self, numbers: &Numbers, chunks: &[usize], out: &mut Vec<u8>) -> (Self, Vec<(usize, usize)>) {
        let mut patched = Self::new(numbers, self.print.clone());
        let mut ranges = Vec::new();
        for &chunk in chunks {
            let copy = super::copy_range(&numbers.bytes, self.print.range_of(chunk), out, &mut ranges);
            patched.print.set(chunk, copy);
        }
        (patched, ranges)
    }
}

impl Relation {
    /// `all` are the known tensors, the newest first. `namesake` gives the one that its port had last.
    pub fn find<'a>(
        numbers: &Numbers,
        all: impl Iterator<Item = &'a Arc<Known>>,
        namesake: impl FnOnce() -> Option<&'a Arc<Known>>,
    ) -> Self {
        let glimpsed = all.filter(|known| known.is_glimpsed_in(numbers)).take(MOST_CANDIDATES);
        let mut prints = Vec::new();
        let mut best = Self::New;
        for base in glimpsed.chain(std::iter::once_with(namesake).flatten()) {
            match base.fit(numbers) {
                None => {}
                Some(Fit::Longer { axis, blocks }) => {
                    let print = print_in(&mut prints, numbers, blocks);
                    if print.extends(&base.print, &numbers.bytes) {
                        return Self::Extends { base: base.clone(), axis, print: print.clone() };
                    }
                }
                Some(Fit::Same) => {
                    let print = print_in(&mut prints, numbers, base.print.blocks);
                    match base.with_changes(print.differing_chunks(&base.print)) {
                        same @ Self::Same(_) => return same,
                        other if other.changed_chunks() < best.changed_chunks() => best = other,
                        _ => {}
                    }
                }
            }
        }
        best
    }

    fn changed_chunks(&self) -> usize {
        match self {
            Self::Patches { chunks, .. } => chunks.len(),
            _ => usize::MAX,
        }
    }
}

/// Each way of cutting the tensor costs a pass over it, so those that were made are kept.
fn print_in<'a>(prints: &'a mut Vec<Fingerprint>, numbers: &Numbers, blocks: usize) -> &'a Fingerprint {
    match prints.iter().position(|print| print.blocks == blocks) {
        Some(index) => &prints[index],
        None => prints.push_mut(Fingerprint::of(&numbers.bytes, blocks)),
    }
}
