//! A PyTorch module's parts against its export.

use super::{Results, headline};
use crate::{
    app::{Flow, Link, Mark, Row, Rows, Tone, shell::Shell},
    engine::diagnose::diff::{ModuleDiff, ModuleVerdict},
    finding::Verdict,
    format::record::Port,
    tensor::brief,
};

pub struct ModuleResults(pub ModuleDiff);

impl Results for ModuleResults {
    fn titles(&self) -> [&'static str; 2] {
        ["Modules, as their calls end", "Module"]
    }

    fn summary(&self, _: &Shell) -> Vec<Row> {
        let mut rows = vec![headline(self.0.headline(), &self.0.checks)];
        for finding in &self.0.findings {
            rows.push(Row::prose(&finding.message, Tone::Plain));
            rows.extend(finding.help.iter().map(|help| Row::prose(help, Tone::Plain)));
        }
        rows
    }

    fn items(&self) -> Rows<'_> {
        Rows::new(self.0.modules.len(), |index| {
            let mark = match self.0.modules[index].verdict {
                ModuleVerdict::Reproduced => Mark::PASSED,
                ModuleVerdict::Unmatched => Mark::UNKNOWN,
                ModuleVerdict::Differs => Mark::new('≠', Tone::Bad),
            };
            Row::marked(mark).name(self.0.title(index), Tone::Plain)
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
        if let Some((value, error)) = &module.nearest {
            rows.push(Row::fact("nearest", format!("{value}, {}% off", brief(error * 100.0))));
        }
        let is_root = item + 1 == self.0.modules.len();
        if is_root {
            rows.extend(self.0.outputs.iter().map(|output| match output.verdict {
                Verdict::Passed => Row::prose(&output.detail, Tone::Good),
                Verdict::Failed => Row::prose(&output.detail, Tone::Bad),
                Verdict::Unchecked(_) => Row::warning(&output.detail),
            }));
        }
        let entry = &self.0.record.entries[item];
        rows.extend(entry.inputs.iter().map(|port| port_row(port, Flow::In)));
        rows.extend(entry.outputs.iter().map(|port| port_row(port, Flow::Out)));
        rows
    }

    fn first(&self) -> usize {
        self.0.first.unwrap_or(0)
    }
}

fn port_row(port: &Port, flow: Flow) -> Row {
    Row::of(format!("{} ", flow.arrow()), Tone::Dim)
        .name(&port.name, Tone::Plain)
        .right(port.type_text(), Tone::Dim)
        .to(Link::Recorded(port.clone().into()))
}
