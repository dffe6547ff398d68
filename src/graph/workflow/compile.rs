//! From steps to a [`Plan`]. Names are resolved here, so the rules about names fire here.

use std::sync::Arc;

use super::{plan::*, scope::Scope};
use crate::{
    finding::{Finding, Origin, did_you_mean, listed},
    format::workflow::{self as written, Contract, Dim, Name, Named, Recurrence, StepKind, Workflow},
};

struct Compiler<'a> {
    workflow: &'a Workflow,
    plan: Plan,
    scope: Scope,
    /// The step being compiled.
    current: Option<StepId>,
}

pub fn compile(workflow: &Workflow) -> (Plan, Vec<Finding>) {
    let dynamic_symbol = |cell: &Arc<written::Cell>| match cell.contract.dim(cell.recurrence.axis()?) {
        Dim::Symbol(symbol) => Some(symbol.clone()),
        _ => None,
    };
    let output_slot = |(name, output): (&Name, &Arc<_>)| OutputSlot {
        name: name.clone(),
        output: Arc::clone(output),
        row_wise: false,
    };
    let plan = Plan {
        components: workflow.components.iter().map(|(name, component)| (name.clone(), component.clone())).collect(),
        outputs: workflow.outputs.iter().map(output_slot).collect(),
        dynamic_symbols: workflow.state.values().filter_map(dynamic_symbol).collect(),
        calls: vec![Vec::new(); workflow.components.len()],
        ..Plan::default()
    };
    let mut compiler = Compiler { workflow, plan, scope: Scope::default(), current: None };
    compiler.inputs();
    compiler.steps(&workflow.steps);
    let Compiler { mut plan, mut scope, .. } = compiler;
    if let Some(serving) = &workflow.serving {
        let named = [
            ("active", Some(&serving.active)),
            ("done", Some(&serving.done)),
            ("accepted_len", serving.accepted_len.as_ref()),
        ];
        plan.serving = named.into_iter().filter_map(|(field, name)| Some((field, scope.read(name?)))).collect();
    }
    plan.visible_at_end = scope.visible().iter().copied().collect();
    plan.values = scope.values;
    (plan, scope.findings)
}

impl Compiler<'_> {
    fn inputs(&mut self) {
        for (name, input) in &self.workflow.inputs {
            let value = self.scope.define(name, Some(input.contract.clone()), Producer::Input);
            self.plan.inputs.push(InputSlot { name: name.clone(), value, presence: None });
        }
        for (index, input) in self.workflow.inputs.values().enumerate() {
            let Some(flag) = &input.present_as else { continue };
            if flag.trim().is_empty() || self.scope.lookup(flag).is_some() {
                let name = &self.plan.inputs[index].name;
                let message = format!(
                    "`present_as` of the input `{name}` needs a name of its own, and `{flag}` is blank or taken"
                );
                self.report(Finding::error("workflow/presence", message).at(&flag.origin));
                continue;
            }
            let flag =
                self.scope.define(flag, Some(Arc::new(Contract::presence_flag(&flag.origin))), Producer::Presence);
            self.plan.inputs[index].presence = Some(flag);
            self.scope.flags.insert(self.plan.inputs[index].value, flag);
        }
    }

    fn report(&mut self, finding: Finding) {
        self.scope.findings.push(finding);
    }

    fn report_unknown<T>(&mut self, rule: &'static str, noun: &str, name: &Name, declared: &Named<T>) {
        let help = did_you_mean(name, declared.keys().map(|key| &**key))
            .unwrap_or_else(|| format!("declared: {}", listed(declared.keys().take(100))));
        self.report(Finding::error(rule, format!("no {noun} `{name}` is declared")).at(&name.origin).help(help));
    }

    fn push(&mut self, step: StepId, kind: OpKind) -> usize {
        self.plan.ops.push(Op { step, kind });
        self.plan.ops.len() - 1
    }

    /// Adds a row to the tree of steps, holding whatever `fill` compiles.
    fn nest(&mut self, shape: StepShape, label: String, origin: &Origin, fill: impl FnOnce(&mut Self, StepId)) {
        let (id, parent, start) = (self.plan.steps.len(), self.current, self.plan.ops.len());
        let depth = parent.map_or(0, |parent| self.plan.steps[parent].depth + 1);
        self.plan.steps.push(StepInfo { shape, label, parent, depth, ops: start..start, origin: origin.clone() });
        self.current = Some(id);
        fill(self, id);
        self.current = parent;
        self.plan.steps[id].ops.end = self.plan.ops.len();
    }

    fn steps(&mut self, steps: &written::Steps) {
        if steps.list.is_empty() {
            self.report(Finding::error("workflow/empty-steps", "`steps` is empty").at(&steps.origin));
        }
        steps.list.iter().for_each(|step| self.step(step));
    }

    fn step(&mut self, written::Step { kind, origin }: &written::Step) {
        match kind {
            StepKind::Sequence(steps) => {
                self.nest(StepShape::Sequence, "sequence".into(), origin, |this, _| this.steps(steps))
            }
            StepKind::Invoke(invoke) => {
                self.nest(StepShape::Invoke, invoke.component.to_string(), origin, |this, id| this.invoke(id, invoke));
            }
            StepKind::Loop(each) => {
                self.nest(StepShape::Loop(0), "loop".into(), origin, |this, id| this.repeat(id, each))
            }
            StepKind::Branch(branch) => {
                self.nest(StepShape::Branch, format!("branch {}", branch.predicate), origin, |this, id| {
                    this.branch(id, branch)
                });
            }
            StepKind::Emit(emit) => {
                self.nest(StepShape::Emit, format!("emit {}", emit.output), origin, |this, id| this.emit(id, emit))
            }
        }
    }

    fn invoke(&mut self, step: StepId, invoke: &written::Invoke) {
        let (name, workflow) = (&invoke.component, self.workflow);
        let component = self.plan.components.binary_search_by(|(key, _)| key.cmp(name)).ok();
        if component.is_none() {
            self.report_unknown("workflow/unknown-component", "component", name, &workflow.components);
        }
        let inputs = invoke.inputs.iter().map(|(port, value)| (port.clone(), self.scope.read(value))).collect();
        let guards = self.capacity_guards(name);
        let outputs = invoke.outputs.iter().map(|(port, value)| {
            let contract = workflow.components.get(name).and_then(|component| component.outputs.get(port)).cloned();
            (port.clone(), self.scope.define(value, contract, Producer::Port(step, port.clone())))
        });
        let invoke = Invoke { name: name.clone(), component, inputs, outputs: outputs.collect(), guards };
        let op = self.push(step, OpKind::Invoke(invoke));
        if let Some(component) = component {
            self.plan.calls[component].push(op);
        }
    }

    fn capacity_guards(&self, component: &Name) -> Vec<CapacityGuard> {
        let visible = |name: &Option<Name>| self.scope.lookup(name.as_ref()?);
        let guard = |(name, group): (&Name, &written::Group)| {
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
        };
        self.workflow.serving.iter().flat_map(|serving| &serving.groups).filter_map(guard).collect()
    }

    fn repeat(&mut self, step: StepId, each: &written::Loop) {
        if !each.setup.list.is_empty() {
            self.nest(StepShape::Setup, "setup".into(), &each.setup.origin, |this, _| this.steps(&each.setup));
        }
        let max_iterations = self.scope.read(&each.max_iterations);
        let starts: Vec<_> = each.carried.iter().map(|carry| self.carry_start(carry)).collect();
        let body = self.scope.enter();
        let iteration = (each.iteration.as_ref())
            .map(|(name, contract)| self.scope.define(name, Some(contract.clone()), Producer::Iteration(step)));
        let insides: Vec<_> = (each.carried.iter().zip(&starts))
            .map(|(carry, start)| (&carry.cell, start.as_ref().map(|start| start.cell.contract.clone())))
            .map(|(name, contract)| self.scope.define(name, contract, Producer::Cell(step)))
            .collect();
        let continue_when = self.scope.read(&each.continue_when);

        let index = self.plan.loops.len();
        self.plan.steps[step].shape = StepShape::Loop(index);
        self.push(step, OpKind::LoopEnter(index));
        let test = self.push(step, OpKind::LoopTest(index));
        self.plan.loops.push(Loop {
            step,
            max_iterations,
            continue_when,
            iteration,
            carries: Vec::new(),
            test,
            exit: 0,
        });
        self.steps(&each.body);
        self.plan.loops[index].exit = self.push(step, OpKind::LoopCommit(index)) + 1;

        let nexts: Vec<_> = each.carried.iter().map(|carry| self.scope.read(&carry.next)).collect();
        self.scope.leave(body);
        for (((carry, start), inside), next) in each.carried.iter().zip(starts).zip(insides).zip(nexts) {
            let contract = self.scope.values[next.value].contract.clone();
            // A `next` that does not fit its cell is reported once, and not again wherever the cell is read.
            let fits = |contract: &Arc<Contract>| {
                start
                    .as_ref()
                    .is_some_and(|start| contract.conflict(&start.cell.contract, start.recurrence.axis()).is_none())
            };
            let after = self.scope.define_quietly(&carry.cell, contract.filter(fits), Producer::Cell(step));
            self.plan.loops[index].carries.extend(start.map(|start| Carry { next, inside, after, ..start }));
        }
    }

    /// The part of a carry that is resolved outside the body. The rest is filled in later.
    fn carry_start(&mut self, carry: &written::Carry) -> Option<Carry> {
        let initial = carry.initial.as_ref().map(|name| self.scope.read(name));
        let Some(cell) = self.workflow.state.get(&carry.cell) else {
            self.report_unknown("workflow/unknown-cell", "state cell", &carry.cell, &self.workflow.state);
            return None;
        };
        let initializer = self.scope.read(&cell.initializer);
        let recurrence = match &cell.recurrence {
            Recurrence::Invariant => Recurrence::Invariant,
            Recurrence::Bounded { axis, max } => Recurrence::Bounded { axis: *axis, max: self.scope.read(max) },
            Recurrence::Growing { axis, increment, max } => {
                Recurrence::Growing { axis: *axis, increment: self.scope.read(increment), max: self.scope.read(max) }
            }
        };
        Some(Carry {
            cell: cell.clone(),
            next: initializer.clone(),
            initializer,
            initial,
            recurrence,
            inside: 0,
            after: 0,
        })
    }

    fn branch(&mut self, step: StepId, written: &written::Branch) {
        self.check_arms(step, written);
        let mut branch = Branch { predicate: self.scope.read(&written.predicate), arms: Vec::new(), joins: Vec::new() };
        let head = self.push(step, OpKind::Branch(branch.clone()));
        let mut ends = Vec::new();
        for (key, arm) in written.arms.iter() {
            branch.arms.push((key.cloned(), self.plan.ops.len()));
            let label = key.map_or("default".into(), |key| format!("case {key}"));
            self.nest(StepShape::Arm, label, &arm.origin, |this, _| {
                let (entered, known) = (this.scope.enter(), this.scope.known_true.len());
                if key.is_some_and(|key| &**key == "true") {
                    this.scope.known_true.push(branch.predicate.value);
                }
                match &arm.kind {
                    StepKind::Sequence(steps) => this.steps(steps),
                    _ => this.step(arm),
                }
                let sources: Vec<_> =
                    written.outputs.values().map(|join| Some(this.scope.read(join.get(key)?))).collect();
                ends.push((this.push(step, OpKind::Join { copies: Vec::new(), to: 0 }), sources));
                this.scope.known_true.truncate(known);
                this.scope.leave(entered);
            });
        }
        for (index, name) in written.outputs.keys().enumerate() {
            let sources: Vec<Use> = ends.iter().filter_map(|(_, sources)| sources[index].clone()).collect();
            let contract = sources.iter().find_map(|source| self.scope.values[source.value].contract.clone());
            branch.joins.push((self.scope.define(name, contract, Producer::Join(step)), sources));
        }
        for (end, sources) in ends {
            let copies =
                sources.iter().zip(&branch.joins).filter_map(|(from, (to, _))| Some((from.as_ref()?.value, *to)));
            self.plan.ops[end].kind = OpKind::Join { copies: copies.collect(), to: self.plan.ops.len() };
        }
        self.plan.ops[head].kind = OpKind::Branch(branch);
    }

    fn check_arms(&mut self, step: StepId, branch: &written::Branch) {
        if branch.arms.cases.is_empty() {
            self.report(Finding::error("workflow/empty-steps", "`cases` is empty").at(&self.plan.steps[step].origin));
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
                self.report(Finding::error("workflow/branch-outputs", message).at(&name.origin));
            }
        }
    }

    fn emit(&mut self, step: StepId, emit: &written::Emit) {
        let mut read = |name: &Option<Name>| name.as_ref().map(|name| self.scope.read(name));
        let compiled = Emit {
            value: read(&emit.value),
            when: read(&emit.when),
            valid_length: read(&emit.valid_length),
            name: emit.output.clone(),
            output: self.plan.outputs.binary_search_by(|slot| slot.name.cmp(&emit.output)).ok(),
            mode: emit.mode,
            axis: emit.axis,
            stream: emit.stream,
        };
        match compiled.output {
            Some(output) => self.plan.outputs[output].row_wise |= compiled.selects_rows(),
            None => self.report_unknown("workflow/unknown-output", "output", &emit.output, &self.workflow.outputs),
        }
        self.push(step, OpKind::Emit(compiled));
    }
}
