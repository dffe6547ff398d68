//! The loaded excerpts. A loop's body, and a small graph, are the same excerpts again and again.

use std::{collections::HashMap, time::Duration};

use super::excerpt::{Excerpt, Key};
use crate::{
    engine::{
        Interrupt,
        runtime::{KernelTime, Runtime, Session, Settings},
    },
    finding::Finding,
    graph::operators::NodeId,
    tensor::Tensor,
};

/// About what a session takes besides its weights.
const SESSION_BYTES: usize = 256 << 10;

pub struct Sessions {
    runtime: &'static Runtime,
    settings: Settings,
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
    pub fn new(runtime: &'static Runtime, settings: Settings, budget: usize) -> Self {
        Self {
            runtime,
            settings,
            loaded: HashMap::new(),
            loaded_bytes: 0,
            budget,
            loads: 0,
            times: HashMap::new(),
        }
    }

    /// Gives the wanted values in order. `bytes` is the size of those and of the weights.
    pub fn run(
        &mut self,
        excerpt: &Excerpt,
        bytes: usize,
        interrupt: &Interrupt,
    ) -> Result<Vec<Option<Tensor>>, Finding> {
        let key = excerpt.key();
        let mut loaded = match self.loaded.remove(&key) {
            Some(loaded) => loaded,
            None => self.load(excerpt, bytes.saturating_add(SESSION_BYTES), interrupt)?,
        };
        let inputs = excerpt.given();
        let outputs = excerpt.output_names();
        let results = loaded.session.run_any(
            inputs.iter().map(|(name, tensor)| (name.as_str(), *tensor)),
            outputs.iter().map(String::as_str),
            interrupt,
        );
        self.loaded.insert(key, loaded);
        results.map_err(|error| Finding::error("run/kernel", error.0.split_whitespace().collect::<Vec<_>>().join(" ")))
    }

    fn load(&mut self, excerpt: &Excerpt, bytes: usize, interrupt: &Interrupt) -> Result<Loaded, Finding> {
        if self.loaded_bytes.saturating_add(bytes) > self.budget {
            self.unload();
        }
        self.loads += 1;
        let profile = self
            .settings
            .profile
            .as_ref()
            .map(|prefix| prefix.with_added_extension(self.loads.to_string()));
        let settings = Settings { profile, ..self.settings.clone() };
        let session = Session::load(self.runtime, &excerpt.model(), &settings, interrupt, "probing")?;
        self.loaded_bytes = self.loaded_bytes.saturating_add(bytes);
        Ok(Loaded {
            session,
            nodes: excerpt.node_names().into_iter().collect(),
        })
    }

    fn unload(&mut self) {
        self.loaded_bytes = 0;
        for (_, mut loaded) in self.loaded.drain() {
            if self.settings.profile.is_none() {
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
