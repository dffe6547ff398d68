//! Tensors that grow along one axis, such as a KV cache, without a copy of each state.
//!
//! Every state is the first rows of one shared buffer. Rows are only ever added, so an earlier state stays true.
//! Growing an earlier state by other rows than before, as in a fork, copies it into a buffer of its own.
//! A full buffer hands its rows to a larger one. A long list of rows, such as a run's logits, goes on in a file.

use std::{
    io,
    ops::Range,
    sync::{
        Arc, OnceLock, PoisonError, RwLock, RwLockWriteGuard,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;

use super::{Contents, Inner, Tensor, disk::Scratch};

const LEAST_CAPACITY: usize = 256;
/// Rows are not reserved ahead for more than this, however large one is.
const MAX_SPARE_BYTES: usize = 1 << 30;
/// From this size on, rows that follow each other go to a file.
const ON_DISK_BYTES: usize = 8 << 20;
/// A pass over a tensor in a file maps this much at a time.
const PART_BYTES: usize = 4 << 20;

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

enum Store {
    Memory(Vec<u8>),
    /// Only for a buffer of one block.
    Disk(Scratch),
    /// The buffer was full, and its successor has its rows and the later ones.
    Moved(Arc<Buffer>),
}

struct Rows {
    store: Store,
    written: usize,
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
        match &mut self.0.store {
            Store::Memory(data) => data,
            Store::Disk(_) | Store::Moved(_) => unreachable!("room is made in memory, and a buffer moves only after"),
        }
    }
}

impl Family {
    fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Rows {
    fn end_at(&self, count: usize) -> bool {
        self.written == count && !matches!(self.store, Store::Moved(_))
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
        let data = match &rows.store {
            Store::Memory(data) => data,
            Store::Moved(successor) => return successor.read(range),
            Store::Disk(file) => {
                let mapped = file.map(range.start * self.row_bytes..range.end * self.row_bytes);
                return Bytes::from_owner(mapped.expect("there is address space for rows that we have written"));
            }
        };
        let mut bytes = Vec::with_capacity(self.blocks * range.len() * self.row_bytes);
        for block in 0..self.blocks {
            let start = (block * self.capacity + range.start) * self.row_bytes;
            bytes.extend_from_slice(&data[start..][..range.len() * self.row_bytes]);
        }
        bytes.into()
    }

    fn write(&self, first_row: usize, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let mut guard = RoomGuard(self.lock());
        for (block, part) in bytes.chunks(bytes.len() / self.blocks).enumerate() {
            guard.bytes()[(block * self.capacity + first_row) * self.row_bytes..][..part.len()].copy_from_slice(part);
        }
    }

    fn successor(&self) -> Option<Arc<Self>> {
        match &self.rows.read().unwrap_or_else(PoisonError::into_inner).store {
            Store::Moved(successor) => Some(successor.clone()),
            Store::Memory(_) | Store::Disk(_) => None,
        }
    }

    fn is_on_disk(&self) -> bool {
        match &self.rows.read().unwrap_or_else(PoisonError::into_inner).store {
            Store::Memory(_) => false,
            Store::Disk(_) => true,
            Store::Moved(successor) => successor.is_on_disk(),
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
        let reserved = self.shape()[axis] + added;
        let own = self.buffer_that_it_ends(axis);
        if let Some(buffer) = own {
            let mut rows = buffer.lock();
            rows.whole = None;
            // Another thread may have grown it since.
            if matches!(rows.store, Store::Memory(_)) && rows.written + added == reserved && reserved <= buffer.capacity
            {
                rows.written = reserved;
                return self.room_in(buffer.clone(), added);
            }
        }
        self.room_in(self.succeeded(axis, self.copy_with_room(axis, reserved)), added)
    }

    /// Its buffer, unless later rows have been added to that.
    fn buffer_that_it_ends(&self, axis: usize) -> Option<&Arc<Buffer>> {
        let buffer = &self.0.prefix.as_ref()?.buffer;
        (buffer.axis == axis && buffer.lock().end_at(self.shape()[axis])).then_some(buffer)
    }

    /// `copy` starts with this tensor's rows. It takes the place of the buffer that ends with them, if there is one.
    fn succeeded(&self, axis: usize, copy: Buffer) -> Arc<Buffer> {
        if let Some(Prefix { buffer, .. }) = self.0.prefix.as_deref()
            && buffer.axis == axis
        {
            let mut rows = buffer.lock();
            if rows.end_at(self.shape()[axis]) {
                let successor = Arc::new(Buffer { family: buffer.family, ..copy });
                rows.store = Store::Moved(successor.clone());
                return successor;
            }
        }
        copy.into()
    }

    fn room_in(&self, buffer: Arc<Buffer>, added: usize) -> Room {
        Room { buffer, before: self.clone(), added }
    }

    /// A buffer that starts with this tensor's rows, and in which `reserved` rows count as written.
    fn copy_with_room(&self, axis: usize, reserved: usize) -> Buffer {
        let blocks: usize = self.shape()[..axis].iter().product();
        let row_bytes = self.shape()[axis + 1..].iter().product::<usize>() * self.dtype().size();
        // Pages that are never written cost nothing. Attention does pay for spare rows, but its cache has many blocks.
        let factor = if blocks == 1 { 16 } else { 2 };
        let spare = (reserved * (factor - 1))
            .max(LEAST_CAPACITY)
            .min(MAX_SPARE_BYTES / (blocks * row_bytes).max(1));
        let capacity = reserved + spare;
        let rows = Rows {
            store: Store::Memory(vec![0; blocks * capacity * row_bytes]),
            written: reserved,
            whole: None,
        };
        let buffer = Buffer {
            family: Family::new(),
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
        let is_long_list = self.byte_len() >= ON_DISK_BYTES && self.shape()[..axis].iter().all(|&extent| extent == 1);
        if is_long_list && let Ok(Some(room)) = self.room_on_disk(&rows, axis) {
            return room.grown();
        }
        let room = self.room_for(axis, rows.shape()[axis]);
        room.buffer.write(self.shape()[axis], rows.bytes());
        room.grown()
    }

    /// With `rows` written to it. `None` while there is room in memory, so that a full disk is not tried at each step.
    fn room_on_disk(&self, rows: &Self, axis: usize) -> io::Result<Option<Room>> {
        let (old, added) = (self.shape()[axis], rows.shape()[axis]);
        if let Some(buffer) = self.buffer_that_it_ends(axis) {
            let mut held = buffer.lock();
            let is_still_last = held.end_at(old);
            match &mut held.store {
                Store::Disk(file) if is_still_last => {
                    file.write_at(self.byte_len(), rows.bytes())?;
                    held.written += added;
                    held.whole = None;
                    return Ok(Some(self.room_in(buffer.clone(), added)));
                }
                Store::Memory(_) if old + added <= buffer.capacity => return Ok(None),
                _ => {}
            }
        }
        let mut file = Scratch::create()?;
        let mut offset = 0;
        for part in self.parts().chain([rows.clone()]) {
            file.write_at(offset, part.bytes())?;
            offset += part.byte_len();
        }
        let buffer = Buffer {
            family: Family::new(),
            axis,
            blocks: 1,
            row_bytes: self.byte_len() / old,
            capacity: usize::MAX,
            rows: Rows {
                store: Store::Disk(file),
                written: old + added,
                whole: None,
            }
            .into(),
        };
        Ok(Some(self.room_in(self.succeeded(axis, buffer), added)))
    }

    /// After a step back the same rows are added again, and the buffer has them already.
    fn room_that_holds(&self, rows: &Self, axis: usize) -> Option<Room> {
        let mut buffer = self.0.prefix.as_ref()?.buffer.clone();
        while let Some(successor) = buffer.successor() {
            buffer = successor;
        }
        let added = rows.shape()[axis];
        let wanted = self.shape()[axis]..self.shape()[axis] + added;
        let is_written = buffer.axis == axis && wanted.end <= buffer.lock().written;
        (is_written && buffer.read(wanted) == rows.bytes()).then(|| self.room_in(buffer, added))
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

    /// Contiguous tensors that have its elements in order. A pass over them never holds all of one that is on disk.
    pub fn parts(&self) -> impl Iterator<Item = Self> {
        let prefix = self
            .0
            .prefix
            .as_deref()
            .filter(|prefix| self.byte_len() > PART_BYTES && prefix.buffer.is_on_disk());
        let of_disk = prefix.into_iter().flat_map(move |Prefix { buffer, newest, .. }| {
            let at_once = (PART_BYTES / buffer.row_bytes).max(1);
            let starts = (0..newest.end).step_by(at_once);
            starts.map(move |start| self.rows(buffer.axis, start..(start + at_once).min(newest.end)))
        });
        prefix.is_none().then(|| self.contiguous()).into_iter().chain(of_disk)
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
    fn a_long_list_goes_to_disk_and_every_state_and_fork_of_it_keeps_its_values() {
        let row = |value: i64| Tensor::from_i64(vec![1, 1 << 12], (0..1 << 12).map(|index| value * index));
        let mut states = vec![row(0)];
        for value in 1..400 {
            states.push(states[value - 1].appended(&row(value as i64), 0));
        }
        let is_on_disk = |tensor: &Tensor| tensor.0.prefix.as_ref().unwrap().buffer.is_on_disk();
        let fork = states[350].appended(&row(-1), 0);
        assert!(is_on_disk(&states[399]) && is_on_disk(&states[3]) && is_on_disk(&fork));
        assert!(states[3].growth() == states[399].growth() && fork.growth() != states[399].growth());
        assert_eq!(fork.newest(), row(-1));
        for last in [3, 351, 399] {
            let rows: Vec<_> = (0..=last as i64).map(row).collect();
            let plain = Tensor::concat(&Vec::from_iter(&rows), 0);
            assert!(states[last] == plain && states[last].digest() == plain.digest());
        }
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
