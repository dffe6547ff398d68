//! Turning a package's prompts into the inputs that take their tokens.

use super::{
    Request,
    request::{PROMPT_ROLES, Supplied, Supply, by_role, give},
};
use crate::{
    finding::{Finding, listed},
    format::{tokenizer::Tokenizer, workflow::PathFault},
    graph::workflow::Package,
    tensor::{DType, Literal, Scalar},
};

const MAX_PROMPT_TOKENS: usize = 1 << 24;

impl Request {
    pub(super) fn supply_prompts<'a>(
        &self,
        package: &'a Package,
        supply: &mut Supply<'a>,
        warnings: &mut Vec<Finding>,
    ) -> Result<(), Finding> {
        let mut prompts = Vec::new();
        if let Some(text) = &self.prompt {
            prompts.push((by_role(package, "prompt", &PROMPT_ROLES[..1])?, &**text));
        }
        match (&self.negative_prompt, by_role(package, "negative-prompt", &PROMPT_ROLES[1..])) {
            (Some(text), negative) => prompts.push((negative?, text)),
            (None, Ok(negative)) if self.prompt.is_some() && !supply.contains_key(&**negative.0) => {
                prompts.push((negative, ""))
            }
            (None, _) => {}
        }
        if prompts.is_empty() {
            return Ok(());
        }
        let mut tokenizer = open_tokenizer(package)?;
        let failure = |why| Finding::error("run/prompt", format!("the prompt cannot be turned into tokens: {why}"));
        let lengths = prompts
            .iter()
            .map(|(_, text)| Ok(tokenizer.encode(text)?.len()))
            .collect::<Result<Vec<_>, _>>()
            .map_err(failure)?;
        for (((name, input), text), &natural) in prompts.iter().zip(&lengths) {
            let (contract, dtype) = (&input.contract, input.contract.dtype.unwrap_or(DType::I64));
            let fixed = contract.fixed(contract.rank.saturating_sub(1)).or(tokenizer.fixed_length);
            let length = fixed.or(lengths.iter().copied().max()).unwrap_or(natural).min(MAX_PROMPT_TOKENS);
            let mut warn = |message| warnings.push(Finding::warning("run/prompt", message).about(name.to_string()));
            if natural > length {
                warn(format!("the text for `{name}` has {natural} tokens, and is cut to {length}"));
            }
            let unknown = tokenizer.unknown_words(text);
            if !unknown.is_empty() {
                warn(format!("the text for `{name}` has words that the tokenizer does not know: {}", listed(unknown)));
            }
            let values = tokenizer
                .encode_to(text, length)
                .map_err(failure)?
                .into_iter()
                .map(|id| Scalar::Int(id.into()))
                .collect();
            let shape = [vec![1; contract.rank.clamp(1, 8) - 1], vec![length]].concat();
            give(
                supply,
                name,
                Supplied::Tensor(Literal { shape: shape.clone(), values }.to_tensor(dtype, shape).map_err(failure)?),
            )?;
        }
        Ok(())
    }
}

fn open_tokenizer(package: &Package) -> Result<Tokenizer, Finding> {
    let opened = match package.tokenizer_path() {
        Ok(path) => Tokenizer::open(&path),
        Err(PathFault::Missing(why)) => Err(why),
        Err(PathFault::Escapes(_)) => Err("it leads outside the package".into()),
    };
    opened.map_err(|why| {
        Finding::error(
            "run/prompt",
            format!("a prompt needs the package's tokenizer.json, which cannot be read: {why}"),
        )
        .about("tokenizer.json")
        .help("give token ids instead, with --input NAME=[[1,2]]".to_owned())
    })
}
