//! Short ways to build a plan that has no workflow file, and so no places in one.

use std::sync::Arc;

use crate::{
    finding::Origin,
    format::workflow::{Component, Contract, Implementation, Input},
    graph::workflow::{Emit, NewInvoke, PlanBuilder, StepShape, ValueId},
};

/// A contract that is shown and not checked.
pub fn described(text: &str) -> Arc<Contract> {
    Contract::described(text).into()
}

/// An invocation with these values at its input ports.
pub fn call(component: &str, inputs: &[(&str, ValueId)]) -> NewInvoke {
    let bind = |invoke: NewInvoke, &(port, value): &(&str, ValueId)| invoke.input(port, value);
    inputs.iter().fold(NewInvoke::of(component), bind)
}

impl NewInvoke {
    /// Each port defines a value of its own name.
    pub(super) fn outputs(self, ports: &[&str]) -> Self {
        ports.iter().fold(self, |invoke, port| invoke.output(port, port))
    }
}

impl PlanBuilder {
    pub(super) fn required_input(&mut self, name: &str, contract: Arc<Contract>) -> ValueId {
        self.input(name, Input::required(contract))
    }

    pub(super) fn graph_component(&mut self, name: &str, file: &str) {
        self.component(name, Component::new(Implementation::Onnx { artifact: file.into() }));
    }

    /// Declares a component that is our own code, and begins an invocation of it. Records hold its name.
    pub(super) fn built_in(&mut self, component: &str, inputs: &[(&str, ValueId)]) -> NewInvoke {
        self.component(component, Component::new(Implementation::BuiltIn));
        call(component, inputs)
    }

    pub(super) fn begin_group(&mut self, shape: StepShape, label: &str) {
        self.begin_step(shape, label, Origin::default());
    }

    pub(super) fn add_emit(&mut self, emit: Emit) {
        self.emit(emit, Origin::default());
    }
}
