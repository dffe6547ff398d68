//! The buffers that a model writes in place, as onnxruntime-genai has it write its cache.
//!
//! Such a buffer has room for the longest text, and one row of it changes in a call. Hashing it all would cost more
//! than the call, so the kernel is asked which pages were written. Where it cannot say, all are hashed.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use twox_hash::XxHash3_64;

use super::pages::Pages;
use crate::{
    guard::lock,
    value::{DType, Numbers},
};

/// A change is stored to within this many bytes. It is about a row of one attention head.
const PIECE: usize = 512;
/// A smaller buffer is hashed faster than the kernel is asked.
const LEAST_WATCHED_BYTES: usize = 32 << 10;
/// The next write to a page whose mark is cleared costs a fault, which is dearer than hashing the page a few times.
const SCANS_BETWEEN_CLEARING: u32 = 8;
/// Past so many, all are forgotten. Most will have been freed.
const MOST_BUFFERS: usize = 1024;

/// By address. The kernel's marks are the whole process's, so all recordings in it share this. No two overlap, since
/// clearing the marks of one would clear the other's.
static BUFFERS: Mutex<BTreeMap<usize, Slot>> = Mutex::new(BTreeMap::new());

struct Slot {
    len: usize,
    /// Of the buffer that belongs here.
    serial: u64,
    /// `None` while a frame has it.
    buffer: Option<Buffer>,
}

/// What a buffer held when it was last looked at.
pub struct Buffer {
    /// Of that tensor in the journal.
    pub id: u64,
    /// The memory of the journal's tensors to which that id belongs.
    owner: u64,
    serial: u64,
    address: usize,
    dtype: DType,
    shape: Vec<usize>,
    hashes: Vec<u64>,
    /// `None` if the kernel does not watch it.
    scans: Option<u32>,
}

fn addresses_of(numbers: &Numbers) -> Range<usize> {
    let (address, len) = numbers.place();
    address..address + len
}

impl Buffer {
    /// The one at the tensor's place. No other thread has it until it is put back.
    pub fn take(numbers: &Numbers, owner: u64) -> Option<Self> {
        let buffer = lock(&BUFFERS).get_mut(&numbers.place().0)?.buffer.take()?;
        (buffer.owner == owner && buffer.dtype == numbers.dtype && buffer.shape == numbers.shape).then_some(buffer)
    }

    /// Takes the place of any that overlap it. Its hashes are still to be made, and its id is still to be set.
    pub fn begin(numbers: &Numbers, owner: u64, pages: Option<&mut Pages>) -> Self {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
        let serial = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);
        let addresses = addresses_of(numbers);
        let mut buffers = lock(&BUFFERS);
        if buffers.len() >= MOST_BUFFERS {
            buffers.clear();
        }
        buffers.retain(|&address, other| address >= addresses.end || address + other.len <= addresses.start);
        buffers.insert(addresses.start, Slot { len: addresses.len(), serial, buffer: None });
        let is_large = addresses.len() >= LEAST_WATCHED_BYTES;
        let is_watched = is_large && pages.is_some_and(|pages| pages.watch(addresses.clone()));
        Self {
            id: 0,
            owner,
            serial,
            address: addresses.start,
            dtype: numbers.dtype,
            shape: numbers.shape.clone(),
            hashes: Vec::new(),
            scans: is_watched.then_some(0),
        }
    }

    /// Once the frame with its contents is written. One whose place has been taken meanwhile is dropped.
    pub fn put_back(self) {
        if let Some(slot) = lock(&BUFFERS).get_mut(&self.address)
            && slot.serial == self.serial
        {
            slot.buffer = Some(self);
        }
    }

    pub fn hash_all(&mut self, bytes: &[u8]) {
        self.hashes = bytes.chunks(PIECE).map(XxHash3_64::oneshot).collect();
    }

    /// `None` if the kernel does not watch it.
    pub fn watched_addresses(&self, numbers: &Numbers) -> Option<Range<usize>> {
        self.scans.map(|_| addresses_of(numbers))
    }

    /// The ranges of its bytes that may have changed. They must be read after this, so that no write is lost between.
    pub fn suspects(&mut self, numbers: &Numbers, pages: &mut Pages) -> Vec<Range<usize>> {
        let all = || Vec::from_iter(std::iter::once(0..numbers.bytes.len()));
        let Some(scans) = &mut self.scans else { return all() };
        *scans = (*scans + 1) % SCANS_BETWEEN_CLEARING;
        if let Some(written) = pages.written(addresses_of(numbers), *scans == 0) {
            return written;
        }
        // It is other memory at the same address, or this is a child, or the program has closed our descriptor.
        self.scans = pages.watch(addresses_of(numbers)).then_some(0);
        all()
    }

    /// The pieces in those ranges that have changed, in their order.
    pub fn changed_pieces(&self, bytes: &[u8], suspects: &[Range<usize>]) -> Vec<usize> {
        let pieces = suspects.iter().flat_map(|range| range.start / PIECE..range.end.div_ceil(PIECE));
        let has_changed = |&piece: &usize| self.hashes[piece] != XxHash3_64::oneshot(piece_of(bytes, piece));
        let mut changed: Vec<_> = pieces.filter(has_changed).collect();
        changed.dedup();
        changed
    }

    pub fn is_mostly_changed(&self, pieces: &[usize]) -> bool {
        pieces.len() > self.hashes.len() / 2
    }

    /// Copies those pieces, and gives their offsets and lengths.
    pub fn patch(&mut self, bytes: &[u8], pieces: &[usize], out: &mut Vec<u8>) -> Vec<(usize, usize)> {
        let mut ranges = Vec::new();
        for &piece in pieces {
            let copy = super::copy_range(bytes, piece * PIECE..bytes.len().min((piece + 1) * PIECE), out, &mut ranges);
            self.hashes[piece] = XxHash3_64::oneshot(copy);
        }
        ranges
    }
}

fn piece_of(bytes: &[u8], piece: usize) -> &[u8] {
    let rest = &bytes[piece * PIECE..];
    &rest[..rest.len().min(PIECE)]
}
