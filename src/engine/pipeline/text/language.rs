//! What others need in order to read a run that generates tokens.

use std::{path::PathBuf, sync::Arc};

use super::ports::Graphs;
use crate::format::{
    onnx::Model,
    text::{GraphFiles, TextFolder},
    tokenizer::Tokenizer,
};

/// The decoder, the sampler, and the step that makes the next inputs.
const INVOCATIONS_PER_TOKEN: usize = 3;
/// What transformers' `clean_up_tokenization_spaces` replaces.
const CLEAN_UPS: [(&str, &str); 10] = [
    (" .", "."),
    (" ?", "?"),
    (" !", "!"),
    (" ,", ","),
    (" ' ", "'"),
    (" n't", "n't"),
    (" 'm", "'m"),
    (" 's", "'s"),
    (" 've", "'ve"),
    (" 're", "'re"),
];

pub struct Language {
    pub(super) tokenizer: Tokenizer,
    /// The decoder's outputs that are fed back to it, in the order of the layers, each with its axis of tokens.
    pub caches: Vec<(String, usize)>,
    /// The decoder's port.
    pub logits: String,
    /// One graph, or two in a split export.
    pub decoders: Vec<Arc<Model>>,
    pub(super) path: PathBuf,
    pub(super) files: GraphFiles,
    cleans_up_spaces: bool,
    setup_invocations: usize,
}

impl Language {
    pub(super) fn new(
        folder: &TextFolder,
        files: GraphFiles,
        graphs: &Graphs,
        tokenizer: Tokenizer,
        setup_invocations: usize,
    ) -> Self {
        let own = graphs.cache.iter().filter(|cache| !cache.is_cross_attention);
        let decoders = [&graphs.decoder].into_iter().chain(&graphs.first_decoder);
        Self {
            tokenizer,
            caches: own.filter_map(|cache| Some((cache.present.clone(), cache.axis?))).collect(),
            logits: graphs.first().output.clone(),
            decoders: decoders.map(|graph| graph.model.clone()).collect(),
            path: folder.folder.path.clone(),
            files,
            cleans_up_spaces: folder.cleans_up_spaces(),
            setup_invocations,
        }
    }

    /// Without the special tokens.
    pub fn text(&self, ids: &[i64]) -> String {
        let text = self.tokenizer.decode(ids, true);
        if !self.cleans_up_spaces {
            return text;
        }
        CLEAN_UPS.iter().fold(text, |text, (from, to)| text.replace(from, to))
    }

    /// What a token adds after others, be it special or not. A part of a character gives U+FFFD.
    pub fn piece(&self, id: i64) -> String {
        // Some decoders drop the space at the start of a text, so the token is decoded after itself.
        let once = self.tokenizer.decode(&[id], false);
        let twice = self.tokenizer.decode(&[id, id], false);
        twice.strip_prefix(&once).map_or(once.clone(), str::to_owned)
    }

    /// How many invocations are done when the decoder is about to give this new token's logits.
    pub fn before_decoder(&self, token: usize) -> usize {
        self.setup_invocations + token * INVOCATIONS_PER_TOKEN
    }

    /// The same, when the token has been chosen and is about to be fed back.
    pub fn before_feedback(&self, token: usize) -> usize {
        self.before_decoder(token + 1) - 1
    }
}
