//! Turning the values of a call into a frame's descriptions and data.
//!
//! Bytes are copied first, and only the copy is hashed. So a record is sound even if another thread of the program
//! writes to the tensor meanwhile, which may be the very fault that the user is after.

use std::{cell::Cell, sync::Arc};

use lineage_journal::{
    Error, Turn,
    frames::{self, Change, Frame, Stored},
    framing::padded,
};

use crate::{
    follow::{Buffer, Followed, Known, Learnt, Memory, Port, Relation, Side},
    nonfinite,
    value::{Numbers, Value},
};

/// A smaller tensor costs less to store again than to remember.
const LEAST_SHARED_BYTES: usize = 256;
/// A thread keeps the room for its data up to this size, since fresh pages cost more than the copy.
const MOST_KEPT_BYTES: usize = 16 << 20;

thread_local! {
    static DATA: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub struct Composer<'a> {
    memory: &'a Memory,
    side: Side,
    /// Whether a tensor may be stored as a change of another.
    follows: bool,
    may_watch: bool,
    data: Vec<u8>,
    learnt: Learnt,
}

impl<'a> Composer<'a> {
    pub fn new(memory: &'a Memory, side: Side, follows: bool, may_watch: bool) -> Self {
        Self {
            memory,
            side,
            follows,
            may_watch,
            data: DATA.try_with(Cell::take).unwrap_or_default(),
            learnt: Learnt::default(),
        }
    }

    pub fn add_ports<'v>(&mut self, ports: &[Port<'v>]) -> Vec<frames::Value<'v>> {
        let mut followed = Vec::new();
        if self.follows {
            followed = self.memory.follow(self.side, ports, self.may_watch);
        }
        let mut followed = followed.into_iter();
        let add = |port: &Port<'v>| match port.value.numbers().zip(followed.next().flatten()) {
            Some((numbers, followed)) => self.add_followed(port, numbers, followed),
            None => self.add(port.value),
        };
        ports.iter().map(add).collect()
    }

    /// Other frames may refer to its tensors only once it is written.
    pub fn append(mut self, turn: Turn, frame: &Frame) -> Result<(), Error> {
        let trims = turn.trims();
        turn.append(frame, &self.data)?;
        self.memory.learn(trims, self.side, self.learnt);
        if self.data.capacity() <= MOST_KEPT_BYTES {
            self.data.clear();
            _ = DATA.try_with(|buffer| buffer.set(self.data));
        }
        Ok(())
    }

    fn add<'v>(&mut self, value: &'v Value) -> frames::Value<'v> {
        match value {
            Value::Numbers(numbers) => {
                let start = self.data.len();
                self.data.extend_from_slice(&numbers.bytes);
                let stored = self.describe(numbers, start, None);
                self.keep_once(numbers, stored)
            }
            Value::Strings { shape, strings } => {
                frames::Value::Strings { shape: shape.clone(), strings: strings.clone() }
            }
            Value::Sequence { items, dtype } => frames::Value::Sequence {
                items: items.iter().map(|item| self.add(item)).collect(),
                dtype: dtype.clone(),
            },
            Value::Map(parts) => frames::Value::Map(Box::new(parts.each_ref().map(|part| self.add(part)))),
            Value::Absent => frames::Value::Absent,
            Value::Unseen { dtype, shape } => frames::Value::Unseen { dtype: dtype.clone(), shape: shape.clone() },
        }
    }

    fn add_followed<'v>(&mut self, port: &Port, numbers: &'v Numbers, followed: Followed) -> frames::Value<'v> {
        let (value, id, buffer) = match followed {
            Followed::Tensor { relation, buffer } => {
                let (value, known) = self.add_related(numbers, relation);
                let id = known.id;
                self.learnt.ports.push((port.name.into(), known));
                (value, id, buffer)
            }
            Followed::Buffer { buffer, changed_pieces } if changed_pieces.is_empty() => {
                (frames::Value::Same(buffer.id), buffer.id, Some(buffer))
            }
            Followed::Buffer { mut buffer, changed_pieces } => {
                let stored = self.add_changed(numbers, &mut buffer, &changed_pieces);
                let id = stored.id;
                (self.keep_once(numbers, stored), id, Some(buffer))
            }
        };
        if let Some(mut buffer) = buffer {
            buffer.id = id;
            self.learnt.buffers.push(buffer);
        }
        value
    }

    fn add_related<'v>(&mut self, numbers: &'v Numbers, relation: Relation) -> (frames::Value<'v>, Arc<Known>) {
        let start = self.data.len();
        let (mut known, change) = match relation {
            Relation::Same(known) => return (frames::Value::Same(known.id), known),
            Relation::Extends { base, axis, print } => {
                print.copy_new_rows(&base.print, numbers, &mut self.data);
                (Known::new(numbers, print), Some(Change::Extends { base: base.id, axis }))
            }
            Relation::Patches { base, chunks } => {
                let (known, ranges) = base.patched(numbers, &chunks, &mut self.data);
                (known, Some(Change::Patches { base: base.id, ranges }))
            }
            Relation::New => {
                self.data.extend_from_slice(&numbers.bytes);
                (Known::whole(numbers, &self.data[start..]), None)
            }
        };
        let stored = self.describe(numbers, start, change);
        known.id = stored.id;
        (self.keep_once(numbers, stored), known.into())
    }

    fn add_changed<'v>(&mut self, numbers: &'v Numbers, buffer: &mut Buffer, pieces: &[usize]) -> Stored<'v> {
        let start = self.data.len();
        if buffer.is_mostly_changed(pieces) {
            self.data.extend_from_slice(&numbers.bytes);
            buffer.hash_all(&self.data[start..]);
            return self.describe(numbers, start, None);
        }
        let ranges = buffer.patch(&numbers.bytes, pieces, &mut self.data);
        self.describe(numbers, start, Some(Change::Patches { base: buffer.id, ranges }))
    }

    /// Of the data from `start` on.
    fn describe<'v>(&self, numbers: &'v Numbers, start: usize, change: Option<Change>) -> Stored<'v> {
        let bytes = &self.data[start..];
        let mut stored = Stored {
            id: 0,
            dtype: numbers.dtype.name.into(),
            shape: numbers.shape.as_slice().into(),
            bytes: bytes.len(),
            change,
            nonfinite: None,
        };
        stored.id = stored.id_with(bytes);
        stored
    }

    /// Takes the tensor's bytes back if the journal has them.
    fn keep_once<'v>(&mut self, numbers: &Numbers, mut stored: Stored<'v>) -> frames::Value<'v> {
        let start = self.data.len() - stored.bytes;
        if stored.bytes >= LEAST_SHARED_BYTES {
            if self.learnt.ids.contains(&stored.id) || self.memory.has(stored.id) {
                self.data.truncate(start);
                return frames::Value::Same(stored.id);
            }
            self.learnt.ids.insert(stored.id);
        }
        stored.nonfinite = nonfinite::count(numbers.dtype, &self.data[start..]);
        self.data.resize(padded(self.data.len()), 0);
        frames::Value::Tensor(stored)
    }
}
