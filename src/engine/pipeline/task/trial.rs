//! What `check` tries of a task. A setting that we cannot reproduce is our limit, and no fault of the folder's.

use crate::{
    engine::pipeline::{
        Prepared, Request,
        media::{error::MediaError, folder::ModelFolder},
    },
    finding::{Finding, Unchecked},
};

pub trait Trial {
    fn folder(&self) -> &ModelFolder;

    /// The least that starts a run.
    fn least_request(&self) -> Request;

    fn prepare_run(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, MediaError>;

    fn limit(&self) -> Option<Unchecked> {
        match self.prepare_run(&self.least_request(), &mut Vec::new()) {
            Err(error @ MediaError::Unreproducible { .. }) => {
                Some(Unchecked::new("the preparation", error.to_string()))
            }
            _ => None,
        }
    }

    fn request_to_try(&self) -> Option<Request> {
        self.limit().is_none().then(|| self.least_request())
    }

    fn untried(&self) -> Vec<Unchecked> {
        self.limit().into_iter().chain(self.folder().unopened_graphs()).collect()
    }
}
