//! Only Linux tells which pages have been written. Elsewhere a buffer is hashed in full.

use std::ops::Range;

#[derive(Default)]
pub struct Pages;

impl Pages {
    pub fn watch(&mut self, _buffer: Range<usize>) -> bool {
        false
    }

    pub fn scan_together(&mut self, _buffers: impl Iterator<Item = Range<usize>>) {}

    pub fn written(&mut self, _buffer: Range<usize>, _clears: bool) -> Option<Vec<Range<usize>>> {
        None
    }
}
