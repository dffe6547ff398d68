//! Components that are our own code, such as a scheduler or a sampler.

use std::{error::Error, sync::Arc};

use typed_index_collections::TiVec;

use crate::{
    engine::run::{Backend, Ports, RunError, Sessions},
    format::workflow::{Component, Implementation},
    graph::workflow::{ComponentId, NewInvoke, Plan, PlanBuilder},
    tensor::Tensor,
};

/// What the native components of one kind of pipeline know of the run, such as its settings.
pub trait NativeState: Sized + Send + Sync + 'static {
    type Error: Error + Send + Sync + 'static;

    const COMPONENTS: &[&Native<Self>];

    fn run_error(error: Self::Error, ports: &Ports) -> RunError {
        ports.adapter_error(error)
    }
}

pub struct Native<State: NativeState> {
    /// Records hold it, so it must not change.
    pub name: &'static str,
    pub compute: fn(&Ports, &State) -> Result<Outputs, State::Error>,
}

/// Each output port with its tensor. A step may bind only some of them.
pub type Outputs = Vec<(&'static str, Tensor)>;

#[derive(Debug, thiserror::Error)]
pub enum PortError {
    #[error("its port `{port}` is not bound")]
    Unbound { port: &'static str },
    #[error("it has no port `{port}`")]
    Unknown { port: String },
}

struct NativeBackend<State: NativeState> {
    native: &'static Native<State>,
    state: Arc<State>,
}

impl<State: NativeState> Native<State> {
    /// Declares the component, and begins an invocation of it.
    pub fn invocation(&self, builder: &mut PlanBuilder) -> NewInvoke {
        builder.component(self.name, Component::new(Implementation::BuiltIn));
        NewInvoke::of(self.name)
    }
}

impl<State: NativeState> Backend for NativeBackend<State> {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        let made = (self.native.compute)(ports, &self.state).map_err(|error| State::run_error(error, ports))?;
        let pick = |port: &str| match made.iter().find(|(name, _)| *name == port) {
            Some((_, tensor)) => Ok(tensor.clone()),
            None => Err(ports.adapter_error(PortError::Unknown { port: port.into() })),
        };
        ports.output_names().map(pick).collect()
    }
}

pub fn required<'a>(ports: &Ports<'a>, port: &'static str) -> Result<&'a Tensor, PortError> {
    ports.input(port).ok_or(PortError::Unbound { port })
}

/// A backend for each component of the plan. `of_graph` gives those that are not native, by name.
pub fn backends<State: NativeState>(
    plan: &Plan,
    state: State,
    of_graph: impl Fn(&str) -> Arc<dyn Backend>,
) -> TiVec<ComponentId, Arc<dyn Backend>> {
    let state = Arc::new(state);
    let backend = |name: &str| -> Arc<dyn Backend> {
        match State::COMPONENTS.iter().find(|native| native.name == name) {
            Some(&native) => Arc::new(NativeBackend { native, state: state.clone() }),
            None => of_graph(name),
        }
    };
    plan.components.iter().map(|(name, _)| backend(name)).collect()
}
