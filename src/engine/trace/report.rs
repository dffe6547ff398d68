//! What a trace comes to, as findings and in one line.

use super::{Trace, Verdict, families};
use crate::{
    finding::{Finding, listed},
    tensor::counted,
};

pub const BLIND_SPOT: &str = "A change smaller than about twice the quantisation noise cannot be seen, and nor can a wrong tokenizer or wrong metadata.";

impl Trace {
    /// Those of the files' headers, which are known before anything is judged.
    pub fn file_findings(&self) -> Vec<Finding> {
        let files = self.checkpoint.files.iter().chain(&self.gguf.files);
        let message = format!(
            "`{}` is not a family that we know, so tensors are matched by shape and content",
            self.architecture
        );
        let unknown = self.family.is_none().then(|| Finding::warning("trace/unknown-family", message));
        files.flat_map(|(_, file)| file.findings.iter().cloned()).chain(unknown).collect()
    }

    /// The checkpoint's weights that the converter would have written, and that no stored tensor comes from.
    pub fn lacking(&self) -> Vec<&str> {
        let mut is_used = vec![false; self.checkpoint.len()];
        self.recipes.iter().flat_map(|recipe| recipe.sources()).for_each(|source| is_used[source] = true);
        let family = self.family.unwrap_or(&families::PLAIN);
        let is_tied =
            self.checkpoint.setting("tie_word_embeddings").and_then(|flag| flag.as_bool()).unwrap_or(family.is_tied);
        let is_spared = |name: &str| {
            families::is_left_out(name) || (name.ends_with("lm_head.weight") && (is_tied || family.drops_output))
        };
        (0..is_used.len())
            .filter(|&source| !is_used[source])
            .map(|source| &*self.checkpoint.entry(source).name)
            .filter(|name| !is_spared(name))
            .collect()
    }

    pub fn findings(&self) -> Vec<Finding> {
        let mut faulty = self.ranked();
        faulty.retain(|(_, outcome)| outcome.verdict <= Verdict::NoSource);
        faulty.sort_by_key(|&(tensor, _)| tensor);
        // A fine-tune may leave the norms as they were, so the matrices are counted on their own too.
        let is_foreign = |tensor: &usize| {
            self.outcomes[*tensor]
                .get()
                .and_then(|outcome| outcome.cause.as_ref())
                .is_some_and(|cause| cause.is_foreign)
        };
        let matrices = || (0..self.gguf.len()).filter(|&tensor| self.gguf.entry(tensor).shape.len() > 1);
        let foreign = (0..self.gguf.len()).filter(is_foreign).count();
        let is_wrong_parent = foreign * 2 > self.gguf.len()
            || (foreign > 1 && matrices().filter(is_foreign).count() * 2 > matrices().count());
        let message = format!(
            "this checkpoint is not the GGUF's parent: {foreign} of {} are off throughout",
            counted(self.gguf.len(), "tensor")
        );
        let help = "look for another revision or a fine-tune of the model".to_owned();
        let mut findings =
            Vec::from_iter(is_wrong_parent.then(|| Finding::error("trace/wrong-parent", message).help(help)));
        for (tensor, outcome) in faulty {
            let (name, reason) = (&self.gguf.entry(tensor).name, outcome.reason().unwrap_or_default());
            let place = self.damage(tensor).map_or(String::new(), |at| {
                format!("; the first bad block is in row {}, at byte {} of {}", at.row, at.offset, at.file)
            });
            let finding = match outcome.verdict {
                Verdict::NoSource => Finding::error("trace/no-source", format!("`{name}` has no source: {reason}")),
                _ => Finding::error(
                    "trace/differs",
                    format!(
                        "`{name}` differs from {}: {reason}{place}",
                        listed(self.source_names(tensor).into_iter().take(3))
                    ),
                ),
            };
            findings.push(finding.about(name).following(is_wrong_parent));
        }
        findings.extend(self.lacking().into_iter().map(|name| {
            match self.family {
                Some(_) => Finding::error(
                    "trace/lacking",
                    format!("the GGUF is not whole: it lacks the checkpoint's `{name}`"),
                )
                .about(name)
                .following(is_wrong_parent),
                None => Finding::warning("trace/lacking", format!("no stored tensor was found to come from `{name}`"))
                    .about(name),
            }
        }));
        let spoilt = self.ranked().into_iter().filter(|(_, outcome)| {
            outcome.verdict == Verdict::Identical
                && outcome.comparison.is_some_and(|comparison| comparison.relative_error().is_infinite())
        });
        findings.extend(spoilt.map(|(tensor, _)| &self.gguf.entry(tensor).name).map(|name| {
            Finding::warning(
                "weights/nonfinite",
                format!("`{name}` holds values that are not finite, as its source does once rounded"),
            )
            .about(name)
        }));
        findings
    }

    /// `272 tensors: 211 consistent, 61 identical`
    pub fn summary(&self) -> String {
        let count = |verdict| {
            self.outcomes
                .iter()
                .filter(|outcome| outcome.get().is_some_and(|outcome| outcome.verdict == verdict))
                .count()
        };
        let counts: Vec<_> = Verdict::ALL
            .into_iter()
            .filter(|&verdict| count(verdict) > 0)
            .map(|verdict| format!("{} {}", count(verdict), verdict.name()))
            .collect();
        format!("{}: {}", counted(self.gguf.len(), "tensor"), counts.join(", "))
    }
}
