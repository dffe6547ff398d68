//! The inside of one pass of llama.cpp: each block's tensors with their statistics, and the first that is not finite.

mod diagnosis;
mod printout;

pub use diagnosis::LookInside;

use super::Diagnosed;
use crate::{
    engine::{
        context::Context,
        debugger::rules::RUN_NONFINITE,
        pipeline::Pass,
        runtime::llama::{InnerTensor, LlamaError},
    },
    finding::{Finding, listed},
    tensor::{brief, counted},
};

pub struct Inside {
    pub pass: Pass,
    /// In the order in which they are computed.
    pub tensors: Vec<InnerTensor>,
}

impl Inside {
    pub fn of(pass: Pass, context: &Context) -> Result<Self, LlamaError> {
        Ok(Self { tensors: pass.tensors(context)?, pass })
    }

    /// The place of the first tensor with a NaN or an infinity that is no mask's.
    pub fn first_fault(&self) -> Option<usize> {
        self.tensors.iter().position(|tensor| tensor.is_faulty)
    }

    pub fn block_outputs(&self) -> impl Iterator<Item = &InnerTensor> {
        self.tensors.iter().filter(|tensor| tensor.is_block_output)
    }

    /// The block, or the side of the blocks on which the tensor at this place lies.
    pub fn part_of(&self, index: usize) -> String {
        match self.tensors[index].block {
            Some(block) => format!("block {block}"),
            None if self.tensors[..index].iter().any(|earlier| earlier.is_block_output) => "the output layer".into(),
            None => "the embedding".into(),
        }
    }

    /// The places of the tensors that the one at this place reads, as far as they were computed in this pass.
    pub fn operands_of(&self, index: usize) -> impl Iterator<Item = (&str, Option<usize>)> {
        self.tensors[index].operands.iter().map(move |name| {
            // A view is named after what it shows: `Qcur-0 (permuted)`.
            let is_it = |earlier: &InnerTensor| earlier.name == *name || Some(&*earlier.name) == name.split(' ').next();
            (&**name, self.tensors[..index].iter().rposition(is_it))
        })
    }

    /// What the first faulty tensor is, and what it was made from.
    pub fn cause(&self) -> Option<String> {
        let index = self.first_fault()?;
        let InnerTensor { name, op, stats, weights, .. } = &self.tensors[index];
        let values = stats.nonfinite_text().unwrap_or_default();
        let mut cause = format!("{} is the first to go wrong: `{name}` ({op}) has {values}", self.part_of(index));
        if !weights.is_empty() {
            cause += &format!("; it reads {}", listed(weights));
        }
        let operands = self.operands_of(index).filter_map(|(_, place)| place);
        if let Some(largest) = operands.map(|place| self.tensors[place].stats.absmax()).reduce(f64::max) {
            cause += &format!("; its inputs reach {}", brief(largest));
        }
        Some(cause)
    }

    pub fn warning(&self) -> Option<Finding> {
        Some(Finding::warning(&RUN_NONFINITE, format!("in {}, {}", self.pass.title, self.cause()?)))
    }

    pub fn headline(&self) -> String {
        let title = &self.pass.title;
        match self.cause() {
            Some(cause) => format!("in {title}, {cause}"),
            None => {
                let blocks = counted(self.block_outputs().count(), "block");
                format!("{title}: {} in {blocks}, with no NaN or overflow", counted(self.tensors.len(), "tensor"))
            }
        }
    }

    pub fn diagnosed(self) -> Diagnosed {
        Diagnosed {
            findings: Vec::from_iter(self.warning()),
            ..Diagnosed::measured(self.headline(), self)
        }
    }
}
