//! Emitting into output slots, and checking them at the end.

use std::sync::Arc;

use super::{Run, RunError, RunErrorKind, Slot, SlotKey, error::EmitError, symbols::Symbols};
use crate::{
    format::workflow::{Dim, EmitMode},
    graph::workflow::{Emit, OutputSlot, Plan},
    tensor::Tensor,
};

/// What one emit gives to one slot.
struct Chunk {
    /// `None` unless the output has a slot for each row.
    row: Option<usize>,
    tensor: Tensor,
}

/// An emit of a value, with all that its chunks share.
struct Emitter<'a> {
    emit: &'a Emit,
    output: &'a OutputSlot,
    /// The name of the value that is emitted.
    value: &'a Arc<str>,
    /// `None` if each chunk is all of the output.
    growing_axis: Option<usize>,
}

fn failure(emit: &Emit, why: EmitError) -> RunError {
    RunErrorKind::Emit { output: emit.name.text.clone(), why }.into()
}

impl<'a> Emitter<'a> {
    fn new(emit: &'a Emit, output: &'a OutputSlot, value: &'a Arc<str>, tensor: &Tensor) -> Result<Self, EmitError> {
        let appends = emit.mode == EmitMode::Append;
        if !tensor.dtype().is_numeric() && (appends || output.row_wise) {
            return Err(EmitError::NotNumbers { value: value.clone(), given: tensor.clone() });
        }
        let no_axis = || EmitError::NoAxis { value: value.clone(), given: tensor.clone() };
        if output.row_wise && tensor.rank() == 0 {
            return Err(no_axis());
        }
        let grows = appends || emit.valid_length.is_some();
        let growing_axis = if grows {
            Some(emit.growth_axis(tensor.rank()).ok_or_else(no_axis)?)
        } else {
            None
        };
        Ok(Self { emit, output, value, growing_axis })
    }

    fn check(&self, chunk: &Chunk, symbols: &mut Symbols) -> Result<(), EmitError> {
        let name = &self.emit.name.text;
        let contract = &self.output.output.contract;
        let check = |symbols: &mut Symbols| symbols.check(&chunk.tensor, contract, name, self.growing_axis);
        let checked = if chunk.row.is_some() {
            // A row is a batch of one, and binds no symbol for the rest of the run.
            let mut of_row = symbols.clone();
            if let Dim::Symbol(batch) = contract.dim(0) {
                of_row.rebind(batch, 1, name);
            }
            check(&mut of_row)
        } else if self.emit.named_stream().is_some() {
            // Each stream has its own length.
            check(&mut symbols.clone())
        } else {
            check(symbols)
        };
        checked.map_err(|breach| EmitError::Contract { value: self.value.clone(), breach })
    }

    fn put(&self, chunk: Tensor, slot: &mut Slot) -> Result<(), EmitError> {
        match (self.emit.mode, self.growing_axis) {
            (EmitMode::Append, Some(axis)) if self.emit.is_in_place && slot.can_grow(&chunk, axis) => {
                slot.grow(&chunk, axis)
            }
            (EmitMode::Append, Some(axis)) => {
                let appended = slot.append(chunk.clone(), axis);
                appended.map_err(|held| EmitError::DoesNotJoin { held, value: self.value.clone(), chunk, axis })?;
            }
            (EmitMode::Event, _) => slot.add_event(chunk),
            _ => slot.replace(chunk),
        }
        Ok(())
    }
}

impl Run {
    pub(super) fn emit(&mut self, plan: &Plan, emit: &Emit) -> Result<(), RunError> {
        let fail = |why| failure(emit, why);
        let output = emit.output.expect("a plan that can start emits only into declared outputs");
        let stream = SlotKey::of_emit(plan, emit, output);
        if self.finalized.contains(&stream) {
            return Err(fail(EmitError::Finalized { stream: stream.name(plan) }));
        }
        let read = match &emit.value {
            Some(_) if emit.mode.is_revision() => return Err(fail(EmitError::StrayValue { mode: emit.mode.word() })),
            Some(read) => read,
            None => return self.revise(plan, emit, stream),
        };
        let tensor = self.read(plan, read)?;
        let emitter =
            Emitter::new(emit, &plan.outputs[output], &plan.values[read.value].name.text, tensor).map_err(fail)?;
        let chunks = if emitter.output.row_wise {
            self.rows(plan, &emitter, tensor)?
        } else {
            vec![Chunk { row: None, tensor: tensor.clone() }]
        };

        // The run changes only once every chunk has been taken.
        let mut symbols = self.symbols.clone();
        let mut slots = Vec::new();
        for chunk in chunks {
            emitter.check(&chunk, &mut symbols).map_err(fail)?;
            let key = SlotKey { row: chunk.row, ..stream };
            let mut slot = self.slots.get(&key).cloned().unwrap_or_default();
            emitter.put(chunk.tensor, &mut slot).map_err(fail)?;
            slot.source = read.value;
            slots.push((key, slot));
        }
        self.symbols = symbols;
        self.slots.extend(slots);
        Ok(())
    }

    /// `retract` takes back all that the stream holds, and `finalize` closes it.
    fn revise(&mut self, plan: &Plan, emit: &Emit, stream: SlotKey) -> Result<(), RunError> {
        let one_bool = |mask: &Tensor| (mask.len() == 1).then(|| mask.booleans())?;
        if let Some(read) = &emit.when
            && self.control(plan, read, "when", "one bool", one_bool)? == [false]
        {
            return Ok(());
        }
        if emit.mode == EmitMode::Finalize {
            self.finalized.push(stream);
            return Ok(());
        }
        let is_of_stream = |key: &SlotKey| SlotKey { row: None, ..*key } == stream;
        if !self.slots.keys().any(is_of_stream) {
            return Err(failure(emit, EmitError::NothingToRetract { stream: stream.name(plan) }));
        }
        self.slots.retain(|key, _| !is_of_stream(key));
        Ok(())
    }

    /// The rows that `when` selects, each cut to its `valid_length`.
    fn rows(&self, plan: &Plan, emitter: &Emitter, tensor: &Tensor) -> Result<Vec<Chunk>, RunError> {
        let emit = emitter.emit;
        let rows = tensor.shape()[0];
        let fits = |control: &&Tensor| control.rank() <= 1 && (control.len() == 1 || control.len() == rows);
        let wanted = |noun| format!("one {noun}, or one for each of the {rows} rows");
        let selected = match &emit.when {
            Some(read) => {
                self.control(plan, read, "when", wanted("bool"), |mask| Some(mask).filter(fits)?.booleans())?
            }
            None => vec![true],
        };
        let as_lengths = |lengths: &Tensor| Some(lengths).filter(fits)?.integers();
        let lengths = match &emit.valid_length {
            Some(read) => Some(self.control(plan, read, "valid_length", wanted("integer"), as_lengths)?),
            None => None,
        };

        let mut chunks = Vec::new();
        for row in (0..rows).filter(|row| selected[row % selected.len()]) {
            let mut chunk = tensor.slice(0, row..row + 1);
            if let Some((lengths, axis)) = lengths.as_ref().zip(emitter.growing_axis) {
                let length = lengths[row % lengths.len()];
                let extent = chunk.shape()[axis];
                chunk = match usize::try_from(length) {
                    Ok(valid) if valid <= extent => chunk.slice(axis, 0..valid),
                    _ => return Err(failure(emit, EmitError::ValidLength { length, row, axis, extent })),
                };
            }
            chunks.push(Chunk { row: Some(row), tensor: chunk });
        }
        Ok(chunks)
    }

    pub(super) fn check_outputs(&self, plan: &Plan) -> Result<(), RunError> {
        let mut shared = self.symbols.clone();
        for (key, slot) in self.slots.iter().filter(|(key, _)| key.row.is_none()) {
            let OutputSlot { name, output, .. } = &plan.outputs[key.output];
            let mut own = self.symbols.clone();
            let symbols = if key.stream.is_some() { &mut own } else { &mut shared };
            let checked = symbols.check(&slot.joined(), &output.contract, &name.text, None);
            checked.map_err(|breach| {
                RunErrorKind::FinalOutput { output: key.name(plan).into(), breach }.at(&name.origin)
            })?;
        }
        Ok(())
    }
}
