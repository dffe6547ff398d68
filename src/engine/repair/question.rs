//! What the user asks to have repaired.

use std::{path::PathBuf, sync::Arc};

use super::{QuestionError, Repair, RepairError, Rung, Target};
use crate::engine::{
    context::Context,
    pipeline::{PROMPT, Pipeline, Request, open_runnable},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Cure {
    Float16,
    Smallest,
    /// The float model that it was quantised from.
    Reference(PathBuf),
}

/// What the repaired model may take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// Of all its graphs.
    pub bytes: Option<u64>,
    /// As a share of the float model's.
    pub time: Option<f64>,
}

#[derive(Clone)]
pub struct Question {
    pub path: PathBuf,
    pub cure: Cure,
    pub request: Request,
    pub prompts: Vec<String>,
    /// As far as the user has said.
    pub target: Target,
    pub limits: Limits,
    /// The rungs that a layer may be put on, besides its own. Empty for all.
    pub precisions: Vec<Rung>,
}

impl Question {
    pub fn new(path: PathBuf, cure: Cure, request: Request) -> Self {
        Self {
            path,
            cure,
            request,
            prompts: Vec::new(),
            target: Target::default(),
            limits: Limits::default(),
            precisions: Vec::new(),
        }
    }

    pub fn reference(&self) -> Option<&PathBuf> {
        match &self.cure {
            Cure::Reference(path) => Some(path),
            Cure::Float16 | Cure::Smallest => None,
        }
    }

    /// A size alone asks for the best model that fits.
    pub(super) fn target_or_usual(&self) -> Target {
        match self.cure {
            _ if !self.target.is_empty() => self.target,
            Cure::Float16 => Target::usual_for_float16(),
            _ if self.limits.bytes.is_some() => self.target,
            _ => Target::usual_for_integers(),
        }
    }

    pub fn answer(self, context: &Context) -> Result<Repair, QuestionError> {
        if self.cure == Cure::Float16 && (self.limits.time.is_some() || !self.precisions.is_empty()) {
            return Err(QuestionError::NotForFloat16);
        }
        let pipeline = open_runnable(&self.path, &self.request)?;
        let (exact, request) = match self.reference() {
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
        let question = Question::new(pipeline.program().folder.path.clone(), Cure::Float16, request.clone());
        Self::make(question, pipeline.clone(), pipeline.clone(), request, context)
    }
}
