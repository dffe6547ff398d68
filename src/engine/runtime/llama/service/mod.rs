//! The child's side, which alone calls the library.

mod api;
mod context;
mod inside;
mod layout;
mod model;
mod node;
mod states;

use std::{ffi::OsString, fs::File, path::Path, rc::Rc};

use api::Api;
use context::Context;
use model::Model;
use serde::Serialize;
use serde_json::Value;

use super::protocol::{Exchange, Reading, Refusal, Request};
use crate::engine::runtime::child::Service;

#[derive(Default)]
pub struct LlamaService {
    started: Option<Started>,
}

struct Started {
    api: &'static Api,
    exchange: Exchange,
    file: OsString,
    /// The file without its weights.
    tokenizer: Option<Model>,
    model: Option<Rc<Model>>,
    /// That of the run. It has no callback, which would cost time at every token.
    context: Option<Context>,
}

impl Service for LlamaService {
    const NAME: &str = "run-llama";

    type Request = Request;
    type Answer = Result<Value, Refusal>;

    fn answer(&mut self, request: Request) -> Self::Answer {
        let Request::Start { library, exchange } = request else {
            return self.started.as_mut().ok_or(Refusal::OutOfTurn)?.answer(request);
        };
        let api = Api::load(Path::new(&library))?;
        layout::verify(api)?;
        self.started = Some(Started {
            api,
            exchange: Exchange(File::options().read(true).write(true).open(exchange)?),
            file: OsString::new(),
            tokenizer: None,
            model: None,
            context: None,
        });
        Ok(api.version().into())
    }
}

fn json(answer: impl Serialize) -> Value {
    serde_json::to_value(answer).expect("an answer is plain data")
}

impl Started {
    fn answer(&mut self, request: Request) -> Result<Value, Refusal> {
        Ok(match request {
            Request::Start { .. } => return Err(Refusal::OutOfTurn),
            Request::Choose { model } => {
                self.file = model;
                Value::Null
            }
            Request::Vocabulary => {
                let vocabulary = self.tokenizer()?.vocabulary();
                self.exchange.write(&vocabulary.bytes)?;
                json(vocabulary)
            }
            Request::Tokenize { text, is_framed } => json(self.tokenizer()?.tokenize(&text, is_framed)?),
            Request::Logits(reading) => json(self.logits(&reading)?),
            Request::Inside { reading, kept } => {
                let (tensors, values) = inside::look(&self.model(&reading)?, &reading, kept)?;
                self.exchange.write(&values)?;
                json(tensors)
            }
            Request::States { reading, given_bytes } => {
                let given = self.exchange.read(given_bytes)?;
                let (shape, values) = states::take(&self.model(&reading)?, &reading, given)?;
                self.exchange.write(&values)?;
                json(shape)
            }
        })
    }

    fn tokenizer(&mut self) -> Result<&Model, Refusal> {
        let tokenizer = match self.tokenizer.take() {
            Some(tokenizer) => tokenizer,
            None => Model::without_weights(self.api, &self.file)?,
        };
        Ok(self.tokenizer.insert(tokenizer))
    }

    fn model(&mut self, reading: &Reading) -> Result<Rc<Model>, Refusal> {
        let gpu_layers = reading.options.gpu_layers;
        let model = match self.model.take().filter(|model| model.gpu_layers == gpu_layers) {
            Some(model) => model,
            None => {
                self.context = None;
                Rc::new(Model::load(self.api, &self.file, gpu_layers)?)
            }
        };
        Ok(self.model.insert(model).clone())
    }

    /// Leaves them in the exchange, and gives their number.
    fn logits(&mut self, reading: &Reading) -> Result<usize, Refusal> {
        let model = self.model(reading)?;
        let mut context = match self.context.take().filter(|context| context.suits(reading)) {
            Some(context) => context,
            None => Context::new(&model, reading, None)?,
        };
        // After a failure the cache is in doubt, so the context is not kept.
        context.read(reading)?;
        self.exchange.write(context.logits()?)?;
        self.context = Some(context);
        Ok(model.vocabulary_size())
    }
}
