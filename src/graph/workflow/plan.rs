//! A workflow as a flat list of operations over numbered values, so that a position in a run is one index.

use std::{collections::HashSet, ops::Range, sync::Arc};

use typed_index_collections::TiVec;

use crate::{
    finding::Origin,
    format::workflow::{Cell, Component, Contract, EmitMode, Input, Name, Output, Recurrence},
    graph::id::id,
};

id! {
    /// One definition of a name in a plan.
    pub struct ValueId;
}

id! {
    /// A step in the plan's tree.
    pub struct StepId;
}

id! {
    /// A graph or a built-in component that steps invoke.
    pub struct ComponentId;
}

#[derive(Default)]
pub struct Plan {
    pub ops: Vec<Op>,
    /// One for each definition, so a name that is used again in another scope has two.
    pub values: TiVec<ValueId, Value>,
    /// The tree of steps in the order written, parents first.
    pub steps: TiVec<StepId, StepInfo>,
    pub loops: Vec<Loop>,
    /// In name order.
    pub components: TiVec<ComponentId, (Name, Arc<Component>)>,
    /// In name order.
    pub inputs: Vec<InputSlot>,
    /// In name order.
    pub outputs: Vec<OutputSlot>,
    /// The operations that invoke each component.
    pub calls: TiVec<ComponentId, Vec<usize>>,
    pub dynamic_symbols: HashSet<Arc<str>>,
    /// What the server reads, as far as it is given.
    pub serving: Vec<(ServingField, Use)>,
    pub visible_at_end: HashSet<ValueId>,
    /// The state cells that are declared, and that no loop carries.
    pub uncarried_cells: Vec<Name>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ServingField {
    Active,
    Done,
    AcceptedLen,
}

impl ServingField {
    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Done => "done",
            Self::AcceptedLen => "accepted_len",
        }
    }
}

pub struct Value {
    pub name: Name,
    pub contract: Option<Arc<Contract>>,
    pub producer: Producer,
    /// Whether it is a part of a KV cache, all of which is shown as one row.
    pub is_cache: bool,
    /// Whether it is our own bookkeeping, which the Values pane leaves out.
    pub is_internal: bool,
}

#[derive(Clone)]
pub enum Producer {
    Input,
    Presence,
    Port(StepId, Name),
    Iteration(StepId),
    Cell(StepId),
    Join(StepId),
    /// An input of a recorded call.
    Recorded,
    /// A name that is read but not visible. The workflow is refused.
    Undefined,
}

/// One reading of a value.
#[derive(Clone)]
pub struct Use {
    pub value: ValueId,
    pub origin: Origin,
}

pub struct InputSlot {
    pub name: Name,
    pub input: Arc<Input>,
    pub value: ValueId,
    pub presence: Option<ValueId>,
}

pub struct OutputSlot {
    pub name: Name,
    pub output: Arc<Output>,
    pub row_wise: bool,
}

pub struct StepInfo {
    pub shape: StepShape,
    pub label: String,
    /// What tells it from another step with that label.
    pub note: String,
    pub parent: Option<StepId>,
    pub depth: usize,
    pub ops: Range<usize>,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StepShape {
    Sequence,
    Invoke,
    Loop(usize),
    Setup,
    Branch,
    Arm,
    Emit,
    /// Several emits, which start folded.
    Outputs,
}

pub struct Op {
    pub step: StepId,
    pub kind: OpKind,
}

pub enum OpKind {
    Invoke(Invoke),
    Emit(Emit),
    /// After the setup: fills the cells and reads the limit.
    LoopEnter(usize),
    /// Before each iteration: leaves the loop, or defines the iteration value.
    LoopTest(usize),
    /// After each iteration: commits the carries and goes back to the test.
    LoopCommit(usize),
    Branch(Branch),
    Dispatch(Dispatch),
    /// At the end of an arm: defines the branch's outputs, and goes past the other arms.
    Join {
        copies: Vec<(ValueId, ValueId)>,
        to: usize,
    },
}

/// Takes the next call of a record: gives its inputs their values, and goes to its invocation.
#[derive(Clone, Default)]
pub struct Dispatch {
    /// The first operation for each kind of call.
    pub targets: Vec<usize>,
    pub writes: Vec<ValueId>,
    /// The outputs that a later call may be given.
    pub reads: Vec<ValueId>,
}

pub struct Invoke {
    /// That of the component, unless several graphs go by one name.
    pub name: Name,
    /// `None` if there is no such component. The workflow is refused.
    pub component: Option<ComponentId>,
    pub inputs: Vec<(Name, Use)>,
    pub outputs: Vec<(Name, ValueId)>,
    pub guards: Vec<CapacityGuard>,
}

/// What an `indexed_scatter` group demands of one invocation.
pub struct CapacityGuard {
    pub group: Name,
    pub capacity: Option<ValueId>,
    pub write_indices_port: Name,
    pub cache_ports: Vec<Name>,
    pub sequence_axis: usize,
    pub logical_lengths: Option<ValueId>,
}

pub struct Emit {
    pub value: Option<Use>,
    pub name: Name,
    pub output: Option<usize>,
    pub mode: EmitMode,
    pub when: Option<Use>,
    pub valid_length: Option<Use>,
    pub axis: Option<usize>,
    pub stream: Option<Name>,
    /// Whether an `append` grows one buffer, so that the output is at hand at every step without being joined.
    pub is_in_place: bool,
}

pub struct Loop {
    pub step: StepId,
    pub max_iterations: Use,
    pub continue_when: Use,
    pub iteration: Option<ValueId>,
    pub carries: Vec<Carry>,
    /// The index of the `LoopTest`.
    pub test: usize,
    /// The index of whatever follows the `LoopCommit`.
    pub exit: usize,
}

pub struct Carry {
    pub cell: Arc<Cell>,
    pub initializer: Use,
    pub initial: Option<Use>,
    pub recurrence: Recurrence<Use>,
    pub next: Use,
    /// The cell's value in the body.
    pub inside: ValueId,
    /// The cell's value after the loop.
    pub after: ValueId,
}

#[derive(Clone)]
pub struct Branch {
    pub predicate: Use,
    /// Each arm's key, `None` for the default, and its first operation.
    pub arms: Vec<(Option<Name>, usize)>,
    pub joins: Vec<(ValueId, Vec<Use>)>,
}

impl From<ValueId> for Use {
    fn from(value: ValueId) -> Self {
        Self { value, origin: Origin::default() }
    }
}

impl Plan {
    pub fn input_named(&self, name: &str) -> Option<&InputSlot> {
        let index = self.inputs.binary_search_by(|slot| (*slot.name).cmp(name)).ok()?;
        Some(&self.inputs[index])
    }

    pub fn output_named(&self, name: &str) -> Option<usize> {
        self.outputs.binary_search_by(|slot| (*slot.name).cmp(name)).ok()
    }

    pub fn has_cache(&self) -> bool {
        self.values.iter().any(|value| value.is_cache)
    }

    pub fn component_named(&self, name: &str) -> Option<ComponentId> {
        self.components.binary_search_by(|(other, _)| (**other).cmp(name)).ok()
    }

    pub fn invokes(&self) -> impl Iterator<Item = (StepId, &Invoke)> {
        (0..self.ops.len()).filter_map(|op| Some((self.ops[op].step, self.invoke_at(op)?)))
    }

    /// Each with the index of its operation.
    pub fn calls_of(&self, component: ComponentId) -> impl Iterator<Item = (usize, &Invoke)> {
        self.calls[component].iter().filter_map(|&op| Some((op, self.invoke_at(op)?)))
    }

    /// The innermost loop whose body holds the operation.
    pub fn loop_around(&self, op: usize) -> Option<&Loop> {
        self.ancestry(self.ops[op].step).find_map(|step| {
            let StepShape::Loop(index) = self.steps[step].shape else {
                return None;
            };
            let each = &self.loops[index];
            (each.test..each.exit).contains(&op).then_some(each)
        })
    }

    pub fn emits(&self) -> impl Iterator<Item = (StepId, &Emit)> {
        self.ops.iter().filter_map(|op| match &op.kind {
            OpKind::Emit(emit) => Some((op.step, emit)),
            _ => None,
        })
    }

    pub fn invoke_at(&self, op: usize) -> Option<&Invoke> {
        match &self.ops.get(op)?.kind {
            OpKind::Invoke(invoke) => Some(invoke),
            _ => None,
        }
    }

    /// The emits into a stream that has a name of its own, each with the index of its operation and that name.
    pub fn stream_emits(&self) -> impl Iterator<Item = (usize, &Emit, &Name)> {
        self.ops.iter().enumerate().filter_map(|(index, op)| match &op.kind {
            OpKind::Emit(emit) => Some((index, emit, emit.named_stream()?)),
            _ => None,
        })
    }

    pub fn carries(&self) -> impl Iterator<Item = &Carry> {
        self.loops.iter().flat_map(|each| &each.carries)
    }

    /// The cell that is most likely the latent.
    pub fn main_cell(&self) -> Option<ValueId> {
        Some(self.carries().min_by_key(|carry| carry.cell.contract.rank.abs_diff(4))?.inside)
    }

    /// A name may stand for a value in each of several scopes. A cell after its loop is left out, as a copy.
    pub fn values_named(&self, name: &str) -> Vec<ValueId> {
        let named = self.values.keys().filter(|&id| *self.values[id].name == *name);
        named.filter(|&id| !self.carries().any(|carry| carry.after == id)).collect()
    }

    /// The step itself, then its parent, and so on.
    pub fn ancestry(&self, step: StepId) -> impl Iterator<Item = StepId> {
        std::iter::successors(Some(step), |&step| self.steps[step].parent)
    }

    pub fn is_conditional(&self, step: StepId) -> bool {
        self.ancestry(step).any(|step| self.steps[step].shape == StepShape::Arm)
    }

    /// The contract, unless it is unknown or itself refused.
    pub fn contract(&self, value: ValueId) -> Option<&Contract> {
        self.values[value].contract.as_deref().filter(|contract| contract.is_sound())
    }

    /// The innermost step at a path in the document, or for a component's path the first step that invokes it.
    pub fn step_at(&self, path: &str) -> Option<StepId> {
        let is_under = |prefix: &str| {
            path.strip_prefix(prefix)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let invoking = |&(_, invoke): &(StepId, &Invoke)| {
            invoke.component.is_some_and(|id| is_under(&self.components[id].0.origin.path))
        };
        let carrying = |each: &&Loop| {
            // A cell's own path is that of its initializer, less the last field.
            let mut initializers = each.carries.iter().map(|carry| &carry.cell.initializer.origin.path);
            initializers.any(|path| path.rsplit_once('.').is_some_and(|(cell, _)| is_under(cell)))
        };
        (self.steps.rposition(|step| is_under(&step.origin.path)))
            .or_else(|| self.invokes().find(invoking).map(|(step, _)| step))
            .or_else(|| self.loops.iter().find(carrying).map(|each| each.step))
    }

    /// For messages: ``step `steps[0].steps[2]` ``, or its label if it was not read from a file.
    pub fn step_name(&self, step: StepId) -> String {
        let StepInfo { label, origin, .. } = &self.steps[step];
        match origin.place {
            Some(_) => format!("step `{}`", origin.path.trim_start_matches("pipeline.workflow.")),
            None => format!("step `{label}`"),
        }
    }
}

impl Producer {
    pub fn step(&self) -> Option<StepId> {
        match *self {
            Self::Port(step, _) | Self::Iteration(step) | Self::Cell(step) | Self::Join(step) => Some(step),
            Self::Input | Self::Presence | Self::Recorded | Self::Undefined => None,
        }
    }
}

impl Invoke {
    pub fn input_ports(&self) -> impl Iterator<Item = &Name> {
        self.inputs.iter().map(|(port, _)| port)
    }

    pub fn output_ports(&self) -> impl Iterator<Item = &Name> {
        self.outputs.iter().map(|(port, _)| port)
    }
}

impl Carry {
    /// Whether an iteration gives the cell another value than the one that it had.
    pub fn is_updated(&self) -> bool {
        self.next.value != self.inside
    }

    /// What fills the cell as its loop is entered.
    pub fn start(&self) -> &Use {
        self.initial.as_ref().unwrap_or(&self.initializer)
    }
}

impl Emit {
    /// Puts the value in place of what the output held.
    pub fn replace(output: &str, value: ValueId) -> Self {
        Self {
            value: Some(value.into()),
            name: output.into(),
            output: None,
            mode: EmitMode::Replace,
            when: None,
            valid_length: None,
            axis: None,
            stream: None,
            is_in_place: false,
        }
    }

    pub fn append(output: &str, value: ValueId, axis: usize) -> Self {
        Self {
            mode: EmitMode::Append,
            axis: Some(axis),
            ..Self::replace(output, value)
        }
    }

    pub fn append_in_place(output: &str, value: ValueId, axis: usize) -> Self {
        Self {
            is_in_place: true,
            ..Self::append(output, value, axis)
        }
    }

    /// `None` if a tensor of this rank has no such axis.
    pub fn growth_axis(&self, rank: usize) -> Option<usize> {
        self.axis.or(rank.checked_sub(1)).filter(|&axis| axis < rank)
    }

    /// `stream` if it has that field, and else its mode.
    pub fn feature(&self) -> &'static str {
        if self.stream.is_some() {
            "stream"
        } else {
            self.mode.word()
        }
    }

    /// `None` for the output's own stream, which has the output's name.
    pub fn named_stream(&self) -> Option<&Name> {
        self.stream.as_ref().filter(|&stream| *stream != self.name)
    }

    pub fn selects_rows(&self) -> bool {
        self.when.is_some() || self.valid_length.is_some()
    }
}
