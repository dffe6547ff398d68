//! One invocation: its guards, its ports, and the graph or adapter behind them.

use std::{collections::HashSet, sync::Arc, time::Instant};

use super::{Invocation, Run, Symbols, grammar};
use crate::{
    engine::{
        Interrupt, diffusion,
        runtime::{Announce, Runtime, Session, Settings},
    },
    finding::Finding,
    format::{
        onnx::Model,
        workflow::{Contract, Implementation, Name},
    },
    graph::workflow::{BUILT_IN, CapacityGuard, ComponentId, Invoke, Package},
    tensor::Tensor,
};

/// What all runs of one package share: the sessions, each loaded when first needed.
pub struct Invoker {
    pub package: Arc<Package>,
    pub interrupt: Interrupt,
    pub warnings: Vec<Finding>,
    pub settings: Settings,
    pub announce: Announce,
    sessions: Vec<Option<Session>>,
    /// The ports whose clash has been reported, which a loop would otherwise repeat.
    clashed: HashSet<(Arc<str>, Arc<str>)>,
}

impl Invoker {
    pub fn new(package: Arc<Package>, settings: Settings, interrupt: Interrupt, announce: Announce) -> Self {
        let sessions = package.plan.components.iter().map(|_| None).collect();
        Self { package, interrupt, warnings: Vec::new(), settings, announce, sessions, clashed: HashSet::new() }
    }

    pub fn forget_warnings(&mut self) {
        self.warnings.clear();
        self.clashed.clear();
    }

    pub fn runtime(&self) -> Result<&'static Runtime, Finding> {
        let runtime = Runtime::get(&self.settings, &self.interrupt, &self.announce)?;
        runtime.check_provider(&self.settings.provider)?;
        Ok(runtime)
    }

    pub(super) fn invoke(&mut self, run: &Run, invoke: &Invoke) -> Result<Invocation, Finding> {
        let package = self.package.clone();
        let id = invoke.component.expect("a plan that can start names only declared components");
        let (name, component) = &package.plan.components[id];
        let mut inputs = invoke
            .inputs
            .iter()
            .map(|(_, read)| run.read(&package.plan, read).cloned())
            .collect::<Result<Vec<_>, _>>()?;
        if let Some(model) = package.graph(id).filter(|_| package.export().is_some()) {
            invoke
                .inputs
                .iter()
                .zip(&mut inputs)
                .for_each(|((port, _), tensor)| *tensor = diffusion::at_port(model, port, tensor));
        }
        let given =
            |port: &str| invoke.inputs.iter().position(|(bound, _)| &**bound == port).map(|index| &inputs[index]);
        for guard in &invoke.guards {
            check_capacity(guard, run, given).map_err(|why| {
                Finding::error(
                    "run/capacity",
                    format!("`{name}` would break the capacity of the group `{}`: {why}", guard.group),
                )
            })?;
        }
        let is_checked = !matches!(component.implementation, Implementation::Binding);
        let mut symbols = Symbols::default();
        for ((port, read), tensor) in invoke.inputs.iter().zip(&inputs).filter(|_| is_checked) {
            self.check_port(
                run,
                &mut symbols,
                port,
                component.inputs.get(port),
                tensor,
                &package.plan.values[read.value].name,
            )?;
        }
        let mut started = Instant::now();
        let outputs = match &component.implementation {
            Implementation::Binding => invoke.outputs.iter().filter_map(|(port, _)| given(port).cloned()).collect(),
            Implementation::Adapter { abi, version, .. } => match (&**abi, &**version) {
                ("onnx-genai.grammar-guidance", "1") => grammar::run(component, invoke, given),
                (BUILT_IN, _) if package.export().is_some() => {
                    diffusion::run(&package, run, invoke, &given).map_err(|error| error.to_string())
                }
                _ => Err("this ABI is not implemented here; only `onnx-genai.grammar-guidance` version 1 is".into()),
            }
            .map_err(|why| {
                Finding::error("run/adapter", format!("the adapter `{name}` (`{abi}` version {version}): {why}"))
                    .about(name.to_string())
            })?,
            Implementation::Onnx { .. } => {
                let interrupt = self.interrupt.clone();
                let (session, model) = self.session(&package, id)?;
                started = Instant::now();
                let ports = invoke.inputs.iter().map(|(port, _)| &**port);
                (session.run(ports.zip(&inputs), invoke.outputs.iter().map(|(port, _)| &**port), &interrupt))
                    .map_err(|error| explain_failure(&package, invoke, model, &inputs, &error.0))?
            }
        };
        let elapsed = started.elapsed();
        for ((port, id), tensor) in invoke.outputs.iter().zip(&outputs).filter(|_| is_checked) {
            self.check_port(
                run,
                &mut symbols,
                port,
                component.outputs.get(port),
                tensor,
                &package.plan.values[*id].name,
            )?;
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

    fn session<'a>(&mut self, package: &'a Package, id: ComponentId) -> Result<(&mut Session, &'a Model), Finding> {
        let model = match (package.fault_of(id), package.graph(id)) {
            (None, Some(model)) => model,
            (fault, _) => return Err(fault.expect("a graph that is not open has a finding").clone()),
        };
        let session = match self.sessions[id].take() {
            Some(session) => session,
            None => {
                let name = &package.plan.components[id].0;
                Session::load(self.runtime()?, model, &self.settings, &self.interrupt, &format!("`{name}`"))?
            }
        };
        Ok((self.sessions[id].insert(session), model))
    }

    fn check_port(
        &mut self,
        run: &Run,
        symbols: &mut Symbols,
        port: &Name,
        contract: Option<&Arc<Contract>>,
        tensor: &Tensor,
        value: &Name,
    ) -> Result<(), Finding> {
        let (Some(contract), Some(invoke)) = (contract, self.package.plan.invoke_at(run.position)) else {
            return Ok(());
        };
        let Err(mismatch) = symbols.check(tensor, contract, &port.text, None) else { return Ok(()) };
        let finding = |rule| {
            let message = format!(
                "the port `{port}` of `{}` is {contract}, but `{value}` is {tensor}: {}",
                invoke.name, mismatch.why
            );
            Finding::error(rule, message)
                .about(invoke.name.to_string())
                .at(&port.origin)
                .see(&contract.origin, "declared here")
        };
        if !mismatch.is_clash {
            return Err(finding("run/port"));
        } else if self.clashed.insert((invoke.name.text.clone(), port.text.clone())) {
            self.warnings.push(run.locate(&self.package.plan, finding("run/symbol-clash").lowered()));
        }
        Ok(())
    }
}

/// ONNX Runtime checks inputs against the graph itself. We look only once it has failed, to say it in our own terms.
fn explain_failure(package: &Package, invoke: &Invoke, model: &Model, inputs: &[Tensor], error: &str) -> Finding {
    let name = &invoke.name;
    for ((port, read), tensor) in invoke.inputs.iter().zip(inputs) {
        let signature = model.graph.input.iter().find(|input| input.name() == &**port).map(|input| input.signature());
        if let Some(signature) = signature.filter(|signature| !tensor.is_absent() && !signature.admits(tensor)) {
            let value = &package.plan.values[read.value].name;
            let message =
                format!("the port `{port}` of `{name}` is {signature} in its graph, but `{value}` is {tensor}");
            return Finding::error("run/port", message).about(name.to_string()).at(&port.origin);
        }
    }
    let given: Vec<_> = invoke
        .inputs
        .iter()
        .zip(inputs)
        .filter(|(_, tensor)| !tensor.is_absent())
        .map(|((port, _), tensor)| format!("`{port}` {tensor}"))
        .collect();

    let finding =
        Finding::error("run/kernel", format!("`{name}` failed in ONNX Runtime: {error}")).about(name.to_string());
    finding.help((!given.is_empty()).then(|| format!("it was given {}", given.join(", "))))
}

fn check_capacity<'a>(
    guard: &CapacityGuard,
    run: &Run,
    given: impl Fn(&str) -> Option<&'a Tensor>,
) -> Result<(), String> {
    let capacity = match guard.capacity.and_then(|id| run.value(id)?.integers()).as_deref() {
        Some(&[capacity]) if capacity > 0 => capacity,
        _ => return Err("its `capacity` must name a visible integer above 0".into()),
    };
    let within = |what: &str, tensor: Option<&Tensor>, most: i64| {
        let elements =
            tensor.map_or(Some(Vec::new()), Tensor::integers).ok_or_else(|| format!("{what} is not of integers"))?;
        match elements.iter().find(|element| !(0..=most).contains(*element)) {
            Some(element) => Err(format!("{what} holds {element}, but a capacity of {capacity} allows 0 to {most}")),
            None => Ok(()),
        }
    };
    within(&format!("the port `{}`", guard.write_indices_port), given(&guard.write_indices_port), capacity - 1)?;
    for port in &guard.cache_ports {
        if let Some(cache) =
            given(port).filter(|cache| cache.shape().get(guard.sequence_axis) != Some(&(capacity as usize)))
        {
            return Err(format!(
                "the port `{port}` is given {cache}, whose axis {} is not the capacity, {capacity}",
                guard.sequence_axis
            ));
        }
    }
    within("its `logical_lengths` cell", guard.logical_lengths.and_then(|id| run.value(id)), capacity)
}
