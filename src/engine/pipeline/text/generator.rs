//! Reading and steering the tokens of a text model's run.

use std::sync::Arc;

use super::{Text, makeup, ports::Graphs, tokens};
use crate::{
    engine::{
        pipeline::{
            Request,
            capabilities::{Decoder, Generated, Labels, Makeup, Rewrite, TokenGenerator},
        },
        run::Run,
    },
    finding::Finding,
    format::text::TextFolder,
    graph::workflow::ValueId,
};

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

pub fn decoder_of(graphs: &Graphs) -> Decoder {
    let own_caches = graphs.cache.iter().filter(|cache| !cache.is_cross_attention);
    let decoders = [&graphs.decoder].into_iter().chain(&graphs.first_decoder);
    Decoder {
        graphs: decoders.map(|graph| graph.model.clone()).collect(),
        logits_port: graphs.first().output.clone(),
        caches: own_caches
            .filter_map(|cache| Some((cache.present.clone(), cache.axis?)))
            .collect(),
    }
}

impl TokenGenerator for Text {
    fn text(&self, ids: &[i64]) -> String {
        let text = self.tokenizer.decode(ids, true);
        if !self.cleans_up_spaces {
            return text;
        }
        CLEAN_UPS.iter().fold(text, |text, (from, to)| text.replace(from, to))
    }

    fn piece(&self, id: i64) -> String {
        // Some decoders drop the space at the start of a text, so the token is decoded after itself.
        let once = self.tokenizer.decode(&[id], false);
        let twice = self.tokenizer.decode(&[id, id], false);
        twice.strip_prefix(&once).unwrap_or(&once).to_owned()
    }

    fn generated(&self, run: &Run) -> Generated {
        tokens::generated(|name| run.output(&self.program.plan, name))
    }

    fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    fn makeup(&self, _: &Request) -> Result<Makeup, Finding> {
        Ok(makeup::of(&self.folder, &self.graphs.decoder.model))
    }

    fn labels(&self) -> Labels {
        tokens::LABELS
    }

    fn before_decoder(&self, token: usize) -> usize {
        self.setup_invocations + token * tokens::INVOCATIONS_PER_TOKEN
    }

    fn prompt_input(&self) -> Option<ValueId> {
        tokens::prompt_input(&self.program.plan)
    }

    fn forcing(&self, request: &Request, forced: &[i64]) -> Request {
        tokens::forcing(request, forced)
    }

    fn continuing(&self, request: &Request, prompt: &[i64], count: usize) -> Request {
        tokens::continuing(&self.program.plan, request, prompt, count)
    }

    fn force(&self, run: &mut Run, forced: &[i64]) {
        tokens::force(&self.program.plan, run, forced);
    }

    fn extend_prompt(&self, run: &mut Run, given: &[i64]) {
        tokens::extend_prompt(&self.program.plan, run, given);
    }

    fn with_decoder(&self, rewrite: Rewrite) -> Result<Arc<dyn TokenGenerator>, Finding> {
        let folder = TextFolder::read(&self.folder.folder.path)?;
        Ok(Arc::new(Self::open(folder, self.files.clone(), Some(rewrite), &Request::default())?))
    }
}
