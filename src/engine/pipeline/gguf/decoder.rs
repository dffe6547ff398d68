//! The decoder's step. Its ports say all that has been read, so llama.cpp's cache can always be brought there.

use std::sync::Arc;

use super::{
    error::GgufError,
    plan::{FIRST_PASS, INPUT_IDS, PAST},
};
use crate::{
    engine::{
        context::Settings,
        pipeline::native::input,
        run::{Backend, Ports, Review, RunError, Sessions},
        runtime::{
            llama::{Llama, Options, Reading},
            rules::RUN_PROVIDER,
        },
    },
    finding::{Finding, Unchecked},
    tensor::{DType, Tensor},
};

pub struct LlamaBackend {
    pub llama: Arc<Llama>,
    pub options: Options,
    /// Of the vocabulary.
    pub size: usize,
}

/// `size` is that of the vocabulary. llama.cpp may abort on a token past it.
pub fn known_tokens(ids: &[i64], size: usize) -> Result<Vec<i32>, GgufError> {
    let known = |&token: &i64| match usize::try_from(token) {
        Ok(index) if index < size => Ok(index as i32),
        _ => Err(GgufError::UnknownToken { token, size }),
    };
    ids.iter().map(known).collect()
}

/// From the tensors at the decoder's ports.
pub fn reading([fresh, past, first_pass]: [&Tensor; 3], options: Options, size: usize) -> Result<Reading, GgufError> {
    let ids = |port, tensor: &Tensor| match (tensor.dtype(), tensor.shape()) {
        (DType::I64, [1, _]) => known_tokens(&tensor.contiguous().integers().unwrap_or_default(), size),
        _ => Err(GgufError::NotTokens { port, given: tensor.clone() }),
    };
    let tokens = [ids(PAST, past)?, ids(INPUT_IDS, fresh)?].concat();
    if fresh.is_empty() {
        return Err(GgufError::NoToken);
    }
    Ok(Reading {
        options,
        tokens,
        first_pass: first_pass.len(),
        last_pass: past.len(),
    })
}

impl Backend for LlamaBackend {
    fn invoke(&self, ports: &Ports, sessions: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        let context = &sessions.context;
        let options = Options {
            threads: context.settings.threads,
            ..self.options.clone()
        };
        let tensors @ [fresh, past, _] = [INPUT_IDS, PAST, FIRST_PASS].map(|port| input(ports, port));
        let reading = reading(tensors, options, self.size).map_err(Finding::from)?;
        let logits = self.llama.logits(reading, context.interrupt()).map_err(Finding::from)?;
        Ok(vec![logits, past.appended(fresh, 1)])
    }

    fn review(&self, _: &Ports, _: &mut [Tensor], settings: &Settings) -> Option<Review> {
        const WHY: &str = "--provider and --emulate are for ONNX Runtime, and change nothing in llama.cpp";
        (!settings.is_plain_cpu()).then(|| Review {
            topic: "settings",
            finding: Finding::warning(&RUN_PROVIDER, WHY),
            unchecked: Some(Unchecked::new("the GGUF with those settings", WHY)),
        })
    }
}
