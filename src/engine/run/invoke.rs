//! One invocation: checking its ports and guards around the call of its backend.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Invocation, Run, RunError, RunErrorKind,
    backend::{Ports, Review},
    capacity,
    sessions::Sessions,
    symbols::Symbols,
};
use crate::{
    finding::Finding,
    format::workflow::{Contract, Implementation, Name, Named},
    graph::workflow::{Invoke, Program, ValueId},
    tensor::Tensor,
};

/// What all runs of one program share.
pub struct Invoker {
    pub sessions: Sessions,
    pub warnings: Vec<Finding>,
    /// Each component with what it has been warned of, which a loop would otherwise repeat.
    warned: HashSet<(Arc<str>, Topic)>,
}

#[derive(PartialEq, Eq, Hash)]
enum Topic {
    SymbolClash { port: Arc<str> },
    Review(&'static str),
}

/// A tensor at a port.
struct Binding<'a> {
    port: &'a Name,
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

    pub(super) fn invoke(&mut self, run: &Run, invoke: &Invoke) -> Result<Invocation, RunError> {
        let program = self.program().clone();
        let component = invoke.component.expect("a plan that can start names only declared components");
        let inputs = run.port_inputs(&program.plan, invoke)?;
        let ports = Ports {
            program: &program,
            component,
            invoke,
            inputs: &inputs,
            index: run.invocations,
            is_edited: run.is_edited,
        };
        check_guards(run, &ports)?;
        let declared = ports.declaration();
        let mut symbols = Symbols::default();
        for ((port, read), tensor) in invoke.inputs.iter().zip(&inputs) {
            let binding = Binding { port, value: read.value, tensor };
            self.check_port(run, &ports, &declared.inputs, binding, &mut symbols)?;
        }
        let (outputs, elapsed) = self.call_backend(run, &ports)?;
        for ((port, value), tensor) in invoke.outputs.iter().zip(&outputs) {
            let binding = Binding { port, value: *value, tensor };
            self.check_port(run, &ports, &declared.outputs, binding, &mut symbols)?;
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

    /// The time leaves out the loading of the graph, and the backend's review.
    fn call_backend(&mut self, run: &Run, ports: &Ports) -> Result<(Vec<Tensor>, Duration), RunError> {
        let backend = &run.setup.backends[ports.component];
        if ports.graph().is_some() {
            self.sessions.get(ports.component)?;
        }
        let started = Instant::now();
        let mut outputs = backend.invoke(ports, &mut self.sessions)?;
        let elapsed = started.elapsed();
        if let Some(Review { topic, warning }) = backend.review(ports, &mut outputs)
            && self.is_first_warning(ports, Topic::Review(topic))
        {
            self.warnings.push(run.locate(&ports.program.plan, warning.into()).into());
        }
        Ok((outputs, elapsed))
    }

    fn is_first_warning(&mut self, ports: &Ports, topic: Topic) -> bool {
        self.warned.insert((ports.invoke.name.text.clone(), topic))
    }

    /// A clash of symbols is only a warning, since packages reuse a symbol for a port that grows.
    fn check_port(
        &mut self,
        run: &Run,
        ports: &Ports,
        contracts: &Named<Arc<Contract>>,
        Binding { port, value, tensor }: Binding,
        symbols: &mut Symbols,
    ) -> Result<(), RunError> {
        // A component that only passes its inputs on has ports that the format does not check.
        if matches!(ports.declaration().implementation, Implementation::Binding) {
            return Ok(());
        }
        let Some(contract) = contracts.get(port) else {
            return Ok(());
        };
        let Err(breach) = symbols.check(tensor, contract, &port.text, None) else {
            return Ok(());
        };
        let plan = &ports.program.plan;
        let is_symbol_clash = breach.is_symbol_clash();
        if is_symbol_clash && !self.is_first_warning(ports, Topic::SymbolClash { port: port.text.clone() }) {
            return Ok(());
        }
        let kind = RunErrorKind::Port {
            component: ports.invoke.name.text.clone(),
            port: port.text.clone(),
            value: plan.values[value].name.text.clone(),
            breach,
        };
        let error = kind.at(&port.origin);
        if !is_symbol_clash {
            return Err(error);
        }
        self.warnings.push(Finding::from(run.locate(plan, error)).lowered());
        Ok(())
    }
}

fn check_guards(run: &Run, ports: &Ports) -> Result<(), RunError> {
    for guard in &ports.invoke.guards {
        capacity::check(guard, run, ports).map_err(|why| RunErrorKind::Capacity {
            component: ports.invoke.name.text.clone(),
            group: guard.group.text.clone(),
            why,
        })?;
    }
    Ok(())
}
