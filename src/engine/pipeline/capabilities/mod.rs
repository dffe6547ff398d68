//! What only some pipelines can do. Work that needs one of these asks for it once, and hands it down.

mod foreign;
mod generated;
mod makeup;
mod task;

use std::sync::Arc;

pub use foreign::{ForeignDecoder, Pass};
pub use generated::{Generated, Stream};
pub use makeup::{EPSILON, Makeup, Precision, ROPE_BASE, Stage, Stated};
pub use task::{Detection, Label, Segment, Task, TaskAnswer};

use super::{Pipeline, Request};
use crate::{
    engine::run::Run,
    finding::Finding,
    format::{onnx::Model, record::Record},
    graph::workflow::ValueId,
};

/// A pipeline whose run makes one token after another.
pub trait TokenGenerator: Pipeline {
    /// Without the special tokens.
    fn text(&self, ids: &[i64]) -> String;

    /// What a token adds after others, be it special or not. A part of a character gives U+FFFD.
    fn piece(&self, id: i64) -> String;

    fn generated(&self, run: &Run) -> Generated;

    fn decoder(&self) -> &Decoder;

    /// As it is run for this request.
    fn makeup(&self, request: &Request) -> Result<Makeup, Finding>;

    fn labels(&self) -> Labels;

    /// How many invocations are done when the decoder is about to give this new token's logits.
    fn before_decoder(&self, token: usize) -> usize;

    /// How many invocations are done when this new token has been chosen and is about to be fed back.
    fn before_feedback(&self, token: usize) -> usize {
        self.before_decoder(token + 1) - 1
    }

    /// The input that takes the prompt's tokens. A model of speech has none.
    fn prompt_input(&self) -> Option<ValueId>;

    /// A request whose first new tokens are these, whatever the model would choose.
    fn forcing(&self, request: &Request, tokens: &[i64]) -> Request;

    /// A request that reads these tokens as its prompt, and makes at most `count` more.
    fn continuing(&self, request: &Request, prompt: &[i64], count: usize) -> Request;

    /// A request that reads the prompt of that text, makes its tokens, and ends there.
    fn repeating(&self, request: &Request, text: &Generated) -> Request {
        self.continuing(&self.forcing(request, &text.tokens), &text.prompt, text.len())
    }

    /// Makes a run that has yet to reach its decoder generate just these tokens.
    fn force(&self, run: &mut Run, tokens: &[i64]);

    /// Makes the decoder of such a run read these tokens in its first pass, after the prompt.
    fn extend_prompt(&self, run: &mut Run, tokens: &[i64]);

    /// The same model, with each graph of its decoder rewritten.
    fn with_decoder(&self, rewrite: Rewrite) -> Result<Arc<dyn TokenGenerator>, Finding>;
}

/// Gives what to run in place of a graph.
pub type Rewrite<'a> = &'a dyn Fn(&Model) -> Model;

pub struct Decoder {
    /// One graph, or two in a split export. A [`ForeignDecoder`] has none.
    pub graphs: Vec<Arc<Model>>,
    pub logits_port: String,
    /// The outputs that are fed back to it, in the order of the layers, each with its axis of tokens.
    pub caches: Vec<(String, usize)>,
}

/// The names under which a user sees the parts of a token generator's run.
#[derive(Clone, Copy, Default)]
pub struct Labels {
    pub encoder_step: &'static str,
    pub decoder_step: &'static str,
    pub tokens_output: &'static str,
    pub logits_output: &'static str,
    /// The value that a fork replaces in order to choose another token.
    pub chosen_token: &'static str,
}

/// A pipeline whose run makes the calls of a record again.
pub trait Replay {
    /// Its invocations are numbered as the run's.
    fn record(&self) -> &Arc<Record>;

    /// For a replay that has failed at this invocation: the first recorded output from there on that is not finite.
    fn recorded_nonfinite(&self, from: usize) -> Option<Finding>;
}
