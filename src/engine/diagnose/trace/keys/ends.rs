//! The tokens at the two ends of a text: which are added to a prompt, and at which generation stops.

use super::{JudgedKey, Source, source::End};
use crate::{
    engine::diagnose::{
        conversations::{ANSWER, TWO_QUESTIONS},
        trace::rules::TRACE_TOKENIZER,
    },
    finding::{listed, quoted},
    format::weights::KeyValue,
    graph::gguf::{
        Vocabulary,
        vocabulary::{ADD_BOS, ADD_EOS, BOS, EOS, EOT, FURTHER_ENDS, Kind, PRE, TEMPLATE},
    },
};

pub fn judge(vocabulary: Vocabulary, source: &Source) -> Vec<JudgedKey> {
    let mut judged = vec![
        adding(ADD_BOS, vocabulary.adds_bos(), vocabulary, source, End::Start),
        adding(ADD_EOS, Some(vocabulary.adds_eos()), vocabulary, source, End::Finish),
    ];
    judged.extend(first_token(vocabulary, source));
    judged.push(last_token(vocabulary, source));
    judged.extend(FURTHER_ENDS.into_iter().filter_map(|key| stray_end(key, vocabulary, source)));
    judged
}

/// `1 ("<s>")`
fn named(source: &Source, id: Option<usize>) -> String {
    match id.map(|id| (id, source.text_of(id))) {
        Some((id, Some(text))) => format!("{id} ({})", quoted(text)),
        Some((id, None)) => id.to_string(),
        None => "none".into(),
    }
}

fn adding(key: &str, stored: Option<bool>, vocabulary: Vocabulary, source: &Source, end: End) -> JudgedKey {
    let Some((stored, added)) = stored.zip(source.added_at(end)) else {
        let row = JudgedKey::new(&TRACE_TOKENIZER, key, stored.map_or("absent".into(), |adds| adds.to_string()), "");
        return row
            .unchecked("the checkpoint's files do not say or do not agree, or we do not know llama.cpp's default");
    };
    let right = added.is_some();
    let row = JudgedKey::new(&TRACE_TOKENIZER, key, stored, right).repaired_by(key, KeyValue::flag(right));
    let verb = if matches!(end, End::Start) { "starts" } else { "ends" };
    let own = match (vocabulary.keys.get(key), end, vocabulary.kind) {
        (Some(_), ..) => stored.to_string(),
        (None, End::Start, Kind::ByteLevel) => format!("absent, and so {stored} for this `{PRE}`"),
        (None, ..) => format!("absent, and so {stored}"),
    };
    match added {
        _ if stored == right => row,
        Some(_) => {
            row.differs(format!("is {own}, and the checkpoint {verb} every prompt with {}", named(source, added)))
        }
        None => row.differs(format!("is {own}, and the checkpoint {verb} a prompt with no token of its own")),
    }
}

fn template_names(vocabulary: Vocabulary, variable: &str) -> bool {
    vocabulary
        .keys
        .text(TEMPLATE)
        .is_some_and(|template| template.contains(variable))
}

/// `None` if the checkpoint has none.
fn first_token(vocabulary: Vocabulary, source: &Source) -> Option<JudgedKey> {
    let added = source.added_at(End::Start).flatten();
    let right = added.or_else(|| source.named_id("bos_token"))?;
    let stored = vocabulary.id(BOS);
    let [own, of_source] = [stored, Some(right)].map(|id| named(source, id));
    let row = JudgedKey::new(&TRACE_TOKENIZER, BOS, &own, &of_source).repaired_by(BOS, KeyValue::count(right as u64));
    let is_used = added.is_some() || template_names(vocabulary, "bos_token");
    if stored == Some(right) || !is_used {
        return Some(row);
    }
    Some(row.differs(format!("is {own}, and the checkpoint starts a prompt with {of_source}")))
}

/// Of these tokens, the one that the checkpoint's template puts after an answer.
fn end_of_turn(source: &Source, ends: &[usize]) -> Option<usize> {
    let rendered = TWO_QUESTIONS.render(source.template.as_ref()?).ok()?;
    let after = rendered.split_once(ANSWER)?.1.trim_start();
    ends.iter()
        .copied()
        .find(|&id| source.text_of(id).is_some_and(|text| after.starts_with(text)))
}

fn all_ends(source: &Source) -> Vec<usize> {
    let mut ends = Vec::from_iter(source.named_id("eos_token"));
    for id in source.end_ids() {
        if !ends.contains(&id) {
            ends.push(id);
        }
    }
    ends
}

/// A file has room for few end tokens, so it need not stop at each of several.
/// It must stop at the one that ends a turn.
fn last_token(vocabulary: Vocabulary, source: &Source) -> JudgedKey {
    let ends = all_ends(source);
    let stored = vocabulary.id(EOS);
    let own = named(source, stored);
    let row = JudgedKey::new(&TRACE_TOKENIZER, EOS, &own, listed(ends.iter().map(|&id| named(source, Some(id)))));
    let Some(&first) = ends.first() else {
        return row.unchecked("the checkpoint names no end token");
    };
    let passed: Vec<_> = ends.iter().copied().filter(|&id| !vocabulary.stops_at(id)).collect();
    let is_an_end = stored.is_some_and(|id| ends.contains(&id));
    let missed = match passed.first() {
        None => None,
        Some(_) if is_an_end => end_of_turn(source, &passed),
        Some(&id) => Some(id),
    };
    let right = KeyValue::count(first as u64);
    if let Some(missed) = missed {
        let why = format!(
            "is {own}, so generation does not stop at {}, as the checkpoint's does",
            named(source, Some(missed))
        );
        let row = row.differs(why).repaired_by(EOS, right);
        return if missed == first {
            row
        } else {
            row.repaired_by(EOT, KeyValue::count(missed as u64))
        };
    }
    let row = row.repaired_by(EOS, right);
    let is_written = vocabulary.adds_eos() || template_names(vocabulary, "eos_token");
    match stored {
        Some(id) if !is_an_end && source.is_ordinary(id) => {
            row.differs(format!("is {own}, so generation stops at that text"))
        }
        _ if is_written && stored != Some(first) && source.named_id("eos_token").is_some() => {
            row.differs(format!("is {own}, and prompts get it in place of {}", named(source, Some(first))))
        }
        _ => row,
    }
}

/// For a key that names a further end token, if that is ordinary text.
fn stray_end(key: &str, vocabulary: Vocabulary, source: &Source) -> Option<JudgedKey> {
    let id = vocabulary
        .id(key)
        .filter(|&id| source.is_ordinary(id) && !all_ends(source).contains(&id))?;
    let own = named(source, Some(id));
    let is_text = !source.text_of(id)?.contains(['<', '[']);
    let row = JudgedKey::new(&TRACE_TOKENIZER, key, &own, "none").repaired_by(key, None);
    is_text.then(|| row.differs(format!("is {own}, so generation stops at that text")))
}
