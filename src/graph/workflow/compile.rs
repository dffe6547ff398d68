//! From a written workflow to a [`Plan`]. Names are resolved here, so the rules about names fire here.

use std::{collections::HashSet, sync::Arc};

use super::{
    builder::{NewCell, NewInvoke, PlanBuilder},
    plan::*,
    rules::catalogue::{BRANCH_OUTPUTS, EMPTY_STEPS, PRESENCE, UNKNOWN_CELL, UNKNOWN_COMPONENT, UNKNOWN_OUTPUT},
    scope::Scope,
};
use crate::{
    finding::{Finding, Origin, Rule, did_you_mean, listed},
    format::workflow::{self as written, Dim, Name, Named, Recurrence, StepKind, Workflow},
};

struct Compiler<'a> {
    workflow: &'a Workflow,
    builder: PlanBuilder,
    scope: Scope,
}

pub fn compile(workflow: &Workflow) -> (Plan, Vec<Finding>) {
    let builder = PlanBuilder::default();
    let mut compiler = Compiler { workflow, builder, scope: Scope::default() };
    compiler.declarations();
    compiler.steps(&workflow.steps);
    let serving = compiler.serving();

    let mut plan = compiler.builder.finish();
    plan.serving = serving;
    plan.visible_at_end = compiler.scope.visible().iter().copied().collect();
    plan.dynamic_symbols = workflow.state.values().filter_map(|cell| dynamic_symbol(cell)).collect();
    let carried: HashSet<_> = plan.carries().map(|carry| &*plan.values[carry.inside].name).collect();
    let uncarried = workflow.state.keys().filter(|name| !carried.contains(&*name.text));
    plan.uncarried_cells = uncarried.cloned().collect();
    (plan, compiler.scope.findings)
}

/// The symbol on the axis along which the cell changes size.
fn dynamic_symbol(cell: &written::Cell) -> Option<Arc<str>> {
    match cell.contract.dim(cell.recurrence.axis()?) {
        Dim::Symbol(symbol) => Some(symbol.clone()),
        _ => None,
    }
}

impl Compiler<'_> {
    fn read(&mut self, name: &Name) -> Use {
        self.scope.read(&mut self.builder, name)
    }

    fn read_optional(&mut self, name: Option<&Name>) -> Option<Use> {
        name.map(|name| self.read(name))
    }

    fn define(&mut self, values: impl IntoIterator<Item = ValueId>) {
        for value in values {
            self.scope.define(&self.builder, value);
        }
    }

    fn report(&mut self, finding: Finding) {
        self.scope.findings.push(finding);
    }

    fn require<T>(&mut self, rule: &'static Rule, noun: &str, name: &Name, declared: &Named<T>) {
        if declared.contains_key(name) {
            return;
        }
        let help = did_you_mean(name, declared.keys().map(|key| &**key))
            .unwrap_or_else(|| format!("declared: {}", listed(declared.keys().take(100))));
        let message = format!("no {noun} `{name}` is declared");
        self.report(Finding::error(rule, message).at(&name.origin).help(help));
    }

    fn declarations(&mut self) {
        let workflow = self.workflow;
        for (name, component) in &workflow.components {
            self.builder.component(name.clone(), component.clone());
        }
        for (name, output) in &workflow.outputs {
            self.builder.output(name.clone(), output.clone());
        }
        let mut values = Vec::new();
        for (name, input) in &workflow.inputs {
            values.push(self.builder.input(name.clone(), input.clone()));
        }
        self.define(values.iter().copied());
        for (index, (name, input)) in workflow.inputs.iter().enumerate() {
            let Some(flag) = &input.present_as else { continue };
            if flag.trim().is_empty() || self.scope.lookup(flag).is_some() {
                let message = format!(
                    "`present_as` of the input `{name}` needs a name of its own, and `{flag}` is blank or taken"
                );
                self.report(Finding::error(&PRESENCE, message).at(&flag.origin));
                continue;
            }
            let flag = self.builder.presence_flag(index, flag);
            self.define([flag]);
            self.scope.flags.insert(values[index], flag);
        }
    }

    fn serving(&mut self) -> Vec<(ServingField, Use)> {
        let Some(serving) = &self.workflow.serving else {
            return Vec::new();
        };
        let mut reads = vec![
            (ServingField::Active, self.read(&serving.active)),
            (ServingField::Done, self.read(&serving.done)),
        ];
        if let Some(accepted_len) = &serving.accepted_len {
            reads.push((ServingField::AcceptedLen, self.read(accepted_len)));
        }
        reads
    }

    fn steps(&mut self, steps: &written::Steps) {
        if steps.list.is_empty() {
            self.report(Finding::error(&EMPTY_STEPS, "`steps` is empty").at(&steps.origin));
        }
        for step in &steps.list {
            self.step(step);
        }
    }

    fn step(&mut self, written::Step { kind, origin }: &written::Step) {
        match kind {
            StepKind::Sequence(steps) => self.group(StepShape::Sequence, "sequence", steps, origin),
            StepKind::Invoke(invoke) => self.invoke(invoke, origin),
            StepKind::Loop(each) => self.repeat(each, origin),
            StepKind::Branch(branch) => self.branch(branch, origin),
            StepKind::Emit(emit) => self.emit(emit, origin),
        }
    }

    fn group(&mut self, shape: StepShape, label: &str, steps: &written::Steps, origin: &Origin) {
        self.builder.begin_step(shape, label, origin.clone());
        self.steps(steps);
        self.builder.end_step();
    }

    fn invoke(&mut self, invoke: &written::Invoke, origin: &Origin) {
        let component = invoke.component.clone();
        self.require(&UNKNOWN_COMPONENT, "component", &component, &self.workflow.components);
        let inputs = Vec::from_iter(invoke.inputs.iter().map(|(port, value)| (port.clone(), self.read(value))));
        let outputs = Vec::from_iter(invoke.outputs.clone());
        let groups = self.workflow.serving.iter().flat_map(|serving| &serving.groups);
        let guards = Vec::from_iter(groups.filter_map(|(name, group)| self.capacity_guard(&component, name, group)));
        let origin = origin.clone();
        let defined = self.builder.invoke(NewInvoke { component, inputs, outputs, guards, origin });
        self.define(defined);
    }

    fn capacity_guard(&self, component: &Name, name: &Name, group: &written::Group) -> Option<CapacityGuard> {
        let visible = |name: &Option<Name>| self.scope.lookup(name.as_ref()?);
        let update = group.update.as_ref().filter(|update| &*update.kind == "indexed_scatter")?;
        let cells = group.ports.get(component).into_iter().flat_map(|cells| cells.values());
        Some(CapacityGuard {
            group: name.clone(),
            capacity: visible(&update.capacity),
            write_indices_port: update.write_indices_ports.get(component)?.clone(),
            cache_ports: cells.filter_map(|port| port.input.clone()).collect(),
            sequence_axis: group.sequence_axis?,
            logical_lengths: visible(&group.logical_lengths),
        })
    }

    fn repeat(&mut self, each: &written::Loop, origin: &Origin) {
        self.builder.begin_loop(origin.clone());
        if !each.setup.list.is_empty() {
            self.group(StepShape::Setup, "setup", &each.setup, &each.setup.origin);
        }
        let max_iterations = self.read(&each.max_iterations);
        let cells = each.carried.iter().filter_map(|carry| self.cell(carry)).collect();
        let is_declared = |carry: &&written::Carry| self.workflow.state.contains_key(&carry.cell);
        let (declared, undeclared): (Vec<_>, Vec<_>) = each.carried.iter().partition(is_declared);

        let body = self.scope.enter();
        let open = self.builder.begin_body(max_iterations, each.iteration.clone(), cells);
        let step = open.step;
        self.define(open.iteration.iter().chain(&open.cells).copied());
        let stand_ins = self.stand_ins(&undeclared, step);
        self.define(stand_ins);
        let condition = self.read(&each.continue_when);
        self.builder.continue_when(&open, condition);
        self.steps(&each.body);
        let nexts = declared.iter().map(|carry| self.read(&carry.next)).collect();
        for carry in &undeclared {
            self.read(&carry.next);
        }
        self.scope.leave(&self.builder, body);

        let mut afters = self.builder.end_loop(open, nexts);
        afters.extend(self.stand_ins(&undeclared, step));
        for value in afters {
            self.scope.define_quietly(&self.builder, value);
        }
    }

    /// Values for cells that are not declared, so that their readers are not reported too.
    fn stand_ins(&mut self, undeclared: &[&written::Carry], step: StepId) -> Vec<ValueId> {
        let names = undeclared.iter().map(|carry| carry.cell.clone());
        names.map(|name| self.builder.value(name, None, Producer::Cell(step))).collect()
    }

    /// The part of a carry that is resolved outside the body.
    fn cell(&mut self, carry: &written::Carry) -> Option<NewCell> {
        let initial = self.read_optional(carry.initial.as_ref());
        self.require(&UNKNOWN_CELL, "state cell", &carry.cell, &self.workflow.state);
        let cell = self.workflow.state.get(&carry.cell)?.clone();
        let initializer = self.read(&cell.initializer);
        let recurrence = match &cell.recurrence {
            Recurrence::Invariant => Recurrence::Invariant,
            Recurrence::Bounded { axis, max } => Recurrence::Bounded { axis: *axis, max: self.read(max) },
            Recurrence::Growing { axis, increment, max } => {
                let increment = self.read(increment);
                Recurrence::Growing { axis: *axis, increment, max: self.read(max) }
            }
        };
        Some(NewCell {
            name: carry.cell.clone(),
            cell,
            initializer,
            initial,
            recurrence,
        })
    }

    fn branch(&mut self, branch: &written::Branch, origin: &Origin) {
        self.check_arms(branch, origin);
        let predicate = self.read(&branch.predicate);
        let mut open = self.builder.begin_branch(predicate.clone(), origin.clone());
        for (key, arm) in branch.arms.iter() {
            self.builder.begin_arm(&mut open, key.cloned(), arm.origin.clone());
            let entered = self.scope.enter();
            let known = self.scope.known_true.len();
            if key.is_some_and(|key| &**key == "true") {
                self.scope.known_true.push(predicate.value);
            }
            match &arm.kind {
                StepKind::Sequence(steps) => self.steps(steps),
                _ => self.step(arm),
            }
            let results = branch.outputs.values().map(|join| self.read_optional(join.get(key))).collect();
            self.builder.end_arm(&mut open, results);
            self.scope.known_true.truncate(known);
            self.scope.leave(&self.builder, entered);
        }
        let joined = self.builder.end_branch(open, branch.outputs.keys().cloned().collect());
        self.define(joined);
    }

    fn check_arms(&mut self, branch: &written::Branch, origin: &Origin) {
        if branch.arms.cases.is_empty() {
            self.report(Finding::error(&EMPTY_STEPS, "`cases` is empty").at(origin));
            return;
        }
        let arm = |key: Option<&Name>| key.map_or("the `default`".into(), |key| format!("the case `{key}`"));
        for (name, join) in &branch.outputs {
            let lacking = branch.arms.iter().filter(|(key, _)| join.get(*key).is_none());
            let extra = join.iter().filter(|(key, _)| branch.arms.get(*key).is_none());
            let faults: Vec<_> = (lacking.map(|(key, _)| format!("names no value for {}", arm(key))))
                .chain(extra.map(|(key, _)| format!("names a value for {}, which the branch does not have", arm(key))))
                .collect();
            if !faults.is_empty() {
                let message = format!("the branch output `{name}` {}", faults.join(", and "));
                self.report(Finding::error(&BRANCH_OUTPUTS, message).at(&name.origin));
            }
        }
    }

    fn emit(&mut self, emit: &written::Emit, origin: &Origin) {
        let compiled = Emit {
            value: self.read_optional(emit.value.as_ref()),
            when: self.read_optional(emit.when.as_ref()),
            valid_length: self.read_optional(emit.valid_length.as_ref()),
            name: emit.output.clone(),
            output: None,
            mode: emit.mode,
            axis: emit.axis,
            stream: emit.stream.clone(),
            is_in_place: false,
        };
        self.require(&UNKNOWN_OUTPUT, "output", &emit.output, &self.workflow.outputs);
        self.builder.emit(compiled, origin.clone());
    }
}
