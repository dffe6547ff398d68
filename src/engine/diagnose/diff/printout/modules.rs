//! What `diff` found between a PyTorch module and its export.

use serde::Serialize;

use crate::{
    engine::diagnose::diff::{ModuleComparison, ModuleVerdict},
    finding::{Printable, Verdict},
};

#[derive(Serialize)]
pub struct Printed<'a> {
    headline: String,
    first: Option<Module<'a>>,
    /// One for each call, the innermost first.
    modules: Vec<Module<'a>>,
    outputs: Vec<Output<'a>>,
}

/// An output of the graph, or one of the module's that the graph lacks.
#[derive(Serialize)]
struct Output<'a> {
    graph: Option<&'a str>,
    module: Option<&'a str>,
    verdict: &'static str,
    detail: &'a str,
}

#[derive(Clone, Serialize)]
struct Module<'a> {
    module: &'a str,
    verdict: ModuleVerdict,
    /// The graph's value that is nearest to its output.
    value: Option<&'a str>,
    relative_error: Option<f64>,
}

impl<'a> Printed<'a> {
    pub fn of(comparison: &'a ModuleComparison) -> Self {
        let calls = comparison.record.entries.iter().zip(&comparison.modules);
        let modules: Vec<_> = calls
            .map(|(entry, module)| Module {
                module: &entry.component,
                verdict: module.verdict,
                value: module.nearest.as_ref().map(|(value, _)| &**value),
                relative_error: module.nearest.as_ref().map(|&(_, error)| error),
            })
            .collect();
        let outputs = comparison.outputs.iter().map(|output| Output {
            graph: output.in_graph.as_deref(),
            module: output.in_module.as_deref(),
            verdict: match output.verdict {
                Verdict::Passed => "passed",
                Verdict::Failed => "failed",
                Verdict::Unchecked(_) => "unchecked",
            },
            detail: &output.detail,
        });
        Self {
            outputs: outputs.collect(),
            headline: comparison.headline(),
            first: comparison.first.map(|first| modules[first].clone()),
            modules,
        }
    }
}

impl Printable for Printed<'_> {
    fn lines(&self) -> Vec<String> {
        vec![self.headline.clone()]
    }
}
