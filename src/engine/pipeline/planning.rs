//! Short ways to build a plan that has no workflow file, and so no places in one.

use std::sync::Arc;

use crate::{
    finding::Origin,
    format::workflow::{Component, Contract, Implementation, Input},
    graph::workflow::{Emit, PlanBuilder, StepShape, ValueId},
};

/// A contract that is shown and not checked.
pub fn described(text: &str) -> Arc<Contract> {
    Contract::described(text).into()
}

pub trait Planning {
    fn required_input(&mut self, name: &str, contract: Arc<Contract>) -> ValueId;

    fn graph_component(&mut self, name: &str, file: &str);

    fn begin_group(&mut self, shape: StepShape, label: &str);

    fn add_emit(&mut self, emit: Emit);
}

impl Planning for PlanBuilder {
    fn required_input(&mut self, name: &str, contract: Arc<Contract>) -> ValueId {
        self.input(name, Input::required(contract))
    }

    fn graph_component(&mut self, name: &str, file: &str) {
        self.component(name, Component::new(Implementation::Onnx { artifact: file.into() }));
    }

    fn begin_group(&mut self, shape: StepShape, label: &str) {
        self.begin_step(shape, label, Origin::default());
    }

    fn add_emit(&mut self, emit: Emit) {
        self.emit(emit, Origin::default());
    }
}
