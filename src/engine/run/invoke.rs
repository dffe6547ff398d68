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
    symbols::{Breach, Symbols},
};
use crate::{
    finding::{Finding, Unchecked},
    format::workflow::{Contract, Implementation, Name, Named},
    graph::workflow::{Invoke, Program, ValueId},
    tensor::{Spill, Tensor},
};

/// What all runs of one program share.
pub struct Invoker {
    pub sessions: Sessions,
    pub warnings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
    pub spill: Spill,
    /// Each component with what it has been warned of, which a loop would otherwise repeat.
    warned: HashSet<(Arc<str>, Topic)>,
}

#[derive(PartialEq, Eq, Hash)]
enum Topic {
    SymbolClash { port: Arc<str> },
    Review(&'static str),
}

impl Invoke {
    /// Each input port with its value.
    pub fn read_values(&self) -> impl Iterator<Item = (&Name, ValueId)> {
        self.inputs.iter().map(|(port, read)| (port, read.value))
    }

    /// Each output port with its value.
    pub fn defined_values(&self) -> impl Iterator<Item = (&Name, ValueId)> {
        self.outputs.iter().map(|(port, value)| (port, *value))
    }
}

impl Invoker {
    pub fn new(sessions: Sessions) -> Self {
        Self {
            sessions,
            warnings: Vec::new(),
            unchecked: Vec::new(),
            spill: Spill::default(),
            warned: HashSet::new(),
        }
    }

    pub fn program(&self) -> &Arc<Program> {
        self.sessions.program()
    }

    pub fn forget_warnings(&mut self) {
        self.warnings.clear();
        self.unchecked.clear();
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
            run,
        };
        check_guards(&ports)?;
        let declared = ports.declaration();
        let mut symbols = Symbols::default();
        self.check_ports(&ports, &declared.inputs, invoke.read_values().zip(&inputs), &mut symbols)?;
        let (mut outputs, elapsed) = self.call_backend(&ports)?;
        outputs.iter_mut().for_each(|output| self.spill.take(output));
        self.check_ports(&ports, &declared.outputs, invoke.defined_values().zip(&outputs), &mut symbols)?;
        Ok(Invocation { outputs, elapsed, ..run.invocation_with(inputs) })
    }

    /// The time leaves out the loading of the graph, and the backend's review.
    fn call_backend(&mut self, ports: &Ports) -> Result<(Vec<Tensor>, Duration), RunError> {
        let backend = &ports.run.setup.backends[ports.component];
        if ports.program.has_session(ports.component) {
            self.sessions.get(ports.component)?;
        }
        let started = Instant::now();
        let mut outputs = backend.invoke(ports, &mut self.sessions)?;
        let elapsed = started.elapsed();
        if let Some(Review { topic, finding, unchecked }) =
            backend.review(ports, &mut outputs, &self.sessions.context.settings)
            && self.is_first_warning(ports, Topic::Review(topic))
        {
            self.warnings.push(ports.run.locate(&ports.program.plan, finding.into()).into());
            self.unchecked.extend(unchecked);
        }
        Ok((outputs, elapsed))
    }

    fn is_first_warning(&mut self, ports: &Ports, topic: Topic) -> bool {
        self.warned.insert((ports.invoke.name.text.clone(), topic))
    }

    /// `bound` gives each port with its value, and that value's tensor.
    fn check_ports<'a>(
        &mut self,
        ports: &Ports,
        contracts: &Named<Arc<Contract>>,
        bound: impl Iterator<Item = ((&'a Name, ValueId), &'a Tensor)>,
        symbols: &mut Symbols,
    ) -> Result<(), RunError> {
        // A component that only passes its inputs on has ports that the format does not check.
        if matches!(ports.declaration().implementation, Implementation::Binding) {
            return Ok(());
        }
        for ((port, value), tensor) in bound {
            if let Some(contract) = contracts.get(port)
                && let Err(breach) = symbols.check(tensor, contract, &port.text, None)
            {
                self.report(ports, port, value, breach)?;
            }
        }
        Ok(())
    }

    /// A clash of symbols is only a warning, since packages reuse a symbol for a port that grows.
    fn report(&mut self, ports: &Ports, port: &Name, value: ValueId, breach: Breach) -> Result<(), RunError> {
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
        self.warnings.push(Finding::from(ports.run.locate(plan, error)).lowered());
        Ok(())
    }
}

fn check_guards(ports: &Ports) -> Result<(), RunError> {
    for guard in &ports.invoke.guards {
        capacity::check(guard, ports).map_err(|why| RunErrorKind::Capacity {
            component: ports.invoke.name.text.clone(),
            group: guard.group.text.clone(),
            why,
        })?;
    }
    Ok(())
}
