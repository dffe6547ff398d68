//! One invocation: checking its ports and guards around the call of its backend.

use std::{collections::HashSet, sync::Arc, time::Instant};

use super::{
    Invocation, Run,
    backend::Ports,
    capacity,
    rules::{RUN_CAPACITY, RUN_PORT, RUN_SYMBOL_CLASH},
    sessions::Sessions,
    symbols::Symbols,
};
use crate::{
    finding::Finding,
    format::workflow::{Contract, Implementation, Name},
    graph::workflow::{Invoke, Program, ValueId},
    tensor::Tensor,
};

/// What all runs of one program share.
pub struct Invoker {
    pub sessions: Sessions,
    pub warnings: Vec<Finding>,
    /// Each component with a port or a rule that it has been warned of, which a loop would otherwise repeat.
    warned: HashSet<(Arc<str>, Arc<str>)>,
}

/// A tensor at a port that has a contract.
struct Binding<'a> {
    port: &'a Name,
    contract: &'a Contract,
    value: ValueId,
    tensor: &'a Tensor,
}

impl Invoker {
    pub fn new(sessions: Sessions) -> Self {
        Self {
            sessions,
            warnings: Vec::new(),
            warned: HashSet::new(),
        }
    }

    pub fn program(&self) -> &Arc<Program> {
        self.sessions.program()
    }

    pub fn forget_warnings(&mut self) {
        self.warnings.clear();
        self.warned.clear();
    }

    pub(super) fn invoke(&mut self, run: &Run, invoke: &Invoke) -> Result<Invocation, Finding> {
        let program = self.program().clone();
        let component = invoke.component.expect("a plan that can start names only declared components");
        let backend = &run.setup.backends[component];
        let inputs = run.port_inputs(&program.plan, invoke)?;
        let ports = Ports {
            program: &program,
            component,
            invoke,
            inputs: &inputs,
            index: run.invocations,
            is_edited: run.is_edited,
        };
        for guard in &invoke.guards {
            capacity::check(guard, run, &ports).map_err(|why| {
                let message =
                    format!("`{}` would break the capacity of the group `{}`: {why}", invoke.name, guard.group);
                Finding::error(&RUN_CAPACITY, message)
            })?;
        }

        // A binding only passes its inputs on, so the format does not check its ports.
        let declared = ports.declaration();
        let is_checked = !matches!(declared.implementation, Implementation::Binding);
        let mut symbols = Symbols::default();
        for ((port, read), tensor) in invoke.inputs.iter().zip(&inputs) {
            if is_checked && let Some(contract) = declared.inputs.get(port) {
                self.check_port(run, invoke, &mut symbols, Binding { port, contract, value: read.value, tensor })?;
            }
        }

        backend.load(component, &mut self.sessions)?;
        let started = Instant::now();
        let mut outputs = backend.invoke(&ports, &mut self.sessions)?;
        let elapsed = started.elapsed();
        if let Some(warning) = backend.review(&ports, &mut outputs)
            && self.warned.insert((invoke.name.text.clone(), warning.rule.id.into()))
        {
            self.warnings.push(run.locate(&program.plan, warning));
        }

        for ((port, value), tensor) in invoke.outputs.iter().zip(&outputs) {
            if is_checked && let Some(contract) = declared.outputs.get(port) {
                self.check_port(run, invoke, &mut symbols, Binding { port, contract, value: *value, tensor })?;
            }
        }
        Ok(Invocation {
            op: run.position,
            index: run.invocations,
            iteration: run.iteration(),
            inputs,
            outputs,
            elapsed,
        })
    }

    fn check_port(&mut self, run: &Run, invoke: &Invoke, symbols: &mut Symbols, bound: Binding) -> Result<(), Finding> {
        let Binding { port, contract, value, tensor } = bound;
        let Err(mismatch) = symbols.check(tensor, contract, &port.text, None) else {
            return Ok(());
        };
        let plan = &self.sessions.program().plan;
        let message = format!(
            "the port `{port}` of `{}` is {contract}, but `{}` is {tensor}: {mismatch}",
            invoke.name, plan.values[value].name
        );
        let rule = if mismatch.is_symbol_clash() {
            &RUN_SYMBOL_CLASH
        } else {
            &RUN_PORT
        };
        let finding = Finding::error(rule, message).about(invoke.name.to_string());
        let finding = finding.at(&port.origin).see(&contract.origin, "declared here");
        if !mismatch.is_symbol_clash() {
            return Err(finding);
        }
        if self.warned.insert((invoke.name.text.clone(), port.text.clone())) {
            self.warnings.push(run.locate(plan, finding.lowered()));
        }
        Ok(())
    }
}
