//! The state machine. A [`Run`] is a position in a plan plus shared tensors, so a copy is cheap.

mod backend;
mod capacity;
mod emit;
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

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use typed_index_collections::{TiSlice, TiVec};

pub use backend::{Backend, OnnxBackend, Ports};
pub use inputs::{Supplied, Supply, conversion_help, input_fault};
pub use invoke::Invoker;
pub use sessions::Sessions;
pub use setup::{MadeUp, Setting, SettingGroup, Setup, Tape, TapedCall};
pub use slot::{Slot, SlotKey};
use symbols::Symbols;

use crate::{
    finding::{Finding, in_iteration, listed},
    graph::workflow::{Branch, Dispatch, Invoke, OpKind, Plan, Use, ValueId},
    tensor::{Scalar, Tensor},
};
use rules::{RUN_CONTROL, RUN_INPUT};

#[derive(Clone, Default)]
pub struct Run {
    /// The next operation. The check of the outputs counts as one more after the plan's last.
    pub position: usize,
    pub invocations: usize,
    /// The loops that we are in, outermost first.
    pub frames: Vec<Frame>,
    pub slots: BTreeMap<SlotKey, Slot>,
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
    pub index: usize,
    pub iteration: u64,
    pub limit: u64,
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
        Some(
            self.slots
                .get(&SlotKey { output: plan.output_named(name)?, row: None })?
                .joined(),
        )
    }

    pub fn replace(&mut self, id: ValueId, tensor: Tensor) {
        self.values[id] = Some(tensor);
    }

    /// The tensors that the next operation is given, if it is an invocation that has them all.
    pub fn next_inputs(&self, plan: &Plan) -> Option<Vec<Tensor>> {
        self.port_inputs(plan, plan.invoke_at(self.position)?).ok()
    }

    /// The same, as an invocation with no outputs yet.
    pub fn next_invocation(&self, plan: &Plan) -> Option<Invocation> {
        Some(Invocation {
            op: self.position,
            index: self.invocations,
            iteration: self.iteration(),
            inputs: self.next_inputs(plan)?,
            outputs: Vec::new(),
            elapsed: Duration::ZERO,
        })
    }

    fn port_inputs(&self, plan: &Plan, invoke: &Invoke) -> Result<Vec<Tensor>, Finding> {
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
    pub fn advance(&mut self, plan: &Plan, invoker: &mut Invoker) -> Result<Option<Arc<Invocation>>, Finding> {
        let Some(op) = plan.ops.get(self.position) else {
            self.check_outputs(plan)?;
            self.position += 1;
            return Ok(None);
        };
        let next = self.position + 1;
        let moved = match &op.kind {
            OpKind::Invoke(invoke) => {
                let done = Arc::new(invoker.invoke(self, invoke).map_err(|finding| self.locate(plan, finding))?);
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
                copies
                    .iter()
                    .for_each(|&(from, to)| self.values[to] = self.values[from].clone());
                Ok(*to)
            }
        };
        self.position = moved.map_err(|finding| self.locate(plan, finding))?;
        Ok(None)
    }

    fn dispatch(&mut self, dispatch: &Dispatch) -> Result<(), Finding> {
        let call = self
            .setup
            .tape
            .as_ref()
            .expect("a plan that dispatches has a tape")
            .next_call(self)?;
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

    /// Adds the step and the iteration to a finding about the next operation.
    fn locate(&self, plan: &Plan, mut finding: Finding) -> Finding {
        let step = plan.ops[self.position].step;
        finding.message = format!("{}: {}", in_iteration(plan.step_name(step), self.iteration()), finding.message);
        match finding.place {
            None => finding.at(&plan.steps[step].origin),
            Some(_) => finding,
        }
    }

    fn read(&self, plan: &Plan, read: &Use) -> Result<&Tensor, Finding> {
        let absent =
            || Finding::error(&RUN_INPUT, format!("`{}` is absent", plan.values[read.value].name)).at(&read.origin);
        self.value(read.value).ok_or_else(absent)
    }

    /// A value that steers the run, as `convert` reads it.
    fn control<T>(
        &self,
        plan: &Plan,
        read: &Use,
        field: &str,
        wanted: &str,
        convert: impl FnOnce(&Tensor) -> Option<T>,
    ) -> Result<T, Finding> {
        let tensor = self.read(plan, read)?;
        convert(tensor).ok_or_else(|| {
            let name = &plan.values[read.value].name;
            let elements = tensor.elements_text(8).map_or(String::new(), |text| format!(" = {text}"));
            let message = format!("`{field}` must be {wanted}, but `{name}` is {tensor}{elements}");
            Finding::error(&RUN_CONTROL, message).about(name.to_string()).at(&read.origin)
        })
    }

    fn choose_arm(&self, plan: &Plan, branch: &Branch) -> Result<usize, Finding> {
        let key = self.control(plan, &branch.predicate, "predicate", "one bool or integer", |tensor| {
            (tensor.len() == 1)
                .then(|| tensor.scalar(0))
                .filter(|value| !matches!(value, Scalar::Float(_)))
        })?;
        let key = key.to_string();
        let arm = branch
            .arms
            .iter()
            .find(|(case, _)| case.as_ref().is_none_or(|case| **case == key));
        arm.map(|&(_, start)| start).ok_or_else(|| {
            let (name, cases) = (
                &plan.values[branch.predicate.value].name,
                listed(branch.arms.iter().flat_map(|(case, _)| case)),
            );
            let message = format!("`{name}` is {key}, but the branch has only the cases {cases} and no `default`");
            Finding::error(&RUN_CONTROL, message)
                .about(name.to_string())
                .at(&branch.predicate.origin)
        })
    }
}
