//! llama.cpp: the user's own `libllama`, in a child process, since a bad file makes it abort.
//!
//! Only `service` calls the library. Numbers pass through a temporary file, and all else as the child's requests.

mod connection;
mod error;
mod locate;
mod protocol;
mod service;

use std::{
    path::{self, Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use connection::Connection;
pub use error::LlamaError;
pub use locate::{Library, locate};
pub use protocol::{CacheType, InnerTensor, Options, Reading, Vocabulary};
use protocol::{Request, StatesShape};
pub use service::LlamaService;

use crate::{
    engine::context::Interrupt,
    tensor::{DType, Tensor},
};

/// One model in one build of llama.cpp. If the child dies, the next question starts another.
pub struct Llama {
    pub library: Library,
    model: PathBuf,
    connection: Mutex<Option<Connection>>,
}

/// What flows from block to block in one pass over a text.
pub struct States {
    /// The input of the first block, and then each block's output, as `float32[tokens,width]`.
    pub residuals: Vec<Tensor>,
    /// Of the last token.
    pub logits: Vec<f32>,
}

impl Library {
    /// Loads it in a child and checks its layouts. Gives its version, if it tells one.
    pub fn verify(&self) -> Result<Option<String>, LlamaError> {
        Ok(Connection::open(self)?.version)
    }
}

impl Llama {
    pub fn new(library: Library, model: &Path) -> Self {
        Self {
            library,
            model: path::absolute(model).unwrap_or_else(|_| model.into()),
            connection: Mutex::default(),
        }
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T, LlamaError>) -> Result<T, LlamaError> {
        let mut kept = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => {
                let mut connection = Connection::open(&self.library)?;
                connection.ask::<()>(&Request::Choose { model: self.model.clone().into() }, None)?;
                connection
            }
        };
        let result = work(&mut connection);
        *kept = connection.is_alive().then_some(connection);
        result
    }

    pub fn version(&self) -> Result<Option<String>, LlamaError> {
        self.with(|connection| Ok(connection.version.clone()))
    }

    /// No weights are read for this.
    pub fn vocabulary(&self) -> Result<Vocabulary, LlamaError> {
        self.with(|connection| {
            let mut vocabulary: Vocabulary = connection.ask(&Request::Vocabulary, None)?;
            vocabulary.bytes = connection.exchange.read(vocabulary.ends.last().copied().unwrap_or(0))?;
            Ok(vocabulary)
        })
    }

    /// `is_framed` adds the start and end tokens that the file asks for.
    pub fn tokenize(&self, text: &str, is_framed: bool) -> Result<Vec<i64>, LlamaError> {
        self.with(|connection| connection.ask(&Request::Tokenize { text: text.into(), is_framed }, None))
    }

    /// Those of the last token, as `float32[1,1,vocabulary]`.
    pub fn logits(&self, reading: Reading, interrupt: &Interrupt) -> Result<Tensor, LlamaError> {
        self.with(|connection| {
            let count = connection.ask(&Request::Logits(reading), Some(interrupt))?;
            connection.tensor(DType::F32, vec![1, 1, count])
        })
    }

    /// What the last pass computes, in its order.
    pub fn inside(&self, reading: Reading, interrupt: &Interrupt) -> Result<Vec<InnerTensor>, LlamaError> {
        self.with(|connection| connection.ask(&Request::Inside { reading, kept: None }, Some(interrupt)))
    }

    /// The values of the tensor at this place in [`inside`](Self::inside).
    pub fn inner_values(&self, reading: Reading, index: usize, interrupt: &Interrupt) -> Result<Tensor, LlamaError> {
        self.with(|connection| {
            let request = Request::Inside { reading, kept: Some(index) };
            let tensors: Vec<InnerTensor> = connection.ask(&request, Some(interrupt))?;
            let kept = tensors.into_iter().nth(index).ok_or(LlamaError::NotRepeated)?;
            connection.tensor(kept.dtype().ok_or(LlamaError::NotRepeated)?, kept.shape)
        })
    }

    /// Each of `given` replaces one of the residuals once it has been seen, so that no error is passed on.
    pub fn states(&self, reading: Reading, given: &[Tensor], interrupt: &Interrupt) -> Result<States, LlamaError> {
        let rows = reading.tokens.len();
        self.with(|connection| {
            let bytes: Vec<&[u8]> = given.iter().map(|tensor| &tensor.bytes()[..]).collect();
            let bytes = bytes.concat();
            connection.exchange.write(&bytes)?;
            let request = Request::States { reading, given_bytes: bytes.len() };
            let StatesShape { count, width, vocabulary } = connection.ask(&request, Some(interrupt))?;
            let each = rows * width;
            let all = connection.tensor(DType::F32, vec![count * each + vocabulary])?;
            let residual = |index: usize| all.slice(0, index * each..(index + 1) * each).reshaped(vec![rows, width]);
            Ok(States {
                residuals: (0..count).map(residual).collect(),
                logits: all.slice(0, count * each..all.len()).to_f32(),
            })
        })
    }
}
