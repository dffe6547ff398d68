//! The token that a decoding loop feeds back, against the logits of the call before.

use super::Step;
use crate::{
    engine::diagnose::{
        case::TokenCall,
        inputs::{
            rules::{INPUT_CACHE, INPUT_MASK, INPUT_TOKENS},
            suspicion::{Certainty, Mistake, Suspicion},
        },
    },
    tensor::{brief, counted, rows},
};

/// A sampler hardly ever draws a token that is this many times less likely than the likeliest.
const NEVER_DRAWN: f32 = 1e-3;

/// With a cache, a decoder takes only the tokens that the cache lacks.
pub fn read_again(step: &Step) -> Option<Suspicion> {
    let tokens = step.tokens;
    let earlier = step.earlier.filter(|earlier| earlier.cached == 0 && tokens.cached > 0)?;
    let repeated = earlier.count();
    let repeats = |row: usize| tokens.ids.rows[row].starts_with(&earlier.ids.rows[row]);
    if tokens.count() != repeated + 1 || !(0..tokens.ids.rows.len()).all(repeats) {
        return None;
    }
    let port = &tokens.ids.port;
    let message = format!(
        "`{port}` has the whole text again, though the cache holds {} of it",
        counted(repeated, "token")
    );
    let mistake =
        Mistake::evident(&INPUT_CACHE, message, "with a cache, feed only the new token", "only the new token");
    let newest: Vec<_> = tokens.ids.rows.iter().map(|row| row[repeated..].to_vec()).collect();
    let shown: Vec<_> = (0..newest.len()).map(|row| [earlier.shown(row), vec![true]].concat()).collect();
    let focus = step.focus(tokens.shown_tokens(), vec![vec![true]; newest.len()]);
    Some(mistake.in_port(port, tokens.reading(&newest, &shown), focus))
}

/// A program that reads the logits of the first position, or of the padding, feeds what the model chose there.
pub fn of_wrong_position(step: &Step) -> Option<Suspicion> {
    let tokens = step.tokens;
    let earlier = step
        .earlier
        .filter(|earlier| earlier.count() > 1 && tokens.total() == earlier.total() + 1)?;
    // Later in a text that is forced on the model, a token may be both by chance.
    if !step.follows_first {
        return None;
    }
    let logits = earlier.call.output("logits")?;
    (0..tokens.ids.rows.len()).find_map(|row| {
        let fed = usize::try_from(*tokens.ids.rows[row].last()?).ok()?;
        let padding = earlier.shown_tokens()[row].iter().rev().position(|&is_shown| is_shown)?;
        let probabilities = rows::softmax(&TokenCall::logits_at(&logits, row, padding)?);
        let likeliest = rows::highest(&probabilities);
        let is_chosen_at = |from_end: usize| {
            TokenCall::logits_at(&logits, row, from_end).is_some_and(|there| rows::highest(&there) == fed)
        };
        let is_unlikely = *probabilities.get(fed)? < NEVER_DRAWN * probabilities[likeliest];
        let (own, right) = (step.spelt(fed as i64), step.spelt(likeliest as i64));
        let instead = format!("after the text it gives that {}, and chooses {right}", brief(probabilities[fed].into()));
        let mistake = if fed != likeliest && padding > 0 && is_chosen_at(0) {
            let message = format!("row {row} is padded on the right, so {own} was chosen after its padding; {instead}");
            Mistake::evident(&INPUT_MASK, message, "pad a decoder's texts on the left", "that token")
        } else if is_unlikely && is_chosen_at(earlier.count() - 1) {
            let message = format!("the token that is fed back, {own}, is the model's choice at position 0; {instead}");
            Mistake::evident(&INPUT_TOKENS, message, "take the logits of the last position", "that token")
        } else {
            return None;
        };
        let mut ids = tokens.ids.rows.clone();
        *ids[row].last_mut()? = likeliest as i64;
        let changes = vec![tokens.ids.replaced(&ids)];
        Some(
            mistake
                .only(Certainty::IfItMatters)
                .in_port(&tokens.ids.port, changes, step.same_focus()),
        )
    })
}
