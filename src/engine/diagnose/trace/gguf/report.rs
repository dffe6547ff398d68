//! What a trace comes to: its verdicts, its findings, and one line.

use super::{
    absent::{Absent, AbsentKind},
    name::Name,
    outcome::{Outcome, Reason},
    recipe::Change,
    state::GgufTrace,
};
use crate::engine::diagnose::trace::Grade;
use crate::{
    engine::{
        diagnose::trace::rules::{
            TRACE_DIFFERS, TRACE_LACKING, TRACE_NO_SOURCE, TRACE_UNKNOWN_FAMILY, TRACE_WRONG_PARENT,
        },
        weights::rules::WEIGHTS_NONFINITE,
    },
    finding::{Checks, Claim, Finding, Verdict, listed},
    format::weights::Entry,
    tensor::counted,
};

pub const BLIND_SPOT: &str = "A change smaller than about twice the quantisation noise cannot be seen, and nor can a wrong tokenizer or wrong metadata.";

const CLAIM: Claim = Claim {
    passed: "it is whole, and comes from this checkpoint",
    failed: "it does not pass",
};

impl GgufTrace {
    pub fn checks(&self) -> Checks {
        let mut checks = Checks::default();
        for (tensor, entry) in self.gguf().entries().enumerate() {
            let verdict = match self.outcome(tensor) {
                Some(outcome) => outcome.verdict(),
                None => Verdict::Unchecked("the trace stopped before it".into()),
            };
            let doubt = self.doubt(tensor).filter(|_| verdict == Verdict::Passed);
            checks.add(&entry.name, verdict);
            if let Some(doubt) = doubt {
                checks.add(&entry.name, Verdict::Unchecked(doubt.into()));
            }
        }
        for absent in &self.absent {
            let verdict = match absent.kind {
                AbsentKind::Weight | AbsentKind::RopeTable => Verdict::Failed,
                AbsentKind::Unexplained => {
                    Verdict::Unchecked("the GGUF does not have it, and we do not know whether it should".into())
                }
            };
            checks.add(&absent.name, verdict);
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
            Some("its source was found by content alone, so a swap with another such tensor would not be seen")
        } else if self.inputs.family.is_none() && matches!(recipe.change(), Change::FirstRows(_) | Change::LastRows(_))
        {
            Some("it has fewer rows than its source, and we do not know whether this family drops any")
        } else if self.inputs.family.is_none() && self.is_change_unfounded(tensor) {
            Some("it is its source plus 1 or transposed, and nothing says that this family gets that")
        } else {
            None
        }
    }

    /// Whether the change that was guessed could as well be a mistake, with no shape or configuration to speak for it.
    fn is_change_unfounded(&self, tensor: usize) -> bool {
        let recipe = &self.recipes[tensor];
        recipe
            .sources()
            .map(|source| self.inputs.checkpoint.entry(source))
            .any(|source| match recipe.change() {
                Change::AddOne => !self.inputs.conventions.adds_one_to(&source.name),
                Change::Transpose => source.shape.first() == source.shape.last(),
                _ => false,
            })
    }

    /// `272 tensors: 211 consistent, 61 identical; it is whole, and comes from this checkpoint`
    pub fn headline(&self) -> String {
        let mut counts = Vec::new();
        for grade in Grade::ALL {
            let grades = (0..self.gguf().len()).map(|tensor| self.grade(tensor));
            match grades.filter(|&other| other == grade).count() {
                0 => {}
                count => counts.push(format!("{count} {}", grade.name())),
            }
        }
        let separator = if counts.is_empty() { "" } else { ": " };
        let tensors = counted(self.gguf().len(), "tensor");
        format!("{tensors}{separator}{}; {}", counts.join(", "), self.checks().headline(CLAIM))
    }

    /// A tensor that has not been judged is unchecked.
    pub fn grade(&self, tensor: usize) -> Grade {
        self.outcome(tensor).map_or(Grade::Unchecked, |outcome| outcome.grade)
    }

    /// Those of the files' headers, which are known before anything is judged.
    pub fn file_findings(&self) -> Vec<Finding> {
        let mut findings = self.inputs.checkpoint.findings();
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

    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::from_iter(self.wrong_parent());
        let is_wrong_parent = !findings.is_empty();
        for (tensor, outcome) in self.judged().filter(|(_, outcome)| outcome.verdict() == Verdict::Failed) {
            findings.push(self.failure(tensor, outcome).following(is_wrong_parent));
        }
        let (errors, warnings): (Vec<_>, Vec<_>) = self.absent.iter().map(absence).partition(Finding::is_error);
        findings.extend(errors.into_iter().map(|finding| finding.following(is_wrong_parent)));
        findings.extend(warnings);
        for (tensor, outcome) in self.judged().filter(|(_, outcome)| outcome.verdict() == Verdict::Passed) {
            if outcome.comparison.is_some_and(|comparison| comparison.has_nonfinite_values()) {
                let name = &self.gguf().entry(tensor).name;
                let message = format!("`{name}` holds values that are not finite, as its source does");
                findings.push(Finding::warning(&WEIGHTS_NONFINITE, message).about(name));
            }
        }
        findings
    }

    fn wrong_parent(&self) -> Option<Finding> {
        let is_matrix = |tensor: usize| self.gguf().entry(tensor).shape.len() > 1;
        let foreign: Vec<_> = self.judged().filter(|(_, outcome)| is_foreign(outcome)).collect();
        let all = self.gguf().len();
        // A fine-tune may leave the norms as they were, so the matrices are counted on their own too.
        let foreign_matrices = foreign.iter().filter(|&&(tensor, _)| is_matrix(tensor)).count();
        let all_matrices = (0..all).filter(|&tensor| is_matrix(tensor)).count();
        let is_most = foreign.len() * 2 > all || (foreign.len() > 1 && foreign_matrices * 2 > all_matrices);
        if !is_most {
            return None;
        }
        let message = format!(
            "this checkpoint is not the GGUF's parent: {} of {} are off throughout",
            foreign.len(),
            counted(all, "tensor")
        );
        let help = "look for another revision or a fine-tune of the model".to_owned();
        Some(Finding::error(&TRACE_WRONG_PARENT, message).help(help))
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

fn absence(Absent { name, kind }: &Absent) -> Finding {
    let message = match kind {
        AbsentKind::Weight => format!("the GGUF is not whole: it lacks the checkpoint's `{name}`"),
        AbsentKind::RopeTable => {
            format!("the GGUF is not whole: it lacks `{name}`, which the RoPE scaling in config.json calls for")
        }
        AbsentKind::Unexplained => format!("no stored tensor was found to come from `{name}`"),
    };
    let finding = Finding::error(&TRACE_LACKING, message).about(name);
    if *kind == AbsentKind::Unexplained {
        finding.lowered()
    } else {
        finding
    }
}
