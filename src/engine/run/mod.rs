//! The state machine. A [`Run`] is a position in a plan plus shared tensors, so a copy is cheap.

mod backend;
mod capacity;
mod emit;
mod error;
mod inputs;
mod invoke;
mod loops;
pub mod outputs;
pub mod rules;
mod sessions;
mod setup;
mod slot;
mod state;
mod symbols;

use std::{collections::BTreeMap, fmt::Display, sync::Arc, time::Duration};

pub use backend::{Backend, OnnxBackend, Ports, Review};
use error::RunErrorKind;
pub use error::{RunError, conversion_help};
pub use inputs::{Supplied, Supply};
pub use invoke::Invoker;
pub use sessions::Sessions;
pub use setup::{MadeUp, Setting, SettingGroup, Setup, Tape, TapedCall};
pub use slot::{Slot, SlotKey};
use symbols::Symbols;
use typed_index_collections::{TiSlice, TiVec};

use crate::{
    finding::in_iteration,
    graph::workflow::{Branch, Dispatch, Invoke, OpKind, Plan, Use, ValueId},
    tensor::{Scalar, Tensor},
};

#[derive(Clone, Default)]
pub struct Run {
    /// The next operation. The check of the outputs counts as one more after the plan's last.
    pub position: usize,
    pub invocations: usize,
    /// The loops that we are in, outermost first.
    pub frames: Vec<Frame>,
    pub slots: BTreeMap<SlotKey, Slot>,
    /// The streams that take no more emits.
    finalized: Vec<SlotKey>,
    /// A value outlives its scope here, so that it can still be looked at.
    values: TiVec<ValueId, Option<Tensor>>,
    symbols: Symbols,
    pub setup: Arc<Setup>,
    /// Whether a fork has replaced one of its values.
    pub is_edited: bool,
    /// In a replay: the iteration that the record gives the present call.
    taped_iteration: Option<u64>,
}

#[derive(Clone)]
pub struct Frame {
    /// Among the plan's loops.
    pub index: usize,
    pub iteration: u64,
    pub limit: u64,
    /// The rows that have not finished.
    mask: Vec<bool>,
}

/// One invocation that has run, with its tensors in the order of the step's ports.
pub struct Invocation {
    pub op: usize,
    /// How many came before it.
    pub index: usize,
    pub iteration: Option<u64>,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    pub elapsed: Duration,
}

impl Run {
    pub fn value(&self, id: ValueId) -> Option<&Tensor> {
        self.values.get(id)?.as_ref()
    }

    pub fn values(&self) -> &TiSlice<ValueId, Option<Tensor>> {
        &self.values
    }

    /// What has been emitted into the output of this name.
    pub fn output(&self, plan: &Plan, name: &str) -> Option<Tensor> {
        let key = SlotKey::of(plan.output_named(name)?);
        Some(self.slots.get(&key)?.joined())
    }

    pub fn replace(&mut self, id: ValueId, tensor: Tensor) {
        self.values[id] = Some(tensor);
    }

    /// The tensors that the next operation is given, if it is an invocation that has them all.
    pub fn next_inputs(&self, plan: &Plan) -> Option<Vec<Tensor>> {
        self.port_inputs(plan, plan.invoke_at(self.position)?).ok()
    }

    /// The next operation as an invocation with no outputs yet, if it is one that has all its inputs.
    pub fn next_invocation(&self, plan: &Plan) -> Option<Invocation> {
        Some(self.invocation_with(self.next_inputs(plan)?))
    }

    fn invocation_with(&self, inputs: Vec<Tensor>) -> Invocation {
        Invocation {
            op: self.position,
            index: self.invocations,
            iteration: self.iteration(),
            inputs,
            outputs: Vec::new(),
            elapsed: Duration::ZERO,
        }
    }

    fn port_inputs(&self, plan: &Plan, invoke: &Invoke) -> Result<Vec<Tensor>, RunError> {
        let backend = invoke.component.and_then(|component| self.setup.backends.get(component));
        let mut inputs = Vec::with_capacity(invoke.inputs.len());
        for (port, read) in &invoke.inputs {
            let tensor = self.read(plan, read)?;
            inputs.push(backend.map_or_else(|| tensor.clone(), |backend| backend.convert_input(port, tensor)));
        }
        Ok(inputs)
    }

    pub fn is_finished(&self, plan: &Plan) -> bool {
        self.position > plan.ops.len()
    }

    /// Of the innermost loop.
    pub fn iteration(&self) -> Option<u64> {
        if self.setup.tape.is_some() {
            return self.taped_iteration;
        }
        self.frames.last().map(|frame| frame.iteration)
    }

    /// Does one operation. On failure the run is as it was, so it stays paused before the fault.
    pub fn advance(&mut self, plan: &Plan, invoker: &mut Invoker) -> Result<Option<Arc<Invocation>>, RunError> {
        let Some(op) = plan.ops.get(self.position) else {
            self.check_outputs(plan)?;
            self.position += 1;
            return Ok(None);
        };
        let next = self.position + 1;
        let moved = match &op.kind {
            OpKind::Invoke(invoke) => {
                let done = Arc::new(invoker.invoke(self, invoke).map_err(|error| self.locate(plan, error))?);
                self.take_outputs(invoke, &done);
                return Ok(Some(done));
            }
            OpKind::Emit(emit) => self.emit(plan, emit).map(|()| next),
            OpKind::LoopEnter(index) => self.enter_loop(plan, *index).map(|()| next),
            OpKind::LoopTest(index) => self.test_loop(plan, &plan.loops[*index]),
            OpKind::LoopCommit(index) => self.commit_loop(plan, &plan.loops[*index]),
            OpKind::Branch(branch) => self.choose_arm(plan, branch),
            OpKind::Dispatch(dispatch) => return self.dispatch(dispatch).map(|()| None),
            OpKind::Join { copies, to } => {
                for &(source, joined) in copies {
                    self.values[joined] = self.values[source].clone();
                }
                Ok(*to)
            }
        };
        self.position = moved.map_err(|error| self.locate(plan, error))?;
        Ok(None)
    }

    fn dispatch(&mut self, dispatch: &Dispatch) -> Result<(), RunError> {
        let tape = self.setup.tape.as_ref().expect("a plan that dispatches has a tape");
        let call = tape.next_call(self)?;
        for (value, tensor) in call.inputs {
            self.values[value] = Some(tensor);
        }
        self.taped_iteration = call.iteration;
        self.position = dispatch.targets[call.kind];
        Ok(())
    }

    /// Goes past the next operation, which is this invocation, as if it had just run.
    pub fn take_outputs(&mut self, invoke: &Invoke, done: &Invocation) {
        for ((_, id), tensor) in invoke.outputs.iter().zip(&done.outputs) {
            self.values[*id] = Some(tensor.clone());
        }
        self.invocations += 1;
        self.position += 1;
    }

    /// Adds the step and the iteration to an error of the next operation.
    fn locate(&self, plan: &Plan, error: RunError) -> RunError {
        let step = plan.ops[self.position].step;
        error.in_step(in_iteration(plan.step_name(step), self.iteration()), &plan.steps[step].origin)
    }

    fn read(&self, plan: &Plan, read: &Use) -> Result<&Tensor, RunError> {
        let absent = || RunErrorKind::Absent { value: name_of(plan, read.value) }.at(&read.origin);
        self.value(read.value).ok_or_else(absent)
    }

    /// A value that steers the run, as `convert` reads it.
    fn control<T>(
        &self,
        plan: &Plan,
        read: &Use,
        field: &'static str,
        wanted: impl Display,
        convert: impl FnOnce(&Tensor) -> Option<T>,
    ) -> Result<T, RunError> {
        let tensor = self.read(plan, read)?;
        convert(tensor).ok_or_else(|| {
            let kind = RunErrorKind::Control {
                field,
                wanted: wanted.to_string(),
                value: name_of(plan, read.value),
                given: tensor.clone(),
            };
            kind.at(&read.origin)
        })
    }

    /// Gives the arm's first operation.
    fn choose_arm(&self, plan: &Plan, Branch { predicate, arms, .. }: &Branch) -> Result<usize, RunError> {
        let as_key = |tensor: &Tensor| match (tensor.len() == 1).then(|| tensor.scalar(0))? {
            Scalar::Float(_) => None,
            key => Some(key.to_string()),
        };
        let key = self.control(plan, predicate, "predicate", "one bool or integer", as_key)?;
        if let Some(&(_, start)) = arms.iter().find(|(case, _)| case.as_ref().is_none_or(|case| **case == key)) {
            return Ok(start);
        }
        let cases = arms.iter().flat_map(|(case, _)| case).map(|case| case.text.clone()).collect();
        Err(RunErrorKind::NoArm { value: name_of(plan, predicate.value), key, cases }.at(&predicate.origin))
    }
}

fn name_of(plan: &Plan, value: ValueId) -> Arc<str> {
    plan.values[value].name.text.clone()
}
