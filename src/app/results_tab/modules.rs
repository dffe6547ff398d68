//! A PyTorch module's parts against its export.

use super::{Results, headline};
use crate::{
    app::{Link, Row, Rows, Tone, shell::Shell},
    engine::diagnose::diff::{ModuleDiff, ModuleVerdict},
    finding::Verdict,
    tensor::brief,
};

pub struct ModuleResults(pub ModuleDiff);

impl Results for ModuleResults {
    fn titles(&self) -> [&'static str; 2] {
        ["Modules, as their calls end", "Module"]
    }

    fn summary(&self, _: &Shell) -> Vec<Row> {
        let findings = self
            .0
            .findings
            .iter()
            .flat_map(|finding| [&finding.message].into_iter().chain(&finding.help));
        [headline(self.0.headline(), &self.0.checks)]
            .into_iter()
            .chain(findings.map(|text| Row::prose(text, Tone::Plain)))
            .collect()
    }

    fn items(&self) -> Rows<'_> {
        Rows::new(self.0.modules.len(), |index| {
            let (mark, tone) = match self.0.modules[index].verdict {
                ModuleVerdict::Reproduced => ("✓ ", Tone::Good),
                ModuleVerdict::Unmatched => ("? ", Tone::Dim),
                ModuleVerdict::Differs => ("≠ ", Tone::Bad),
            };
            Row::of(mark, tone).name(self.0.title(index), Tone::Plain)
        })
    }

    fn details(&self, item: usize) -> Vec<Row> {
        let module = &self.0.modules[item];
        let verdict = match module.verdict {
            ModuleVerdict::Reproduced => "The graph has its output.",
            ModuleVerdict::Unmatched => "The graph does not have its output, and nothing shows it to be wrong.",
            ModuleVerdict::Differs => "The graph does not compute what it does.",
        };
        let mut rows = vec![Row::prose(verdict, Tone::Strong)];
        rows.extend(
            module
                .nearest
                .iter()
                .map(|(value, error)| Row::fact("nearest", format!("{value}, {}% off", brief(error * 100.0)))),
        );
        let is_root = item + 1 == self.0.modules.len();
        for output in self.0.outputs.iter().filter(|_| is_root) {
            let tone = match output.verdict {
                Verdict::Passed => Tone::Good,
                Verdict::Failed => Tone::Bad,
                Verdict::Unchecked(_) => Tone::Warning,
            };
            rows.push(Row::prose(&output.detail, tone));
        }
        let entry = &self.0.record.entries[item];
        for (ports, arrow) in [(&entry.inputs, "← "), (&entry.outputs, "→ ")] {
            rows.extend(ports.iter().map(|port| {
                Row::of(arrow, Tone::Dim)
                    .name(&port.name, Tone::Plain)
                    .right(port.type_text(), Tone::Dim)
                    .to(Link::Recorded(port.clone().into()))
            }));
        }
        rows
    }

    fn first(&self) -> usize {
        self.0.first.unwrap_or(0)
    }
}
