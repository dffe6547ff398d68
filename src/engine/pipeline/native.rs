//! Components that are our own code, such as a scheduler or a sampler. Our own plans bind their ports.

use std::sync::Arc;

use crate::{
    engine::run::{Backend, Ports, SettingGroup, Setup},
    format::workflow::Implementation,
    graph::workflow::Plan,
    tensor::Tensor,
};

/// Each output port with its tensor. A step may bind only some of them.
pub type Outputs = Vec<(&'static str, Tensor)>;

pub fn input<'a>(ports: &Ports<'a>, port: &str) -> &'a Tensor {
    ports.input(port).expect("the plan binds this port")
}

/// Those that the step binds, in its order.
pub fn bound_outputs(ports: &Ports, made: &Outputs) -> Vec<Tensor> {
    let find = |port: &str| made.iter().find(|(name, _)| *name == port);
    let tensor = |port| find(port).expect("the component gives this port").1.clone();
    ports.output_names().map(tensor).collect()
}

/// `built_in` runs all the components that are our own code. `of_graph` gives each other backend, by its name.
pub fn setup<OfGraph: Backend + 'static>(
    plan: &Plan,
    settings: SettingGroup,
    built_in: Arc<dyn Backend>,
    of_graph: impl Fn(&str) -> OfGraph,
) -> Setup {
    let mut setup = Setup { settings: Some(settings), ..Setup::default() };
    for (name, component) in &plan.components {
        setup.backends.push(match component.implementation {
            Implementation::BuiltIn => built_in.clone(),
            _ => Arc::new(of_graph(name)),
        });
    }
    setup
}
