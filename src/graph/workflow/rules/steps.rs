//! Ports, types and layouts, step by step.

use super::{
    Judge,
    catalogue::{
        BINDING_PORT, CONTRACT_MISMATCH, CONTROL_TYPE, EMIT_AXIS, EMIT_FAMILY, EMIT_LAYOUT, ITERATION, MISSING_PORT,
        STATE_MISMATCH, UNKNOWN_PORT, VERSION_FEATURE,
    },
};
use crate::{
    finding::{Finding, Origin, Rule, did_you_mean, listed},
    format::workflow::{Contract, EmitMode, Implementation, Name, OutputFamily, Recurrence, Version},
    graph::workflow::{Branch, Emit, Invoke, Loop, OpKind, ServingField, Use},
    tensor::DType,
};

/// A branch may have any number of arms, and each is compared with earlier ones.
const MAX_ARMS_COMPARED: usize = 64;

/// What a value that steers the run must be.
struct Control {
    words: &'static str,
    holds: fn(DType, &Contract) -> bool,
}

const COUNT: Control = Control {
    words: "an integer of shape [] or [1]",
    holds: |dtype, contract| dtype.is_integer() && is_single(contract),
};
const KEY: Control = Control {
    words: "a bool or integer of shape [] or [1]",
    holds: |dtype, contract| !dtype.is_float() && is_single(contract),
};
const MASK: Control = Control {
    words: "a bool of rank 0 or 1",
    holds: |dtype, contract| dtype == DType::Bool && contract.rank <= 1,
};
const LENGTHS: Control = Control {
    words: "an integer of rank 0 or 1",
    holds: |dtype, contract| dtype.is_integer() && contract.rank <= 1,
};

fn is_single(contract: &Contract) -> bool {
    contract.rank == 0 || (contract.rank == 1 && contract.fixed(0) == Some(1))
}

/// What the emit uses that an output of this family does not take.
fn feature_outside(family: OutputFamily, emit: &Emit) -> Option<&'static str> {
    match (family, emit.mode) {
        (OutputFamily::Materialized, EmitMode::Replace | EmitMode::Append) if emit.stream.is_none() => None,
        (OutputFamily::Materialized, _) => Some(emit.feature()),
        (OutputFamily::Events, EmitMode::Event) | (OutputFamily::Revisions, _) => None,
        (OutputFamily::Events, mode) => Some(mode.word()),
    }
}

impl<'a> Judge<'a> {
    pub(super) fn steps(&mut self) {
        let plan = self.plan;
        for op in &plan.ops {
            let origin = &plan.steps[op.step].origin;
            match &op.kind {
                OpKind::Invoke(invoke) => self.invoke(invoke),
                OpKind::Emit(emit) => self.emit(emit, origin),
                OpKind::LoopEnter(index) => self.repeat(&plan.loops[*index]),
                OpKind::Branch(branch) => self.branch(branch),
                OpKind::LoopTest(_) | OpKind::LoopCommit(_) | OpKind::Join { .. } | OpKind::Dispatch(_) => {}
            }
        }
        for (field, read) in &plan.serving {
            let control = match field {
                ServingField::Active | ServingField::Done => &MASK,
                ServingField::AcceptedLen => &LENGTHS,
            };
            self.control(field.name(), read, control);
        }
    }

    fn name_of(&self, read: &Use) -> &'a Name {
        &self.plan.values[read.value].name
    }

    fn control(&mut self, field: &str, read: &Use, Control { words, holds }: &Control) {
        let misfits = |contract: &&Contract| contract.dtype.is_some_and(|dtype| !holds(dtype, contract));
        if let Some(contract) = self.plan.contract(read.value).filter(misfits) {
            let message = format!("`{field}` must be {words}, but `{}` is {contract}", self.name_of(read));
            let finding = Finding::error(&CONTROL_TYPE, message).at(&read.origin);
            self.findings.push(finding.see(&contract.origin, "declared here"));
        }
    }

    fn compatible(&mut self, rule: &'static Rule, read: &Use, owner: &str, wanted: &Contract, skipped: Option<usize>) {
        let Some(found) = self.plan.contract(read.value) else {
            return;
        };
        if let Some(why) = found.conflict(wanted, skipped) {
            let message = format!("`{}` is {found}, but {owner} is {wanted}: {why}", self.name_of(read));
            let finding = Finding::error(rule, message).at(&read.origin);
            let finding = finding.see(&found.origin, format!("the value is {found}"));
            self.findings.push(finding.see(&wanted.origin, format!("wanted: {wanted}")));
        }
    }

    fn invoke(&mut self, invoke: &Invoke) {
        let Some((name, component)) = invoke.component.map(|id| &self.plan.components[id]) else {
            return;
        };
        let inputs: Vec<_> = invoke.input_ports().collect();
        let outputs: Vec<_> = invoke.output_ports().collect();
        for (side, bound, declared) in [
            ("input", &inputs, &component.inputs),
            ("output", &outputs, &component.outputs),
        ] {
            let is_unknown = |port: &Name| !component.has_inferred_ports() && !declared.contains_key(port);
            for port in bound.iter().filter(|port| is_unknown(port)) {
                let help = did_you_mean(port, declared.keys().map(|key| &**key))
                    .unwrap_or_else(|| format!("its {side} ports: {}", listed(declared.keys())));
                let finding = Finding::error(&UNKNOWN_PORT, format!("`{name}` has no {side} port `{port}`"));
                self.findings.push(finding.at(&port.origin).help(help));
            }
            let required = declared.iter().filter(|(_, contract)| !contract.optional);
            for (port, _) in required.filter(|(port, _)| bound.binary_search(port).is_err()) {
                let message = format!("the {side} port `{port}` of `{name}` is not bound");
                let finding = Finding::error(&MISSING_PORT, message).at(&invoke.name.origin);
                self.findings.push(finding.see(&port.origin, "declared here"));
            }
        }
        if matches!(component.implementation, Implementation::Binding) {
            let declared = outputs.iter().filter(|&port| component.outputs.contains_key(*port));
            for port in declared.filter(|port| inputs.binary_search(port).is_err()) {
                let message =
                    format!("the output port `{port}` of the binding `{name}` has no bound input port of that name");
                self.refuse(&BINDING_PORT, &port.origin, message);
            }
        }
        for (port, read) in &invoke.inputs {
            if let Some(wanted) = component.inputs.get(port) {
                self.compatible(&CONTRACT_MISMATCH, read, &format!("the port `{port}` of `{name}`"), wanted, None);
            }
        }
    }

    fn repeat(&mut self, each: &Loop) {
        self.control("max_iterations", &each.max_iterations, &COUNT);
        self.control("continue_when", &each.continue_when, &MASK);
        if let Some(value) = each.iteration.map(|id| &self.plan.values[id])
            && let Some(contract) = &value.contract
        {
            let axes = contract.shape.as_ref().map_or(0, Vec::len);
            if contract.dtype != Some(DType::I64) || contract.rank > 1 || axes != contract.rank {
                let message = format!(
                    "the iteration value `{}` must be int64 with a shape of no or one axis, not {contract}",
                    value.name
                );
                self.refuse(&ITERATION, &contract.origin, message);
            }
        }
        for carry in &each.carries {
            let cell = &carry.cell;
            let owner = format!("the cell `{}`", self.plan.values[carry.inside].name);
            // The rows of a served cell grow each by its own amount.
            let extent = if cell.service_group.is_some() { &LENGTHS } else { &COUNT };
            let mut bounded_axis = None;
            match &carry.recurrence {
                Recurrence::Invariant => {}
                Recurrence::Growing { increment, max, .. } => {
                    self.control("increment", increment, extent);
                    self.control("max", max, extent);
                }
                Recurrence::Bounded { axis, max } => {
                    self.control("max", max, &COUNT);
                    bounded_axis = Some(*axis);
                }
            }
            for start in carry.initial.iter().chain([&carry.initializer]) {
                self.compatible(&STATE_MISMATCH, start, &owner, &cell.contract, bounded_axis);
            }
            self.compatible(&STATE_MISMATCH, &carry.next, &owner, &cell.contract, carry.recurrence.axis());
        }
    }

    fn branch(&mut self, branch: &Branch) {
        self.control("predicate", &branch.predicate, &KEY);
        for (joined, sources) in &branch.joins {
            let known = Vec::from_iter(sources.iter().filter_map(|read| Some((read, self.plan.contract(read.value)?))));
            let joined = &self.plan.values[*joined].name;
            for (index, (source, contract)) in known.iter().enumerate() {
                let mut earlier = known[..index].iter().take(MAX_ARMS_COMPARED);
                if let Some((other, wanted)) = earlier.find(|(_, other)| contract.conflict(other, None).is_some()) {
                    let owner = format!("`{}`, which the branch also joins into `{joined}`,", self.name_of(other));
                    self.compatible(&CONTRACT_MISMATCH, source, &owner, wanted, None);
                }
            }
        }
    }

    fn emit(&mut self, emit: &Emit, origin: &Origin) {
        let name = &emit.name;
        let version = self.document.version;
        if let Some(read) = &emit.when {
            self.control("when", read, &MASK);
        }
        if let Some(read) = &emit.valid_length {
            self.control("valid_length", read, &LENGTHS);
        }
        if version < Version(5) && (emit.stream.is_some() || emit.mode.is_revision()) {
            let feature = emit.feature();
            let message =
                format!("the emit into `{name}` uses `{feature}`, which is not allowed before schema version 1.5");
            self.refuse(&VERSION_FEATURE, origin, message);
        }
        let Some(output) = emit.output.map(|index| &self.plan.outputs[index].output) else {
            return;
        };
        if let Some(family) = output.family
            && let Some(feature) = feature_outside(family, emit)
        {
            let message = format!("the output `{name}` is of the family `{family}`, which takes no `{feature}`");
            self.refuse(&EMIT_FAMILY, origin, message);
        }
        let Some(value) = &emit.value else { return };
        let wanted = &*output.contract;
        let found = self.plan.contract(value.value);
        let skipped = emit.valid_length.as_ref().and(emit.growth_axis(wanted.rank));
        self.compatible(&CONTRACT_MISMATCH, value, &format!("the output `{name}`"), wanted, skipped);
        self.emit_layout(emit, value, wanted);
        if emit.mode != EmitMode::Append && emit.valid_length.is_none() {
            return;
        }
        if emit.growth_axis(wanted.rank).is_none() {
            let message = format!("the growth `axis` is beyond the rank of the output `{name}`, {}", wanted.rank);
            self.refuse(&EMIT_AXIS, origin, message);
        } else if version >= Version(1) && emit.axis.is_none() && found.is_some_and(|found| found.rank >= 4) {
            let message = format!(
                "from schema version 1.1, the emit of `{}` into `{name}` needs an `axis`: its rank is 4 or more",
                self.name_of(value)
            );
            self.refuse(&EMIT_AXIS, origin, message);
        }
    }

    fn emit_layout(&mut self, emit: &Emit, value: &Use, wanted: &Contract) {
        let plan = self.plan;
        let output = &emit.name;
        let name = self.name_of(value);
        let found = plan.contract(value.value);
        for (field, read) in [("when", &emit.when), ("valid_length", &emit.valid_length)] {
            let Some(read) = read else { continue };
            if wanted.layout.request_axis().is_none() {
                let message = format!("`{field}` picks rows, but the output `{output}` has no request axis");
                self.refuse(&EMIT_LAYOUT, &read.origin, message);
            } else if plan.contract(read.value).is_some_and(|control| !is_single(control))
                && found.and_then(|found| found.layout.request_axis()).is_none()
            {
                let message = format!(
                    "`{field}` has an element for each row, but `{name}`, emitted into `{output}`, \
                     has no known request axis"
                );
                self.refuse(&EMIT_LAYOUT, &read.origin, message);
            }
        }
        // A cell is one value in its loop and another after it.
        let carry = plan.carries().find(|carry| carry.inside == value.value);
        let lasting = carry.map_or(value.value, |carry| carry.after);
        let differs = |id| plan.contract(id).is_some_and(|contract| contract.layout != wanted.layout);
        if let Some(found) = found
            && plan.visible_at_end.contains(&lasting)
            && differs(value.value)
            && differs(lasting)
        {
            let message = format!(
                "the `batch_layout` of `{name}` is {}, but that of the output `{output}` is {}",
                found.layout, wanted.layout
            );
            self.refuse(&EMIT_LAYOUT, &value.origin, message);
        }
    }
}
