//! Entering, testing and committing a loop.

use std::ops::Range;

use super::{
    Frame, Run, RunError, RunErrorKind,
    error::IterationError,
    name_of,
    state::{self, StateError},
    symbols::Symbols,
};
use crate::{
    format::workflow::{Contract, Dim, Recurrence},
    graph::workflow::{Carry, Loop, OpKind, Plan, Use},
    tensor::{DType, Scalar, Tensor},
};

impl Run {
    pub(super) fn enter_loop(&mut self, plan: &Plan, index: usize) -> Result<(), RunError> {
        let each = &plan.loops[index];
        let mut symbols = self.symbols.clone();
        let mut cells = Vec::new();
        for carry in &each.carries {
            cells.push((carry.inside, self.first_state(plan, carry, &mut symbols)?));
        }
        let as_count = |tensor: &Tensor| match tensor.scalars().take(2).collect::<Vec<_>>()[..] {
            [Scalar::Int(count)] => u64::try_from(count).ok(),
            _ => None,
        };
        let wanted = "one integer that is not negative";
        let limit = self.control(plan, &each.max_iterations, "max_iterations", wanted, as_count)?;

        self.symbols = symbols;
        for (cell, tensor) in cells {
            self.values[cell] = Some(tensor);
        }
        self.frames.push(Frame { index, iteration: 0, limit, mask: Vec::new() });
        Ok(())
    }

    fn first_state(&self, plan: &Plan, carry: &Carry, symbols: &mut Symbols) -> Result<Tensor, RunError> {
        let name = &plan.values[carry.inside].name;
        let tensor = self.read(plan, carry.start())?.clone();
        if let Err(breach) = symbols.check(&tensor, &carry.cell.contract, &name.text, None) {
            let value = name_of(plan, carry.start().value);
            return Err(RunErrorKind::CellStart { cell: name.text.clone(), value, breach }.at(&name.origin));
        }
        Ok(tensor)
    }

    fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("a loop's operations run inside its frame")
    }

    pub(super) fn test_loop(&mut self, plan: &Plan, each: &Loop) -> Result<usize, RunError> {
        let Frame { iteration, limit, .. } = *self.frame();
        let read_mask = |tensor: &Tensor| tensor.booleans().filter(|mask| tensor.rank() <= 1 && !mask.is_empty());
        let mask = if iteration < limit {
            self.control(plan, &each.continue_when, "continue_when", "a bool of rank 0 or 1", read_mask)?
        } else {
            Vec::new()
        };
        if !mask.contains(&true) {
            self.frames.pop();
            for carry in &each.carries {
                self.values[carry.after] = self.values[carry.inside].clone();
            }
            return Ok(each.exit);
        }
        if let Some(id) = each.iteration
            && let Some(contract) = plan.contract(id)
        {
            let value = self.iteration_value(contract, iteration).map_err(|why| {
                let kind = RunErrorKind::Iteration {
                    value: name_of(plan, id),
                    contract: contract.to_string(),
                    why,
                };
                kind.at(&contract.origin)
            })?;
            self.values[id] = Some(value);
        }
        self.frame().mask = mask;
        Ok(each.test + 1)
    }

    fn iteration_value(&self, contract: &Contract, iteration: u64) -> Result<Tensor, IterationError> {
        let extent = |axis| match (contract.dim(axis), self.symbols.extent(contract, axis)) {
            (_, Some(extent)) => Ok(extent),
            (Dim::Any, None) => Ok(1),
            (symbol, None) => Err(IterationError::Unbound { symbol: symbol.to_string() }),
        };
        let shape = (0..contract.rank).map(extent).collect::<Result<_, _>>()?;
        Ok(Tensor::filled(DType::I64, shape, Scalar::Int(iteration.into()))?)
    }

    pub(super) fn commit_loop(&mut self, plan: &Plan, each: &Loop) -> Result<usize, RunError> {
        let mask = self.frame().mask.clone();
        let mut replaced = Vec::new();
        for carry in &each.carries {
            // Committed at once, since a later `next` may name this cell; and undone if a later carry fails.
            match self.next_state(plan, carry, &mask) {
                Ok(tensor) => replaced.push((carry.inside, self.values[carry.inside].replace(tensor))),
                Err(error) => {
                    for (cell, old) in replaced {
                        self.values[cell] = old;
                    }
                    return Err(error);
                }
            }
        }
        self.frame().iteration += 1;
        Ok(each.test)
    }

    fn next_state(&self, plan: &Plan, carry: &Carry, mask: &[bool]) -> Result<Tensor, RunError> {
        let old = self.value(carry.inside).expect("entering the loop filled the cell");
        let new = self.read(plan, &carry.next)?;
        let fault = |why: StateError| {
            let kind = RunErrorKind::CellChange {
                cell: name_of(plan, carry.inside),
                held: old.clone(),
                value: name_of(plan, carry.next.value),
                given: new.clone(),
                why,
            };
            kind.at(&carry.next.origin)
        };
        let axis = carry.recurrence.axis();
        // No tensor has the axis `usize::MAX`, so an invariant cell must keep every extent.
        if !old.joins(new, axis.unwrap_or(usize::MAX)) {
            return Err(fault(axis.map_or(StateError::Invariant, StateError::OtherAxis)));
        }
        match &carry.recurrence {
            Recurrence::Invariant => {}
            Recurrence::Bounded { axis, max } => {
                let extent = old.shape()[*axis].max(new.shape()[*axis]);
                state::check_bound(extent, &self.amounts(plan, carry, max, "max")?).map_err(fault)?;
            }
            Recurrence::Growing { axis, increment, max } => {
                let increment = self.amounts(plan, carry, increment, "increment")?;
                let max = self.amounts(plan, carry, max, "max")?;
                state::check_growth(old.shape()[*axis], new.shape()[*axis], &increment, &max).map_err(fault)?;
            }
        }
        if carry.cell.service_group.is_some() || !mask.contains(&false) {
            return Ok(new.clone());
        }
        state::freeze(carry, old, new, mask).map_err(fault)
    }

    /// A cell's `increment` or `max`.
    fn amounts(&self, plan: &Plan, carry: &Carry, read: &Use, field: &'static str) -> Result<Vec<usize>, RunError> {
        let wanted = "one integer that is not negative, or in a service group one for each row";
        self.control(plan, read, field, wanted, |tensor| {
            let amounts = tensor.integers()?.into_iter().map(|amount| usize::try_from(amount).ok());
            let amounts = amounts.collect::<Option<Vec<_>>>()?;
            let is_per_row = carry.cell.service_group.is_some() && !amounts.is_empty();
            (amounts.len() == 1 || is_per_row).then_some(amounts)
        })
    }

    /// Leaves the innermost loop with its cells as they are, if the next operation is in one.
    pub fn leave_loop(&mut self, plan: &Plan) {
        let Some(frame) = self.frames.last_mut() else { return };
        frame.limit = 0;
        self.position = plan.loops[frame.index].test;
    }

    /// How many invocations the run will have made at its end, if its first loop runs to its limit.
    pub fn estimate_invocations(&self, plan: &Plan) -> usize {
        let in_one_pass = self.invocations + invocations_among(plan, self.position..plan.ops.len());
        let Some(ahead) = plan.loops.first().filter(|each| self.position < each.exit) else {
            return in_one_pass;
        };
        let limit = self.value(ahead.max_iterations.value);
        let limit = limit.and_then(|limit| limit.integers()?.first().copied()).unwrap_or(0);
        let begun = self.frames.first().map_or(0, |frame| frame.iteration) + 1;
        let repeats = (limit.max(0) as u64).saturating_sub(begun).min(u32::MAX.into()) as usize;
        in_one_pass + repeats * invocations_among(plan, ahead.test..ahead.exit)
    }

    pub fn is_at_loop_test(&self, plan: &Plan) -> bool {
        plan.ops
            .get(self.position)
            .is_some_and(|op| matches!(op.kind, OpKind::LoopTest(_)))
    }
}

/// One arm of a branch runs, so an invocation in an arm counts as half.
fn invocations_among(plan: &Plan, ops: Range<usize>) -> usize {
    let invocations = ops.filter(|&op| plan.invoke_at(op).is_some());
    let halves = invocations.map(|op| if plan.is_conditional(plan.ops[op].step) { 1 } else { 2 });
    halves.sum::<usize>().div_ceil(2)
}
