//! The picture that a run would give if its loops ended now.

use super::Debugger;
use crate::{
    engine::run::{Run, RunError},
    format::workflow::OutputRole,
    graph::workflow::Plan,
    tensor::Tensor,
};

#[derive(Clone)]
pub struct Decoded {
    /// The output that it would go to.
    pub output: usize,
    pub tensor: Tensor,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the workflow has no image output to decode to")]
    NoImageOutput,
    #[error("no picture is emitted after the loop")]
    NotEmitted,
    #[error(transparent)]
    Failed(RunError),
}

fn is_picture(plan: &Plan, output: usize) -> bool {
    matches!(plan.outputs[output].output.role, OutputRole::Image | OutputRole::Video)
}

fn picture_of(plan: &Plan, run: &Run) -> Option<Decoded> {
    let (key, slot) = run.slots.iter().find(|(key, _)| is_picture(plan, key.output))?;
    Some(Decoded { output: key.output, tensor: slot.joined() })
}

impl Debugger {
    /// Works on a copy of the run.
    pub fn decode(&mut self) -> Result<Decoded, DecodeError> {
        let program = self.program().clone();
        let plan = &program.plan;
        if !(0..plan.outputs.len()).any(|output| is_picture(plan, output)) {
            return Err(DecodeError::NoImageOutput);
        }
        let mut run = self.now.run.clone();
        let earlier = picture_of(plan, &run);
        run.slots.clear();
        run.leave_loop(plan);
        while !run.is_finished(plan) && !self.interrupt().is_raised() {
            if run.is_at_loop_test(plan) {
                run.leave_loop(plan);
            }
            run.advance(plan, &mut self.invoker).map_err(DecodeError::Failed)?;
            if let Some(picture) = picture_of(plan, &run) {
                return Ok(picture);
            }
        }
        earlier.ok_or(DecodeError::NotEmitted)
    }
}
