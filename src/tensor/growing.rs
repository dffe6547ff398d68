//! Tensors that grow along one axis, such as a KV cache, without a copy of each state.
//!
//! Every state is the first rows of one shared buffer. Rows are only ever added, so an earlier state stays true.
//! Growing an earlier state by other rows than before, as in a fork, copies it into a buffer of its own.

use std::{
    ops::Range,
    sync::{
        Arc, OnceLock, PoisonError, RwLock, RwLockWriteGuard,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;

use super::{Contents, Inner, Tensor};

const LEAST_CAPACITY: usize = 256;
/// Rows are not reserved ahead for more than this, however large one is.
const MAX_SPARE_BYTES: usize = 1 << 30;

/// What a grown tensor has in place of bytes of its own.
pub(super) struct Prefix {
    buffer: Arc<Buffer>,
    /// The rows that its last growth added.
    newest: Range<usize>,
    /// Made only if the bytes are asked for.
    joined: OnceLock<Bytes>,
}

/// Laid out as the tensor would be with `capacity` rows.
struct Buffer {
    family: Family,
    axis: usize,
    /// The product of the extents before the axis.
    blocks: usize,
    row_bytes: usize,
    capacity: usize,
    rows: RwLock<Rows>,
}

struct Rows {
    data: Vec<u8>,
    written: usize,
    /// Whether the buffer was full, so that its successor has the later rows.
    has_moved: bool,
    /// All that is written, without gaps, if the last growth had it so.
    whole: Option<Bytes>,
}

/// Two tensors of one family have the same rows as far as both go.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Family(u64);

/// A buffer with space for more rows, for ONNX Runtime to write them in place.
pub struct Room {
    buffer: Arc<Buffer>,
    before: Tensor,
    added: usize,
}

pub struct RoomGuard<'a>(RwLockWriteGuard<'a, Rows>);

impl RoomGuard<'_> {
    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.0.data
    }
}

impl Family {
    fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Buffer {
    fn lock(&self) -> RwLockWriteGuard<'_, Rows> {
        self.rows.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn read(&self, range: Range<usize>) -> Bytes {
        let rows = self.rows.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(whole) = &rows.whole
            && range == (0..rows.written)
        {
            return whole.clone();
        }
        let mut bytes = Vec::with_capacity(self.blocks * range.len() * self.row_bytes);
        for block in 0..self.blocks {
            let start = (block * self.capacity + range.start) * self.row_bytes;
            bytes.extend_from_slice(&rows.data[start..][..range.len() * self.row_bytes]);
        }
        bytes.into()
    }

    fn write(&self, first_row: usize, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let mut rows = self.lock();
        for (block, part) in bytes.chunks(bytes.len() / self.blocks).enumerate() {
            rows.data[(block * self.capacity + first_row) * self.row_bytes..][..part.len()].copy_from_slice(part);
        }
    }
}

impl Prefix {
    pub(super) fn bytes(&self) -> &Bytes {
        self.joined.get_or_init(|| self.buffer.read(0..self.newest.end))
    }
}

impl Room {
    /// Of the whole buffer.
    pub fn shape(&self) -> Vec<usize> {
        self.before.shape_with(self.buffer.axis, self.buffer.capacity)
    }

    pub fn lock(&self) -> RoomGuard<'_> {
        RoomGuard(self.buffer.lock())
    }

    /// The tensor with its new rows, which must have been written.
    pub fn grown(self) -> Tensor {
        let axis = self.buffer.axis;
        let old = self.before.shape()[axis];
        let prefix = Prefix {
            buffer: self.buffer,
            newest: old..old + self.added,
            joined: OnceLock::new(),
        };
        let shape = self.before.shape_with(axis, old + self.added);
        let plain = Inner::new(self.before.dtype(), shape, Bytes::new(), Contents::Numbers);
        Tensor(Arc::new(Inner { prefix: Some(prefix.into()), ..plain }))
    }
}

impl Tensor {
    fn shape_with(&self, axis: usize, extent: usize) -> Vec<usize> {
        let mut shape = self.shape().to_vec();
        shape[axis] = extent;
        shape
    }

    /// The family and the axis of a tensor that was grown.
    pub fn growth(&self) -> Option<(Family, usize)> {
        self.0.prefix.as_ref().map(|prefix| (prefix.buffer.family, prefix.buffer.axis))
    }

    pub fn is_grown(&self) -> bool {
        self.0.prefix.is_some()
    }

    /// Reserves `added` more rows of a tensor of numbers.
    pub fn room_for(&self, axis: usize, added: usize) -> Room {
        let old = self.shape()[axis];
        let mut family = None;
        if let Some(Prefix { buffer, .. }) = self.0.prefix.as_deref()
            && buffer.axis == axis
        {
            let mut rows = buffer.lock();
            let is_newest_state = rows.written == old && !rows.has_moved;
            if is_newest_state {
                rows.whole = None;
                if old + added <= buffer.capacity {
                    rows.written += added;
                    return self.room_in(buffer.clone(), added);
                }
                rows.has_moved = true;
                family = Some(buffer.family);
            }
        }
        let buffer = self.copy_with_room(axis, old + added, family.unwrap_or_else(Family::new));
        self.room_in(buffer.into(), added)
    }

    fn room_in(&self, buffer: Arc<Buffer>, added: usize) -> Room {
        Room { buffer, before: self.clone(), added }
    }

    /// A buffer that starts with this tensor's rows, and in which `reserved` rows count as written.
    fn copy_with_room(&self, axis: usize, reserved: usize, family: Family) -> Buffer {
        let blocks: usize = self.shape()[..axis].iter().product();
        let row_bytes = self.shape()[axis + 1..].iter().product::<usize>() * self.dtype().size();
        // Pages that are never written cost nothing. Attention does pay for spare rows, but its cache has many blocks.
        let factor = if blocks == 1 { 16 } else { 2 };
        let spare = (reserved * (factor - 1))
            .max(LEAST_CAPACITY)
            .min(MAX_SPARE_BYTES / (blocks * row_bytes).max(1));
        let capacity = reserved + spare;
        let rows = Rows {
            data: vec![0; blocks * capacity * row_bytes],
            written: reserved,
            has_moved: false,
            whole: None,
        };
        let buffer = Buffer {
            family,
            axis,
            blocks,
            row_bytes,
            capacity,
            rows: rows.into(),
        };
        buffer.write(0, self.contiguous().bytes());
        buffer
    }

    /// This tensor followed by `rows`, which must [join](Self::joins) it.
    pub fn appended(&self, rows: &Self, axis: usize) -> Self {
        let rows = rows.contiguous();
        if let Some(room) = self.room_that_holds(&rows, axis) {
            return room.grown();
        }
        let room = self.room_for(axis, rows.shape()[axis]);
        room.buffer.write(self.shape()[axis], rows.bytes());
        room.grown()
    }

    /// After a step back the same rows are added again, and the buffer has them already.
    fn room_that_holds(&self, rows: &Self, axis: usize) -> Option<Room> {
        let buffer = &self.0.prefix.as_ref()?.buffer;
        let added = rows.shape()[axis];
        let wanted = self.shape()[axis]..self.shape()[axis] + added;
        let is_written = buffer.axis == axis && wanted.end <= buffer.lock().written;
        (is_written && buffer.read(wanted) == rows.bytes()).then(|| self.room_in(buffer.clone(), added))
    }

    /// `whole`, of which this tensor must be the first rows, in the form that shares them.
    pub fn extended_to(&self, whole: &Self, axis: usize) -> Self {
        let grown = self.appended(&whole.slice(axis, self.shape()[axis]..whole.shape()[axis]), axis);
        if let Some(prefix) = &grown.0.prefix {
            let mut rows = prefix.buffer.lock();
            if rows.written == prefix.newest.end {
                rows.whole = Some(whole.bytes().clone());
            }
        }
        grown
    }

    /// The same values in bytes of their own. A grown tensor does not keep them.
    pub fn contiguous(&self) -> Self {
        match &self.0.prefix {
            Some(prefix) => self.rows(prefix.buffer.axis, 0..prefix.newest.end),
            None => self.clone(),
        }
    }

    /// A slice that, along the axis of growth, costs only its own size.
    pub fn rows(&self, axis: usize, range: Range<usize>) -> Self {
        match &self.0.prefix {
            Some(prefix) if prefix.buffer.axis == axis => {
                Self::from_parts(self.dtype(), self.shape_with(axis, range.len()), prefix.buffer.read(range))
            }
            _ => self.contiguous().slice(axis, range),
        }
    }

    /// What the last growth added, or all of a tensor that was not grown.
    pub fn newest(&self) -> Self {
        match &self.0.prefix {
            Some(prefix) => self.rows(prefix.buffer.axis, prefix.newest.clone()),
            None => self.clone(),
        }
    }

    /// The bytes that it adds to those of the tensor that it was grown from.
    pub fn own_byte_len(&self) -> usize {
        match &self.0.prefix {
            Some(prefix) => prefix.newest.len() * prefix.buffer.blocks * prefix.buffer.row_bytes,
            None => self.byte_len(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adding_the_same_rows_again_copies_nothing_and_other_rows_change_nothing() {
        let row = |value: i64| Tensor::from_i64(vec![2, 1], [value, -value]);
        let first = Tensor::from_i64(vec![2, 0], []).appended(&row(1), 1);
        let second = first.appended(&row(2), 1);
        let third = second.appended(&row(3), 1);

        let again = first.extended_to(&second.contiguous(), 1);
        let forked = first.appended(&row(9), 1);
        assert!(again.growth() == third.growth() && forked.growth() != third.growth());
        assert_eq!(again.contiguous().integers().unwrap(), [1, 2, -1, -2]);
        assert_eq!(forked.contiguous().integers().unwrap(), [1, 9, -1, -9]);
        assert_eq!(third.contiguous().integers().unwrap(), [1, 2, 3, -1, -2, -3]);
    }

    #[test]
    fn every_state_keeps_its_values_however_others_are_grown() {
        let mut random = fastrand::Rng::with_seed(1);
        let empty = Tensor::from_i64(vec![2, 0, 3], []);
        let mut states = vec![(empty.clone(), empty)];
        for _ in 0..200 {
            let from = if random.u8(..8) == 0 {
                random.usize(..states.len())
            } else {
                states.len() - 1
            };
            let (grown, plain) = states[from].clone();
            let count = random.usize(1..40);
            let rows = Tensor::from_i64(vec![2, count, 3], (0..6 * count).map(|_| random.i64(..)));
            let whole = Tensor::concat(&[&plain, &rows], 1);
            let next = if random.bool() {
                grown.appended(&rows, 1)
            } else {
                grown.extended_to(&whole, 1)
            };
            assert_eq!(next.newest(), rows);
            states.push((next, whole));
        }
        for (grown, plain) in states {
            assert_eq!(grown.bytes(), plain.bytes());
            assert_eq!(grown.digest(), plain.digest());
        }
    }
}
