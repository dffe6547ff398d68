//! A decoder that llama.cpp runs. It has no graph for us to probe, and shows its inside as it computes.

use std::sync::Arc;

use crate::{
    engine::{
        context::Context,
        pipeline::Request,
        run::Invocation,
        runtime::llama::{InnerTensor, Llama, LlamaError, Reading, States},
    },
    finding::Finding,
    format::weights::WeightSet,
    tensor::Tensor,
};

pub trait ForeignDecoder {
    fn weights(&self) -> &WeightSet;

    /// `None` unless the invocation is the decoder's. It need not have run yet.
    fn pass_of(&self, request: &Request, invocation: &Invocation) -> Option<Result<Pass, Finding>>;

    /// One that reads all the tokens at once.
    fn pass_over(&self, request: &Request, tokens: &[i64]) -> Result<Pass, Finding>;
}

/// One call of the decoder, which can be made again at any time.
#[derive(Clone)]
pub struct Pass {
    /// `decoder, iteration 3`
    pub title: String,
    pub(in crate::engine::pipeline) llama: Arc<Llama>,
    pub(in crate::engine::pipeline) reading: Reading,
}

impl Pass {
    fn reading(&self, context: &Context) -> Reading {
        let mut reading = self.reading.clone();
        reading.options.threads = context.settings.threads;
        reading
    }

    pub fn tensors(&self, context: &Context) -> Result<Vec<InnerTensor>, LlamaError> {
        self.llama.inside(self.reading(context), context.interrupt())
    }

    /// Of the one at this place among its [`tensors`](Self::tensors).
    pub fn values(&self, index: usize, context: &Context) -> Result<Tensor, LlamaError> {
        self.llama.inner_values(self.reading(context), index, context.interrupt())
    }

    /// Each of `given` replaces one of the residuals once it has been seen.
    pub fn states(&self, given: &[Tensor], context: &Context) -> Result<States, LlamaError> {
        self.llama.states(self.reading(context), given, context.interrupt())
    }
}
