//! Entering, testing and committing a loop.

use std::{fmt::Display, ops::Range};

use super::{
    Frame, Run,
    rules::{RUN_CONTROL, RUN_STATE},
    state::{self, StateError},
};
use crate::{
    finding::Finding,
    format::workflow::{Contract, Dim, Recurrence},
    graph::workflow::{Carry, Loop, OpKind, Plan, Use},
    tensor::{DType, Scalar, Tensor},
};

impl Run {
    pub(super) fn enter_loop(&mut self, plan: &Plan, index: usize) -> Result<(), Finding> {
        let each = &plan.loops[index];
        let mut symbols = self.symbols.clone();
        let mut cells = Vec::new();
        for carry in &each.carries {
            let start = carry.start();
            let name = &plan.values[carry.inside].name;
            let contract = &carry.cell.contract;
            let tensor = self.read(plan, start)?;
            symbols.check(tensor, contract, &name.text, None).map_err(|mismatch| {
                let source = &plan.values[start.value].name;
                let message = format!(
                    "the cell `{name}` is {contract}, but starts from `{source}`, which is {tensor}: {}",
                    mismatch
                );
                Finding::error(&RUN_STATE, message)
                    .about(name.to_string())
                    .at(&name.origin)
                    .see(&contract.origin, "declared here")
            })?;
            cells.push((carry.inside, tensor.clone()));
        }
        let limit = self.control(
            plan,
            &each.max_iterations,
            "max_iterations",
            "one integer that is not negative",
            |tensor| {
                if let [Scalar::Int(count)] = tensor.scalars().take(2).collect::<Vec<_>>()[..] {
                    u64::try_from(count).ok()
                } else {
                    None
                }
            },
        )?;
        self.symbols = symbols;
        cells.into_iter().for_each(|(id, tensor)| self.values[id] = Some(tensor));
        self.frames.push(Frame { index, iteration: 0, limit, mask: Vec::new() });
        Ok(())
    }

    fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("a loop's operations run inside its frame")
    }

    pub(super) fn test_loop(&mut self, plan: &Plan, each: &Loop) -> Result<usize, Finding> {
        let Frame { iteration, limit, .. } = *self.frame();
        let read_mask = |tensor: &Tensor| tensor.booleans().filter(|mask| tensor.rank() <= 1 && !mask.is_empty());
        let mask = if iteration < limit {
            self.control(plan, &each.continue_when, "continue_when", "a bool of rank 0 or 1", read_mask)?
        } else {
            Vec::new()
        };
        if !mask.contains(&true) {
            self.frames.pop();
            each.carries
                .iter()
                .for_each(|carry| self.values[carry.after] = self.values[carry.inside].clone());
            return Ok(each.exit);
        }
        if let Some(id) = each.iteration
            && let Some(contract) = plan.contract(id)
        {
            self.values[id] = Some(self.iteration_value(&plan.values[id].name, contract, iteration)?);
        }
        self.frame().mask = mask;
        Ok(each.test + 1)
    }

    fn iteration_value(&self, name: &str, contract: &Contract, iteration: u64) -> Result<Tensor, Finding> {
        let fault = |why: &dyn Display| {
            let message = format!("the iteration value `{name}`, {contract}, cannot be built: {why}");
            Finding::error(&RUN_CONTROL, message).at(&contract.origin)
        };
        let mut shape = Vec::new();
        for axis in 0..contract.rank {
            shape.push(match (contract.dim(axis), self.symbols.extent(contract, axis)) {
                (_, Some(extent)) => extent,
                (Dim::Any, None) => 1,
                (symbol, None) => return Err(fault(&format_args!("nothing has bound the symbol `{symbol}`"))),
            });
        }
        Tensor::filled(DType::I64, shape, Scalar::Int(iteration.into())).map_err(|why| fault(&why))
    }

    pub(super) fn commit_loop(&mut self, plan: &Plan, each: &Loop) -> Result<usize, Finding> {
        let (mask, mut replaced) = (self.frame().mask.clone(), Vec::new());
        for carry in &each.carries {
            // Committed at once, since a later `next` may name this cell; and undone if a later carry fails.
            match self.next_state(plan, carry, &mask) {
                Ok(tensor) => replaced.push((carry.inside, self.values[carry.inside].replace(tensor))),
                Err(finding) => {
                    replaced.into_iter().for_each(|(id, old)| self.values[id] = old);
                    return Err(finding);
                }
            }
        }
        self.frame().iteration += 1;
        Ok(each.test)
    }

    fn next_state(&self, plan: &Plan, carry: &Carry, mask: &[bool]) -> Result<Tensor, Finding> {
        let old = self.value(carry.inside).expect("entering the loop filled the cell");
        let new = self.read(plan, &carry.next)?;
        let fault = |why: StateError| {
            let name = &plan.values[carry.inside].name;
            let next = &plan.values[carry.next.value].name;
            let message = format!("the cell `{name}` is {old}, and cannot become `{next}`, which is {new}: {why}");
            Finding::error(&RUN_STATE, message)
                .about(name.to_string())
                .at(&carry.next.origin)
        };
        let axis = carry.recurrence.axis();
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
    fn amounts(&self, plan: &Plan, carry: &Carry, read: &Use, field: &str) -> Result<Vec<usize>, Finding> {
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
