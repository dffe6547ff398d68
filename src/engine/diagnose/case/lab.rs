//! Making a call again with other inputs. All experiments share the run's sessions.

use std::{
    collections::{HashMap, hash_map::Entry},
    rc::Rc,
    sync::Arc,
};

use super::Observed;
use crate::{
    engine::{
        context::{Cancelled, Context},
        debugger::Debugger,
        pipeline::{Expected, Request},
        probe::{Call, as_taken},
        run::{RunError, Sessions},
        runtime::onnx::OrtError,
    },
    format::onnx::Model,
    graph::{
        operators::{GraphError, Operators},
        precision::{EmulationError, Rounding, unrounded},
        workflow::{ComponentId, Program},
    },
    tensor::NamedTensors,
};

/// Why an experiment gave no answer. It says nothing against the model, so what it was for is left unchecked.
#[derive(Debug, thiserror::Error)]
pub enum LabError {
    #[error("{0}")]
    Obstacle(String),
    #[error("the record does not have the call's tensors")]
    NotKept,
    #[error("the program ended during that call")]
    Crashed,
    #[error("its graph cannot be read")]
    NoGraph,
    #[error("`{0}` rounds in a way that we cannot take out; diagnose the float model")]
    StillRounds(String),
    #[error("the model does not run so: {0}")]
    Fails(#[from] OrtError),
    #[error(transparent)]
    Load(#[from] RunError),
    #[error(transparent)]
    Rewrite(#[from] GraphError),
    #[error(transparent)]
    Emulation(#[from] EmulationError),
}

/// Which form of a graph an experiment runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    AsItIs,
    /// In float32 on the CPU, with no activation quantised.
    Unrounded,
}

pub struct Lab {
    pub debugger: Debugger,
    /// Set if nothing can be run, with the reason.
    pub obstacle: Option<String>,
    /// The flags that say what the inputs should be.
    request: Request,
    expected: HashMap<ComponentId, Rc<Expected>>,
    roundings: HashMap<ComponentId, Rounding>,
    unrounded_graphs: HashMap<ComponentId, Arc<Operators>>,
    unrounded_sessions: Sessions,
}

impl Lab {
    pub fn new(debugger: Debugger, request: &Request) -> Self {
        let context = debugger.context();
        let exact = context.with_settings(context.settings.without_rounding());
        Self {
            unrounded_sessions: Sessions::new(debugger.program().clone(), exact),
            debugger,
            obstacle: None,
            request: request.clone(),
            expected: HashMap::new(),
            roundings: HashMap::new(),
            unrounded_graphs: HashMap::new(),
        }
    }

    pub fn program(&self) -> &Arc<Program> {
        self.debugger.program()
    }

    pub fn context(&self) -> &Context {
        self.debugger.context()
    }

    pub fn check_cancelled(&self) -> Result<(), Cancelled> {
        self.context().check_cancelled()
    }

    pub fn model(&self, call: &Observed) -> Option<&Arc<Model>> {
        self.program().graph(call.component)
    }

    pub fn graph(&self, call: &Observed) -> Option<Arc<Operators>> {
        self.program().operators(call.component)?.ok().cloned()
    }

    /// The files of a model that has moved are looked for where the record says that it was.
    pub fn expected(&mut self, call: &Observed) -> Rc<Expected> {
        if let Some(known) = self.expected.get(&call.component) {
            return known.clone();
        }
        let recorded = || {
            let record = self.debugger.pipeline.as_replay()?.record();
            Some(record.header.graphs.get(call.entry()?.graph())?.path.clone().into())
        };
        let path = self.model(call).map(|model| model.path.clone()).or_else(recorded);
        let expected = Rc::new(Expected::beside(&path.unwrap_or_default(), &self.request));
        self.expected.insert(call.component, expected.clone());
        expected
    }

    fn rounding(&mut self, call: &Observed) -> &Rounding {
        let models = Vec::from_iter(self.model(call).cloned());
        self.roundings.entry(call.component).or_insert_with(|| Rounding::of(&models))
    }

    /// Whether two sound runs of the call may differ by more than float32 explains.
    pub fn rounds(&mut self, call: &Observed) -> bool {
        !self.context().settings.is_plain_cpu() || self.rounding(call).is_present
    }

    pub fn graph_in(&mut self, form: Form, call: &Observed) -> Result<Arc<Operators>, LabError> {
        let graph = self.graph(call).ok_or(LabError::NoGraph)?;
        if form == Form::AsItIs {
            return Ok(graph);
        }
        if let Some(op) = &self.rounding(call).remains_in {
            return Err(LabError::StillRounds(op.clone()));
        }
        match self.unrounded_graphs.entry(call.component) {
            Entry::Occupied(known) => Ok(known.get().clone()),
            Entry::Vacant(place) => {
                let rewritten = Arc::new(Operators::of(unrounded(&graph.model))?);
                self.unrounded_sessions.substitute(call.component, rewritten.model.clone());
                Ok(place.insert(rewritten).clone())
            }
        }
    }

    /// For looking inside.
    pub fn call_on(&mut self, form: Form, call: &Observed, inputs: &NamedTensors) -> Result<Call, LabError> {
        let graph = self.graph_in(form, call)?;
        let taken = inputs.iter().map(|(name, tensor)| (&**name, as_taken(&graph, name, tensor)));
        Ok(Call {
            is_auxiliary: self.program().is_auxiliary(call.component),
            ..Call::new(call.title(), &graph, taken)
        })
    }

    /// That which suits the form, for a prober.
    pub fn context_in(&self, form: Form) -> Context {
        match form {
            Form::AsItIs => self.context().clone(),
            Form::Unrounded => self.unrounded_sessions.context.clone(),
        }
    }

    /// Gives every output of the call's graph, on these inputs.
    pub fn run(&mut self, form: Form, call: &Observed, inputs: &NamedTensors) -> Result<NamedTensors, LabError> {
        let feed = self.feed(form, call, inputs)?;
        feed.run_in(match form {
            Form::AsItIs => &mut self.debugger.invoker.sessions,
            Form::Unrounded => &mut self.unrounded_sessions,
        })
    }

    /// The same on the CPU, with a model that has that graph's ports. Its session is not kept.
    pub fn run_on(&mut self, model: Model, call: &Observed, inputs: &NamedTensors) -> Result<NamedTensors, LabError> {
        let context = self.context().with_settings(self.context().settings.on_cpu(None));
        let mut sessions = Sessions::new(self.program().clone(), context);
        sessions.substitute(call.component, model.into());
        self.feed(Form::AsItIs, call, inputs)?.run_in(&mut sessions)
    }

    fn feed(&mut self, form: Form, call: &Observed, inputs: &NamedTensors) -> Result<Feed, LabError> {
        if let Some(obstacle) = &self.obstacle {
            return Err(LabError::Obstacle(obstacle.clone()));
        }
        if call.never_returned() {
            return Err(LabError::Crashed);
        }
        let (inputs, wanted) = match self.graph_in(form, call) {
            Ok(graph) => {
                let taken = inputs
                    .iter()
                    .map(|(name, tensor)| (name.clone(), as_taken(&graph, name, tensor)));
                let names = graph.model.graph.output.iter().map(|output| output.name().to_owned());
                (taken.collect(), names.collect())
            }
            // Only ONNX Runtime reads a model in the .ort format.
            Err(LabError::NoGraph) if form == Form::AsItIs && self.program().has_session(call.component) => {
                let names = call.output_outlines().into_iter().map(|port| port.name.to_owned());
                (inputs.clone(), names.collect())
            }
            Err(error) => return Err(error),
        };
        Ok(Feed { component: call.component, inputs, wanted })
    }
}

/// One call as a session takes it.
struct Feed {
    component: ComponentId,
    inputs: NamedTensors,
    wanted: Vec<String>,
}

impl Feed {
    fn run_in(self, sessions: &mut Sessions) -> Result<NamedTensors, LabError> {
        let interrupt = sessions.context.interrupt().clone();
        let given = self.inputs.iter().map(|(name, tensor)| (&**name, tensor));
        let wanted = self.wanted.iter().map(String::as_str);
        let outputs = sessions.get(self.component)?.run(given, wanted, &interrupt)?;
        Ok(self.wanted.into_iter().zip(outputs).collect())
    }
}
