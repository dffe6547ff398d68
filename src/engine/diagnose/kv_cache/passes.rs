//! The two ways to get the logits of a token of one text: with the cache, and by a fresh pass over the text before it.

use std::sync::Arc;

use super::rules::TEXT_CACHE;
use crate::{
    engine::{
        pipeline::{Generated, Request, TokenGenerator},
        run::{Invocation, Invoker, Run},
        task::rules::RUN_INTERRUPTED,
    },
    finding::Finding,
    graph::workflow::Plan,
    tensor::Tensor,
};

pub struct Passes<'a> {
    pub plan: &'a Plan,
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
    ) -> Result<Self, Finding> {
        let mut passes = Self {
            plan: &generator.program().plan,
            generator,
            invoker,
            tokens,
            start: Run::default(),
        };
        let mut start = generator.start(request, &mut Vec::new())?;
        passes.advance(&mut start, Some(generator.before_decoder(0) - 1))?;
        passes.start = start;
        Ok(passes)
    }

    /// The decoder's invocation over the prompt and all the tokens before this one, with an empty cache.
    pub fn fresh(&mut self, token: usize) -> Result<Arc<Invocation>, Finding> {
        let mut run = self.start.clone();
        self.generator.extend_prompt(&mut run, &self.tokens[..token]);
        self.advance_past_decoder(run, 0)
    }

    /// The decoder's invocation that gives this token's logits with the cache.
    pub fn cached(&mut self, token: usize) -> Result<Arc<Invocation>, Finding> {
        self.advance_past_decoder(self.forced_run(), token)
    }

    /// The logits of every token, with the cache.
    pub fn all_cached(&mut self) -> Result<Generated, Finding> {
        let mut run = self.forced_run();
        self.advance(&mut run, None)?;
        Ok(self.generator.generated(&run))
    }

    pub fn output<'b>(&self, done: &'b Invocation, port: &str) -> Option<&'b Tensor> {
        let ports = &self.plan.invoke_at(done.op)?.outputs;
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

    fn advance_past_decoder(&mut self, mut run: Run, token: usize) -> Result<Arc<Invocation>, Finding> {
        let last = self.advance(&mut run, Some(self.generator.before_decoder(token) + 1))?;
        last.ok_or_else(|| Finding::error(&TEXT_CACHE, "the decoder did not run"))
    }

    /// Until the run has done this many invocations, or to its end. Gives the last one.
    fn advance(&mut self, run: &mut Run, invocations: Option<usize>) -> Result<Option<Arc<Invocation>>, Finding> {
        let mut last = None;
        while Some(run.invocations) != invocations && !run.is_finished(self.plan) {
            if self.invoker.sessions.context.interrupt().is_raised() {
                return Err(Finding::error(&RUN_INTERRUPTED, "the run was stopped"));
            }
            last = run.advance(self.plan, self.invoker)?.or(last);
        }
        Ok(last)
    }
}
