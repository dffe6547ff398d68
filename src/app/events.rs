//! What the app is given, and what it asks its owner to do.

use std::{path::PathBuf, sync::Arc};

use crossterm::event::{KeyEvent, MouseEvent};

use crate::{
    engine::{
        background::{
            jobs::{Answer, Job, JobError},
            worker::{Order, Report},
        },
        context::Progress,
        open::Source,
        pipeline::Pipeline,
    },
    graph::workflow::Program,
    tensor::compare::Tolerance,
};

/// What the command line has asked for.
pub struct Preferences {
    pub source: Source,
    /// Where the outputs go whenever the run finishes.
    pub out: Option<PathBuf>,
    pub fold_budget: usize,
    pub tolerance: Tolerance,
}

pub enum Event {
    Key(KeyEvent),
    Paste(String),
    Mouse(MouseEvent),
    /// From the worker on this program.
    Run {
        program: Arc<Program>,
        report: Report,
    },
    /// A job is under way, and may have found more.
    Progress,
    Job {
        number: u64,
        answer: Box<Result<Answer, JobError>>,
    },
}

pub enum Command {
    /// Starts a worker on this pipeline, in place of any other.
    Attach(Arc<dyn Pipeline>),
    Order(Order),
    Pause,
    Job {
        number: u64,
        job: Box<Job>,
        progress: Progress,
    },
    Copy(String),
    Suspend,
    Quit,
}
