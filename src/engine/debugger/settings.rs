//! What the debugger says about the settings of a run: ONNX Runtime's optimisers, and emulation.

use super::{
    Debugger,
    rules::{RUN_EMULATED, RUN_OPTIMIZER},
};
use crate::{
    engine::{
        context::{Optimize, Settings},
        run::RunError,
        runtime::onnx::{RuntimeError, Session},
    },
    finding::{Finding, did_you_mean, listed},
};

impl Debugger {
    /// Says so in the error if the next invocation, which has failed, works with the optimisers off.
    pub(super) fn blame_optimisers(&self, error: RunError) -> RunError {
        let is_optimised = self.context().settings.optimize != Optimize::None;
        if error.is_about_graph() && is_optimised && self.run_unoptimised().is_some() {
            return error.with_remark("; it works with the optimisers off, and `bisect` finds the one at fault");
        }
        error
    }

    fn run_unoptimised(&self) -> Option<()> {
        let call = self.next_call()?;
        let context = self.context().with_settings(Settings {
            optimize: Optimize::None,
            is_frugal: true,
            ..self.context().settings.clone()
        });
        let model = &call.graph.model;
        let mut session = Session::load(self.sessions().runtime().ok()?, model, &call.title, &context).ok()?;
        let outputs = model.graph.output.iter().map(|output| output.name());
        session.run(call.named_inputs(), outputs, self.interrupt()).ok().map(drop)
    }

    pub(super) fn emulation_warning(&self) -> Option<Finding> {
        let emulation = self.context().settings.emulation?;
        let program = self.program();
        let auxiliary = program.plan.components.keys().filter(|&id| program.is_auxiliary(id));
        let spared: Vec<_> = auxiliary.map(|id| &program.plan.components[id].0).collect();
        let help = (!spared.is_empty())
            .then(|| format!("the graphs without weights keep their own types: {}", listed(spared)));
        Some(Finding::warning(&RUN_EMULATED, emulation.caveat()).help(help))
    }

    /// ONNX Runtime ignores an optimiser's name that it does not know.
    pub(super) fn unknown_optimisers(&self) -> Result<Vec<Finding>, RuntimeError> {
        let Settings { disabled_optimizers, provider, .. } = &self.context().settings;
        if disabled_optimizers.is_empty() {
            return Ok(Vec::new());
        }
        let known = self.sessions().runtime()?.optimisers(provider)?;
        let warning = |name: &String| {
            let message = format!("this ONNX Runtime lists no optimiser `{name}`, so disabling it may do nothing");
            let help = did_you_mean(name, known.iter().map(String::as_str));
            Finding::warning(&RUN_OPTIMIZER, message).about(name).help(help)
        };
        let unknown = disabled_optimizers.iter().filter(|name| !known.contains(name));
        Ok(unknown.map(warning).collect())
    }
}
