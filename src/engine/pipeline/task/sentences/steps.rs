//! The built-in steps of a model of sentences.

use std::sync::Arc;

use super::{Head, Reader, recipe::Recipe};
use crate::{
    engine::{
        pipeline::{
            RequestError,
            media::{error::MediaError, folder::Port, settings::Settings},
            native::input,
            rules::TEXT_LENGTH,
        },
        run::{Backend, Ports, RunError, Sessions},
    },
    finding::Finding,
    format::tokenizer::Encoding,
    tensor::{DType, Tensor, pooling::TokenRows, rows},
};

pub const TEXTS: &str = "texts";
pub const MASK: &str = "attention_mask";

pub struct Steps {
    pub reader: Arc<Reader>,
    pub recipe: Recipe,
}

pub fn is_made_by_tokenizer(port: &Port) -> bool {
    ["input_ids", MASK, "token_type_ids", "position_ids"].contains(&&*port.name) || port.is_cache()
}

impl Steps {
    fn encode(&self, texts: &Tensor) -> Result<Vec<Encoding>, MediaError> {
        if texts.strings().is_empty() {
            return Err(MediaError::Tensor {
                name: TEXTS.into(),
                wanted: "one or more strings",
                given: texts.clone(),
            });
        }
        // sentence-transformers strips each text, and transformers' own pipelines do not.
        let prepare = |text: &String| {
            let text = format!("{}{text}", self.recipe.prefix);
            let text = if matches!(self.reader.head, Head::Labels | Head::Tagging) {
                &text
            } else {
                text.trim()
            };
            if self.recipe.lowers_case {
                text.to_lowercase()
            } else {
                text.to_owned()
            }
        };
        let texts: Vec<_> = texts.strings().iter().map(prepare).collect();
        let items: Vec<_> = match (self.reader.head, &texts[..]) {
            (Head::Ranking, [_]) => return Err(MediaError::NoPassage),
            (Head::Ranking, [query, passages @ ..]) => passages.iter().map(|text| (&**query, Some(&**text))).collect(),
            _ => texts.iter().map(|text| (&**text, None)).collect(),
        };
        Ok(self
            .reader
            .tokenizer
            .encode_batch(&items, self.recipe.batching)
            .map_err(RequestError::untokenizable)?)
    }

    /// The model's own library cuts them too, and says nothing.
    pub fn warn_of_cuts(&self, texts: &Tensor, settings: &mut Settings) -> Result<(), MediaError> {
        let encodings = self.encode(texts)?;
        if let Some(cut) = encodings.iter().position(|encoding| !encoding.get_overflowing().is_empty()) {
            let number = cut + if self.reader.head == Head::Ranking { 2 } else { 1 };
            let message = format!("prompt {number} is cut at the model's limit of {} tokens", encodings[cut].len());
            settings.warn(Finding::warning(&TEXT_LENGTH, message).about("--prompt"));
        }
        Ok(())
    }

    /// The tensor for one of the graph's ports.
    fn tokens(&self, name: &str, encodings: &[Encoding]) -> Tensor {
        let port = self.reader.folder.input(name);
        let dtype = port.as_ref().and_then(|port| port.signature.dtype).unwrap_or(DType::I64);
        if let Some(cache) = port.filter(Port::is_cache) {
            let extent = |axis| cache.extent(axis).unwrap_or(if axis == 0 { encodings.len() } else { 0 });
            let mut shape: Vec<_> = (0..cache.rank().unwrap_or(1)).map(extent).collect();
            if !shape.contains(&0) {
                shape = vec![0];
            }
            return Tensor::from_f32(shape, []).cast(dtype);
        }
        let row = |encoding: &Encoding| match name {
            "input_ids" => encoding.get_ids().to_vec(),
            "token_type_ids" => encoding.get_type_ids().to_vec(),
            "position_ids" => (0..encoding.len() as u32).collect(),
            _ => encoding.get_attention_mask().to_vec(),
        };
        let shape = vec![encodings.len(), encodings[0].len()];
        Tensor::from_i64(shape, encodings.iter().flat_map(row).map(i64::from)).cast(dtype)
    }

    fn pooled(&self, states: &Tensor, mask: &Tensor) -> Result<Tensor, MediaError> {
        let wanted = "floats of the shape [texts,tokens,width]";
        let misshapen = || MediaError::Tensor {
            name: "states".into(),
            wanted,
            given: states.clone(),
        };
        let rows = TokenRows::new(states, Some(mask)).ok_or_else(misshapen)?;
        let parts: Vec<_> = self.recipe.poolings.iter().map(|pooling| pooling.of(&rows)).collect();
        Ok(Tensor::concat(&Vec::from_iter(&parts), 1))
    }

    fn outputs(&self, ports: &Ports) -> Result<Vec<Tensor>, MediaError> {
        Ok(match &*ports.invoke.name {
            "tokenize" => {
                let encodings = self.encode(input(ports, TEXTS))?;
                ports.output_names().map(|name| self.tokens(name, &encodings)).collect()
            }
            "pool" => vec![self.pooled(input(ports, "states"), input(ports, MASK))?],
            "normalise" if self.recipe.normalises => vec![input(ports, "pooled").map_rows(rows::unit)],
            "normalise" => vec![input(ports, "pooled").cast(DType::F32)],
            _ => vec![self.reader.classes.probabilities(input(ports, "logits"))],
        })
    }
}

impl Backend for Steps {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        Ok(self.outputs(ports).map_err(Finding::from)?)
    }
}
