//! Reading a mapped model from front to back without keeping the pages that have been passed.
//!
//! A reader only steps over the weights.
//! But the system maps a large block for each byte that is touched, so the weights would count as our memory.

use std::cell::Cell;

use bytes::{Buf, Bytes};

use crate::format::files::Mapped;

/// The pages are let go of in stretches of this size.
const STRETCH: usize = 4 << 20;

pub struct Trail<'a> {
    /// `None` for a model in memory.
    file: Option<&'a Mapped>,
    released: Cell<usize>,
}

impl<'a> Trail<'a> {
    pub fn through(file: Option<&'a Mapped>) -> Self {
        Self { file, released: Cell::new(0) }
    }

    /// `rest` is a part of the file, before which nothing more will be read.
    pub fn reach(&self, rest: &[u8]) {
        let Some(file) = self.file else { return };
        let place = rest.as_ptr().addr().saturating_sub(file.as_ptr().addr()).min(file.len());
        if place >= self.released.get() + STRETCH {
            file.release(self.released.replace(place)..place);
        }
    }
}

/// What prost decodes. Its weights are slices of the file, and no copies.
pub struct Reader<'a> {
    pub rest: Bytes,
    pub trail: Trail<'a>,
}

impl Buf for Reader<'_> {
    fn remaining(&self) -> usize {
        self.rest.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.rest
    }

    fn advance(&mut self, count: usize) {
        self.rest.advance(count);
    }

    fn copy_to_bytes(&mut self, count: usize) -> Bytes {
        self.trail.reach(&self.rest);
        self.rest.split_to(count)
    }
}
