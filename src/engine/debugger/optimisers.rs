//! What the debugger says about ONNX Runtime's optimisers and about emulation.

use super::{
    Debugger,
    rules::{RUN_EMULATED, RUN_OPTIMIZER},
};
use crate::{
    engine::{
        run::RunError,
        runtime::onnx::Session,
        task::{Optimize, Settings},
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
        let sessions = self.sessions();
        let call = self.next_call()?;
        let settings = Settings {
            optimize: Optimize::None,
            is_frugal: true,
            ..self.context().settings.clone()
        };
        let model = &call.graph.model;
        let mut session =
            Session::load(sessions.runtime().ok()?, model, &call.title, &self.context().with_settings(settings))
                .ok()?;
        session
            .run_any(
                call.named_inputs(),
                model.graph.output.iter().map(|output| output.name()),
                self.interrupt(),
            )
            .ok()
            .map(drop)
    }

    /// ONNX Runtime ignores an optimiser's name that it does not know.
    pub(super) fn setting_warnings(&self) -> Result<Vec<Finding>, Finding> {
        let settings = &self.context().settings;
        let program = self.program();
        let spared: Vec<_> = program
            .plan
            .components
            .iter_enumerated()
            .filter(|&(id, _)| program.is_auxiliary(id))
            .map(|(_, (name, _))| name)
            .collect();
        let help = (!spared.is_empty())
            .then(|| format!("the graphs without weights keep their own types: {}", listed(spared)));
        let mut warnings = Vec::from_iter(
            settings
                .emulation
                .map(|emulation| Finding::warning(&RUN_EMULATED, emulation.caveat()).help(help)),
        );
        if settings.disabled_optimizers.is_empty() {
            return Ok(warnings);
        }
        let known = self.sessions().runtime()?.optimisers(&settings.provider)?;
        for name in settings.disabled_optimizers.iter().filter(|name| !known.contains(name)) {
            let warning = Finding::warning(
                &RUN_OPTIMIZER,
                format!("this ONNX Runtime lists no optimiser `{name}`, so disabling it may do nothing"),
            );
            warnings.push(warning.about(name).help(did_you_mean(name, known.iter().map(String::as_str))));
        }
        Ok(warnings)
    }
}
