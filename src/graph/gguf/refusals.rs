//! What llama.cpp refuses in a model's keys, or aborts on.

use std::collections::HashMap;

use super::{
    ARCHITECTURE, Hyperparameters, Refusal, Vocabulary, key,
    rules::{GGUF_KEY, GGUF_VOCABULARY},
    shapes, tensors, vocabulary,
};
use crate::{
    finding::{Rule, Unchecked, quoted},
    format::weights::{KeyChanges, KeyValue, Keys, WeightSet},
    tensor::DType,
};

const COUNTS: [&str; 9] = [
    key::BLOCKS,
    key::CONTEXT,
    key::EMBEDDING,
    key::KEY_LENGTH,
    key::VALUE_LENGTH,
    key::ROPE_WIDTH,
    key::ROPE_ORIGINAL_CONTEXT,
    key::EXPERTS,
    key::EXPERTS_USED,
];
/// These may also have a value for each layer.
const COUNTS_BY_LAYER: [&str; 3] = [key::HEADS, key::KV_HEADS, key::FEED_FORWARD];
const FLOATS: [&str; 3] = [key::ROPE_BASE, key::ROPE_FACTOR, key::ROPE_ATTENTION_FACTOR];
const ROPE_SCALINGS: [&str; 4] = ["none", "linear", "yarn", "longrope"];
const NAME: &str = "general.name";
const PHI_3_TOKENS: [&str; 4] = ["</s>", "<unk>", "<s>", "<|endoftext|>"];
/// Older converters wrote -1 for a token that the model lacks.
const NO_TOKEN: f64 = u32::MAX as f64;

#[derive(Default)]
pub struct Refusals {
    pub all: Vec<Refusal>,
    pub unchecked: Vec<Unchecked>,
    /// The numbers that are refused for their type alone, in the right one.
    pub retyped: KeyChanges,
}

/// As against an adapter, a projector, a vocabulary alone, or tensors for another program.
pub fn is_language_model(set: &WeightSet, keys: &Keys) -> bool {
    let is_adapter = keys.text("general.type").is_some_and(|kind| kind != "model");
    let has_keys = keys
        .text(ARCHITECTURE)
        .is_some_and(|name| keys.has_any_under(&format!("{name}.")));
    let has_embedding = set.entries().any(|entry| entry.name == shapes::TOKEN_TABLE);
    !is_adapter && has_embedding && (has_keys || keys.has_any_under("tokenizer.ggml."))
}

impl Refusals {
    /// For the keys of a language model.
    pub fn of(set: &WeightSet, keys: &Keys) -> Self {
        let mut refusals = Self::default();
        match (Hyperparameters::of(keys), keys.text(ARCHITECTURE)) {
            (Some(model), _) => {
                refusals.judge_hyperparameters(model);
                if refusals.all.is_empty() {
                    refusals.all = shapes::mismatches(set, model);
                }
                if refusals.all.is_empty() {
                    refusals.all.extend(tensors::first_misfit(set, model));
                }
            }
            (None, Some(name)) => refusals.leave("the hyperparameters", format!("we do not know `{name:.80}`")),
            (None, None) => _ = refusals.require(keys, ARCHITECTURE),
        }
        refusals.judge_tokenizer(keys);
        refusals
    }

    fn refuse(&mut self, rule: &'static Rule, key: &str, what: impl std::fmt::Display) {
        self.all.push(Refusal { rule, key: key.into(), why: what.to_string() });
    }

    fn leave(&mut self, what: &str, why: String) {
        self.unchecked.push(Unchecked::new(what, why));
    }

    fn require(&mut self, keys: &Keys, key: &str) -> bool {
        let is_there = keys.get(key).is_some();
        if !is_there {
            self.refuse(&GGUF_KEY, key, "is absent, and llama.cpp does not load the file without it");
        }
        is_there
    }

    /// `types` are as [`KeyValue::type_text`] gives them.
    fn demand_type(&mut self, keys: &Keys, key: &str, types: &[&str]) {
        if let Some(found) = keys.get(key).map(KeyValue::type_text)
            && !types.contains(&&*found)
        {
            self.refuse(
                &GGUF_KEY,
                key,
                format_args!("is of the type {found}, and llama.cpp takes only {}", types[0]),
            );
            let retyped = keys
                .number(key)
                .and_then(|number| KeyValue::exactly(DType::from_name(types[0])?, number));
            self.retyped.extend(retyped.map(|value| (key.into(), Some(value))));
        }
    }

    fn judge_hyperparameters(&mut self, model: Hyperparameters) {
        let Hyperparameters { architecture, keys } = model;
        let name = |key| model.full_name(key);
        for required in [
            key::CONTEXT,
            key::EMBEDDING,
            key::BLOCKS,
            key::HEADS,
            architecture.epsilon_key,
        ] {
            self.require(keys, &name(required));
        }
        if !architecture.has_small_experts {
            self.require(keys, &name(key::FEED_FORWARD));
        }
        let window = architecture.window.map(|_| key::WINDOW);
        for count in COUNTS.iter().chain(architecture.own_counts).copied().chain(window) {
            self.demand_type(keys, &name(count), &[DType::U32.name()]);
        }
        for count in COUNTS_BY_LAYER {
            self.demand_type(keys, &name(count), &["uint32", "array of uint32", "array of int32"]);
            let len = keys.numbers(&name(count)).map(|values| values.len() as f64);
            if let Some((len, blocks)) = len.zip(model.effective(key::BLOCKS)).filter(|(len, blocks)| len != blocks) {
                self.refuse(&GGUF_KEY, &name(count), format_args!("has {len} values for {blocks} blocks"));
            }
        }
        let caps = [
            (key::ATTENTION_CAP, architecture.attention_cap),
            (key::FINAL_CAP, architecture.final_cap),
        ];
        let applied = caps.into_iter().filter_map(|(key, default)| default.and(Some(key)));
        for float in FLOATS.into_iter().chain([architecture.epsilon_key]).chain(applied) {
            self.demand_type(keys, &name(float), &[DType::F32.name()]);
        }
        for (cap, default) in caps {
            if default.is_some_and(|default| default > 0.0) && model.effective(cap) == Some(0.0) {
                self.refuse(&GGUF_KEY, &name(cap), "is 0, by which llama.cpp divides, so the logits are NaN");
            }
        }
        self.demand_type(keys, &name(key::CAUSAL), &["bool"]);
        self.demand_type(keys, &name(key::ROPE_SCALING), &["string"]);
        if let Some(kind) = keys.text(&name(key::ROPE_SCALING)).filter(|kind| !ROPE_SCALINGS.contains(kind)) {
            self.refuse(
                &GGUF_KEY,
                &name(key::ROPE_SCALING),
                format_args!("is {}, on which llama.cpp aborts", quoted(kind)),
            );
        }
        let has_window = model.effective(key::WINDOW).is_some_and(|window| window > 0.0);
        if has_window && architecture.window.is_some() && keys.number(&name(key::WINDOW_PATTERN)) == Some(1.0) {
            self.refuse(
                &GGUF_KEY,
                &name(key::WINDOW_PATTERN),
                "gives no block the window, on which llama.cpp aborts",
            );
        }
        self.judge_counts(model);
    }

    fn judge_counts(&mut self, model: Hyperparameters) {
        let mut demand = |key, other, what: &str, holds: fn(f64, f64) -> bool| {
            if let Some((own, of_other)) = model.effective(key).zip(model.effective(other))
                && !holds(own, of_other)
            {
                let what = format!(
                    "is {own}, and llama.cpp demands {what} {of_other}: `{}` {}",
                    model.full_name(other),
                    model.statement(other)
                );
                self.refuse(&GGUF_KEY, &model.full_name(key), what);
            }
        };
        demand(key::HEADS, key::KV_HEADS, "a multiple of", |heads, kv| heads > 0.0 && heads % kv == 0.0);
        demand(key::EXPERTS_USED, key::EXPERTS, "from 1 up to", |used, all| {
            used <= all && (used > 0.0 || all == 0.0)
        });
        if model.architecture.turns_whole_heads {
            demand(key::ROPE_WIDTH, key::KEY_LENGTH, "that it equal", |turned, head| turned == head);
        } else if model.architecture.has_rope {
            let fits = |turned, head| turned <= head && turned % 2.0 == 0.0;
            demand(key::ROPE_WIDTH, key::KEY_LENGTH, "an even number up to", fits);
        }
    }

    fn judge_tokenizer(&mut self, keys: &Keys) {
        use vocabulary::*;

        for text in [MODEL, PRE] {
            self.demand_type(keys, text, &["string"]);
        }
        let Some(model) = self.require(keys, MODEL).then(|| keys.text(MODEL)).flatten() else {
            return;
        };
        // A program then brings its own.
        if ["no_vocab", "none"].contains(&model) || !self.require(keys, TOKENS) {
            return;
        }
        self.demand_type(keys, TOKENS, &["array of strings"]);
        self.demand_type(keys, TYPES, &["array of int32"]);
        self.demand_type(keys, SCORES, &["array of float32", "array of int32"]);
        for flag in [ADD_BOS, ADD_EOS, ADD_SPACE] {
            self.demand_type(keys, flag, &["bool"]);
        }
        if let Some(tokens) = keys.texts(TOKENS) {
            self.judge_tokens(keys, tokens);
        }
        match Vocabulary::of(keys) {
            None => self.leave("the rest of the tokenizer", format!("we do not know `{model:.80}`")),
            Some(vocabulary) if vocabulary.kind == Kind::ByteLevel => self.judge_byte_level(vocabulary),
            Some(vocabulary) => self.judge_sentencepiece(vocabulary),
        }
    }

    fn judge_tokens(&mut self, keys: &Keys, tokens: &[String]) {
        use vocabulary::*;

        let mut ids = HashMap::with_capacity(tokens.len());
        // llama.cpp gives each empty token a name of its own.
        let mut named = tokens.iter().enumerate().filter(|(_, text)| !text.is_empty());
        if let Some((first, second)) = named.find_map(|(id, text)| Some((ids.insert(text, id)?, id))) {
            let what = format!(
                "has {} twice, at {first} and at {second}, on which llama.cpp aborts",
                quoted(&tokens[first])
            );
            self.refuse(&GGUF_VOCABULARY, TOKENS, what);
        }
        let name = keys.text(NAME).unwrap_or_default();
        if ["phi3", "phi-3"].iter().any(|family| name.to_lowercase().contains(family))
            && let Some(absent) = PHI_3_TOKENS
                .into_iter()
                .find(|wanted| !tokens.iter().any(|token| token == wanted))
        {
            let what = format!(
                "is {}, so llama.cpp takes it for Phi-3, and refuses it for lack of `{absent}`",
                quoted(name)
            );
            self.refuse(&GGUF_VOCABULARY, NAME, what);
        }
        let count = tokens.len();
        for list in [TYPES, SCORES] {
            if let Some(len) = keys.numbers(list).map(<[_]>::len).filter(|&len| len < count) {
                self.refuse(&GGUF_VOCABULARY, list, format_args!("has {len} values for {count} tokens"));
            }
        }
        for key in [BOS, EOS].into_iter().chain(FURTHER_ENDS).chain(OTHER_IDS) {
            self.demand_type(keys, key, &[DType::U32.name()]);
            if let Some(id) = keys.number(key).filter(|&id| id >= count as f64 && id != NO_TOKEN) {
                let what = format!("is {id}, past the last of {count} tokens, so llama.cpp takes another or none");
                self.refuse(&GGUF_VOCABULARY, key, what);
            }
        }
    }

    /// A space becomes `▁`, or else its three bytes.
    fn judge_sentencepiece(&mut self, vocabulary: Vocabulary) {
        let can_spell_space = vocabulary.tokens.iter().any(|token| token == "▁" || token == "<0xE2>");
        if !can_spell_space && !vocabulary.tokens.is_empty() {
            let what = "is \"llama\", and no token spells SentencePiece's `▁`, so llama.cpp aborts on a space";
            self.refuse(&GGUF_VOCABULARY, vocabulary::MODEL, what);
        }
    }

    fn judge_byte_level(&mut self, vocabulary: Vocabulary) {
        let name = vocabulary.pre_name();
        if vocabulary.pre_tokenizer().is_none() {
            let why = format!("we do not know `{name:.80}`, and llama.cpp refuses one that it does not know");
            self.leave(vocabulary::PRE, why);
        }
        self.demand_type(vocabulary.keys, vocabulary::MERGES, &["array of strings"]);
        // That tokenizer alone does without them.
        if vocabulary.keys.get(vocabulary::MERGES).is_none() && name != "kimi-k2" {
            let what = format!("is absent, and llama.cpp needs it where `{}` is \"gpt2\"", vocabulary::MODEL);
            self.refuse(&GGUF_VOCABULARY, vocabulary::MERGES, what);
        }
    }
}
