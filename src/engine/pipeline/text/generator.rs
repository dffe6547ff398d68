//! Reading and steering the tokens of a text model's run.

use std::sync::Arc;

use super::{Text, names, native::row, ports::Graphs};
use crate::{
    engine::{
        pipeline::{
            Request,
            capabilities::{Decoder, Generated, Labels, Rewrite, TokenGenerator},
        },
        run::Run,
    },
    finding::Finding,
    format::text::TextFolder,
    graph::workflow::ValueId,
    tensor::Tensor,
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

/// One row of ids, as `--input` takes it.
fn literal(ids: &[i64]) -> String {
    format!("[{ids:?}]")
}

impl Text {
    fn input(&self, name: &str) -> ValueId {
        let slot = self.program.plan.input_named(name);
        slot.expect("each text model has this input").value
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
        let output = |name| run.output(&self.program.plan, name);
        let ids = |name| {
            output(name)
                .and_then(|tensor| tensor.contiguous().integers())
                .unwrap_or_default()
        };
        let floats = |name| output(name).map(|tensor| tensor.to_f32()).unwrap_or_default();
        let all_logits = output(names::LOGITS);
        let vocabulary = all_logits.as_ref().map_or(0, |logits| logits.shape()[1]);
        Generated {
            prompt: ids(names::PROMPT_TOKENS),
            tokens: ids(names::TOKENS),
            entropies: floats(names::ENTROPIES),
            all_logits,
            probabilities: floats(names::PROBABILITIES),
            candidates: ids(names::CANDIDATES)
                .into_iter()
                .zip(floats(names::CANDIDATE_PROBABILITIES))
                .collect(),
            ranks: vocabulary.min(names::RANKS),
        }
    }

    fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    fn labels(&self) -> Labels {
        Labels {
            encoder_step: names::ENCODER,
            decoder_step: names::DECODER,
            tokens_output: names::TOKENS,
            logits_output: names::LOGITS,
            chosen_token: names::TOKEN,
        }
    }

    fn before_decoder(&self, token: usize) -> usize {
        self.setup_invocations + token * INVOCATIONS_PER_TOKEN
    }

    fn prompt_input(&self) -> Option<ValueId> {
        Some(self.program.plan.input_named(names::PROMPT_TOKENS)?.value)
    }

    fn forcing(&self, request: &Request, tokens: &[i64]) -> Request {
        let mut request = request.clone();
        request.set_input(names::FORCED_TOKENS, literal(tokens));
        request
    }

    fn repeating(&self, request: &Request, text: &Generated) -> Request {
        let mut request = self.forcing(request, &text.tokens);
        request.set_input(names::MAX_NEW_TOKENS, text.len().to_string());
        if self.prompt_input().is_some() {
            request.set_input(names::PROMPT_TOKENS, literal(&text.prompt));
        }
        request
    }

    fn force(&self, run: &mut Run, tokens: &[i64]) {
        run.replace(self.input(names::FORCED_TOKENS), row(tokens));
        run.replace(self.input(names::MAX_NEW_TOKENS), Tensor::from_i64(vec![1], [tokens.len() as i64]));
    }

    fn extend_prompt(&self, run: &mut Run, tokens: &[i64]) {
        let input = self.input(names::GIVEN_TOKENS);
        let mut given = run.value(input).and_then(Tensor::integers).unwrap_or_default();
        given.extend(tokens);
        run.replace(input, row(&given));
    }

    fn with_decoder(&self, rewrite: Rewrite) -> Result<Arc<dyn TokenGenerator>, Finding> {
        let folder = TextFolder::read(&self.folder.folder.path)?;
        Ok(Arc::new(Self::open(folder, self.files.clone(), Some(rewrite))?))
    }
}
