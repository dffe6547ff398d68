//! Ids that are not of the model's vocabulary.

use std::collections::HashMap;

use super::{
    Step,
    framing::{Framing, ids, is_special, row_name},
};
use crate::{
    engine::{
        diagnose::{
            case::{Case, Examined, Outcome, Rank},
            inputs::{
                rules::INPUT_TOKENS,
                suspicion::{Certainty, Mistake, Suspicion},
            },
        },
        pipeline::Expected,
    },
    finding::{Finding, quoted},
    format::tokenizer::Tokenizer,
};

/// Of fewer tokens, the share that is split unusually says too little.
const LEAST_TOKENS: usize = 8;
/// A model writes one token in a hundred that its tokenizer would not. Another vocabulary's ids have far more.
const UNUSUAL_SHARE: f64 = 0.3;
/// A real model's vocabulary is larger. A toy may have any tokenizer.
const LEAST_REAL_VOCABULARY: usize = 8000;

fn model_size(expected: &Expected) -> Option<usize> {
    Some(expected.files.size(&["vocab_size"])?.1)
}

pub fn out_of_range(step: &Step) -> Option<Suspicion> {
    let of_tokenizer = step.expected.tokenizer().ok().map(Tokenizer::size);
    let size = model_size(step.expected).max(of_tokenizer)? as i64;
    // A negative id stands for a picture in some models.
    let (row, id) = (0..step.tokens.ids.rows.len())
        .find_map(|row| Some((row, step.tokens.ids.rows[row].iter().copied().find(|&id| id >= size)?)))?;
    let message = format!("{} has the id {id}, and the vocabulary has only {size} tokens", row_name(step, row));
    let help = if id > i64::from(u32::MAX) {
        "the buffer holds 32-bit ids, or bytes in the other order; write each id as an int64"
    } else {
        "the ids are another tokenizer's; use the tokenizer.json of this model"
    };
    let text = step.tokens.text(row).into_iter().filter(|&id| id < size).collect();
    let mistake = Mistake::evident(&INPUT_TOKENS, message, help, "such ids left out");
    Some(if step.is_first {
        step.retold(mistake, row, text)
    } else {
        mistake.in_port(&step.tokens.ids.port, None, step.same_focus())
    })
}

/// How many of the tokens are not among those into which the tokenizer would split their text.
fn unusual_count(own: &[i64], usual: &[i64]) -> usize {
    let mut unpaired = HashMap::<i64, usize>::new();
    usual.iter().for_each(|&id| *unpaired.entry(id).or_default() += 1);
    let is_unusual = |id: &&i64| {
        let left = unpaired.entry(**id).or_default();
        let is_unusual = *left == 0;
        *left = left.saturating_sub(1);
        is_unusual
    };
    own.iter().filter(is_unusual).count()
}

/// A tokenizer splits each text in one way. Ids that it would never give for their own text are not its own.
pub fn foreign(step: &Step) -> Option<Suspicion> {
    if !step.is_first || step.tokens.has_encoder {
        return None;
    }
    let tokenizer = step.expected.tokenizer().ok()?;
    let framing = Framing::of(step.expected)?;
    (0..step.tokens.ids.rows.len()).find_map(|row| {
        let own = step.tokens.text(row);
        let text = tokenizer.decode(&own, false);
        let usual = ids(tokenizer.encode_as_is(&text).ok()?);
        let words: Vec<_> = own.iter().copied().filter(|&id| !is_special(tokenizer, id)).collect();
        let unusual = unusual_count(&words, &usual);
        if words.len() < LEAST_TOKENS || (unusual as f64) < UNUSUAL_SHARE * words.len() as f64 {
            return None;
        }
        let name = row_name(step, row);
        let count = words.len();
        let message = format!(
            "{name} reads {}, and this model's tokenizer would never make {unusual} of its {count} tokens of that",
            quoted(&text)
        );
        let help = "tokenize with the tokenizer.json of this model; --prompt TEXT shows the ids that it gives";
        let is_framed = own.starts_with(&framing.before);
        let right = if is_framed {
            usual
        } else {
            ids(tokenizer.encode(&text).ok()?)
        };
        let is_real = tokenizer.size() >= LEAST_REAL_VOCABULARY;
        let certainty = if is_real {
            Certainty::IfItMatters
        } else {
            Certainty::Likely
        };
        let mistake = Mistake::evident(&INPUT_TOKENS, message, help, "that text tokenized anew").only(certainty);
        Some(step.retold(mistake, row, right))
    })
}

/// A tokenizer that splits words into parts knows nearly every word of its own alphabet.
pub fn unknown_words(step: &Step) -> Option<Suspicion> {
    let unknown = step
        .expected
        .named_token("unk_token")
        .filter(|id| !step.pad_ids().contains(id))?;
    let count_in = |row: usize| step.tokens.text(row).into_iter().filter(|&id| id == unknown).count();
    let row = (0..step.tokens.ids.rows.len()).find(|&row| step.is_first && count_in(row) > 0)?;
    let text = step.expected.tokenizer().ok()?.decode(&step.tokens.text(row), false);
    let message = format!("{} has words that the vocabulary lacks: {}", row_name(step, row), quoted(&text));
    let help = "a rare sign gives that, and so does a text that was not lower-cased; --prompt TEXT tells which";
    let mistake = Mistake::evident(&INPUT_TOKENS, message, help, "").only(Certainty::Likely);
    Some(mistake.in_port(&step.tokens.ids.port, None, step.same_focus()))
}

/// Whether the tokenizer beside the model has as many tokens as the model.
pub fn examine(case: &mut Case) -> Outcome {
    let Some(lab) = &mut case.lab else { return Ok(None) };
    let mut examined = Examined::new(Rank::Files);
    let Some(call) = case.calls.first() else {
        return Ok(None);
    };
    let expected = lab.expected(call);
    let Some((model, tokenizer)) = model_size(&expected).zip(expected.tokenizer().ok()) else {
        return Ok(None);
    };
    let size = tokenizer.size();
    // A table of embeddings is often padded to a round number of rows, and never by much.
    let most_padding = if model.is_multiple_of(8) {
        model / 10
    } else {
        model / 100
    };
    let is_too_small = model >= LEAST_REAL_VOCABULARY && size + most_padding < model;
    if tokenizer.ordinary_tokens() > model || is_too_small {
        let message = format!("tokenizer.json has {size} tokens, and the model's configuration {model}");
        let help = "copy the tokenizer of the checkpoint that was exported; --reference CHECKPOINT compares them";
        let finding = Finding::error(&INPUT_TOKENS, message)
            .about("tokenizer.json")
            .help(help.to_owned());
        // A model may have rows for pictures or sounds too, and a program may bring a tokenizer of its own.
        let has_other_rows = is_too_small && size * 2 > model && model.is_multiple_of(8);
        let is_doubtful = has_other_rows || case.opened.record.is_some();
        examined.findings.push(if is_doubtful { finding.lowered() } else { finding });
    } else {
        examined.pass(format!("the tokenizer's {size} tokens fit the model's {model}"));
    }
    Ok(Some(examined))
}
