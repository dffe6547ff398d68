//! How a GGUF's tokenizer splits a text into its tokens: by a pre-tokenizer and merges, or by scores.

use std::collections::{HashMap, HashSet};

use super::{
    JudgedKey, Source, shown,
    words::{Cutter, PROBES, Witness, merged_by_rank, merged_by_score, ranks, text_of_bytes},
};
use crate::{
    engine::diagnose::trace::rules::TRACE_TOKENIZER,
    format::{text::vocabulary::TokenizerFile, weights::KeyValue},
    graph::gguf::{
        PRE_TOKENIZERS, PreTokenizer, Vocabulary,
        vocabulary::{MERGES, PRE, SCORES, TokenType},
    },
    tensor::{DType, Scalar, counted},
};

/// Of the vocabulary's tokens, so many are tried as texts where nothing says which to try.
const TOKENS_TRIED: usize = 4000;
/// The merges that transformers derives from a SentencePiece model order a few tokens otherwise than its scores do.
const MOST_STRAYS: f64 = 0.01;
const NO_WITNESS: &str = "it is not the checkpoint's, though no text that we tried is split otherwise";

impl Source {
    fn normal_tokens(&self) -> impl Iterator<Item = &str> + Clone {
        let normal = self
            .tokens
            .iter()
            .flatten()
            .filter(|token| token.token_type == TokenType::Normal);
        normal.map(|token| &*token.text)
    }

    /// Spread over the vocabulary.
    fn some_tokens(&self) -> impl Iterator<Item = &str> + Clone {
        self.normal_tokens().step_by(self.tokens.len() / TOKENS_TRIED + 1)
    }
}

pub fn pre_tokenizer(vocabulary: Vocabulary, source: &Source, file: &TokenizerFile) -> JudgedKey {
    let stored_text = shown(vocabulary.keys, PRE);
    let row = |source: &str| JudgedKey::new(&TRACE_TOKENIZER, PRE, &stored_text, source);
    let Some(stored) = vocabulary.pre_tokenizer() else {
        return row("").unchecked(format!("we do not know {stored_text}"));
    };
    let Some(cutter) = Cutter::described(&file.pre_tokenizer) else {
        return row("").unchecked("we cannot run the checkpoint's pre-tokenizer");
    };
    let words = PROBES.map(|text| cutter.words(text));
    let distance = |pre: &PreTokenizer| {
        let own = Cutter::of(pre);
        let strays = PROBES
            .iter()
            .zip(&words)
            .filter(|(text, words)| own.words(text) != **words)
            .count();
        (strays, pre.ignores_merges != file.model.ignore_merges)
    };
    let own_distance = distance(stored);
    if own_distance == (0, false) {
        return row("cuts alike");
    }

    // Both get the checkpoint's merges, so that only the cutting differs.
    let ranks = ranks(&file.model.merges);
    let known: HashSet<_> = source.normal_tokens().collect();
    let tokens_of = |cutter: &Cutter, ignores_merges: bool, text: &str| {
        let merge = |word: String| match ignores_merges && known.contains(&*word) {
            true => vec![word],
            false => merged_by_rank(&word, &ranks),
        };
        cutter.words(text).into_iter().flat_map(merge).collect::<Vec<_>>()
    };
    let own = Cutter::of(stored);
    let texts = PROBES
        .map(String::from)
        .into_iter()
        .chain(source.normal_tokens().map(text_of_bytes));
    let witness = Witness::find(
        texts,
        |text| tokens_of(&own, stored.ignores_merges, text),
        |text| tokens_of(&cutter, file.model.ignore_merges, text),
    );
    let Some(witness) = witness else {
        return row("gives the same tokens");
    };
    let distances = PRE_TOKENIZERS.iter().map(|pre| (distance(pre), pre.names[0]));
    match distances.min_by_key(|&(distance, _)| distance) {
        Some((distance, name)) if distance < own_distance => {
            let row = row(&format!("like {name:?}"));
            let why = format!("is {stored_text}, and the checkpoint cuts a text as {name:?} does: {witness}");
            let row = row.differs(why);
            if distance.0 == 0 {
                row.repaired_by(PRE, KeyValue::Text(name.into()))
            } else {
                row
            }
        }
        _ => row("like none that we know").unchecked(format!("none that we know fits better, and {witness}")),
    }
}

pub fn merges(vocabulary: Vocabulary, source: &Source, file: &TokenizerFile) -> JudgedKey {
    let stored = vocabulary.keys.texts(MERGES).unwrap_or_default();
    let right = &file.model.merges;
    let row = JudgedKey::new(&TRACE_TOKENIZER, MERGES, shown(vocabulary.keys, MERGES), counted(right.len(), "item"));
    if stored == right && vocabulary.keys.get(MERGES).is_some() {
        return row;
    }
    let row = row.repaired_by(MERGES, KeyValue::Texts(right.clone()));
    let first = stored.iter().zip(right).take_while(|(stored, right)| stored == right).count();
    let [own, of_source] = [stored, right].map(ranks);
    let made = right
        .iter()
        .skip(first)
        .chain(stored.iter().skip(first))
        .map(|merge| merge.replacen(' ', "", 1));
    let words = made.chain(source.some_tokens().map(String::from));
    let witness = Witness::find(words, |word| merged_by_rank(word, &own), |word| merged_by_rank(word, &of_source));
    let Some(mut witness) = witness else {
        return row.unchecked(NO_WITNESS);
    };
    witness.text = text_of_bytes(&witness.text);
    let counts = format!("has {} of {}", stored.len(), counted(right.len(), "merge"));
    row.differs(format!("{counts}, and leaves the checkpoint's at number {first}: {witness}"))
}

pub fn scores(vocabulary: Vocabulary, source: &Source) -> JudgedKey {
    let stored = vocabulary.scores();
    let row = |source: &str| JudgedKey::new(&TRACE_TOKENIZER, SCORES, shown(vocabulary.keys, SCORES), source);
    let ids = || (0..stored.len()).filter(|&id| source.is_ordinary(id));
    let by_text = |scores: &[f32]| HashMap::from_iter(ids().filter_map(|id| Some((source.text_of(id)?, scores[id]))));
    let own = by_text(&stored);
    let by_own = |word: &str| merged_by_score(word, &own);
    let spelt = PROBES.map(|text| text.replace(' ', "▁"));
    let pairs = source
        .some_tokens()
        .zip(source.some_tokens().skip(1))
        .map(|(first, second)| format!("{first}{second}"));
    let words: Vec<_> = spelt.into_iter().chain(pairs).collect();

    let mut right = stored.clone();
    let (row, witness) = if !source.pieces.is_empty() {
        ids().for_each(|id| right[id] = source.pieces.get(id).map_or(stored[id], |piece| piece.score));
        if right == stored {
            return row("the same");
        }
        let of_source = by_text(&right);
        (
            row("those of tokenizer.model"),
            Witness::find(words, by_own, |word| merged_by_score(word, &of_source)),
        )
    } else if let Some(file) = source.file.as_ref().filter(|file| !file.model.merges.is_empty()) {
        let ranks = ranks(&file.model.merges);
        let by_source = |word: &str| merged_by_rank(word, &ranks);
        let strays = words.iter().filter(|word| by_own(word) != by_source(word)).count();
        if strays == 0 {
            return row("merges that give the same tokens");
        }
        let first_merges = file.model.merges.iter().enumerate().rev();
        let made: HashMap<_, _> = first_merges.map(|(rank, merge)| (merge.replacen(' ', "", 1), rank)).collect();
        let rank_of = |id| made.get(source.text_of(id)?).copied();
        ids().for_each(|id| right[id] = -(rank_of(id).unwrap_or(file.model.merges.len()) as f32));
        let is_many = strays as f64 > MOST_STRAYS * words.len() as f64;
        let witness = Witness::find(words, by_own, by_source);
        match witness {
            Some(witness) if !is_many => {
                return row("merges")
                    .unchecked(format!("the checkpoint has no scores, and a few texts differ: {witness}"));
            }
            _ => (row("merges"), witness),
        }
    } else {
        return row("absent").unchecked("the checkpoint has neither scores nor merges");
    };
    let right = right.into_iter().map(|score| Scalar::Float(score.into())).collect();
    let row = row.repaired_by(SCORES, KeyValue::Numbers(DType::F32, right));
    match witness {
        Some(witness) => row.differs(format!("orders the tokens otherwise than the checkpoint: {witness}")),
        None => row.unchecked(NO_WITNESS),
    }
}
