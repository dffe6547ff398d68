//! What `diff` found between a PyTorch module and its export.

use serde::Serialize;

use crate::{
    cli::report,
    engine::compare::{ModuleComparison, ModuleVerdict},
};

#[derive(Serialize)]
pub struct Report<'a> {
    headline: String,
    first: Option<Module<'a>>,
    /// One for each call, the innermost first.
    modules: Vec<Module<'a>>,
}

#[derive(Clone, Serialize)]
struct Module<'a> {
    module: &'a str,
    verdict: ModuleVerdict,
    /// The graph's value that is nearest to its output.
    value: Option<&'a str>,
    relative_error: Option<f64>,
}

impl<'a> Report<'a> {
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
        Self {
            headline: comparison.headline(),
            first: comparison.first.map(|first| modules[first].clone()),
            modules,
        }
    }
}

impl report::Report for Report<'_> {
    fn lines(&self) -> Vec<String> {
        vec![self.headline.clone()]
    }
}
