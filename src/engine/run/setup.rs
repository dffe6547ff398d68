//! What a pipeline fixes for the whole of one run.

use std::{fmt, sync::Arc};

use serde_json::Value;
use typed_index_collections::TiVec;

use super::{Run, RunError, backend::Backend};
use crate::{
    finding::{Unchecked, listed},
    graph::workflow::{ComponentId, ValueId},
    tensor::Tensor,
};

#[derive(Default)]
pub struct Setup {
    pub backends: TiVec<ComponentId, Arc<dyn Backend>>,
    pub settings: Option<SettingGroup>,
    /// For a plan that replays a record.
    pub tape: Option<Arc<dyn Tape>>,
    /// `None` if every input is a real one.
    pub made_up: Option<MadeUp>,
    /// What the run leaves out, besides what its settings do.
    pub unchecked: Vec<Unchecked>,
    /// The graphs that make room for another once the run is done with them.
    pub unloadable: Vec<ComponentId>,
}

/// Where seeded random values stand in for inputs.
pub enum MadeUp {
    Inputs(Vec<String>),
    /// In the run that is replayed.
    InRecord,
}

impl fmt::Display for MadeUp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Inputs(names) => write!(f, "seeded random values stand in for {}", listed(names)),
            Self::InRecord => f.write_str("the record was made with seeded random values"),
        }
    }
}

/// The calls of a record.
pub trait Tape: Send + Sync {
    /// That which follows the invocations that the run has done.
    fn next_call(&self, run: &Run) -> Result<TapedCall, RunError>;
}

pub struct TapedCall {
    /// Among the targets of the plan's dispatch.
    pub kind: usize,
    pub iteration: Option<u64>,
    pub inputs: Vec<(ValueId, Tensor)>,
}

/// The settings in force, such as those of a scheduler.
#[derive(Default)]
pub struct SettingGroup {
    /// Its field in a JSON report.
    pub name: &'static str,
    /// Its heading on screen.
    pub title: &'static str,
    pub list: Vec<Setting>,
    /// What would change the result in the model's own library, and is not applied here.
    pub unchecked: Vec<Unchecked>,
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub key: &'static str,
    pub value: Value,
    /// The file, flag or default that the value came from.
    pub origin: String,
    /// What to assign to in order to change it, such as `scheduler-config=beta_end`.
    pub target: String,
}

impl SettingGroup {
    pub fn new(name: &'static str, title: &'static str) -> Self {
        Self { name, title, ..Self::default() }
    }
}

impl Setting {
    pub fn new(key: &'static str, value: Value, origin: impl Into<String>, target: impl Into<String>) -> Self {
        let origin = origin.into();
        Self { key, value, origin, target: target.into() }
    }

    pub fn text(&self) -> String {
        self.value.as_str().map_or_else(|| self.value.to_string(), str::to_owned)
    }
}

impl Setup {
    pub fn unchecked(&self) -> Vec<Unchecked> {
        let of_settings = self.settings.iter().flat_map(|group| &group.unchecked);
        self.unchecked.iter().chain(of_settings).cloned().collect()
    }

    pub fn settings(&self) -> &[Setting] {
        self.settings.as_ref().map_or(&[], |group| &group.list)
    }
}
