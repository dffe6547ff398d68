//! Mapping a file, and letting go of its pages as it is streamed.

use std::{
    io,
    ops::{Deref, Range},
    path::Path,
    sync::Arc,
};

use memmap2::Mmap;

use super::open_regular;

/// One fault may map this much of a file, as a huge page.
const WINDOW: usize = 2 << 20;

/// A file that is read through its pages in the system's cache.
#[derive(Clone)]
pub struct Mapped(Arc<Mmap>);

impl Mapped {
    pub fn open(path: &Path) -> io::Result<Self> {
        // SAFETY: the map is only read. If the file is cut meanwhile, the bus error is reported in `cli::crash`.
        Ok(Self(Arc::new(unsafe { Mmap::map(&open_regular(path)?)? })))
    }

    /// Lets go of each window that the range leaves behind, so that streaming a file does not count it all as our memory.
    pub fn visit<T>(&self, range: Range<usize>, read: impl FnOnce(&[u8]) -> T) -> T {
        let result = read(&self[range.clone()]);
        if range.start / WINDOW < range.end / WINDOW {
            self.release(range.start..range.end - range.end % WINDOW);
        }
        result
    }

    /// Lets go of every window that the range touches.
    pub fn release(&self, range: Range<usize>) {
        let start = range.start - range.start % WINDOW;
        let end = range.end.next_multiple_of(WINDOW).min(self.len());
        #[cfg(unix)]
        // SAFETY: the pages of a read-only shared map come back from the file unchanged.
        let _ = unsafe {
            self.0
                .unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start)
        };
        #[cfg(not(unix))]
        let _ = (start, end);
    }
}

impl Deref for Mapped {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
