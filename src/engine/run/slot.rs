//! What has been emitted into one output, or one row of it. Copies of a run share the chunks.

use std::sync::Arc;

use crate::{
    graph::workflow::{Emit, Plan, ValueId},
    tensor::Tensor,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlotKey {
    pub output: usize,
    /// For a stream with a name of its own: the first operation that emits into it.
    pub stream: Option<usize>,
    pub row: Option<usize>,
}

#[derive(Clone, Default)]
pub struct Slot {
    chunks: Stack,
    /// On which the chunks are joined.
    axis: usize,
    events: Stack,
    /// The value that was emitted last.
    pub source: ValueId,
}

impl SlotKey {
    /// The output's own stream, as a whole.
    pub fn of(output: usize) -> Self {
        Self { output, stream: None, row: None }
    }

    /// The stream that the emit goes to, as a whole.
    pub fn of_emit(plan: &Plan, emit: &Emit, output: usize) -> Self {
        let stream = emit.named_stream().and_then(|name| {
            let mut emits = plan.stream_emits();
            let (first, ..) = emits.find(|&(_, other, stream)| other.output == emit.output && stream == name)?;
            Some(first)
        });
        Self { stream, ..Self::of(output) }
    }

    pub fn name(&self, plan: &Plan) -> String {
        let mut name = plan.outputs[self.output].name.to_string();
        if let Some((.., stream)) = self.stream.and_then(|first| plan.stream_emits().find(|&(op, ..)| op == first)) {
            name = format!("{name}.stream.{stream}");
        }
        self.row.map_or(name.clone(), |row| format!("{name}.row.{row}"))
    }
}

impl Slot {
    pub(super) fn replace(&mut self, chunk: Tensor) {
        self.chunks = Stack::default().pushed(chunk);
    }

    pub(super) fn add_event(&mut self, chunk: Tensor) {
        self.events = self.events.pushed(chunk.clone());
        self.replace(chunk);
    }

    /// Fails, with what the slot holds, if the other axes do not agree.
    pub(super) fn append(&mut self, chunk: Tensor, axis: usize) -> Result<(), Tensor> {
        if axis != self.axis && self.chunks.len() > 1 {
            self.replace(self.joined());
        }
        if self.chunks.iter().next().is_some_and(|last| !last.joins(&chunk, axis)) {
            return Err(self.joined());
        }
        self.chunks = self.chunks.pushed(chunk);
        self.axis = axis;
        Ok(())
    }

    pub(super) fn can_grow(&self, chunk: &Tensor, axis: usize) -> bool {
        self.chunks.len() == 1 && self.joined().joins(chunk, axis)
    }

    pub(super) fn grow(&mut self, chunk: &Tensor, axis: usize) {
        self.replace(self.joined().appended(chunk, axis));
    }

    pub fn joined(&self) -> Tensor {
        let mut chunks: Vec<_> = self.chunks.iter().collect();
        chunks.reverse();
        Tensor::concat(&chunks, self.axis)
    }

    pub fn grows(&self) -> bool {
        self.chunks.len() > 1
    }

    /// Whether [`joined`](Self::joined) is sure to give the same for both.
    pub fn is(&self, other: &Self) -> bool {
        self.chunks.0.as_ref().map(Arc::as_ptr) == other.chunks.0.as_ref().map(Arc::as_ptr)
    }

    /// The last `limit` events with their numbers, oldest first.
    pub fn events(&self, limit: usize) -> Vec<(usize, Tensor)> {
        let mut events: Vec<_> = (0..self.events.len())
            .rev()
            .zip(self.events.iter().cloned())
            .take(limit)
            .collect();
        events.reverse();
        events
    }
}

/// A persistent list, newest first.
#[derive(Clone, Default)]
struct Stack(Option<Arc<Link>>);

struct Link {
    tensor: Tensor,
    len: usize,
    older: Stack,
}

impl Stack {
    fn pushed(&self, tensor: Tensor) -> Self {
        Self(Some(Arc::new(Link { tensor, len: self.len() + 1, older: self.clone() })))
    }

    fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |link| link.len)
    }

    fn iter(&self) -> impl Iterator<Item = &Tensor> {
        std::iter::successors(self.0.as_deref(), |link| link.older.0.as_deref()).map(|link| &link.tensor)
    }
}

/// The derived drop would recurse once for each chunk.
impl Drop for Stack {
    fn drop(&mut self) {
        while let Some(mut link) = self.0.take().and_then(Arc::into_inner) {
            self.0 = link.older.0.take();
        }
    }
}
