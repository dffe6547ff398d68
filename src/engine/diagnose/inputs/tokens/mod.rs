//! Token ids with their mask and positions, against the tokenizer beside the model and against the call before.

mod choice;
mod framing;
mod mask;
mod positions;
mod prompt;
mod vocabulary;

use std::collections::HashSet;

pub use vocabulary::examine as examine_vocabulary;

use super::{
    Inquest,
    suspicion::{Mistake, Suspicion},
};
use crate::{
    engine::{
        context::Cancelled,
        diagnose::case::{Focus, TokenCall},
        pipeline::Expected,
    },
    graph::workflow::ComponentId,
    tensor::counted,
};

/// One call, with what it is judged by.
struct Step<'a> {
    tokens: &'a TokenCall<'a>,
    expected: &'a Expected,
    /// The decoder's call before, if this one goes on from it.
    earlier: Option<&'a TokenCall<'a>>,
    /// Whether it reads its text from the start.
    is_first: bool,
    /// Whether `earlier` did.
    follows_first: bool,
}

type Check = fn(&Step) -> Option<Suspicion>;

/// An earlier fault would mislead the later checks.
const CHECKS: [Check; 11] = [
    vocabulary::out_of_range,
    choice::read_again,
    mask::malformed,
    mask::against_padding,
    mask::against_earlier,
    positions::miscounted,
    choice::of_wrong_position,
    vocabulary::foreign,
    framing::misframed,
    framing::untyped_pair,
    vocabulary::unknown_words,
];

impl Step<'_> {
    /// For comparing the answer under these masks of the new tokens: before a change, and after it.
    fn focus(&self, before: Vec<Vec<bool>>, after: Vec<Vec<bool>>) -> Focus {
        if self.tokens.is_decoder {
            Focus::NextToken([before, after])
        } else {
            Focus::Pooled([before, after])
        }
    }

    /// For a change that leaves each token in its place.
    fn same_focus(&self) -> Focus {
        self.focus(self.tokens.shown_tokens(), self.tokens.shown_tokens())
    }

    /// The ids with which the model's files say that a text is padded.
    fn pad_ids(&self) -> Vec<i64> {
        let mut ids = Vec::from_iter(self.expected.named_token("pad_token"));
        ids.extend(self.expected.configured_ids("pad_token_id"));
        if self.tokens.is_decoder {
            // Most decoders have no token for it, and programs take the end token.
            ids.extend(self.expected.configured_ids("eos_token_id"));
        }
        ids
    }

    /// As the vocabulary spells it, in quotes.
    fn spelt(&self, id: i64) -> String {
        let token = self
            .expected
            .tokenizer()
            .ok()
            .and_then(|tokenizer| tokenizer.token_of(id.try_into().ok()?));
        token.map_or_else(|| format!("token {id}"), |token| format!("`{token}`"))
    }

    /// The experiment in which one row has this text in place of its own. The others are padded anew.
    fn retold(&self, mistake: Mistake, row: usize, text: Vec<i64>) -> Suspicion {
        let tokens = self.tokens;
        let mut texts: Vec<_> = (0..tokens.ids.rows.len()).map(|row| tokens.text(row)).collect();
        texts[row] = text;
        let longest = texts.iter().map(Vec::len).max().unwrap_or(0);
        let was_padded = tokens.shown_tokens().iter().flatten().any(|&is_shown| !is_shown);
        let width = if was_padded {
            longest.max(tokens.count())
        } else {
            longest
        };
        let pad = self.pad_ids().first().copied().unwrap_or(0);
        let mut shown = Vec::new();
        for text in &mut texts {
            let padding = width - text.len();
            let mut own = [vec![true; text.len()], vec![false; padding]].concat();
            text.resize(width, pad);
            if tokens.is_decoder && !tokens.has_fixed_cache {
                own.rotate_right(padding);
                text.rotate_right(padding);
            }
            shown.push(own);
        }
        let changes = (width > 0).then(|| tokens.reading(&texts, &shown));
        mistake.in_port(&tokens.ids.port, changes, self.focus(tokens.shown_tokens(), shown))
    }
}

fn goes_on_from(tokens: &TokenCall, earlier: &TokenCall) -> bool {
    if tokens.ids.rows.len() != earlier.ids.rows.len() || earlier.call.has_failed() {
        return false;
    }
    // Two texts may take turns, and be equally long.
    if tokens.cache_source().is_some_and(|source| source != earlier.call.index) {
        return false;
    }
    let has_one_more = tokens.count() == earlier.count() + 1 && tokens.ids.rows[0].starts_with(&earlier.ids.rows[0]);
    tokens.cached == earlier.total() || (tokens.cached == 0 && earlier.cached == 0 && has_one_more)
}

pub fn judge(inquest: &mut Inquest) -> Result<(), Cancelled> {
    let mut latest_decoder: Option<TokenCall> = None;
    let mut latest_first = None;
    let mut failed = HashSet::<ComponentId>::new();
    let mut judged = 0;
    let mut texts = Vec::new();
    for call in inquest.calls {
        inquest.lab.check_cancelled()?;
        if failed.contains(&call.component) {
            continue;
        }
        let Some(tokens) = TokenCall::read(call, inquest.lab) else {
            continue;
        };
        let expected = inquest.lab.expected(call);
        let earlier = latest_decoder
            .as_ref()
            .filter(|earlier| tokens.is_decoder && goes_on_from(&tokens, earlier));
        // One token and no cache, after another call, is a loop that does not feed its cache. That has its own judge.
        let is_restart = tokens.is_decoder && tokens.cached == 0 && tokens.count() == 1 && latest_decoder.is_some();
        if tokens.has_other_mask || !tokens.is_plain() {
            let why = match tokens.has_other_mask {
                true => "its mask is not one that shows each real token by 1",
                false => "its cache is a buffer of a fixed length, which may be laid out in many ways",
            };
            inquest
                .examined
                .leave(format!("the mask and positions of `{}`", call.name), why);
        } else if !is_restart {
            let is_first = tokens.cached == 0 && earlier.is_none();
            let follows_first = earlier.is_some_and(|earlier| latest_first == Some(earlier.call.index));
            if is_first {
                latest_first = Some(call.index);
            }
            let step = Step {
                tokens: &tokens,
                expected: &expected,
                earlier,
                is_first,
                follows_first,
            };
            for suspicion in CHECKS.iter().filter_map(|check| check(&step)) {
                if inquest.settle(call, suspicion)? {
                    failed.insert(call.component);
                    break;
                }
            }
            judged += 1;
            note_what_is_unknown(inquest, &step);
            if is_first && !tokens.has_encoder {
                texts.push(call);
            }
        }
        if tokens.is_decoder {
            latest_decoder = Some(tokens);
        }
    }
    if judged > 0 {
        let calls = counted(judged, "call");
        let has_tokenizer = texts.iter().any(|call| inquest.lab.expected(call).tokenizer().is_ok());
        let special_tokens = if has_tokenizer { "special tokens, " } else { "" };
        inquest
            .examined
            .pass(format!("the {special_tokens}masks and positions of {calls}"));
    }
    if !inquest.examined.has_failed() {
        prompt::judge(inquest, &texts)?;
    }
    Ok(())
}

fn note_what_is_unknown(inquest: &mut Inquest, step: &Step) {
    if let Err(why) = step.expected.tokenizer() {
        let what = format!("the special tokens and the vocabulary of `{}`", step.tokens.ids.port);
        inquest.examined.leave(what, why);
    }
}
