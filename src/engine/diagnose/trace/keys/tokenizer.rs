//! A GGUF's tokenizer against the checkpoint's: its kind, its tokens and their types.

use super::{JudgedKey, Source, Standing, ends, fixed, shown, source::Token, splitting, words::text_of_bytes};
use crate::{
    engine::diagnose::trace::rules::TRACE_TOKENIZER,
    finding::quoted,
    format::weights::{KeyValue, Keys},
    graph::gguf::{
        Vocabulary,
        vocabulary::{ADD_SPACE, Kind, MODEL, TOKENS, TYPES, TokenType},
    },
    tensor::{DType, Scalar, counted},
};

pub fn judge(keys: &Keys, source: &Source) -> Vec<JudgedKey> {
    let stored = shown(keys, MODEL);
    let whole = JudgedKey::new(&TRACE_TOKENIZER, "the tokenizer", &stored, "");
    if source.kind().is_none() && !keys.has_any_under("tokenizer.ggml.") {
        return Vec::new();
    }
    if source.tokens.is_empty() {
        return vec![whole.unchecked("the checkpoint has no tokenizer.json or tokenizer.model")];
    }
    let Some(kind) = source.kind() else {
        return vec![whole.unchecked("the checkpoint's is neither byte-level BPE nor SentencePiece")];
    };
    let vocabulary = Vocabulary::of(keys);
    if vocabulary.is_none() && keys.get(MODEL).is_some() {
        return vec![whole.unchecked(format!("we do not know {stored}"))];
    }
    let row = JudgedKey::new(&TRACE_TOKENIZER, MODEL, &stored, format!("{:?}", kind.name()));
    let row = row.repaired_by(MODEL, KeyValue::Text(kind.name().into()));
    let Some(vocabulary) = vocabulary.filter(|vocabulary| vocabulary.kind == kind) else {
        return vec![row.differs(format!("is {stored}, and the checkpoint's tokenizer is a {:?}", kind.name()))];
    };

    let mut judged = vec![row, tokens(vocabulary, source)];
    // Types and scores go by id, so with other tokens they would differ for that reason alone.
    let has_right_tokens = judged[1].standing == Standing::Agrees;
    if has_right_tokens {
        judged.push(types(vocabulary, source));
    }
    match (kind, &source.file) {
        (Kind::ByteLevel, Some(file)) => {
            judged.push(splitting::pre_tokenizer(vocabulary, source, file));
            judged.push(splitting::merges(vocabulary, source, file));
        }
        _ => {
            judged.extend(has_right_tokens.then(|| splitting::scores(vocabulary, source)));
            judged.push(leading_space(vocabulary, source));
        }
    }
    judged.extend(source.file.as_ref().and_then(fixed::normalizer));
    judged.extend(ends::judge(vocabulary, source));
    judged
}

/// The converter writes the spaces of a token that is picked out of a text as spaces.
fn is_spelt_as(stored: &str, token: &Token) -> bool {
    let is_added = token.token_type != TokenType::Normal;
    stored == token.text || (is_added && stored.replace('▁', " ").trim() == token.text.replace('▁', " ").trim())
}

fn tokens(vocabulary: Vocabulary, source: &Source) -> JudgedKey {
    let stored = vocabulary.tokens;
    let row = JudgedKey::new(
        &TRACE_TOKENIZER,
        TOKENS,
        shown(vocabulary.keys, TOKENS),
        counted(source.tokens.len(), "item"),
    );
    let rows = super::configuration::Configuration(&source.text.config).get("vocab_size");
    let rows = rows
        .and_then(|rows| rows.as_u64())
        .map_or(source.tokens.len(), |rows| rows as usize);
    let is_wrong = |&(id, token): &(usize, &Token)| match stored.get(id) {
        Some(text) => !is_spelt_as(text, token),
        // A token that was added past the model's last row cannot be in the file.
        None => id < rows,
    };
    let all = source
        .tokens
        .iter()
        .enumerate()
        .filter_map(|(id, token)| Some((id, token.as_ref()?)));
    let wrong: Vec<_> = all.filter(is_wrong).collect();

    // The rows that the tokenizer has no token for are filled as the converter fills them.
    let right = |id| source.text_of(id).map_or_else(|| format!("[PAD{id}]"), String::from);
    let count = if stored.is_empty() || wrong.iter().any(|&(id, _)| id >= stored.len()) {
        rows
    } else {
        stored.len()
    };
    let count = count.min(2 * source.tokens.len().max(stored.len()));
    let Some(&(id, token)) = wrong.first() else {
        // It is wanted only if llama.cpp refuses the tokens that fill the rest.
        let has_filling = (0..stored.len()).any(|id| source.text_of(id).is_none());
        return if has_filling {
            row.repaired_by(TOKENS, KeyValue::Texts((0..count).map(right).collect()))
        } else {
            row
        };
    };
    let text = match vocabulary.kind {
        Kind::ByteLevel if token.token_type == TokenType::Normal => text_of_bytes(&token.text),
        _ => token.text.replace('▁', " "),
    };
    let effect = match stored.iter().position(|other| *other == token.text) {
        Some(other) => format!("{} becomes token {other}, and in the checkpoint {id}", quoted(&text)),
        None => format!("{} is token {id} in the checkpoint, and the file has no such token", quoted(&text)),
    };
    let why = format!("differs at {}: {effect}", counted(wrong.len(), "id"));
    row.differs(why)
        .repaired_by(TOKENS, KeyValue::Texts((0..count).map(right).collect()))
}

/// Converters take a token of this look for a control token, whatever its tokenizer says.
fn looks_special(text: &str) -> bool {
    text.len() > 2 && (text.starts_with('<') && text.ends_with('>') || text.starts_with('[') && text.ends_with(']'))
}

/// What comes of a token's having that type. `None` if nothing does.
fn effect_of(stored: TokenType, token: &Token, kind: Kind) -> Option<&'static str> {
    use TokenType::*;

    match (token.token_type, stored) {
        (Control | Unknown, other) if !other.is_picked_out() => Some("so it is read as its characters in a prompt"),
        // SentencePiece's own file may call normal what transformers lists as added.
        (UserDefined, Normal) if kind == Kind::ByteLevel => Some("so it is read as its characters in a prompt"),
        (Byte, other) if other != Byte => Some("so it is written as its name, and not as its byte"),
        (Normal, Control | Unknown | Unused | Undefined | Byte) if !looks_special(&token.text) => {
            Some("so it is not written as its text")
        }
        (Normal, UserDefined) if kind == Kind::ByteLevel && !looks_special(&token.text) => {
            Some("so it is picked out of longer words")
        }
        _ => None,
    }
}

fn types(vocabulary: Vocabulary, source: &Source) -> JudgedKey {
    let mut types = vocabulary.types();
    let mut wrong = Vec::new();
    for (id, (stored, token)) in types.iter_mut().zip(&source.tokens).enumerate() {
        let Some(token) = token else { continue };
        let effect = effect_of(*stored, token, vocabulary.kind);
        wrong.extend(effect.map(|effect| (id, *stored, token, effect)));
        if effect.is_some() || *stored == TokenType::Normal {
            *stored = token.token_type;
        }
    }
    let right = types.into_iter().map(|token_type| Scalar::Int(token_type as i128)).collect();
    let row = JudgedKey::new(&TRACE_TOKENIZER, TYPES, shown(vocabulary.keys, TYPES), "those of its tokens");
    let row = row.repaired_by(TYPES, KeyValue::Numbers(DType::I32, right));
    let Some(&(id, stored, token, effect)) = wrong.first() else {
        return row;
    };
    let first = format!("{} ({id}) is {} and not {}", quoted(&token.text), stored.name(), token.token_type.name());
    row.differs(format!("differs for {}: {first}, {effect}", counted(wrong.len(), "token")))
}

fn leading_space(vocabulary: Vocabulary, source: &Source) -> JudgedKey {
    let stored = vocabulary.adds_space();
    let Some(right) = source.adds_space() else {
        return JudgedKey::new(&TRACE_TOKENIZER, ADD_SPACE, stored, "absent").unchecked("the checkpoint does not say");
    };
    let row = JudgedKey::new(&TRACE_TOKENIZER, ADD_SPACE, stored, right).repaired_by(ADD_SPACE, KeyValue::flag(right));
    let [own, of_source] = [stored, right].map(|adds| if adds { "▁Hello" } else { "Hello" });
    if stored == right {
        row
    } else {
        row.differs(format!(
            "is {stored}: \"Hello\" is read as `{own}`, and in the checkpoint as `{of_source}`"
        ))
    }
}
