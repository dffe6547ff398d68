//! The loaded excerpts. A loop's body, and a small graph, are the same excerpts again and again.

use std::{collections::HashMap, time::Duration};

use super::evaluation::{Evaluation, Key};
use crate::{
    engine::{
        context::Context,
        runtime::onnx::{KernelTime, Runtime, RuntimeError, Session},
    },
    graph::operators::NodeId,
    tensor::Tensor,
};

/// About what a session takes besides its weights.
const SESSION_BYTES: usize = 256 << 10;

pub struct Sessions {
    runtime: &'static Runtime,
    context: Context,
    loaded: HashMap<Key, Loaded>,
    loaded_bytes: usize,
    budget: usize,
    /// How many were ever loaded, which gives each profile a name of its own.
    loads: usize,
    times: HashMap<NodeId, Duration>,
}

struct Loaded {
    session: Session,
    /// By their names in the excerpt.
    nodes: HashMap<String, NodeId>,
}

impl Sessions {
    pub fn new(runtime: &'static Runtime, budget: usize, context: Context) -> Self {
        Self {
            runtime,
            context,
            loaded: HashMap::new(),
            loaded_bytes: 0,
            budget,
            loads: 0,
            times: HashMap::new(),
        }
    }

    /// Gives the wanted values in order. `bytes` is the size of those and of the weights.
    pub fn run(&mut self, evaluation: &Evaluation, bytes: usize) -> Result<Vec<Option<Tensor>>, RuntimeError> {
        let key = evaluation.key();
        let mut loaded = match self.loaded.remove(&key) {
            Some(loaded) => loaded,
            None => self.load(evaluation, bytes.saturating_add(SESSION_BYTES))?,
        };
        let inputs = evaluation.given();
        let outputs = evaluation.output_names();
        let results = loaded.session.run_any(
            inputs.iter().map(|(name, tensor)| (name.as_str(), *tensor)),
            outputs.iter().map(String::as_str),
            self.context.interrupt(),
        );
        self.loaded.insert(key, loaded);
        Ok(results?)
    }

    fn load(&mut self, evaluation: &Evaluation, bytes: usize) -> Result<Loaded, RuntimeError> {
        if self.loaded_bytes.saturating_add(bytes) > self.budget {
            self.unload();
        }
        self.loads += 1;
        let mut context = self.context.clone();
        if let Some(prefix) = &mut context.settings.profile {
            prefix.add_extension(self.loads.to_string());
        }
        let session = Session::load(self.runtime, &evaluation.model(), "probing", &context)?;
        self.loaded_bytes = self.loaded_bytes.saturating_add(bytes);
        Ok(Loaded { session, nodes: evaluation.node_names().collect() })
    }

    fn unload(&mut self) {
        self.loaded_bytes = 0;
        for (_, mut loaded) in self.loaded.drain() {
            if self.context.settings.profile.is_none() {
                continue;
            }
            for KernelTime { node: name, time, .. } in loaded.session.end_profile().unwrap_or_default() {
                if let Some(&node) = loaded.nodes.get(&name) {
                    *self.times.entry(node).or_default() += time;
                }
            }
        }
    }

    /// Each node's time over all its runs, if the settings ask for a profile.
    pub fn into_times(mut self) -> HashMap<NodeId, Duration> {
        self.unload();
        self.times
    }
}
