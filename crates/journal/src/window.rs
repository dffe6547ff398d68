//! A mapped part of the journal. A run of small frames goes through it, since a system call costs more than a tiny
//! call of a model does.

use std::{
    fs::File,
    ops::Range,
    ptr,
    sync::atomic::{AtomicU64, Ordering},
};

use memmap2::{MmapOptions, MmapRaw};

use crate::framing::{CHECKSUM_AT, Encoded};

pub const LEN: u64 = 256 << 10;

pub struct Window {
    map: MmapRaw,
    range: Range<u64>,
}

impl Window {
    /// `None` unless the disk has room for all of it, since a write to a hole would then be a bus error.
    pub fn over(file: &File, range: Range<u64>) -> Option<Self> {
        if !allocate(file, &range) {
            return None;
        }
        let len = usize::try_from(range.end - range.start).ok()?;
        let map = MmapOptions::new().offset(range.start).len(len).map_raw(file).ok()?;
        // One call is cheaper than a fault for each page. An older kernel refuses it.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::PopulateWrite);
        Some(Self { map, range })
    }

    /// Does nothing, and says so, if the frame does not lie inside.
    pub fn write(&self, offset: u64, frame: &Encoded) -> bool {
        if offset < self.range.start || offset + frame.len as u64 > self.range.end {
            return false;
        }
        let (length, rest) = frame.front.split_first_chunk::<8>().expect("a frame starts with its head");
        // SAFETY: the frame's room lies inside the map, is aligned, and was claimed for this writer alone.
        unsafe {
            let start = self.map.as_mut_ptr().add((offset - self.range.start) as usize);
            // The length comes first, so that a reader can step over whatever follows.
            AtomicU64::from_ptr(start.cast()).store(u64::from_ne_bytes(*length), Ordering::Relaxed);
            std::sync::atomic::fence(Ordering::Release);
            ptr::copy_nonoverlapping(rest.as_ptr(), start.add(length.len()), rest.len());
            ptr::copy_nonoverlapping(frame.data.as_ptr(), start.add(frame.front.len()), frame.data.len());
            AtomicU64::from_ptr(start.add(CHECKSUM_AT).cast()).store(frame.checksum.to_le(), Ordering::Release);
        }
        true
    }
}

/// Not `posix_fallocate`, whose fallback writes zeros over what another process may be writing.
#[cfg(target_os = "linux")]
fn allocate(file: &File, range: &Range<u64>) -> bool {
    use std::os::fd::AsRawFd;

    // SAFETY: it takes no pointer.
    unsafe { libc::fallocate(file.as_raw_fd(), 0, range.start as _, (range.end - range.start) as _) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn allocate(_: &File, _: &Range<u64>) -> bool {
    false
}
