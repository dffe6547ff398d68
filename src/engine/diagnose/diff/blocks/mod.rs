//! Two language models block by block, where llama.cpp runs at least one of them.
//!
//! Each block's output in llama.cpp is replaced by the other model's, once it has been compared. So both versions of a
//! block get the same input, and one that only passes an earlier error on is not blamed for it.
//!
//! Some blocks magnify any error, as sharp attention does. A second pass measures that, on inputs that are nudged by as
//! much as the block's type rounds its weights.

mod errors;
mod residuals;

use errors::root_mean_square;

use super::{rerun::RerunError, text_model::TextModel};
use crate::{
    engine::{
        context::Cancelled,
        debugger::Unfinished,
        pipeline::{Makeup, Precision, Stage},
        runtime::llama::{LlamaError, States},
    },
    finding::Finding,
    tensor::{Tensor, compare::tolerance::llama},
};

/// What llama.cpp computes at once.
pub const MOST_TOKENS: usize = 512;

/// It leaves the blocks unchecked, and is no finding.
#[derive(Debug, thiserror::Error)]
pub enum BlocksError {
    #[error("the two have different numbers of blocks, or different widths")]
    OtherSize,
    #[error("the outputs of the blocks could not be found in the ONNX graph")]
    NoResiduals,
    #[error("the model that the record was made from is gone, or no longer gives its logits")]
    OnlyRecord,
    #[error("{}", .0.message)]
    Refused(#[from] Finding),
    #[error(transparent)]
    Rerun(#[from] RerunError),
    #[error(transparent)]
    Llama(#[from] LlamaError),
    #[error(transparent)]
    Run(#[from] Unfinished),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

/// The error that one stage adds, on the same input.
#[derive(Clone)]
pub struct StageGap {
    pub stage: Stage,
    /// Relative to what the stage computes. It is the root mean square over the tokens.
    pub error: f64,
    /// At the first token, which attends only to itself. The output layer is compared only at the last.
    pub first_token_error: Option<f64>,
    /// The coarser of the two sides' there.
    pub precision: Precision,
    /// How far it moves when its input is off by that precision's error.
    pub noise: f64,
}

impl StageGap {
    /// The most that its precision explains.
    pub fn limit(&self) -> f64 {
        llama::stage_limit(self.precision.error, self.noise)
    }

    fn excess(&self) -> f64 {
        if self.is_too_coarse() {
            0.0
        } else {
            self.error / self.limit()
        }
    }

    /// Whether a sound block of its type may be as far off as one that does nothing.
    pub fn is_too_coarse(&self) -> bool {
        self.precision.error > llama::TOO_COARSE && self.error.is_finite()
    }
}

/// The first that adds more than its precision explains, unless it is dwarfed by a later one.
pub fn culprit(gaps: &[StageGap]) -> Option<&StageGap> {
    let worst = gaps.iter().map(StageGap::excess).fold(0.0, f64::max);
    gaps.iter()
        .find(|gap| gap.excess() > 1.0 && gap.excess() >= worst.min(llama::GROSS) / llama::DWARFED)
}

/// Both read the text in one pass. `makeups` go with the models.
pub fn compare(
    a: &mut TextModel,
    b: &mut TextModel,
    makeups: [&Makeup; 2],
    text: &[i64],
) -> Result<Vec<StageGap>, BlocksError> {
    let mut sizes = makeups.into_iter().filter_map(|makeup| makeup.size);
    let size = sizes.next().filter(|&size| sizes.all(|other| other == size));
    let size = size.ok_or(BlocksError::OtherSize)?;

    let precision_of = |stage| makeups[0].precision_of(stage).coarser(makeups[1].precision_of(stage));
    if b.is_foreign() {
        in_step(a, b, text, size, precision_of)
    } else {
        in_step(b, a, text, size, precision_of)
    }
}

/// One model runs by itself, and llama.cpp feeds the other its states.
fn in_step(
    free: &mut TextModel,
    fed: &mut TextModel,
    text: &[i64],
    size @ (blocks, _): (usize, usize),
    precision_of: impl Fn(Stage) -> Precision,
) -> Result<Vec<StageGap>, BlocksError> {
    let reference = states(free, text, size, &[])?;
    let given = &reference.residuals;
    let other = states(fed, text, size, given)?;
    let readers = (0..blocks).map(Stage::Block).chain([Stage::Head]);
    let nudged = given
        .iter()
        .zip(readers)
        .map(|(state, reader)| errors::nudged(state, precision_of(reader).error));
    let nudged: Vec<_> = nudged.collect();
    let moved = states(fed, text, size, &nudged)?;

    let gap = |stage, errors: Vec<f64>, noise: Vec<f64>| StageGap {
        stage,
        error: root_mean_square(&errors),
        first_token_error: errors.first().copied().filter(|_| errors.len() > 1),
        precision: precision_of(stage),
        noise: root_mean_square(&noise),
    };
    let mut gaps = vec![gap(
        Stage::Embedding,
        errors::of_embedding(&given[0], &other.residuals[0]),
        vec![0.0],
    )];
    for block in 0..blocks {
        let own = [&given[block], &other.residuals[block + 1]];
        let errors = errors::of_block([&given[block], &given[block + 1]], own);
        let noise = errors::of_block(own, [&nudged[block], &moved.residuals[block + 1]]);
        gaps.push(gap(Stage::Block(block), errors, noise));
    }
    let error = errors::of_logits(&reference.logits, &other.logits);
    gaps.push(gap(Stage::Head, vec![error], vec![errors::of_logits(&other.logits, &moved.logits)]));
    Ok(gaps)
}

/// `size` is the number of blocks and their width. Only llama.cpp takes `given`.
fn states(model: &mut TextModel, text: &[i64], size: (usize, usize), given: &[Tensor]) -> Result<States, BlocksError> {
    let context = model.debugger.context().uncounted();
    let states = match model.generator.as_foreign_decoder() {
        Some(decoder) => decoder.pass_over(&model.request, text)?.states(given, &context)?,
        None => {
            let generated = model.generate(&model.generator.continuing(&model.request, text, 1))?;
            let call = model.latest_call(model.generator.labels().decoder_step);
            let residuals = residuals::of(&call.ok_or(BlocksError::NoResiduals)?, text.len(), size, &context)?;
            States {
                residuals: residuals.ok_or(BlocksError::NoResiduals)?,
                logits: generated.logits(0).to_f32(),
            }
        }
    };
    let (blocks, width) = size;
    let has_size = states.residuals.len() == blocks + 1 && states.residuals[0].shape() == [text.len(), width];
    if has_size {
        Ok(states)
    } else {
        Err(BlocksError::OtherSize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_blamed(type_name: &str, errors: &[f64]) -> Option<usize> {
        let gap = |(block, &error)| StageGap {
            stage: Stage::Block(block),
            error,
            first_token_error: None,
            noise: 0.0,
            precision: Precision::of(type_name),
        };
        culprit(&Vec::from_iter(errors.iter().enumerate().map(gap)))?.stage.block()
    }

    #[test]
    fn the_first_block_past_its_type_s_cost_is_blamed() {
        assert_eq!(first_blamed("Q4_K", &[0.1, 0.15, 0.1]), None);
        assert_eq!(first_blamed("Q8_0", &[0.01, 0.15, 0.4]), Some(1));
        assert_eq!(first_blamed("F32", &[1e-6, 0.3, f64::INFINITY]), Some(1));
    }

    #[test]
    fn a_trifle_does_not_take_the_blame_for_a_later_fault() {
        assert_eq!(first_blamed("F32", &[5e-4, 0.3]), Some(1));
    }
}
