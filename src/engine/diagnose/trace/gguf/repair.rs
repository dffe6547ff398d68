//! Putting a GGUF's keys right from its checkpoint. The tensors are copied as they are.

use std::path::Path;

use super::GgufTrace;
use crate::{
    engine::diagnose::trace::{
        keys::{JudgedKey, Reference, Standing},
        rules::TRACE_UNREPAIRED,
    },
    finding::{Checks, Finding, accepted},
    format::{
        files::{self, Content, WriteError},
        weights::{KeyChanges, Keys},
    },
    graph::gguf::{Refusal, Refusals, is_language_model},
    tensor::counted,
};

/// A key that is put right may bring others to light: the tokens their types, or a pre-tokenizer its default.
const MOST_ROUNDS: usize = 5;

pub struct KeyRepair<'a> {
    trace: &'a GgufTrace,
    pub before: Keys,
    pub changes: KeyChanges,
    /// Against the file as it would be written.
    pub findings: Vec<Finding>,
    pub checks: Checks,
}

impl<'a> KeyRepair<'a> {
    /// The trace must have been judged.
    pub fn of(trace: &'a GgufTrace) -> Self {
        let mut repair = Self {
            trace,
            before: trace.gguf().keys(),
            changes: KeyChanges::new(),
            findings: trace.file_findings(),
            checks: trace.tensor_checks(),
        };
        repair.findings.extend(trace.tensor_findings());
        match repair.obstacle() {
            Some(why) => repair.refuse(why),
            None => repair.find_changes(),
        }
        repair
    }

    fn obstacle(&self) -> Option<&'static str> {
        let gguf = self.trace.gguf();
        if gguf.files.len() > 1 {
            Some("it is in several splits")
        } else if !is_language_model(gguf, &self.before) {
            Some("it is no language model with keys of its own")
        } else if self.checks.conclusion().is_failure() {
            Some("its tensors are not shown to be this checkpoint's, so the keys may be another model's")
        } else {
            None
        }
    }

    fn refuse(&mut self, why: &str) {
        self.checks.failed += 1;
        self.findings
            .insert(0, Finding::error(&TRACE_UNREPAIRED, format!("the keys are not put right: {why}")));
    }

    fn find_changes(&mut self) {
        let reference = Reference::read(&self.trace.inputs.checkpoint.folder);
        let mut keys = self.before.clone();
        for round in 1.. {
            let judged = reference.judge(self.trace.gguf(), &keys);
            let refusals = Refusals::of(self.trace.gguf(), &keys).all;
            let changes = wanted_changes(&keys, &judged, &refusals);
            if changes.is_empty() || round == MOST_ROUNDS {
                return self.conclude(&judged, &refusals);
            }
            keys.change(&changes);
            self.changes.extend(changes);
        }
    }

    /// Both are of the keys as they would be written.
    fn conclude(&mut self, judged: &[JudgedKey], refusals: &[Refusal]) {
        judged.iter().for_each(|key| key.add_to(&mut self.checks));
        self.findings.extend(judged.iter().filter_map(JudgedKey::finding));
        if accepted(&self.findings) {
            self.findings.extend(refusals.iter().map(Refusal::finding));
        }
        if !accepted(&self.findings) {
            self.refuse("for some of them we know no value that fits both the checkpoint and llama.cpp");
        }
    }

    /// Why nothing may be written.
    pub fn refusal(&self) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.is_error())
    }

    pub fn headline(&self) -> String {
        match self.changes.len() {
            _ if self.refusal().is_some() => "nothing is written".into(),
            0 => "no key needs a change".into(),
            count => format!("with {} changed, no key differs from the checkpoint's", counted(count, "key")),
        }
    }

    /// Gives a line about it.
    pub fn write(&self, target: &Path) -> Result<String, WriteError> {
        files::write_as(target, Content::Gguf, |out| self.trace.gguf().files[0].write_changed(&self.changes, out))?;
        Ok(format!("wrote {}, with the tensors as they were", target.display()))
    }
}

/// For each key that is not the checkpoint's, or that llama.cpp refuses.
fn wanted_changes(keys: &Keys, judged: &[JudgedKey], refusals: &[Refusal]) -> KeyChanges {
    let is_refused = |key: &String| refusals.iter().any(|refusal| refusal.key == *key);
    let mut changes = KeyChanges::new();
    for key in judged {
        if key.standing != Standing::Agrees || key.repair.keys().any(is_refused) {
            changes.extend(key.repair.clone());
        }
    }
    changes.retain(|key, value| keys.get(key) != value.as_ref());
    changes
}
