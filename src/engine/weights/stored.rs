//! The encoded bytes of a weight, in a mapped file or in a tensor.

use std::ops::Range;

use bytes::Bytes;

use crate::{format::files::Mapped, tensor::Codec};

/// A weight with fewer values leaves the release of its pages to its larger neighbours.
const FEWEST_TO_RELEASE: usize = 1 << 12;

pub struct Stored {
    pub codec: Codec,
    pub location: Location,
}

pub enum Location {
    File { file: Mapped, offset: usize },
    Memory(Bytes),
}

impl Stored {
    /// Of the block that holds the value with this index.
    fn byte_offset(&self, index: usize) -> usize {
        index / self.codec.block_values() as usize * self.codec.block_bytes() as usize
    }

    /// Shows the bytes of these values, which fill whole blocks.
    pub fn visit<T>(&self, values: Range<usize>, visit: impl FnOnce(&[u8]) -> T) -> T {
        let start = self.byte_offset(values.start);
        let end = self.byte_offset(values.end);
        match &self.location {
            Location::File { file, offset } => file.visit(offset + start..offset + end, visit),
            Location::Memory(bytes) => visit(&bytes[start..end]),
        }
    }

    /// Lets go of the mapped pages of a weight with this many values.
    pub fn release(&self, len: usize) {
        if let Location::File { file, offset } = &self.location
            && len >= FEWEST_TO_RELEASE
        {
            file.release(*offset..offset + self.byte_offset(len));
        }
    }
}
