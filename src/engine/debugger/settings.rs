//! What the debugger says about the settings of a run: ONNX Runtime's optimisers, and emulation.

use super::{
    Debugger,
    rules::{RUN_EMULATED, RUN_OPTIMIZER},
};
use crate::{
    engine::{
        context::{Optimize, Settings},
        run::{RunError, Sessions},
        runtime::onnx::RuntimeError,
    },
    finding::{Finding, did_you_mean, listed},
};

impl Debugger {
    /// Says so in the error if the next invocation, which has failed, works with the optimisers off.
    pub(super) fn blame_optimisers(&self, error: RunError) -> RunError {
        let is_optimised = self.context().settings.level() != Optimize::None;
        if error.is_about_graph() && is_optimised && self.run_unoptimised().is_some() {
            return error.with_remark("; it works with the optimisers off, and `bisect` finds the one at fault");
        }
        error
    }

    /// Nothing else differs from the invocation that failed: not its other options, nor the ports that it names.
    fn run_unoptimised(&self) -> Option<()> {
        let plan = &self.program().plan;
        let next = self.now.run.next_invocation(plan)?;
        let invoke = plan.invoke_at(next.op)?;
        let component = invoke
            .component
            .filter(|&component| self.program().graph(component).is_some())?;
        let context = self.context().with_settings(Settings {
            optimize: Some(Optimize::None),
            is_frugal: true,
            ..self.context().settings.clone()
        });
        let mut sessions = Sessions::new(self.program().clone(), context);
        let inputs = invoke.inputs.iter().map(|(port, _)| &**port).zip(&next.inputs);
        let outputs = invoke.outputs.iter().map(|(port, _)| &**port);
        sessions
            .get(component)
            .ok()?
            .run(inputs, outputs, self.interrupt())
            .ok()
            .map(drop)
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
