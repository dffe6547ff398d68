//! What the user asks to have repaired.

use std::{path::PathBuf, sync::Arc};

use super::{QuestionError, Repair, RepairError};
use crate::engine::{
    context::Context,
    pipeline::{PROMPT, Pipeline, Request, open_runnable},
};

#[derive(Clone)]
pub struct Question {
    pub path: PathBuf,
    /// The float model that it was quantised from. Without one, it is converted to float16.
    pub reference: Option<PathBuf>,
    pub request: Request,
    pub prompts: Vec<String>,
    pub min_snr: Option<f64>,
}

impl Question {
    pub fn answer(self, context: &Context) -> Result<Repair, QuestionError> {
        let pipeline = open_runnable(&self.path, &self.request)?;
        let (exact, request) = match &self.reference {
            Some(path) => {
                // `--variant` chooses the quantised graphs, and the same folder may hold their reference.
                let request = self.request.clone().without_variant();
                (open_runnable(path, &request)?, request)
            }
            None => (pipeline.clone(), self.request.clone()),
        };
        if !self.prompts.is_empty() && !exact.flags().contains(&&PROMPT) {
            return Err(QuestionError::StrayPrompts);
        }
        Ok(Repair::make(self, pipeline, exact, &request, context)?)
    }
}

impl Repair {
    /// Converts a pipeline that is open already to float16, by the inputs of one run.
    pub fn float16_of(pipeline: &Arc<dyn Pipeline>, request: &Request, context: &Context) -> Result<Self, RepairError> {
        let question = Question {
            path: pipeline.program().folder.path.clone(),
            reference: None,
            request: request.clone(),
            prompts: Vec::new(),
            min_snr: None,
        };
        Self::make(question, pipeline.clone(), pipeline.clone(), request, context)
    }
}
