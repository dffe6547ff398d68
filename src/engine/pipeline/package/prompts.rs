//! Turning a package's prompts into the inputs that take their tokens.

use std::path::{Path, PathBuf};

use super::roles;
use crate::{
    engine::{
        pipeline::{
            Request,
            error::{Cause, RequestError},
            flags::{NEGATIVE_PROMPT, PROMPT},
            rules::RUN_PROMPT,
        },
        run::{Supplied, Supply},
    },
    finding::{Finding, listed},
    format::{
        tokenizer::Tokenizer,
        workflow::{Folder, PathFault},
    },
    graph::workflow::{InputSlot, Plan, Program},
    tensor::{DType, Literal, Scalar, Tensor},
};

const MAX_PROMPT_TOKENS: usize = 1 << 24;
const MAX_PROMPT_RANK: usize = 8;

struct Prompt<'a> {
    slot: &'a InputSlot,
    text: &'a str,
}

pub fn supply(
    program: &Program,
    request: &Request,
    supply: &mut Supply,
    warnings: &mut Vec<Finding>,
) -> Result<(), RequestError> {
    let prompts = prompts(&program.plan, request, supply)?;
    if prompts.is_empty() {
        return Ok(());
    }
    let mut tokenizer = open_tokenizer(&program.folder).map_err(|why| RequestError::Tokenizer { why })?;
    let mut lengths = Vec::new();
    for prompt in &prompts {
        lengths.push(tokenizer.encode(prompt.text).map_err(RequestError::untokenizable)?.len());
    }
    let longest = lengths.iter().copied().max().unwrap_or(0);
    for (prompt, natural) in prompts.iter().zip(lengths) {
        let contract = &prompt.slot.input.contract;
        let fixed = contract.fixed(contract.rank.saturating_sub(1)).or(tokenizer.fixed_length);
        let length = fixed.unwrap_or(longest).min(MAX_PROMPT_TOKENS);
        let name = &prompt.slot.name;
        let mut warn = |message| warnings.push(Finding::warning(&RUN_PROMPT, message).about(name.to_string()));
        if natural > length {
            warn(format!("the text for `{name}` has {natural} tokens, and is cut to {length}"));
        }
        let unknown = tokenizer.unknown_words(prompt.text);
        if !unknown.is_empty() {
            warn(format!(
                "the text for `{name}` has words that the tokenizer does not know: {}",
                listed(unknown)
            ));
        }
        roles::give(supply, prompt.slot, Supplied::Tensor(tokens(&mut tokenizer, prompt, length)?))?;
    }
    Ok(())
}

/// With `--prompt` alone, the negative prompt is the empty text.
fn prompts<'a>(plan: &'a Plan, request: &'a Request, supply: &Supply) -> Result<Vec<Prompt<'a>>, RequestError> {
    let mut prompts = Vec::new();
    if let Some(text) = request.get(&PROMPT) {
        prompts.push(Prompt { slot: roles::input_of(plan, &PROMPT)?, text });
    }
    match (request.get(&NEGATIVE_PROMPT), roles::input_of(plan, &NEGATIVE_PROMPT)) {
        (Some(text), slot) => prompts.push(Prompt { slot: slot?, text }),
        (None, Ok(slot)) if !prompts.is_empty() && !supply.contains_key(&*slot.name) => {
            prompts.push(Prompt { slot, text: "" });
        }
        (None, _) => {}
    }
    Ok(prompts)
}

fn tokens(tokenizer: &mut Tokenizer, prompt: &Prompt, length: usize) -> Result<Tensor, RequestError> {
    let contract = &prompt.slot.input.contract;
    let ids = tokenizer.encode_to(prompt.text, length).map_err(RequestError::untokenizable)?;
    let values = ids.into_iter().map(|id| Scalar::Int(id.into())).collect();
    let mut shape = vec![1; contract.rank.clamp(1, MAX_PROMPT_RANK) - 1];
    shape.push(length);
    let literal = Literal { shape: shape.clone(), values };
    literal
        .to_tensor(contract.dtype.unwrap_or(DType::I64), shape)
        .map_err(RequestError::untokenizable)
}

pub fn tokenizer_path(folder: &Folder) -> Result<PathBuf, PathFault> {
    let find = |name: &str| folder.resolve(Path::new(name));
    find("tokenizer.json").or_else(|fault| find("tokenizer/tokenizer.json").or(Err(fault)))
}

fn open_tokenizer(folder: &Folder) -> Result<Tokenizer, Cause> {
    match tokenizer_path(folder) {
        Ok(path) => Ok(Tokenizer::open(&path)?),
        Err(PathFault::Missing(why)) => Err(why.into()),
        Err(PathFault::Escapes(_)) => Err("it leads outside the package".into()),
    }
}
