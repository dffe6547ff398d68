//! What a GGUF can do besides running: give its tokens as text, and make a pass again to look inside it.

use std::sync::Arc;

use super::{
    Gguf, decoder,
    error::GgufError,
    flags, makeup,
    plan::{FIRST_PASS, INPUT_IDS, PAST, SETUP_INVOCATIONS},
};
use crate::{
    engine::{
        pipeline::{
            Request,
            capabilities::{Decoder, ForeignDecoder, Generated, Labels, Makeup, Pass, Rewrite, TokenGenerator},
            text::{names::DECODER, native::row, tokens},
        },
        run::{Invocation, Run},
    },
    finding::{Finding, in_iteration},
    format::weights::WeightSet,
    graph::workflow::ValueId,
    tensor::Tensor,
};

impl Gguf {
    fn pass(&self, request: &Request, title: String, ports: [&Tensor; 3]) -> Result<Pass, GgufError> {
        let (options, _) = flags::options(request)?;
        let llama = self.llama(request)?;
        let reading = decoder::reading(ports, options, self.vocabulary(&llama)?.size())?;
        Ok(Pass { title, llama, reading })
    }
}

impl ForeignDecoder for Gguf {
    fn weights(&self) -> &WeightSet {
        &self.weights
    }

    fn pass_of(&self, request: &Request, invocation: &Invocation) -> Option<Result<Pass, Finding>> {
        let invoke = self
            .program
            .plan
            .invoke_at(invocation.op)
            .filter(|invoke| &*invoke.name == DECODER)?;
        let at = |port: &str| {
            invocation
                .inputs
                .get(invoke.inputs.iter().position(|(name, _)| &**name == port)?)
        };
        let ports = [at(INPUT_IDS)?, at(PAST)?, at(FIRST_PASS)?];
        let title = in_iteration(DECODER, invocation.iteration);
        Some(self.pass(request, title, ports).map_err(Finding::from))
    }

    fn pass_over(&self, request: &Request, tokens: &[i64]) -> Result<Pass, Finding> {
        let text = row(tokens);
        Ok(self.pass(request, DECODER.into(), [&text, &row(&[]), &text])?)
    }
}

impl TokenGenerator for Gguf {
    fn text(&self, ids: &[i64]) -> String {
        let Some(vocabulary) = self.vocabulary.get() else {
            return String::new();
        };
        let plain = ids.iter().filter(|&&id| !vocabulary.is_control(id));
        let bytes: Vec<_> = plain.flat_map(|&id| vocabulary.bytes_of(id)).copied().collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn piece(&self, id: i64) -> String {
        let bytes = self.vocabulary.get().map(|vocabulary| vocabulary.bytes_of(id));
        String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
    }

    fn generated(&self, run: &Run) -> Generated {
        tokens::generated(|name| run.output(&self.program.plan, name))
    }

    fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    fn makeup(&self, request: &Request) -> Result<Makeup, Finding> {
        let (options, _) = flags::options(request)?;
        Ok(makeup::of(&self.weights, &options))
    }

    fn labels(&self) -> Labels {
        tokens::LABELS
    }

    fn before_decoder(&self, token: usize) -> usize {
        SETUP_INVOCATIONS + token * tokens::INVOCATIONS_PER_TOKEN
    }

    fn prompt_input(&self) -> Option<ValueId> {
        tokens::prompt_input(&self.program.plan)
    }

    fn forcing(&self, request: &Request, forced: &[i64]) -> Request {
        tokens::forcing(request, forced)
    }

    fn continuing(&self, request: &Request, prompt: &[i64], count: usize) -> Request {
        tokens::continuing(&self.program.plan, request, prompt, count)
    }

    fn force(&self, run: &mut Run, forced: &[i64]) {
        tokens::force(&self.program.plan, run, forced);
    }

    fn extend_prompt(&self, run: &mut Run, given: &[i64]) {
        tokens::extend_prompt(&self.program.plan, run, given);
    }

    fn with_decoder(&self, _: Rewrite) -> Result<Arc<dyn TokenGenerator>, Finding> {
        Err(GgufError::NoGraph.into())
    }
}
