//! The list of the nodes to keep in float32, which is written only once a repair has shown that it works.

use std::{
    collections::{BTreeMap, HashSet},
    io::Write,
    path::{Path, PathBuf},
};

use super::{Headroom, Peak};
use crate::{
    engine::{
        debugger::Debugger,
        probe::rules::RUN_UNMEASURED,
        repair::{Repair, rules::RUN_UNNAMED},
    },
    finding::{Conclusion, Finding, listed},
    format::files::{self, WriteError},
    tensor::counted,
};

#[derive(Debug, thiserror::Error)]
pub enum ListError {
    /// An empty list would say that the model is safe in float16.
    #[error("no operator could be measured, so {} was not written: {why}", path.display())]
    NothingMeasured { path: PathBuf, why: String },
    /// The repair was refused, or has missed its target.
    #[error("no list could be verified, so {} was not written: {why}", path.display())]
    Unverified { path: PathBuf, why: Finding },
    #[error(transparent)]
    Write(#[from] WriteError),
}

impl From<ListError> for Finding {
    fn from(error: ListError) -> Self {
        let unmeasured = Self::error(&RUN_UNMEASURED, error.to_string()).about("--headroom");
        match error {
            ListError::NothingMeasured { .. } => unmeasured,
            ListError::Unverified { why, .. } => unmeasured.help(why.help.clone()),
            ListError::Write(error) => error.into(),
        }
    }
}

impl Headroom {
    fn measured(&self) -> impl Iterator<Item = &Peak> {
        self.peaks.iter().chain(&self.idle)
    }

    /// By component, each name once.
    fn names_to_keep(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut lists = BTreeMap::<_, Vec<_>>::new();
        let mut seen = HashSet::new();
        for peak in self.measured() {
            let list = lists.entry(&*peak.component).or_default();
            if peak.keep && peak.is_named && seen.insert((&peak.component, &peak.node)) {
                list.push(&*peak.node);
            }
        }
        lists
    }

    fn unnamed_to_keep(&self) -> Vec<&Peak> {
        self.measured().filter(|peak| peak.keep && !peak.is_named).collect()
    }

    pub(super) fn count_to_keep(&self) -> usize {
        self.names_to_keep().values().map(Vec::len).sum::<usize>() + self.unnamed_to_keep().len()
    }

    /// A warning about the nodes that the list cannot hold.
    pub fn warning(&self) -> Option<Finding> {
        if !self.is_verified {
            return None;
        }
        let unnamed = self.unnamed_to_keep();
        let first = unnamed.first()?;
        let message = format!(
            "the list lacks {} with no name that must stay float32: {}",
            counted(unnamed.len(), "node"),
            listed(unnamed.iter().map(|peak| format!("{}:{}", peak.component, peak.qualified)))
        );
        let help = "a converter finds nodes by name, so give every node a name and measure again".to_owned();
        Some(Finding::warning(&RUN_UNNAMED, message).about(&*first.node).help(help))
    }

    /// Magnitudes alone make no list that works: an epsilon, a mask or a sum may need float32 too. So the list is that
    /// of a conversion to float16 which has reached its target on the debugger's inputs.
    pub fn write(&mut self, path: &Path, debugger: &Debugger) -> Result<(), ListError> {
        if self.checks.conclusion() == Conclusion::NothingChecked {
            let first = self.checks.unchecked.first();
            let why = first.map_or("the run invokes no ONNX graph", |unchecked| &unchecked.why);
            return Err(ListError::NothingMeasured { path: path.into(), why: why.into() });
        }
        let unverified = |why| ListError::Unverified { path: path.into(), why };
        let repair = Repair::float16_of(&debugger.pipeline, debugger.request(), &debugger.context().uncounted())
            .map_err(|error| unverified(error.into()))?;
        if let Some(miss) = repair.misses().into_iter().next() {
            return Err(unverified(miss));
        }
        self.keep_as(&repair);
        files::write(path, |out| {
            serde_json::to_writer_pretty(&mut *out, &self.names_to_keep())?;
            writeln!(out)
        })?;
        Ok(())
    }

    fn keep_as(&mut self, repair: &Repair) {
        let mut excluded = BTreeMap::<_, HashSet<_>>::new();
        for part in &repair.parts {
            excluded.insert(&part.component, part.nodes_to_exclude().into_iter().flatten().collect());
        }
        for peak in self.peaks.iter_mut().chain(&mut self.idle) {
            peak.keep = match excluded.get(&peak.component) {
                // A repair inlines functions, and then knows each node by its qualified name.
                Some(names) => names.contains(&peak.node) || names.contains(&peak.qualified),
                // A graph without weights, such as a schedule, was verified in float32 throughout.
                None => true,
            };
        }
        self.is_verified = true;
    }
}
