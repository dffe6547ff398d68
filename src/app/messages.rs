//! What the app is given, and what it asks its owner to do.

use std::{path::PathBuf, sync::Arc};

use crossterm::event::{KeyEvent, MouseEvent};

use super::Shown;
use crate::{
    engine::{
        Progress,
        check::Contents,
        diff::Tolerance,
        fold::subjects,
        jobs::{Answer, Job},
        run::Run,
        runtime::Settings,
        trace::Trace,
        worker::{Order, Report},
    },
    finding::{Finding, Unchecked},
    format::{record::Record, weights::WeightSet},
    graph::{lineage::Lineage, workflow::Package},
};

/// What a path turned out to hold.
#[derive(Default)]
pub struct Opened {
    pub name: String,
    pub findings: Vec<Finding>,
    pub package: Option<Arc<Package>>,
    pub lineage: Option<Arc<Lineage>>,
    /// The folder in which the manifest's files are looked for.
    pub artifacts: PathBuf,
    pub weights: Option<Arc<WeightSet>>,
    pub record: Option<Arc<Record>>,
    pub trace: Option<Arc<Trace>>,
    /// The ONNX graphs.
    pub subjects: Vec<subjects::Subject>,
}

impl Opened {
    pub fn contents(&self) -> Contents {
        Contents {
            package: self.package.clone(),
            graphs: self.subjects.clone(),
            lineage: self.lineage.clone(),
            record: self.record.clone(),
        }
    }

    /// What [`Contents::check`] looks at, with `why` as the reason that it has not.
    pub fn contents_unchecked(&self, why: &str) -> Option<Unchecked> {
        if self.package.is_some() {
            return Some(Unchecked::new("whether the graphs load and their weights are finite", why));
        }
        self.record.as_ref().map(|_| Unchecked::new("the recorded tensors", why))
    }

    /// The bytes of a weight file or behind a manifest, with `why` as the reason that they have not been read.
    pub fn unverified(&self, why: &str) -> Option<Unchecked> {
        if self.lineage.is_some() {
            return Some(Unchecked::new("the files that the manifest describes", why));
        }
        self.weights.as_ref()?.format().map(|_| Unchecked::new("the values of the tensors", why))
    }
}

/// What the command line has asked for.
#[derive(Default)]
pub struct Preferences {
    /// Where the outputs go whenever the run finishes.
    pub out: Option<PathBuf>,
    pub fold_budget: usize,
    pub tolerance: Tolerance,
    pub settings: Settings,
}

pub enum Event {
    Key(KeyEvent),
    Paste(String),
    Mouse(MouseEvent),
    /// From the worker on this package.
    Run(Arc<Package>, Report),
    /// With the number of its command.
    Job(u64, Result<Answer, String>),
    Reloaded(Result<Opened, String>),
    /// Saving has ended, well or badly.
    Saved(Result<String, String>),
}

pub enum Command {
    /// Starts a worker on this package, in place of any other.
    Attach(Arc<Package>),
    Order(Order),
    Pause,
    Job(u64, Job, Progress),
    Reload,
    Save(PathBuf, Shown),
    /// Writes the outputs of a finished run into a folder.
    SaveOutputs(PathBuf, Arc<Package>, Run),
    Copy(String),
    Suspend,
    Quit,
}
