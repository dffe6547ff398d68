//! The ONNX Runtime sessions of one program, each loaded when first needed. All its runs and forks share them.

use std::{collections::HashMap, sync::Arc};

use typed_index_collections::TiVec;

use super::{Run, RunError};
use crate::{
    engine::{
        context::Context,
        runtime::onnx::{Runtime, RuntimeError, Session},
    },
    finding::listed,
    format::{onnx::Model, record::Setup},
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

    /// The graph that the run's next invocation must load first.
    pub fn next_to_load(&self, run: &Run) -> Option<ComponentId> {
        let next = self.program.plan.invoke_at(run.position)?.component?;
        (self.loaded[next].is_none() && self.program.has_session(next)).then_some(next)
    }

    /// Before a graph is loaded, unloads those that the run will not call again.
    pub fn make_room(&mut self, run: &Run) {
        if self.next_to_load(run).is_none() {
            return;
        }
        let plan = &self.program.plan;
        let outermost_loop = run.frames.first().map(|frame| plan.loops[frame.index].test);
        let still_ahead = outermost_loop.unwrap_or(run.position);
        for &component in &run.setup.unloadable {
            if plan.calls_of(component).all(|(op, _)| op < still_ahead) {
                self.loaded[component] = None;
            }
        }
    }

    fn load(&self, component: ComponentId) -> Result<Session, RunError> {
        if let Some(fault) = self.program.fault_of(component) {
            return Err(fault.clone().into());
        }
        let runtime = self.runtime()?;
        let owner = format!("`{}`", self.program.plan.components[component].0);
        let settings = self.context.settings.sparing_float32(self.program.is_auxiliary(component));
        let context = self.context.with_settings(settings);
        let loading = &self.program.loadings[component];
        if let Some(file) = &loading.ort_format {
            return Ok(Session::load_ort_format(runtime, file, loading, &owner, &context)?);
        }
        let substitute = self.substitutes.get(&component);
        let session = match &loading.own_model {
            Some(own) if substitute.is_none() && context.settings.emulation.is_none() => {
                Session::load_as(runtime, own, loading, &owner, &context)
            }
            // The graph has the supplied weights in it, and so has what was made of it.
            _ => {
                let model = substitute.or(self.program.graph(component));
                let model = model.expect("a graph that is not open has a finding");
                Session::load_as(runtime, model, &loading.without_weights().into(), &owner, &context)
            }
        };
        session.map_err(|error| with_hint(error.into(), &loading.setup, &context))
    }
}

/// A library runs its code as it is loaded, and a record may come from a stranger.
fn with_hint(error: RunError, setup: &Setup, context: &Context) -> RunError {
    if setup.custom_ops.is_empty() || !context.settings.custom_ops.is_empty() {
        return error;
    }
    let sources = listed(&setup.custom_ops);
    error.with_remark(&format!(
        "; the program had custom operators from {sources}, and --custom-ops LIBRARY loads a library that you trust"
    ))
}
