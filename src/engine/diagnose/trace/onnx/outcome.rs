//! What was found out about one use of a constant.

use thiserror::Error;

use super::{mistake::Mistake, recipe::Recipe, sources::Sources, uses::Use};
use crate::{
    engine::diagnose::trace::{
        Grade, SourceId,
        wording::{FOUND_BY_CONTENT, NO_SOURCE, QUANTISED_CHECKPOINT},
    },
    graph::operators::Operators,
};

/// A graph with its uses, and by use what was found.
pub struct Judged<'a> {
    pub graph: &'a Operators,
    pub sources: &'a Sources<'a>,
    pub uses: Vec<Use>,
    pub matches: Vec<Match>,
}

#[derive(Default)]
pub struct Match {
    pub outcome: Outcome,
    /// What it holds, or should hold.
    pub recipe: Option<Recipe>,
    /// Other recipes that its values do not rule out. Its bias may tell which is true.
    pub alternatives: Vec<Recipe>,
    /// The tensors that the names allow as its source. Empty if they say nothing.
    pub named: Vec<SourceId>,
    /// Whether the name of its node is among the names that allow a source.
    pub is_placed_by_node: bool,
    /// The words of its node's module.
    pub scope: Vec<String>,
    pub shape: Vec<usize>,
    /// If it is quantised.
    pub bits: Option<usize>,
    /// Whether it is a gain of ones or a bias of zeros.
    pub is_neutral: bool,
    /// Whether it is the kind of error that GPTQ makes on purpose.
    pub may_be_compensated: bool,
    pub relative_error: Option<f64>,
    /// What stays unchecked even if its values are right.
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Default)]
pub enum Outcome {
    Identical,
    Consistent,
    Differs(Mistake),
    NoSource,
    Unchecked(Obstacle),
    /// It is no weight: a lone number, a shape, a state of zeros.
    #[default]
    Ignored,
}

#[derive(Clone, Copy, PartialEq, Error, Debug)]
pub enum Obstacle {
    #[error("we cannot decode its values")]
    Undecodable,
    #[error("{}", QUANTISED_CHECKPOINT)]
    UnreadableSource,
    #[error("the checkpoint has nothing like it; the exporter may have computed it")]
    Computed,
    #[error("we do not know how its operator lays out its weights")]
    UnknownOperator,
    #[error("it is near its source, but many codes are not the nearest, as after GPTQ; a small change looks the same")]
    Compensated,
}

#[derive(Clone, Copy, PartialEq, Error, Debug)]
pub enum Doubt {
    #[error("{}", FOUND_BY_CONTENT)]
    FoundByContent,
    #[error("it is square and no linear layer's weight, so nothing says which way round it should lie")]
    Orientation,
    #[error("nothing says in which order its parts should be packed")]
    Packing,
    #[error("no name says which norm belongs to its layer, so a swap with another folded norm would not be seen")]
    Fold,
    #[error("its BatchNorm was folded in with an epsilon of {0:e}, and config.json does not say that this is right")]
    Epsilon(f32),
    #[error("the graph scales or shifts it before applying it, and nothing says whether the model does")]
    Arithmetic,
    #[error("its layers are applied last to first, and no node's name says that they should be")]
    Order,
}

impl Outcome {
    pub fn is_pass(&self) -> bool {
        matches!(self, Self::Identical | Self::Consistent)
    }

    /// `None` if it is ignored.
    pub fn grade(&self) -> Option<Grade> {
        Some(match self {
            Self::Identical => Grade::Identical,
            Self::Consistent => Grade::Consistent,
            Self::Differs(_) => Grade::Differs,
            Self::NoSource => Grade::NoSource,
            Self::Unchecked(_) => Grade::Unchecked,
            Self::Ignored => return None,
        })
    }

    pub fn reason(&self) -> Option<String> {
        match self {
            Self::Differs(mistake) => Some(mistake.to_string()),
            Self::NoSource => Some(NO_SOURCE.into()),
            Self::Unchecked(obstacle) => Some(obstacle.to_string()),
            _ => None,
        }
    }
}

impl Match {
    pub fn new(outcome: Outcome) -> Self {
        Self { outcome, ..Self::default() }
    }

    /// The recipe, if the values bear it out.
    pub fn sound_recipe(&self) -> Option<&Recipe> {
        self.outcome.is_pass().then_some(self.recipe.as_ref()?)
    }

    /// The tensors that it accounts for, rightly or not.
    pub fn sources(&self) -> Vec<SourceId> {
        match (&self.outcome, &self.recipe) {
            (Outcome::Ignored, _) => Vec::new(),
            (_, Some(recipe)) => recipe.sources().collect(),
            (Outcome::Unchecked(_), None) => self.named.clone(),
            (_, None) => Vec::new(),
        }
    }
}
