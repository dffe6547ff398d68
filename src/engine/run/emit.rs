//! Emitting into output slots, and checking them at the end.

use super::{Run, SlotKey, rules::RUN_EMIT};
use crate::{
    finding::Finding,
    format::workflow::Dim,
    graph::workflow::{Emit, OutputSlot, Plan},
    tensor::Tensor,
};

impl Run {
    pub(super) fn emit(&mut self, plan: &Plan, emit: &Emit) -> Result<(), Finding> {
        let name = &emit.name;
        let fault = |why: String| {
            Finding::error(&RUN_EMIT, format!("the emit into `{name}` fails: {why}")).about(name.to_string())
        };
        let (Some(read), Some(output), "replace" | "append" | "event", false) =
            (&emit.value, emit.output, emit.mode, emit.stream)
        else {
            return Err(fault(format!("`{}` is not supported", if emit.stream { "stream" } else { emit.mode })));
        };
        let (tensor, value, contract) = (
            self.read(plan, read)?,
            &plan.values[read.value].name,
            &plan.outputs[output].output.contract,
        );
        if !tensor.dtype().is_numeric() && (emit.mode == "append" || plan.outputs[output].row_wise) {
            return Err(fault(format!(
                "`{value}` is {tensor}, and only numbers can be appended or split into rows"
            )));
        }
        let grows = emit.mode == "append" || emit.valid_length.is_some();
        let axis = emit.growth_axis(tensor.rank()).filter(|_| grows);
        if (grows && axis.is_none()) || (plan.outputs[output].row_wise && tensor.rank() == 0) {
            return Err(fault(format!("`{value}` is {tensor}, which lacks the axis to grow or to take rows from")));
        }
        let chunks = if plan.outputs[output].row_wise {
            self.rows(plan, emit, tensor, fault)?
        } else {
            vec![(None, tensor.clone())]
        };
        let (mut symbols, mut slots) = (self.symbols.clone(), Vec::new());
        for (row, chunk) in chunks {
            let mut throwaway = row.map(|_| symbols.clone());
            if let (Some(table), Dim::Symbol(symbol)) = (&mut throwaway, contract.dim(0)) {
                table.rebind(symbol, 1, &name.text);
            }
            (throwaway
                .as_mut()
                .unwrap_or(&mut symbols)
                .check(&chunk, contract, &name.text, axis))
            .map_err(|mismatch| {
                fault(format!("the output is {contract}, but `{value}` gives {chunk}: {}", mismatch))
            })?;
            let key = SlotKey { output, row };
            let mut slot = self.slots.get(&key).cloned().unwrap_or_default();
            match (emit.mode, axis) {
                ("append", Some(axis)) if emit.is_in_place && slot.can_grow(&chunk, axis) => slot.grow(&chunk, axis),
                ("append", Some(axis)) => slot.append(chunk.clone(), axis).map_err(|held| {
                    fault(format!(
                        "it holds {held}, and `{value}` gives {chunk}, which differs in more than axis {axis}"
                    ))
                })?,
                ("event", _) => slot.event(chunk),
                _ => slot.replace(chunk),
            }
            slot.source = read.value;
            slots.push((key, slot));
        }
        self.symbols = symbols;
        self.slots.extend(slots);
        Ok(())
    }

    fn rows(
        &self,
        plan: &Plan,
        emit: &Emit,
        tensor: &Tensor,
        fault: impl Fn(String) -> Finding,
    ) -> Result<Vec<(Option<usize>, Tensor)>, Finding> {
        let rows = tensor.shape()[0];
        let fits = |control: &&Tensor| control.rank() <= 1 && (control.len() == 1 || control.len() == rows);
        let wanted = |noun| format!("one {noun}, or one for each of the {rows} rows");
        let when = emit
            .when
            .as_ref()
            .map(|read| self.control(plan, read, "when", &wanted("bool"), |mask| Some(mask).filter(fits)?.booleans()));
        let lengths = emit.valid_length.as_ref();
        let lengths = lengths.map(|read| {
            self.control(plan, read, "valid_length", &wanted("integer"), |lengths| {
                Some(lengths).filter(fits)?.integers()
            })
        });
        let (when, lengths) = (when.transpose()?, lengths.transpose()?);
        let chunk = |row: usize| {
            let whole = tensor.slice(0, row..row + 1);
            let Some((lengths, axis)) = lengths.as_ref().zip(emit.growth_axis(tensor.rank())) else {
                return Ok((Some(row), whole));
            };
            let (length, extent) = (lengths[row % lengths.len()], whole.shape()[axis]);
            match usize::try_from(length) {
                Ok(length) if length <= extent => Ok((Some(row), whole.slice(axis, 0..length))),
                _ => Err(fault(format!(
                    "`valid_length` is {length} in row {row}, but axis {axis} has {extent} entries"
                ))),
            }
        };
        (0..rows)
            .filter(|row| when.as_ref().is_none_or(|when| when[row % when.len()]))
            .map(chunk)
            .collect()
    }

    pub(super) fn check_outputs(&self, plan: &Plan) -> Result<(), Finding> {
        let mut symbols = self.symbols.clone();
        for (key, slot) in self.slots.iter().filter(|(key, _)| key.row.is_none()) {
            let (OutputSlot { name, output, .. }, tensor) = (&plan.outputs[key.output], slot.joined());
            symbols.check(&tensor, &output.contract, &name.text, None).map_err(|mismatch| {
                let message = format!(
                    "at the end, the output `{name}` must be {}, but is {tensor}: {}",
                    output.contract, mismatch
                );
                Finding::error(&RUN_EMIT, message).about(name.to_string()).at(&name.origin)
            })?;
        }
        Ok(())
    }
}
