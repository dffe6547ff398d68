//! Numbers that lie in a file without a name, so that a long run does not fill the memory.
//!
//! They are read through mappings, so a tensor on disk is like any other. What cannot be written stays in memory.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, Seek, SeekFrom, Write},
    ops::{Range, RangeInclusive},
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions};

use super::Tensor;

/// A smaller tensor is not worth a file. A larger one is soon dropped from the history, and takes long to write.
const SPILLED_BYTES: RangeInclusive<usize> = 64 << 10..=8 << 20;
/// Linux allows a process 65,530 mappings, and the allocator needs some too.
const MAX_SPILLED: usize = 20_000;
/// The latest tensors are about to be read, so their pages stay.
const RESIDENT: usize = 16;

static SPILLED: AtomicUsize = AtomicUsize::new(0);

/// Bytes are only ever added at its end.
pub(super) struct Scratch(File);

impl Scratch {
    /// The cache comes first, since the temporary folder may itself be memory.
    pub fn create() -> io::Result<Self> {
        let cache = dirs::cache_dir().map(|cache| cache.join("lineage-tui"));
        let in_cache =
            cache.and_then(|cache| fs::create_dir_all(&cache).and_then(|()| tempfile::tempfile_in(cache)).ok());
        in_cache.map_or_else(tempfile::tempfile, Ok).map(Self)
    }

    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.0.seek(SeekFrom::Start(offset as u64))?;
        self.0.write_all(bytes)
    }

    pub fn map(&self, range: Range<usize>) -> io::Result<Mmap> {
        // SAFETY: no other process can open the file, and we never change what has been written.
        unsafe { MmapOptions::new().offset(range.start as u64).len(range.len()).map(&self.0) }
    }
}

struct Spilled(Mmap);

struct Owner(Arc<Spilled>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0.0
    }
}

impl Spilled {
    fn of(bytes: &[u8]) -> io::Result<Self> {
        let mut file = Scratch::create()?;
        file.write_at(0, bytes)?;
        let map = file.map(0..bytes.len())?;
        SPILLED.fetch_add(1, Relaxed);
        Ok(Self(map))
    }

    /// The pages come back from the file if they are read again.
    fn leave_memory(&self) {
        // SAFETY: the mapping is shared and read-only, so nothing is lost.
        #[cfg(unix)]
        let _ = unsafe { self.0.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }
}

impl Drop for Spilled {
    fn drop(&mut self) {
        SPILLED.fetch_sub(1, Relaxed);
    }
}

/// Moves tensors to disk as they are made. The space of each is freed with its last copy.
#[derive(Default)]
pub struct Spill {
    pub is_on: bool,
    latest: VecDeque<Weak<Spilled>>,
}

impl Spill {
    /// Puts an equal tensor in its place, if that is worth it.
    pub fn take(&mut self, tensor: &mut Tensor) {
        let is_worth_it =
            tensor.dtype().is_numeric() && !tensor.is_grown() && SPILLED_BYTES.contains(&tensor.byte_len());
        if !self.is_on || !is_worth_it || self.holds(tensor) || SPILLED.load(Relaxed) >= MAX_SPILLED {
            return;
        }
        let Ok(spilled) = Spilled::of(tensor.bytes()).map(Arc::new) else {
            return;
        };
        self.latest.push_back(Arc::downgrade(&spilled));
        if self.latest.len() > RESIDENT
            && let Some(oldest) = self.latest.pop_front().as_ref().and_then(Weak::upgrade)
        {
            oldest.leave_memory();
        }
        *tensor = Tensor::from_parts(tensor.dtype(), tensor.shape().to_vec(), Bytes::from_owner(Owner(spilled)));
    }

    /// A step may hand on its input in another shape.
    fn holds(&self, tensor: &Tensor) -> bool {
        let mut latest = self.latest.iter().filter_map(Weak::upgrade);
        latest.any(|spilled| spilled.0.as_ptr_range().contains(&tensor.bytes().as_ptr()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tensor_on_disk_keeps_its_values_after_its_pages_have_left() {
        let make = |seed: i64| Tensor::from_i64(vec![1 << 14], (0..1 << 14).map(|index| index * seed));
        let mut spill = Spill { is_on: true, ..Spill::default() };
        let mut tensors: Vec<_> = (0..3 * RESIDENT as i64).map(make).collect();
        for tensor in &mut tensors {
            spill.take(tensor);
            assert!(spill.holds(tensor));
        }
        assert!((0..).zip(&tensors).all(|(seed, tensor)| *tensor == make(seed)));
    }
}
