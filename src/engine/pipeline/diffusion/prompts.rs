//! From the two prompts to the tokens of each text encoder.

use std::path::Path;

use super::{
    error::DiffusionError,
    ports::{extent, port_of},
};
use crate::{
    engine::pipeline::{
        Flag, Request, Syntax,
        error::RequestError,
        flags::{NEGATIVE_PROMPT, PROMPT},
        rules::RUN_PROMPT,
        values::Tensors,
    },
    finding::Finding,
    format::{
        config::{ConfigError, FileError},
        diffusers::{ClipTokenizer, Export, ExportError, Family},
        tokenizer::{Tokenizer, TokenizerError},
    },
    graph::workflow::Program,
    tensor::Tensor,
};

pub const MAX_SEQUENCE_LENGTH: Flag = Flag {
    name: "max-sequence-length",
    value_name: "N",
    syntax: Syntax::Number,
    help: "How many tokens T5 reads; 256 for SD 3 and 512 for Flux",
};

/// diffusers refuses more.
const MAX_T5_TOKENS: usize = 512;

/// What ends the names of a tokenizer's folder, of its encoder and of the inputs that take its tokens.
const SUFFIXES: [&str; 3] = ["", "_2", "_3"];

enum Reader {
    Clip(Box<ClipTokenizer>),
    T5 { tokenizer: Box<Tokenizer>, length: usize },
}

struct Encoded {
    ids: Vec<u32>,
    /// If the text was cut: how many of its tokens were kept, and words for what was lost.
    cut: Option<(usize, String)>,
}

fn t5_suffix(family: Family) -> Option<&'static str> {
    match family {
        Family::Sd3 => Some("_3"),
        Family::Flux => Some("_2"),
        _ => None,
    }
}

/// How many rows of the text's states are T5's.
pub fn t5_length(program: &Program, family: Family, request: &Request) -> Result<usize, RequestError> {
    let wanted = format!("a whole number from 2 to {MAX_T5_TOKENS}");
    let flag = MAX_SEQUENCE_LENGTH.name;
    let asked = request.parse::<usize>(&MAX_SEQUENCE_LENGTH, &wanted)?;
    let Some(suffix) = t5_suffix(family) else {
        return asked.map_or(Ok(0), |_| Err(RequestError::ForeignFlag { flag, kind: "a pipeline without T5" }));
    };
    let fixed = extent(&port_of(program, &format!("text_encoder{suffix}"), "input_ids"), 1);
    match asked {
        Some(length) if (2..=MAX_T5_TOKENS).contains(&length) => Ok(length),
        Some(length) => Err(RequestError::FlagValue { flag, wanted, text: length.to_string() }),
        None => {
            let usual = if family == Family::Sd3 { 256 } else { MAX_T5_TOKENS };
            Ok(fixed.filter(|length| (2..=MAX_T5_TOKENS).contains(length)).unwrap_or(usual))
        }
    }
}

impl Reader {
    fn open(export: &Export, suffix: &str, t5_length: usize) -> Result<Self, DiffusionError> {
        let folder = format!("tokenizer{suffix}");
        if t5_suffix(export.family) != Some(suffix) {
            return Ok(Self::Clip(ClipTokenizer::open(&export.folder, &folder)?.into()));
        }
        let file = format!("{folder}/tokenizer.json");
        if !export.folder.has(&file) {
            return Err(ExportError::from(FileError::new(&file, ConfigError::Missing)).into());
        }
        let path = export.folder.resolve(Path::new(&file));
        let path = path.map_err(|fault| ExportError::from(FileError::new(&file, fault)))?;
        let tokenizer = Tokenizer::open(&path).map_err(|why| DiffusionError::T5Tokenizer { file, why })?;
        Ok(Self::T5 { tokenizer: tokenizer.into(), length: t5_length })
    }

    fn encode(&mut self, text: &str) -> Result<Encoded, TokenizerError> {
        match self {
            Self::Clip(tokenizer) => {
                let (ids, lost) = tokenizer.encode(text)?;
                // The start token and the end token take two places.
                let cut = lost.map(|lost| (tokenizer.length - 2, format!("`{:.80}`", lost.trim())));
                Ok(Encoded { ids, cut })
            }
            Self::T5 { tokenizer, length } => {
                let lost = tokenizer.encode(text)?.len().saturating_sub(*length);
                let cut = (lost > 0).then(|| (*length - 1, format!("the last {lost}")));
                Ok(Encoded { ids: tokenizer.encode_to(text, *length)?, cut })
            }
        }
    }
}

/// Adds the tokens that the plan takes and the user has not given.
pub fn add_tokens(
    program: &Program,
    export: &Export,
    request: &Request,
    tensors: &mut Tensors,
    warnings: &mut Vec<Finding>,
) -> Result<(), DiffusionError> {
    let t5_length = t5_length(program, export.family, request)?;
    let sides = [
        ("prompt", "prompt", request.get(&PROMPT)),
        ("negative", "negative prompt", request.get(&NEGATIVE_PROMPT).or(Some(""))),
    ];
    for suffix in SUFFIXES {
        if program.plan.input_named(&format!("prompt_tokens{suffix}")).is_none() {
            continue;
        }
        let mut reader = Reader::open(export, suffix, t5_length)?;
        for (side, noun, text) in sides {
            let input = format!("{side}_tokens{suffix}");
            if tensors.contains_key(&input) {
                continue;
            }
            let text = text.ok_or_else(|| RequestError::MissingPrompt { input: input.clone() })?;
            let encoded = reader.encode(text);
            let Encoded { ids, cut } = encoded.map_err(|why| RequestError::Untokenizable { noun, why: why.into() })?;
            if let Some((kept, lost)) = cut {
                let message = format!("the {noun} is cut to {kept} tokens by `tokenizer{suffix}`, which loses {lost}");
                warnings.push(Finding::warning(&RUN_PROMPT, message).about(&input));
            }
            tensors.insert(input, Tensor::from_i64(vec![1, ids.len()], ids.into_iter().map(i64::from)));
        }
    }
    Ok(())
}
