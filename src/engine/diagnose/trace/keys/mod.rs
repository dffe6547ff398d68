//! Holding what a model says besides its weights against its checkpoint: hyperparameters, tokenizer and chat template.
//!
//! A difference counts by its effect. A key that is left to a default that is right passes, and so does a template that
//! is worded otherwise and renders the same.

mod configuration;
mod ends;
mod export;
mod fixed;
mod hyperparameters;
mod rope_tables;
mod source;
mod splitting;
mod template;
mod tokenizer;
mod words;

use std::path::Path;

pub use export::judge_export;
use serde::Serialize;
use source::Source;

use super::rules::TRACE_METADATA;
use crate::{
    finding::{Checks, Finding, Rule, Verdict},
    format::weights::{KeyChanges, KeyValue, Keys, WeightSet},
    graph::gguf::{Refusal, Refusals},
};

/// One key, or one file of an export, beside what the checkpoint has.
#[derive(Serialize)]
pub struct JudgedKey {
    pub key: String,
    pub stored: String,
    pub source: String,
    #[serde(rename = "verdict")]
    pub standing: Standing,
    /// What differs and what follows from that, or why it is unchecked.
    pub reason: Option<String>,
    #[serde(skip)]
    rule: &'static Rule,
    /// What would make it the checkpoint's. Empty if that is not known.
    #[serde(skip)]
    pub repair: KeyChanges,
}

/// The worst comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Differs,
    /// It differs, and either the logits stay the same or no key could put it right.
    Doubtful,
    Unchecked,
    Agrees,
}

impl JudgedKey {
    /// It agrees until it is told otherwise.
    fn new(rule: &'static Rule, key: &str, stored: impl ToString, source: impl ToString) -> Self {
        Self {
            key: key.into(),
            stored: stored.to_string(),
            source: source.to_string(),
            standing: Standing::Agrees,
            reason: None,
            rule,
            repair: KeyChanges::new(),
        }
    }

    /// `why` goes on from the key's name.
    fn differs(self, why: impl ToString) -> Self {
        self.with(Standing::Differs, why)
    }

    fn agreeing(self) -> Self {
        Self { standing: Standing::Agrees, reason: None, ..self }
    }

    fn unchecked(self, why: impl ToString) -> Self {
        self.with(Standing::Unchecked, why)
    }

    fn with(self, standing: Standing, why: impl ToString) -> Self {
        Self { standing, reason: Some(why.to_string()), ..self }
    }

    fn repaired_by(mut self, key: &str, value: impl Into<Option<KeyValue>>) -> Self {
        self.repair.insert(key.into(), value.into());
        self
    }

    pub fn finding(&self) -> Option<Finding> {
        let message = format!("`{}` {}", self.key, self.reason.as_ref()?);
        let finding = match self.standing {
            Standing::Differs => Finding::error(self.rule, message),
            Standing::Doubtful => Finding::warning(self.rule, message),
            Standing::Unchecked | Standing::Agrees => return None,
        };
        let repair = "`repair GGUF --reference CHECKPOINT --write OUT` puts it right";
        Some(
            finding
                .about(&self.key)
                .help((!self.repair.is_empty()).then(|| repair.to_owned())),
        )
    }

    /// One that agrees is not counted, since it says nothing for a model whose weights are all unchecked.
    pub fn add_to(&self, checks: &mut Checks) {
        match self.standing {
            Standing::Differs => checks.add(&self.key, Verdict::Failed),
            Standing::Unchecked => checks.add(&self.key, Verdict::Unchecked(self.reason.clone().unwrap_or_default())),
            Standing::Doubtful | Standing::Agrees => {}
        }
    }
}

/// What a checkpoint says besides its weights.
pub struct Reference(Result<Source, String>);

impl Reference {
    pub fn read(checkpoint: &Path) -> Self {
        Self(Source::read(checkpoint).map_err(|error| error.to_string()))
    }

    /// A cause comes before what follows from it. `keys` stand for those of the set.
    pub fn judge(&self, set: &WeightSet, keys: &Keys) -> Vec<JudgedKey> {
        let (mut judged, refusals) = rayon::join(|| self.compare(set, keys), || Refusals::of(set, keys));
        // What llama.cpp refuses most often follows from a key that differs.
        if judged.iter().all(|row| row.standing != Standing::Differs) {
            add_refusals(&mut judged, keys, &refusals);
        }
        judged
    }

    fn compare(&self, set: &WeightSet, keys: &Keys) -> Vec<JudgedKey> {
        let source = match &self.0 {
            Ok(source) => source,
            Err(why) => return vec![unreadable("the checkpoint's", why)],
        };
        let mut judged = hyperparameters::judge(set, keys, source);
        judged.extend(tokenizer::judge(keys, source));
        judged.extend(template::judge(keys, source));
        judged
    }
}

/// A key may have the checkpoint's value in a form that llama.cpp refuses. One that is absent is judged by its effect.
fn add_refusals(judged: &mut Vec<JudgedKey>, keys: &Keys, refusals: &Refusals) {
    for Refusal { key, why, .. } in refusals.all.iter().filter(|refusal| keys.get(&refusal.key).is_some()) {
        let own = judged.iter().position(|row| row.key == *key).map(|place| judged.remove(place));
        let mut row = own.unwrap_or_else(|| JudgedKey::new(&TRACE_METADATA, key, shown(keys, key), ""));
        if row.repair.is_empty()
            && let Some(retyped) = refusals.retyped.get(key)
        {
            row.repair.insert(key.clone(), retyped.clone());
        }
        judged.insert(0, row.differs(why));
    }
}

/// `whose` files they are.
fn unreadable(whose: &str, why: &str) -> JudgedKey {
    let whole = JudgedKey::new(&TRACE_METADATA, "the configuration and the tokenizer", "", "");
    whole.unchecked(format!("{whose} files cannot be read: {why}"))
}

/// A key's value, for showing.
fn shown(keys: &Keys, key: &str) -> String {
    keys.get(key).map_or("absent".into(), KeyValue::to_string)
}
