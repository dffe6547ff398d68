//! The configuration, the tokenizer and the template in a folder of ONNX graphs, against the checkpoint's.

use std::path::Path;

use super::{
    JudgedKey, Reference, Source, Standing,
    configuration::{Configuration, SPELLINGS},
    hyperparameters::are_close,
    template, unreadable,
    words::{PROBES, Witness},
};
use crate::{
    engine::diagnose::trace::rules::{TRACE_METADATA, TRACE_TEMPLATE, TRACE_TOKENIZER},
    finding::{listed, quoted},
    format::{
        text::{CONFIG, GENAI_CONFIG, GENERATION_CONFIG, TOKENIZER_CONFIG},
        tokenizer::Tokenizer,
    },
    graph::gguf::key,
};

const TOKENIZER: &str = "tokenizer.json";
/// The sizes that onnxruntime-genai's own file has, with their names there.
const GENAI_SIZES: [(&str, &str); 5] = [
    (key::BLOCKS, "num_hidden_layers"),
    (key::EMBEDDING, "hidden_size"),
    (key::HEADS, "num_attention_heads"),
    (key::KV_HEADS, "num_key_value_heads"),
    (key::KEY_LENGTH, "head_size"),
];

/// What the folder does not have is not judged, since a program may well get it from the checkpoint.
pub fn judge_export(checkpoint: &Path, folder: &Path) -> Vec<JudgedKey> {
    let (source, export) = match rayon::join(|| Reference::read(checkpoint).0, || Reference::read(folder).0) {
        (Ok(source), Ok(export)) => (source, export),
        (Err(why), _) => return vec![unreadable("the checkpoint's", &why)],
        (_, Err(why)) => return vec![unreadable("the export's", &why)],
    };
    let mut judged = hyperparameters(&export, &source);
    judged.extend(end_tokens(&export, &source));
    if export.file.is_some() {
        judged.push(tokenizer(&export, &source));
        judged.extend(truncation(&export, &source));
        judged.extend(named_tokens(&export, &source));
        judged.extend(chat_template(&export, &source));
    }
    judged
}

fn hyperparameters(export: &Source, source: &Source) -> Vec<JudgedKey> {
    let right = Configuration(&source.text.config);
    let compare = |file: &str, name: &str, key: &str, stored: Option<f64>| {
        let (stored, expected) = stored.zip(right.effective(key))?;
        let row = JudgedKey::new(&TRACE_METADATA, name, stored, expected);
        let why = format!("is {stored} in {file}, and the checkpoint has {expected}");
        Some(if are_close(stored, expected) {
            row
        } else {
            row.differs(why)
        })
    };
    if let Some(decoder) = export.text.genai_table(&["model", "decoder"]) {
        let judge = |(key, name)| compare(GENAI_CONFIG, name, key, decoder.get(name)?.as_f64());
        return GENAI_SIZES.into_iter().filter_map(judge).collect();
    }
    let stored = Configuration(&export.text.config);
    let spelt = SPELLINGS.iter().filter(|(key, _)| *key != key::VALUE_LENGTH);
    let named = spelt.filter_map(|(key, names)| Some((*key, *names.iter().find(|name| stored.get(name).is_some())?)));
    let all = named.chain([(key::ROPE_BASE, "rope_theta")]);
    all.filter_map(|(key, name)| compare(CONFIG, name, key, stored.effective(key)))
        .collect()
}

/// `None` unless both name some.
fn end_tokens(export: &Source, source: &Source) -> Option<JudgedKey> {
    let [stored, right] = [export, source].map(Source::end_ids);
    if stored.is_empty() || right.is_empty() {
        return None;
    }
    let row = JudgedKey::new(&TRACE_TOKENIZER, "eos_token_id", listed(&stored), listed(&right));
    let file = if export.text.is_genai {
        GENAI_CONFIG
    } else {
        GENERATION_CONFIG
    };
    Some(match right.iter().find(|id| !stored.contains(id)) {
        Some(id) => {
            row.differs(format!("lacks {id} in {file}, so generation does not stop where the checkpoint's does"))
        }
        None => match stored.iter().find(|&&id| !right.contains(&id) && source.is_ordinary(id)) {
            Some(&id) => {
                let text = source.text_of(id).unwrap_or_default();
                row.differs(format!("has {id} in {file}, so generation stops at the ordinary text {}", quoted(text)))
            }
            None => row,
        },
    })
}

/// A template writes these, and so does transformers' tokenizer.
fn named_tokens(export: &Source, source: &Source) -> Vec<JudgedKey> {
    let compare = |name| {
        let (stored, right) = export.named_id(name).zip(source.named_id(name))?;
        let row = JudgedKey::new(&TRACE_TOKENIZER, name, stored, right);
        let why = format!("is token {stored} in {TOKENIZER_CONFIG}, and the checkpoint has {right}");
        (stored != right).then(|| row.differs(why))
    };
    ["bos_token", "eos_token"].into_iter().filter_map(compare).collect()
}

/// transformers sets this anew at each call, and a program that reads the file by itself does not.
fn truncation(export: &Source, source: &Source) -> Option<JudgedKey> {
    let [stored, right] = [export, source].map(|side| side.file.as_ref()?.truncation["max_length"].as_u64());
    let length = stored.filter(|&length| right.is_none_or(|right| length < right))?;
    let row = JudgedKey::new(&TRACE_TOKENIZER, "truncation", length, right.map_or("none".into(), |n| n.to_string()));
    let why = format!("in {TOKENIZER} cuts a text at {length} tokens, and the checkpoint's does not");
    Some(row.with(Standing::Doubtful, why))
}

fn tokenizer(export: &Source, source: &Source) -> JudgedKey {
    let row = JudgedKey::new(&TRACE_TOKENIZER, TOKENIZER, export.tokens.len(), source.tokens.len());
    let Some((stored, right)) = export.file.as_ref().zip(source.file.as_ref()) else {
        return row.unchecked("the checkpoint has none, so the tokenizer is not compared");
    };
    let mut ids = 0..source.tokens.len();
    if let Some(id) = ids.find(|&id| source.text_of(id).is_some_and(|text| export.text_of(id) != Some(text))) {
        let [own, of_source] = [export, source].map(|side| side.text_of(id).unwrap_or_default());
        return row.differs(format!("has {} as token {id}, and the checkpoint has {}", quoted(own), quoted(of_source)));
    }
    let has_same_steps = (&stored.normalizer, &stored.pre_tokenizer, &stored.post_processor, &stored.decoder)
        == (&right.normalizer, &right.pre_tokenizer, &right.post_processor, &right.decoder);
    let has_same_merges =
        (&stored.model.merges, stored.model.ignore_merges) == (&right.model.merges, right.model.ignore_merges);
    if has_same_steps && has_same_merges && stored.added_tokens == right.added_tokens {
        return row;
    }
    // Another version of transformers writes the same tokenizer in other words.
    let open = |side: &Source| Tokenizer::open(&side.text.folder.path.join(TOKENIZER));
    let (own, of_source) = match rayon::join(|| open(export), || open(source)) {
        (Ok(own), Ok(of_source)) => (own, of_source),
        (Err(error), Ok(_)) => return row.differs(format!("does not load, and the checkpoint's does: {error}")),
        (_, Err(_)) => return row.unchecked("it is not the checkpoint's, which we cannot run"),
    };
    let tokens_of = |tokenizer: &Tokenizer, text: &str| {
        let ids = tokenizer.encode(text).unwrap_or_default();
        ids.into_iter().filter_map(|id| tokenizer.token_of(id)).collect()
    };
    let of_vocabulary = (0..source.tokens.len()).map(|id| of_source.decode(&[id as i64], false));
    let around_added = right.added_tokens.iter().map(|token| format!("a {0} b{0}c", token.content));
    let probes = Vec::from_iter(PROBES.map(String::from).into_iter().chain(around_added));
    let texts = probes.iter().cloned().chain(of_vocabulary);
    if let Some(witness) = Witness::find(texts, |text| tokens_of(&own, text), |text| tokens_of(&of_source, text)) {
        return row.differs(format!("splits a text otherwise: {witness}"));
    }
    let written = |tokenizer: &Tokenizer, text: &str| {
        let ids = Vec::from_iter(of_source.encode(text).unwrap_or_default().into_iter().map(i64::from));
        vec![tokenizer.decode(&ids, true)]
    };
    match Witness::find(probes, |text| written(&own, text), |text| written(&of_source, text)) {
        Some(witness) => row.differs(format!("writes tokens back otherwise: {witness}")),
        None => row,
    }
}

fn chat_template(export: &Source, source: &Source) -> Option<JudgedKey> {
    let file = export.template.as_ref().map_or("chat_template", |template| &template.file);
    let row = JudgedKey::new(&TRACE_TEMPLATE, file, "", "");
    match &source.template {
        Some(right) => {
            // A wrong first or last token is reported by its own name, so both get the checkpoint's.
            let stored = export.template.as_ref().map(|stored| right.reworded(&stored.source));
            Some(template::compare(row, stored.as_ref(), right, ""))
        }
        None => export
            .template
            .as_ref()
            .map(|_| row.unchecked("the checkpoint has no chat template")),
    }
}
