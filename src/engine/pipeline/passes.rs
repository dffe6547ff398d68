//! The two ways to get the logits of a token of one text: with the cache, and by a fresh pass over the text before it.

use std::sync::Arc;

use super::{Generated, Request, TokenGenerator};
use crate::{
    engine::{
        context::Cancelled,
        run::{Invocation, Invoker, Run, RunError},
    },
    tensor::Tensor,
};

#[derive(Debug, thiserror::Error)]
pub enum PassError {
    #[error("the decoder did not run")]
    NoDecoder,
    #[error("the decoder gave no logits")]
    NoLogits,
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

pub struct Passes<'a> {
    pub generator: &'a dyn TokenGenerator,
    invoker: &'a mut Invoker,
    /// The new tokens.
    tokens: &'a [i64],
    /// The encoder has run, and the decoder's first inputs are about to be made.
    start: Run,
}

impl<'a> Passes<'a> {
    pub fn new(
        generator: &'a dyn TokenGenerator,
        invoker: &'a mut Invoker,
        request: &Request,
        tokens: &'a [i64],
    ) -> Result<Self, PassError> {
        let mut passes = Self { generator, invoker, tokens, start: Run::default() };
        let mut start = generator.start(request, &mut Vec::new()).map_err(RunError::from)?;
        passes.advance(&mut start, Some(generator.before_decoder(0) - 1))?;
        passes.start = start;
        Ok(passes)
    }

    /// The decoder's invocation over the prompt and all the tokens before this one, with an empty cache.
    pub fn fresh(&mut self, token: usize) -> Result<Arc<Invocation>, PassError> {
        let mut run = self.start.clone();
        self.generator.extend_prompt(&mut run, &self.tokens[..token]);
        self.advance_past_decoder(run, 0)
    }

    /// The decoder's invocation that gives this token's logits with the cache.
    pub fn cached(&mut self, token: usize) -> Result<Arc<Invocation>, PassError> {
        self.advance_past_decoder(self.forced_run(), token)
    }

    /// The logits of every token, with the cache.
    pub fn all_cached(&mut self) -> Result<Generated, PassError> {
        let mut run = self.forced_run();
        self.advance(&mut run, None)?;
        Ok(self.generator.generated(&run))
    }

    pub fn output<'b>(&self, done: &'b Invocation, port: &str) -> Option<&'b Tensor> {
        let ports = &self.generator.program().plan.invoke_at(done.op)?.outputs;
        done.outputs.get(ports.iter().position(|(name, _)| &**name == port)?)
    }

    /// Those of the position that is `from_end` before the last. Some decoders give only the last.
    pub fn logits(&self, done: &Invocation, from_end: usize) -> Option<Tensor> {
        let logits = self.output(done, &self.generator.decoder().logits_port)?;
        let position = logits.shape().get(1)?.checked_sub(from_end + 1)?;
        Some(logits.index_axis(1, position))
    }

    fn forced_run(&self) -> Run {
        let mut run = self.start.clone();
        self.generator.force(&mut run, self.tokens);
        run
    }

    fn advance_past_decoder(&mut self, mut run: Run, token: usize) -> Result<Arc<Invocation>, PassError> {
        let last = self.advance(&mut run, Some(self.generator.before_decoder(token) + 1))?;
        last.ok_or(PassError::NoDecoder)
    }

    /// Until the run has done this many invocations, or to its end. Gives the last one.
    fn advance(&mut self, run: &mut Run, invocations: Option<usize>) -> Result<Option<Arc<Invocation>>, PassError> {
        let plan = &self.generator.program().plan;
        let mut last = None;
        while Some(run.invocations) != invocations && !run.is_finished(plan) {
            self.invoker.sessions.context.check_cancelled()?;
            last = run.advance(plan, self.invoker)?.or(last);
        }
        Ok(last)
    }
}
