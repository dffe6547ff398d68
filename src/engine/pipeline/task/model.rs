//! What a task must say of itself to be a pipeline.

use std::sync::Arc;

use crate::{
    engine::pipeline::{
        InputForm, Kind, Pipeline, Prepared, Request, Task,
        media::{error::MediaError, folder::ModelFolder},
    },
    finding::{Finding, Unchecked},
    graph::workflow::{Program, ValueId},
};

pub trait TaskModel: Task + Send + Sync {
    const KIND: &'static Kind;
    /// The input that a user gives, and how.
    const GIVEN: (&'static str, InputForm);
    /// The value that the graph gets in its place.
    const PREPARED: &'static str;

    fn folder(&self) -> &ModelFolder;

    fn steps(&self) -> &Arc<Program>;

    /// The least that starts a run.
    fn least_request(&self) -> Request;

    fn prepare_run(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, MediaError>;
}

/// A setting that we cannot reproduce is our limit, and no fault of the folder's.
fn our_limit(model: &impl TaskModel) -> Option<Unchecked> {
    match model.prepare_run(&model.least_request(), &mut Vec::new()) {
        Err(error @ MediaError::Unreproducible { .. }) => Some(Unchecked::new("the preparation", error.to_string())),
        _ => None,
    }
}

impl<Model: TaskModel> Pipeline for Model {
    fn kind(&self) -> &'static Kind {
        Model::KIND
    }

    fn program(&self) -> &Arc<Program> {
        self.steps()
    }

    fn prepare(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, Finding> {
        Ok(self.prepare_run(request, warnings)?)
    }

    fn as_task(&self) -> Option<&dyn Task> {
        Some(self)
    }

    fn takes_several_prompts(&self) -> bool {
        matches!(Model::GIVEN, (_, InputForm::Text(_)))
    }

    fn input_form(&self, input: &str) -> InputForm {
        match Model::GIVEN {
            (given, form) if given == input => form,
            _ => InputForm::Value,
        }
    }

    fn is_cache_output(&self, output: &str) -> bool {
        output.starts_with("present")
    }

    fn trial_request(&self) -> Option<Request> {
        our_limit(self).is_none().then(|| self.least_request())
    }

    fn left_unchecked(&self) -> Vec<Unchecked> {
        our_limit(self).into_iter().chain(self.folder().unopened_graphs()).collect()
    }

    fn main_state(&self) -> Option<ValueId> {
        self.steps().plan.values_named(Model::PREPARED).first().copied()
    }

    fn has_measurable_state(&self) -> bool {
        !self.takes_several_prompts()
    }
}
