//! Typed calls that make a [`Plan`]. The workflow compiler and the pipelines that need no workflow file both use them.

use std::sync::Arc;

use typed_index_collections::{TiSlice, ti_vec};

use super::plan::*;
use crate::{
    finding::Origin,
    format::workflow::{Cell, Component, Contract, Input, Name, Named, Output, Recurrence},
};

#[derive(Default)]
pub struct PlanBuilder {
    plan: Plan,
    components: Named<Arc<Component>>,
    /// By operation: the name under which an invocation is shown.
    aliases: Vec<(usize, Name)>,
    /// The step that the next one goes into.
    parent: Option<StepId>,
}

/// An invocation to add to a plan.
#[derive(Default)]
pub struct NewInvoke {
    pub component: Name,
    /// By port.
    pub inputs: Vec<(Name, Use)>,
    /// Each port, with the name of the value that it defines.
    pub outputs: Vec<(Name, Name)>,
    pub guards: Vec<CapacityGuard>,
    pub origin: Origin,
}

/// A state cell for a loop to carry.
pub struct NewCell {
    pub name: Name,
    pub cell: Arc<Cell>,
    pub initializer: Use,
    pub initial: Option<Use>,
    pub recurrence: Recurrence<Use>,
}

/// A loop whose body is being added.
pub struct OpenLoop {
    pub step: StepId,
    pub iteration: Option<ValueId>,
    /// The value that each cell has in the body.
    pub cells: Vec<ValueId>,
    index: usize,
    declared: Vec<NewCell>,
}

/// A branch whose arms are being added.
pub struct OpenBranch {
    pub step: StepId,
    head: usize,
    branch: Branch,
    /// Each arm's last operation, with what the arm gives for each output of the branch.
    ends: Vec<(usize, Vec<Option<Use>>)>,
}

impl NewInvoke {
    pub fn of(component: &str) -> Self {
        Self { component: component.into(), ..Self::default() }
    }

    pub fn input(mut self, port: &str, value: ValueId) -> Self {
        self.inputs.push((port.into(), value.into()));
        self
    }

    /// Leaves the port unbound if there is no value.
    pub fn optional_input(self, port: &str, value: Option<ValueId>) -> Self {
        match value {
            Some(value) => self.input(port, value),
            None => self,
        }
    }

    pub fn output(mut self, port: &str, name: &str) -> Self {
        self.outputs.push((port.into(), name.into()));
        self
    }
}

impl NewCell {
    /// One whose extent on this axis may change, up to the value `max`.
    pub fn bounded(name: &str, contract: Arc<Contract>, start: ValueId, axis: usize, max: ValueId) -> Self {
        Self {
            recurrence: Recurrence::Bounded { axis, max: max.into() },
            ..Self::invariant(name, contract, start)
        }
    }

    /// One that keeps its shape.
    pub fn invariant(name: &str, contract: Arc<Contract>, start: ValueId) -> Self {
        Self {
            name: name.into(),
            cell: Arc::new(Cell::local(contract)),
            initializer: start.into(),
            initial: None,
            recurrence: Recurrence::Invariant,
        }
    }
}

/// Declarations.
impl PlanBuilder {
    pub fn values(&self) -> &TiSlice<ValueId, Value> {
        &self.plan.values
    }

    pub fn value(&mut self, name: Name, contract: Option<Arc<Contract>>, producer: Producer) -> ValueId {
        self.plan.values.push_and_get_key(Value {
            name,
            contract,
            producer,
            is_cache: false,
            is_internal: false,
        })
    }

    fn contract_of(&self, read: &Use) -> Option<Arc<Contract>> {
        self.plan.values[read.value].contract.clone()
    }

    pub fn mark_as_cache(&mut self, values: impl IntoIterator<Item = ValueId>) {
        for value in values {
            self.plan.values[value].is_cache = true;
        }
    }

    pub fn mark_as_internal(&mut self, values: impl IntoIterator<Item = ValueId>) {
        for value in values {
            self.plan.values[value].is_internal = true;
        }
    }

    pub fn component(&mut self, name: impl Into<Name>, component: impl Into<Arc<Component>>) {
        self.components.insert(name.into(), component.into());
    }

    pub fn input(&mut self, name: impl Into<Name>, input: impl Into<Arc<Input>>) -> ValueId {
        let name = name.into();
        let input = input.into();
        let value = self.value(name.clone(), Some(input.contract.clone()), Producer::Input);
        self.plan.inputs.push(InputSlot { name, input, value, presence: None });
        value
    }

    /// The flag that says whether the input at this position was given.
    pub fn presence_flag(&mut self, input: usize, name: &Name) -> ValueId {
        let contract = Arc::new(Contract::presence_flag(&name.origin));
        let flag = self.value(name.clone(), Some(contract), Producer::Presence);
        self.plan.inputs[input].presence = Some(flag);
        flag
    }

    pub fn output(&mut self, name: impl Into<Name>, output: impl Into<Arc<Output>>) {
        let name = name.into();
        let output = output.into();
        self.plan.outputs.push(OutputSlot { name, output, row_wise: false });
    }

    /// Puts the declarations in name order, and joins each step to those that it names.
    pub fn finish(self) -> Plan {
        let mut plan = self.plan;
        plan.components = self.components.into_iter().collect();
        plan.inputs.sort_by(|a, b| a.name.cmp(&b.name));
        plan.outputs.sort_by(|a, b| a.name.cmp(&b.name));
        plan.calls = ti_vec![Vec::new(); plan.components.len()];
        let mut ops = std::mem::take(&mut plan.ops);
        for (index, op) in ops.iter_mut().enumerate() {
            match &mut op.kind {
                OpKind::Invoke(invoke) => {
                    invoke.component = plan.component_named(&invoke.name);
                    if let Some(component) = invoke.component {
                        plan.calls[component].push(index);
                    }
                }
                OpKind::Emit(emit) => {
                    emit.output = plan.output_named(&emit.name);
                    if let Some(output) = emit.output {
                        plan.outputs[output].row_wise |= emit.selects_rows();
                    }
                }
                _ => {}
            }
        }
        for (op, alias) in self.aliases {
            plan.steps[ops[op].step].label = alias.to_string();
            if let OpKind::Invoke(invoke) = &mut ops[op].kind {
                invoke.name = alias;
            }
        }
        Plan { ops, ..plan }
    }
}

/// Steps.
impl PlanBuilder {
    /// Adds a row to the tree of steps. It holds all that is added before [`end_step`](Self::end_step).
    pub fn begin_step(&mut self, shape: StepShape, label: impl Into<String>, origin: Origin) -> StepId {
        let step = self.plan.steps.next_key();
        let start = self.plan.ops.len();
        let depth = self.parent.map_or(0, |parent| self.plan.steps[parent].depth + 1);
        let info = StepInfo {
            shape,
            label: label.into(),
            note: String::new(),
            parent: self.parent,
            depth,
            ops: start..start,
            origin,
        };
        self.plan.steps.push(info);
        self.parent = Some(step);
        step
    }

    pub fn end_step(&mut self) {
        let step = self.current_step();
        self.plan.steps[step].ops.end = self.plan.ops.len();
        self.parent = self.plan.steps[step].parent;
    }

    fn current_step(&self) -> StepId {
        self.parent.expect("a step has been begun")
    }

    fn push(&mut self, step: StepId, kind: OpKind) -> usize {
        self.plan.ops.push(Op { step, kind });
        self.plan.ops.len() - 1
    }

    /// Gives the values that it defines, in the order of its outputs.
    pub fn invoke(&mut self, new: NewInvoke) -> Vec<ValueId> {
        let NewInvoke { component: name, mut inputs, guards, .. } = new;
        let step = self.begin_step(StepShape::Invoke, name.to_string(), new.origin);
        let component = self.components.get(&name).cloned();
        let mut outputs = Vec::new();
        for (port, value_name) in new.outputs {
            let contract = component.as_ref().and_then(|component| component.outputs.get(&port)).cloned();
            let value = self.value(value_name, contract, Producer::Port(step, port.clone()));
            outputs.push((port, value));
        }
        let defined = outputs.iter().map(|&(_, value)| value).collect();
        // Records list ports in this order, so it must not depend on how the step was written.
        inputs.sort_by(|a, b| a.0.cmp(&b.0));
        outputs.sort_by(|a, b| a.0.cmp(&b.0));
        self.push(step, OpKind::Invoke(Invoke { name, component: None, inputs, outputs, guards }));
        self.end_step();
        defined
    }

    /// Shows the invocation that was added last under another name than its component's.
    pub fn show_last_as(&mut self, name: &str) {
        self.aliases.push((self.plan.ops.len() - 1, name.into()));
    }

    pub fn note_last(&mut self, note: &str) {
        if let Some(step) = self.plan.steps.last_mut() {
            step.note = note.into();
        }
    }

    /// [`invoke`](Self::invoke), for a caller that knows how many outputs there are.
    pub fn invoke_for<const N: usize>(&mut self, new: NewInvoke) -> [ValueId; N] {
        self.invoke(new).try_into().expect("the caller counted the outputs")
    }

    pub fn emit(&mut self, emit: Emit, origin: Origin) {
        let step = self.begin_step(StepShape::Emit, format!("emit {}", emit.name), origin);
        self.push(step, OpKind::Emit(emit));
        self.end_step();
    }
}

/// Loops: `begin_loop`, any setup, `begin_body`, `continue_when`, the body, and `end_loop`.
impl PlanBuilder {
    pub fn begin_loop(&mut self, origin: Origin) {
        // Its setup may hold loops, so its index is known only when its body begins.
        self.begin_step(StepShape::Loop(0), "loop", origin);
    }

    pub fn begin_body(
        &mut self,
        max_iterations: Use,
        iteration: Option<(Name, Arc<Contract>)>,
        declared: Vec<NewCell>,
    ) -> OpenLoop {
        let step = self.current_step();
        let index = self.plan.loops.len();
        self.plan.steps[step].shape = StepShape::Loop(index);
        let iteration = iteration.map(|(name, contract)| self.value(name, Some(contract), Producer::Iteration(step)));
        let mut cells = Vec::new();
        for NewCell { name, cell, .. } in &declared {
            cells.push(self.value(name.clone(), Some(cell.contract.clone()), Producer::Cell(step)));
        }
        self.push(step, OpKind::LoopEnter(index));
        let test = self.push(step, OpKind::LoopTest(index));
        let continue_when = max_iterations.clone();
        self.plan.loops.push(Loop {
            step,
            max_iterations,
            continue_when,
            iteration,
            carries: Vec::new(),
            test,
            exit: 0,
        });
        OpenLoop { step, iteration, cells, index, declared }
    }

    /// It may be one of the loop's own cells.
    pub fn continue_when(&mut self, open: &OpenLoop, condition: Use) {
        self.plan.loops[open.index].continue_when = condition;
    }

    /// Takes the next value of each cell, and gives the value that each has after the loop.
    pub fn end_loop(&mut self, open: OpenLoop, nexts: Vec<Use>) -> Vec<ValueId> {
        let OpenLoop { step, cells, index, declared, .. } = open;
        self.plan.loops[index].exit = self.push(step, OpKind::LoopCommit(index)) + 1;
        let mut afters = Vec::new();
        for ((new, inside), next) in declared.into_iter().zip(cells).zip(nexts) {
            let NewCell { name, cell, initializer, initial, recurrence } = new;
            // A `next` that does not fit its cell is reported once, and not again wherever the cell is read.
            let fits = |contract: &Arc<Contract>| contract.conflict(&cell.contract, recurrence.axis()).is_none();
            let contract = self.contract_of(&next).filter(fits);
            let after = self.value(name, contract, Producer::Cell(step));
            self.plan.loops[index].carries.push(Carry {
                cell,
                initializer,
                initial,
                recurrence,
                next,
                inside,
                after,
            });
            afters.push(after);
        }
        self.end_step();
        afters
    }
}

/// Branches: `begin_branch`, then `begin_arm`, its steps and `end_arm` for each arm, and `end_branch`.
impl PlanBuilder {
    pub fn begin_branch(&mut self, predicate: Use, origin: Origin) -> OpenBranch {
        let label = format!("branch {}", self.plan.values[predicate.value].name);
        let step = self.begin_step(StepShape::Branch, label, origin);
        let branch = Branch { predicate, arms: Vec::new(), joins: Vec::new() };
        let head = self.push(step, OpKind::Branch(branch.clone()));
        OpenBranch { step, head, branch, ends: Vec::new() }
    }

    /// The default arm has no key, and comes last.
    pub fn begin_arm(&mut self, open: &mut OpenBranch, key: Option<Name>, origin: Origin) {
        let label = key.as_ref().map_or("default".into(), |key| format!("case {key}"));
        open.branch.arms.push((key, self.plan.ops.len()));
        self.begin_step(StepShape::Arm, label, origin);
    }

    /// Takes what the arm gives for each output of the branch.
    pub fn end_arm(&mut self, open: &mut OpenBranch, results: Vec<Option<Use>>) {
        let end = self.push(open.step, OpKind::Join { copies: Vec::new(), to: 0 });
        open.ends.push((end, results));
        self.end_step();
    }

    /// Takes the names of the branch's outputs, and gives their values.
    pub fn end_branch(&mut self, open: OpenBranch, names: Vec<Name>) -> Vec<ValueId> {
        let OpenBranch { step, head, mut branch, ends } = open;
        for (index, name) in names.into_iter().enumerate() {
            let sources: Vec<Use> = ends.iter().filter_map(|(_, results)| results[index].clone()).collect();
            let contract = sources.iter().find_map(|source| self.contract_of(source));
            branch.joins.push((self.value(name, contract, Producer::Join(step)), sources));
        }
        let joined: Vec<_> = branch.joins.iter().map(|&(value, _)| value).collect();
        for (end, results) in ends {
            let copy = |(from, &to): (Option<Use>, &ValueId)| Some((from?.value, to));
            let copies = results.into_iter().zip(&joined).filter_map(copy).collect();
            self.plan.ops[end].kind = OpKind::Join { copies, to: self.plan.ops.len() };
        }
        self.plan.ops[head].kind = OpKind::Branch(branch);
        self.end_step();
        joined
    }
}

/// Replays.
impl PlanBuilder {
    /// Adds the steps of each kind of call with `add`, which gives the values that they read and that they define.
    pub fn dispatch(&mut self, kinds: usize, mut add: impl FnMut(&mut Self, usize) -> (Vec<ValueId>, Vec<ValueId>)) {
        let step = self.current_step();
        let head = self.push(step, OpKind::Dispatch(Dispatch::default()));
        let mut dispatch = Dispatch::default();
        let mut ends = Vec::new();
        for kind in 0..kinds {
            dispatch.targets.push(self.plan.ops.len());
            let (inputs, outputs) = add(self, kind);
            dispatch.writes.extend(inputs);
            dispatch.reads.extend(outputs);
            ends.push(self.push(step, OpKind::Join { copies: Vec::new(), to: 0 }));
        }
        for end in ends {
            self.plan.ops[end].kind = OpKind::Join { copies: Vec::new(), to: self.plan.ops.len() };
        }
        self.plan.ops[head].kind = OpKind::Dispatch(dispatch);
    }
}
