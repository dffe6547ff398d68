//! What a trace comes to: its verdicts, its findings, and one line.

use super::{
    lacking::{Lack, LackKind},
    name::Name,
    outcome::{Outcome, Reason},
    recipe::Change,
    state::GgufTrace,
};
use crate::{
    engine::{
        diagnose::trace::{
            Grade,
            keys::JudgedKey,
            rules::{TRACE_DIFFERS, TRACE_LACKING, TRACE_NO_SOURCE, TRACE_UNKNOWN_FAMILY},
            traced::{Damage, Traced},
            wording::{FOUND_BY_CONTENT, Foreign, Wording},
        },
        weights::rules::WEIGHTS_NONFINITE,
    },
    finding::{Checks, Finding, Verdict, listed},
    format::weights::Entry,
};

pub const BLIND_SPOT: &str = "A change smaller than about twice the quantisation noise cannot be seen.";

const NOT_REACHED: &str = "the trace stopped before it";

const WORDING: Wording = Wording {
    model: "GGUF",
    unit: "tensor",
    passed: "it is whole, and comes from this checkpoint",
};

impl GgufTrace {
    /// In the GGUF's order.
    pub fn all_traced(&self) -> Vec<Traced> {
        self.tensors().map(|tensor| self.traced(tensor)).collect()
    }

    fn traced(&self, tensor: usize) -> Traced {
        let entry = self.gguf().entry(tensor);
        let outcome = self.outcome(tensor);
        let damage = self.damage(tensor);
        Traced {
            name: entry.name.clone(),
            file: None,
            type_name: entry.type_name.clone(),
            source: self.sources(tensor).map(|source| source.name.clone()).collect(),
            transform: self.recipes[tensor].to_string(),
            grade: self.grade(tensor),
            reason: outcome.and_then(|outcome| outcome.reason.as_ref()).map(Reason::to_string),
            relative_error: outcome.and_then(Outcome::relative_error),
            damage: damage.map(|at| Damage {
                row: at.row,
                offset: at.offset,
                file: at.file.into(),
            }),
            signal_to_noise: outcome.and_then(Outcome::signal_to_noise),
        }
    }

    pub fn checks(&self) -> Checks {
        let mut checks = self.tensor_checks();
        self.keys().iter().for_each(|key| key.add_to(&mut checks));
        checks
    }

    pub(super) fn tensor_checks(&self) -> Checks {
        let mut checks = Checks::default();
        for (tensor, entry) in self.gguf().entries().enumerate() {
            let reason = self.outcome(tensor).map_or_else(|| NOT_REACHED.into(), Outcome::reason_text);
            self.grade(tensor).add_to(&mut checks, &entry.name, &reason, self.doubt(tensor));
        }
        for lack in &self.lacking {
            let verdict = match lack.kind {
                LackKind::Weight | LackKind::RopeTable => Verdict::Failed,
                LackKind::Unexplained => {
                    Verdict::Unchecked("the GGUF does not have it, and we do not know whether it should".into())
                }
            };
            checks.add(&lack.name, verdict);
        }
        if self.has_rows_of_unknown_order() {
            let why = "we do not know whether this family needs them reordered".into();
            checks.add("the order of the rows of q and k", Verdict::Unchecked(why));
        }
        checks.failed += self.file_findings().iter().filter(|finding| finding.is_error()).count();
        checks
    }

    /// The converter reorders them for some families, and the other order gives nonsense.
    fn has_rows_of_unknown_order(&self) -> bool {
        let is_query = |entry: &Entry| matches!(&*Name::parse(&entry.name).local, "attn_q" | "attn_qkv");
        self.inputs.family.is_none() && self.gguf().entries().any(is_query)
    }

    /// What stays unchecked about a tensor even if its values are right.
    pub fn doubt(&self, tensor: usize) -> Option<&'static str> {
        let recipe = &self.recipes[tensor];
        if recipe.is_by_content {
            Some(FOUND_BY_CONTENT)
        } else if self.inputs.family.is_some() {
            None
        } else if matches!(recipe.change(), Change::FirstRows(_) | Change::LastRows(_)) {
            Some("it has fewer rows than its source, and we do not know whether this family drops any")
        } else if self.is_change_unfounded(tensor) {
            Some("it is its source plus 1 or transposed, and nothing says that this family gets that")
        } else {
            None
        }
    }

    /// Whether the change that was guessed could as well be a mistake, with no shape or configuration to speak for it.
    fn is_change_unfounded(&self, tensor: usize) -> bool {
        self.sources(tensor).any(|source| match self.recipes[tensor].change() {
            Change::AddOne => !self.inputs.checkpoint.conventions.adds_one_to(&source.name),
            Change::Transpose => source.shape.first() == source.shape.last(),
            _ => false,
        })
    }

    /// It does not count what is lacking.
    pub fn headline(&self) -> String {
        let grades: Vec<_> = self.tensors().map(|tensor| self.grade(tensor)).collect();
        WORDING.headline(&grades, 0, &self.checks())
    }

    /// A tensor that has not been judged is unchecked.
    pub fn grade(&self, tensor: usize) -> Grade {
        self.outcome(tensor).map_or(Grade::Unchecked, |outcome| outcome.grade)
    }

    /// Those of the files' headers, which are known before anything is judged.
    pub fn file_findings(&self) -> Vec<Finding> {
        let mut findings = self.inputs.checkpoint.set.findings();
        findings.extend(self.gguf().findings());
        if self.inputs.family.is_none() {
            let message = format!(
                "`{}` is not a family that we know, so tensors are paired by the converter's general names, \
                 and its transforms are inferred from the values",
                self.inputs.architecture
            );
            findings.push(Finding::warning(&TRACE_UNKNOWN_FAMILY, message));
        }
        findings
    }

    /// A wrong key comes first, since it may be why tensors seem wrong. In the wrong parent, all follows from that.
    pub fn findings(&self) -> Vec<Finding> {
        let of_keys = self.keys().iter().filter_map(JudgedKey::finding);
        let mut findings = self.tensor_findings();
        if self.wrong_parent().is_some() {
            findings.extend(of_keys.map(|finding| finding.following(true)));
        } else {
            let (errors, warnings): (Vec<_>, Vec<_>) = of_keys.partition(Finding::is_error);
            findings.splice(0..0, errors);
            findings.extend(warnings);
        }
        findings
    }

    pub(super) fn tensor_findings(&self) -> Vec<Finding> {
        let failed = self.judged().filter(|(_, outcome)| outcome.grade.is_failure());
        let failures = failed.map(|(tensor, outcome)| self.failure(tensor, outcome));
        let (missing, unexplained): (Vec<_>, Vec<_>) =
            self.lacking.iter().map(lack_finding).partition(Finding::is_error);
        let mut findings = WORDING.findings(self.wrong_parent(), failures.chain(missing));
        findings.extend(unexplained);
        findings.extend(self.tensors().filter_map(|tensor| self.inherited_nonfinite(tensor)));
        findings
    }

    fn inherited_nonfinite(&self, tensor: usize) -> Option<Finding> {
        let outcome = self.outcome(tensor)?;
        if !outcome.grade.is_pass() || !outcome.comparison?.has_nonfinite_values() {
            return None;
        }
        let name = &self.gguf().entry(tensor).name;
        let message = format!("`{name}` holds values that are not finite, as its source does");
        Some(Finding::warning(&WEIGHTS_NONFINITE, message).about(name))
    }

    fn wrong_parent(&self) -> Option<Foreign> {
        let is_off = |tensor| self.outcome(tensor).is_some_and(is_foreign);
        let of_all = Foreign::among(self.tensors().map(is_off));
        // A fine-tune may leave the norms as they were, so the matrices are counted on their own too.
        let matrices = self.tensors().filter(|&tensor| self.gguf().entry(tensor).shape.len() > 1);
        let of_matrices = Foreign::among(matrices.map(is_off));
        (of_all.is_most() || (of_all.count > 1 && of_matrices.is_most())).then_some(of_all)
    }

    fn failure(&self, tensor: usize, outcome: &Outcome) -> Finding {
        let name = &self.gguf().entry(tensor).name;
        let reason = outcome.reason_text();
        let sources = self.source_names(tensor);
        let finding = if outcome.grade == Grade::NoSource {
            Finding::error(&TRACE_NO_SOURCE, format!("`{name}` has no source: {reason}"))
        } else if sources.is_empty() {
            Finding::error(&TRACE_DIFFERS, format!("`{name}` is corrupt: {reason}"))
        } else {
            let mut message = format!("`{name}` differs from {}: {reason}", listed(sources.into_iter().take(3)));
            if let Some(at) = self.damage(tensor) {
                message += &format!("; the first bad block is in row {}, at byte {} of {}", at.row, at.offset, at.file);
            }
            Finding::error(&TRACE_DIFFERS, message)
        };
        let help = if matches!(outcome.reason, Some(Reason::Overflow { .. })) {
            Some("convert the checkpoint to bf16 or f32")
        } else if self.inputs.family.is_none() && is_foreign(outcome) {
            Some("in a family that we do not know, this may also be a transform that we do not know")
        } else {
            None
        };
        finding.about(name).help(help.map(str::to_owned))
    }
}

fn is_foreign(outcome: &Outcome) -> bool {
    outcome.reason.as_ref().is_some_and(Reason::suggests_wrong_parent)
}

fn lack_finding(Lack { name, kind }: &Lack) -> Finding {
    let error = |message| Finding::error(&TRACE_LACKING, message).about(name);
    match kind {
        LackKind::Weight => error(format!("the GGUF is not whole: it lacks the checkpoint's `{name}`")),
        LackKind::RopeTable => error(format!(
            "the GGUF is not whole: it lacks `{name}`, which the RoPE scaling in config.json calls for"
        )),
        LackKind::Unexplained => error(format!("no stored tensor was found to come from `{name}`")).lowered(),
    }
}
