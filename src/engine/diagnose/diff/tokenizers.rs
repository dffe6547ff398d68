//! Whether two models mean the same by their tokens.

use super::{rules::DIFF_TOKENIZER, text_model::TextModel};
use crate::{engine::pipeline::TokenGenerator, finding::Finding, tensor::counted};

/// Of each side, from where they part.
const TOKENS_SHOWN: usize = 4;

/// `None` if the two are the same. `generators` spell each side's tokens.
pub fn of_prompts(prompts: [&[i64]; 2], generators: [&dyn TokenGenerator; 2]) -> Option<Finding> {
    let [a, b] = prompts;
    if a == b {
        return None;
    }
    let place = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let shown = |side: usize| {
        let ids = prompts[side][place..].iter().take(TOKENS_SHOWN);
        let tokens: Vec<_> = ids.map(|&id| format!("{:?} ({id})", generators[side].piece(id))).collect();
        if tokens.is_empty() {
            "no more".into()
        } else {
            tokens.join(" ")
        }
    };
    let message = format!(
        "A reads the prompt as {} and B as {}, which part at token {place}: A has {}, and B has {}; B was fed A's",
        counted(a.len(), "token"),
        b.len(),
        shown(0),
        shown(1)
    );
    Some(Finding::error(&DIFF_TOKENIZER, message))
}

/// The first of these ids that the two spell differently. Their logits may agree, and their texts still differ.
pub fn of_spellings(ids: &[i64], [a, b]: [&dyn TokenGenerator; 2]) -> Option<Finding> {
    // Decoders differ over spaces at the ends, over parts of characters, and over ids that only pad the vocabulary.
    let is_plain = |piece: &str| !piece.trim().is_empty() && !piece.contains(char::REPLACEMENT_CHARACTER);
    ids.iter().find_map(|&id| {
        let [of_a, of_b] = [a.piece(id), b.piece(id)];
        let differs = is_plain(&of_a) && is_plain(&of_b) && of_a.trim() != of_b.trim();
        differs.then(|| Finding::error(&DIFF_TOKENIZER, format!("the token {id} is {of_a:?} to A, and {of_b:?} to B")))
    })
}

/// A token at which only one of them stops. A run need not reach it.
///
/// Beside an export, a GGUF may stop at other special tokens too, or at fewer, as long as the two share one.
pub fn of_ends(a: &TextModel, b: &TextModel) -> Option<Finding> {
    let [of_a, of_b] = [a, b].map(TextModel::end_tokens);
    let must_be_equal = a.is_foreign() && b.is_foreign() || !of_a.iter().any(|id| of_b.contains(id));
    let sides = [(a, &of_a, &of_b, "A", "B"), (b, &of_b, &of_a, "B", "A")];
    sides.into_iter().find_map(|(model, own, others, name, other_name)| {
        let is_text = |id: i64| !model.generator.text(&[id]).is_empty();
        let id = *own
            .iter()
            .find(|&&id| !others.contains(&id) && (must_be_equal || is_text(id)))?;
        let message = format!("{name} stops at {:?} ({id}), and {other_name} does not", model.generator.piece(id));
        Some(Finding::error(&DIFF_TOKENIZER, message))
    })
}
