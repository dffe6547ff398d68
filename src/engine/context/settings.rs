//! How graphs are to be loaded and run.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use crate::graph::precision::{Emulation, QUANTISING_OPTIMISER};

#[derive(Clone, Debug)]
pub struct Settings {
    /// `None` leaves the choice to ONNX Runtime.
    pub threads: Option<usize>,
    /// `None` leaves the choice to the record that is replayed, and else is `All`.
    pub optimize: Option<Optimize>,
    pub provider: String,
    pub offline: bool,
    /// The bytes that one batch of probed operators may take.
    pub probe_budget: usize,
    /// Whether memory counts for more than speed, as in a session that runs once.
    pub is_frugal: bool,
    /// The start of the name of the profiler's file.
    pub profile: Option<PathBuf>,
    /// As ONNX Runtime's `disabled_optimizers` takes them.
    pub disabled_optimizers: Vec<String>,
    /// Further entries of the session's configuration, each a key and its value.
    pub config_entries: Vec<(String, String)>,
    /// The libraries of custom operators that the user has named.
    pub custom_ops: Vec<PathBuf>,
    pub emulation: Option<Emulation>,
    /// Gets what ONNX Runtime logs as it loads a graph.
    pub log: Option<Log>,
    /// Where to save the graph as it is optimised.
    pub optimised_path: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            threads: None,
            optimize: None,
            provider: "cpu".into(),
            offline: false,
            probe_budget: 512 << 20,
            is_frugal: false,
            profile: None,
            disabled_optimizers: Vec::new(),
            config_entries: Vec::new(),
            custom_ops: Vec::new(),
            emulation: None,
            log: None,
            optimised_path: None,
        }
    }
}

impl Settings {
    /// For a graph that is not a record's.
    pub fn level(&self) -> Optimize {
        self.optimize.unwrap_or(Optimize::All)
    }

    /// For a graph that is to be rounded only where it has half precision itself.
    pub fn sparing_float32(&self, spares: bool) -> Self {
        let emulation = self.emulation.map(|emulation| {
            if spares {
                Emulation::declared(emulation.dtype)
            } else {
                emulation
            }
        });
        Self { emulation, ..self.clone() }
    }

    pub fn on_cpu(&self, emulation: Option<Emulation>) -> Self {
        Self { provider: "cpu".into(), emulation, ..self.clone() }
    }

    /// For an [unrounded](crate::graph::precision::unrounded) graph, so that no rounding comes back.
    pub fn without_rounding(&self) -> Self {
        let mut settings = self.on_cpu(None);
        settings.disabled_optimizers.push(QUANTISING_OPTIMISER.into());
        settings
    }

    /// Whether each graph runs as it is written, on the CPU.
    pub fn is_plain_cpu(&self) -> bool {
        self.provider.to_lowercase().starts_with("cpu") && self.emulation.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Optimize {
    None,
    Basic,
    Extended,
    All,
}

impl Optimize {
    pub fn name(self) -> &'static str {
        ["none", "basic", "extended", "all"][self as usize]
    }
}

/// The lines that ONNX Runtime has logged. Copies share them.
#[derive(Clone, Debug, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub fn add(&self, line: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(line.into());
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
