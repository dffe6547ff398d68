//! The ONNX Runtime sessions of one program, each loaded when first needed. All its runs and forks share them.

use std::{collections::HashMap, sync::Arc};

use typed_index_collections::TiVec;

use super::RunError;
use crate::{
    engine::{
        context::Context,
        runtime::onnx::{Runtime, RuntimeError, Session},
    },
    format::onnx::Model,
    graph::workflow::{ComponentId, Program},
};

pub struct Sessions {
    pub context: Context,
    program: Arc<Program>,
    loaded: TiVec<ComponentId, Option<Session>>,
    /// Graphs with the same ports, to run in place of the program's.
    substitutes: HashMap<ComponentId, Arc<Model>>,
}

impl Sessions {
    pub fn new(program: Arc<Program>, context: Context) -> Self {
        let loaded = program.plan.components.iter().map(|_| None).collect();
        Self {
            context,
            program,
            loaded,
            substitutes: HashMap::new(),
        }
    }

    pub fn program(&self) -> &Arc<Program> {
        &self.program
    }

    pub fn substitute(&mut self, component: ComponentId, model: Arc<Model>) {
        self.loaded[component] = None;
        self.substitutes.insert(component, model);
    }

    pub fn runtime(&self) -> Result<&'static Runtime, RuntimeError> {
        let runtime = Runtime::get(&self.context)?;
        runtime.check_provider(&self.context.settings.provider)?;
        Ok(runtime)
    }

    pub fn get(&mut self, component: ComponentId) -> Result<&mut Session, RunError> {
        let session = match self.loaded[component].take() {
            Some(session) => session,
            None => self.load(component)?,
        };
        Ok(self.loaded[component].insert(session))
    }

    fn load(&self, component: ComponentId) -> Result<Session, RunError> {
        if let Some(fault) = self.program.fault_of(component) {
            return Err(fault.clone().into());
        }
        let model = self.substitutes.get(&component).or(self.program.graph(component));
        let model = model.expect("a graph that is not open has a finding");
        let name = &self.program.plan.components[component].0;
        let settings = self.context.settings.sparing_float32(self.program.is_auxiliary(component));
        Ok(Session::load(
            self.runtime()?,
            model,
            &format!("`{name}`"),
            &self.context.with_settings(settings),
        )?)
    }
}
