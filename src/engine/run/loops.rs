//! Entering, testing and committing a loop.

use super::{Frame, Run};
use crate::{
    finding::Finding,
    format::workflow::{Dim, Recurrence},
    graph::workflow::{Carry, Loop, OpKind, Plan, Use},
    tensor::{DType, Scalar, Tensor},
};

impl Run {
    pub(super) fn enter_loop(&mut self, plan: &Plan, index: usize) -> Result<(), Finding> {
        let (each, mut symbols, mut cells) = (&plan.loops[index], self.symbols.clone(), Vec::new());
        for carry in &each.carries {
            let start = carry.initial.as_ref().unwrap_or(&carry.initializer);
            let (name, contract, tensor) =
                (&plan.values[carry.inside].name, &carry.cell.contract, self.read(plan, start)?);
            symbols.check(tensor, contract, &name.text, None).map_err(|mismatch| {
                let source = &plan.values[start.value].name;
                let message = format!(
                    "the cell `{name}` is {contract}, but starts from `{source}`, which is {tensor}: {}",
                    mismatch.why
                );
                Finding::error("run/state", message)
                    .about(name.to_string())
                    .at(&name.origin)
                    .see(&contract.origin, "declared here")
            })?;
            cells.push((carry.inside, tensor.clone()));
        }
        let limit = self.control(plan, &each.max_iterations, "one integer that is not negative", |tensor| {
            if let [Scalar::Int(count)] = tensor.scalars().take(2).collect::<Vec<_>>()[..] {
                u64::try_from(count).ok()
            } else {
                None
            }
        })?;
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
            self.control(plan, &each.continue_when, "a bool of rank 0 or 1", read_mask)?
        } else {
            Vec::new()
        };
        if !mask.contains(&true) {
            self.frames.pop();
            each.carries.iter().for_each(|carry| self.values[carry.after] = self.values[carry.inside].clone());
            return Ok(each.exit);
        }
        if let Some((id, contract)) = each.iteration.and_then(|id| Some((id, plan.contract(id)?))) {
            let extent = |axis| match contract.dim(axis) {
                Dim::Any => Ok(1),
                dim => {
                    self.symbols.extent(contract, axis).ok_or_else(|| format!("nothing has bound the symbol `{dim}`"))
                }
            };
            let shape: Result<_, _> = (0..contract.rank).map(extent).collect();
            let value = shape
                .and_then(|shape| Tensor::filled(DType::I64, shape, Scalar::Int(iteration.into())))
                .map_err(|why| {
                    let message =
                        format!("the iteration value `{}`, {contract}, cannot be built: {why}", plan.values[id].name);
                    Finding::error("run/control", message).at(&contract.origin)
                })?;
            self.values[id] = Some(value);
        }
        self.frame().mask = mask;
        Ok(each.test + 1)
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
        let (old, new) =
            (self.value(carry.inside).expect("entering the loop filled the cell"), self.read(plan, &carry.next)?);
        let fault = |why: String| {
            let (name, next) = (&plan.values[carry.inside].name, &plan.values[carry.next.value].name);
            let message = format!("the cell `{name}` is {old}, and cannot become `{next}`, which is {new}: {why}");
            Finding::error("run/state", message).about(name.to_string()).at(&carry.next.origin)
        };
        let (axis, is_served) = (carry.recurrence.axis(), carry.cell.service_group.is_some());
        if !old.joins(new, axis.unwrap_or(usize::MAX)) {
            return Err(fault(
                axis.map_or("it is `invariant`".into(), |axis| format!("only the extent of axis {axis} may change")),
            ));
        }
        let amounts = |read: &Use| {
            self.control(
                plan,
                read,
                "one integer that is not negative, or in a service group one for each row",
                |tensor| {
                    let amounts = tensor
                        .integers()?
                        .into_iter()
                        .map(|amount| usize::try_from(amount).ok())
                        .collect::<Option<Vec<_>>>()?;
                    (amounts.len() == 1 || (is_served && !amounts.is_empty())).then_some(amounts)
                },
            )
        };
        let extents = axis.map_or((0, 0), |axis| (old.shape()[axis], new.shape()[axis]));
        match &carry.recurrence {
            Recurrence::Invariant => Ok(()),
            Recurrence::Bounded { max, .. } => check_bound(extents.0.max(extents.1), &amounts(max)?),
            Recurrence::Growing { increment, max, .. } => check_growth(extents, &amounts(increment)?, &amounts(max)?),
        }
        .map_err(fault)?;
        if is_served || !mask.contains(&false) { Ok(new.clone()) } else { freeze(carry, old, new, mask).map_err(fault) }
    }

    /// Leaves the innermost loop with its cells as they are, if the next operation is in one.
    pub fn leave_loop(&mut self, plan: &Plan) {
        let Some(frame) = self.frames.last_mut() else { return };
        frame.limit = 0;
        self.position = plan.loops[frame.index].test;
    }

    pub fn is_at_loop_test(&self, plan: &Plan) -> bool {
        plan.ops.get(self.position).is_some_and(|op| matches!(op.kind, OpKind::LoopTest(_)))
    }
}

fn check_bound(extent: usize, max: &[usize]) -> Result<(), String> {
    let most = max.iter().copied().max().unwrap_or(0);
    if extent <= most { Ok(()) } else { Err(format!("the extent {extent} is past its `max`, {most}")) }
}

fn check_growth((old, new): (usize, usize), increment: &[usize], max: &[usize]) -> Result<(), String> {
    match (increment, max) {
        (&[increment], [_]) if old.checked_add(increment) != Some(new) => {
            Err(format!("it must grow by its `increment`, {increment}"))
        }
        ([_], [_]) => check_bound(new, max),
        _ if increment.len() > 1 && max.len() > 1 && increment.len() != max.len() => {
            Err(format!("`increment` has {} elements and `max` has {}", increment.len(), max.len()))
        }
        _ => match increment
            .iter()
            .cycle()
            .zip(max.iter().cycle())
            .take(increment.len().max(max.len()))
            .find(|(step, most)| step > most)
        {
            Some((step, most)) => Err(format!("an `increment` of {step} is past its `max`, {most}")),
            None => check_bound(new, max),
        },
    }
}

/// Rows whose mask is false keep what they had.
fn freeze(carry: &Carry, old: &Tensor, new: &Tensor, mask: &[bool]) -> Result<Tensor, String> {
    let layout = &carry.cell.contract.layout;
    let axis = layout.request_axis().filter(|&axis| axis < old.rank() && old.dtype().is_numeric());
    let axis = axis.ok_or("some rows have finished, and a cell with no request axis cannot freeze them")?;
    let factor = layout.factor_on(axis);
    if Some(old.shape()[axis]) != mask.len().checked_mul(factor) || new.shape()[axis] != old.shape()[axis] {
        Err(format!("some rows have finished, and its rows do not fit a mask of {}", mask.len()))
    } else if matches!(carry.recurrence, Recurrence::Bounded { .. }) && old.shape() != new.shape() {
        Err("some rows have finished, and a `bounded` cell that changes shape cannot freeze them".into())
    } else {
        Ok(new.with_rows_of(old, axis, |row| !mask[row / factor]))
    }
}
