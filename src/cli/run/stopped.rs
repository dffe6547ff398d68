//! Where and why a run stopped before its end.

use std::error::Error;

use serde::Serialize;

use crate::{
    engine::{
        context::rules::RUN_INTERRUPTED,
        debugger::{Debugger, Stop, rules::RUN_NONFINITE},
        diagnose::inside::Inside,
        probe::{Call, Probe},
        run::Invocation,
    },
    finding::{Finding, Unchecked, in_iteration},
    graph::operators::{Holder, NodePath, Operators},
};

#[derive(Serialize)]
pub struct Stopped {
    reason: Reason,
    component: Option<String>,
    iteration: Option<u64>,
    node: Option<String>,
    op: Option<String>,
    /// The block of a GGUF.
    #[serde(skip_serializing_if = "Option::is_none")]
    layer: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    within: Option<Vec<Holder>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fired: Option<String>,
    /// The constant that fixed a size at export.
    #[serde(skip_serializing_if = "Option::is_none")]
    fixed_by: Option<String>,
    #[serde(skip)]
    is_at_end: bool,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Reason {
    Error,
    Breakpoint,
    Nonfinite,
    Interrupted,
}

impl Stopped {
    /// `None` if the run has finished.
    pub fn of(
        debugger: &Debugger,
        stop: &Stop,
        findings: &mut Vec<Finding>,
        unchecked: &mut Vec<Unchecked>,
    ) -> Option<Self> {
        let plan = &debugger.program().plan;
        let run = &debugger.now.run;
        let (reason, fired) = match stop {
            Stop::Finished => return None,
            Stop::Failed(_) => (Reason::Error, None),
            Stop::Condition(firing) => (Reason::Breakpoint, Some(firing.to_string())),
            Stop::Nonfinite(firing) => (Reason::Nonfinite, Some(firing.to_string())),
            Stop::Paused | Stop::Interrupted | Stop::Breakpoint(_) => (Reason::Interrupted, None),
        };
        let is_at_end = matches!(stop, Stop::Condition(_)) && run.position == plan.ops.len();
        let is_after_invocation = is_at_end || matches!(stop, Stop::Nonfinite(_));
        let last = if is_after_invocation {
            debugger.now.last.as_ref()
        } else {
            None
        };
        let (op, iteration) = last.map_or((run.position, run.iteration()), |done| (done.op, done.iteration));
        let component = plan.invoke_at(op).map(|invoke| invoke.name.to_string());
        let mut stopped = Self {
            reason,
            component,
            iteration,
            node: None,
            op: None,
            layer: None,
            within: None,
            value: None,
            fired,
            fixed_by: None,
            is_at_end,
        };
        match (stop, last) {
            (Stop::Failed(error), _) => {
                let cause = error.is_of_operator().then(|| stopped.find_failing_node(debugger)).flatten();
                let mut finding = Finding::from(error.clone());
                finding.help = cause.or(finding.help.take());
                findings.push(finding);
            }
            (Stop::Condition(_), _) => {}
            (Stop::Nonfinite(_), Some(done)) => {
                let cause = stopped
                    .blame(debugger, done, unchecked)
                    .unwrap_or_else(|why| format!("its cause was not found: {why}"));
                let finding = Finding::error(&RUN_NONFINITE, format!("in {}, {cause}", stopped.place()));
                findings.push(finding.about(stopped.component.clone().unwrap_or_default()));
            }
            _ => findings.push(Finding::error(
                &RUN_INTERRUPTED,
                "the run was stopped by a signal, and no output was written",
            )),
        }
        Some(stopped)
    }

    /// Runs the failed invocation again operator by operator, and says which fails and why.
    fn find_failing_node(&mut self, debugger: &Debugger) -> Option<String> {
        let sessions = debugger.sessions();
        let call = debugger.next_call()?;
        let probe = Probe::take(call, &sessions.context).ok()?;
        let graph = &probe.call.graph;
        self.name_node(graph, &probe.failure.as_ref()?.path);
        self.fixed_by = probe
            .fixed_by
            .as_ref()
            .map(|&(constant, _)| graph.values[constant].name.to_string());
        probe.failure_text()
    }

    fn name_node(&mut self, graph: &Operators, path: &NodePath) {
        self.node = Some(graph.label(path.node));
        self.op = Some(graph.proto(path.node).op_type().into());
        self.within = Some(graph.within(path));
    }

    /// Looks for the operator that made the first bad value, and says what it did.
    fn blame(
        &mut self,
        debugger: &Debugger,
        done: &Invocation,
        unchecked: &mut Vec<Unchecked>,
    ) -> Result<String, Box<dyn Error>> {
        if let Some(pass) = debugger.pass_of(done) {
            return self.blame_block(&Inside::of(pass?, debugger.context())?);
        }
        let call = Call::of(debugger.program(), done)?;
        let probe = Probe::take(call, debugger.context())?;
        unchecked.extend(probe.unchecked.iter().cloned());
        let Some(blame) = &probe.blame else {
            return Ok(format!("its cause was not found: {}", probe.doubt()));
        };
        let graph = &probe.call.graph;
        if let Some(culprit) = &blame.culprit {
            self.name_node(graph, culprit);
        }
        self.value = Some(graph.values[blame.value].name.to_string());
        Ok(blame.text.clone())
    }

    fn blame_block(&mut self, inside: &Inside) -> Result<String, Box<dyn Error>> {
        let (index, cause) = inside
            .first_fault()
            .zip(inside.cause())
            .ok_or("no tensor inside has one when the pass is made again")?;
        let tensor = &inside.tensors[index];
        self.layer = tensor.block;
        self.node = Some(tensor.name.clone());
        self.op = Some(tensor.op.clone());
        self.value = Some(tensor.name.clone());
        Ok(cause)
    }

    fn place(&self) -> String {
        in_iteration(self.component.as_deref().unwrap_or_default(), self.iteration)
    }

    pub fn line(&self, invocations: &str) -> String {
        let fired = self.fired.as_deref().unwrap_or_default();
        match self.reason {
            Reason::Error => format!("failed after {invocations}"),
            Reason::Breakpoint if self.is_at_end => format!("stopped at the end, after {invocations}: {fired}"),
            Reason::Breakpoint => format!("stopped before {}, after {invocations}: {fired}", self.place()),
            Reason::Nonfinite => format!("stopped after {}, at {invocations}: {fired}", self.place()),
            Reason::Interrupted => format!("interrupted after {invocations}"),
        }
    }
}
