//! What a diagnosis is asked, from the command line or from the interface.

use std::{path::Path, sync::Arc};

use super::{Arguments, DiagnosisError};
use crate::{
    engine::{
        open::{Opened, Opener},
        pipeline::{self, Pipeline, Request},
        probe::Call,
    },
    graph::operators::Operators,
    tensor::compare::Tolerance,
};

#[derive(Clone, Default)]
pub struct Question {
    /// What it is about, and on which inputs.
    pub opener: Opener,
    pub arguments: Arguments,
    pub tolerance: Tolerance,
    /// `None` on the command line, where nothing is open yet.
    pub selection: Option<Selection>,
}

/// What the user has before them in the interface.
#[derive(Clone)]
pub struct Selection {
    pub opened: Arc<Opened>,
    /// The one in the Graph tab.
    pub graph: Option<Arc<Operators>>,
    /// Set if the question is about one invocation.
    pub call: Option<Call>,
}

impl Question {
    pub fn path(&self) -> &Path {
        &self.opener.path
    }

    pub fn request(&self) -> &Request {
        &self.opener.request
    }

    /// Reads the files, unless the interface has them open.
    pub fn open(&self) -> Result<Arc<Opened>, DiagnosisError> {
        match &self.selection {
            Some(selection) => Ok(selection.opened.clone()),
            None => Ok(Arc::new(self.opener.open()?)),
        }
    }

    /// Only what a run needs is read. It is refused if it cannot start.
    pub fn open_runnable(&self) -> Result<Arc<dyn Pipeline>, DiagnosisError> {
        Ok(pipeline::open_runnable(self.path(), self.request())?)
    }

    pub fn selected_graph(&self) -> Option<&Arc<Operators>> {
        self.selection.as_ref()?.graph.as_ref()
    }

    pub fn selected_call(&self) -> Option<&Call> {
        self.selection.as_ref()?.call.as_ref()
    }
}
