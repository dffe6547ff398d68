//! Watches on values inside a component's graph. Each is computed again, from the latest invocation, at every pause.

use super::{RunTab, breakpoints::toggle, summary::summary};
use crate::{
    app::{Link, Row, Tone},
    engine::{
        background::jobs::Job,
        probe::{Call, Watch},
    },
    finding::Finding,
    graph::{operators, workflow::ComponentId},
    tensor::Tensor,
};

pub struct InnerWatch {
    pub name: String,
    component: ComponentId,
    /// Both branches of an `If` may have a value of the name.
    values: Vec<operators::ValueId>,
    seen: Seen,
}

enum Seen {
    /// The run has moved since the value was computed.
    Stale,
    Computing,
    NotInvoked,
    /// The latest invocation did not compute it, as in a branch that was not taken.
    NotComputed,
    Failed(Finding),
    Value(Tensor),
}

impl InnerWatch {
    pub fn row(&self) -> Row {
        let row = Row::plain(format!("  {}", self.name));
        match &self.seen {
            Seen::Stale | Seen::Computing => row.right("at the next pause", Tone::Dim),
            Seen::NotInvoked => row.right("not invoked yet", Tone::Dim),
            Seen::NotComputed => row.right("did not run", Tone::Dim),
            Seen::Failed(finding) => row
                .right("unchecked", Tone::Warning)
                .to(Link::Text(self.name.clone(), finding.message.clone())),
            Seen::Value(tensor) => {
                let row = row.right(tensor.to_string(), Tone::Plain).below().then("    ", Tone::Plain);
                summary(row, tensor).to(Link::Unmeasured(self.name.clone(), tensor.clone()))
            }
        }
    }
}

impl RunTab {
    /// Finds `value` or `component:value` in the components' graphs.
    fn find_inner(&self, name: &str) -> Option<InnerWatch> {
        self.plan().components.keys().find_map(|component| {
            let (component_name, _) = &self.plan().components[component];
            let own_name = name.strip_prefix(&format!("{component_name}:")).unwrap_or(name);
            let values = self.program().operators(component)?.ok()?.values_named(own_name);
            let name = format!("{component_name}:{own_name}");
            (!values.is_empty()).then_some(InnerWatch { name, component, values, seen: Seen::Stale })
        })
    }

    /// Gives what to say, or `None` if no graph has such a value.
    pub(super) fn toggle_inner_watch(&mut self, name: &str) -> Option<String> {
        let watch = self.find_inner(name)?;
        let doing = format!("watching {}", watch.name);
        let message = toggle(&mut self.inner_watches, watch, |a, b| a.name == b.name, doing);
        self.forget_inner_values();
        Some(message)
    }

    pub(super) fn forget_inner_values(&mut self) {
        for watch in &mut self.inner_watches {
            watch.seen = Seen::Stale;
        }
    }

    /// The job that brings the watches up to date, once the run has paused.
    pub(super) fn refresh_inner_watches(&mut self) -> Option<Job> {
        if self.is_busy() || !self.inner_watches.iter().any(|watch| matches!(watch.seen, Seen::Stale)) {
            return None;
        }
        let mut asked = Vec::new();
        for index in 0..self.inner_watches.len() {
            let calls = &self.plan().calls[self.inner_watches[index].component];
            let invocation = self.latest(|op| calls.contains(&op));
            let call = invocation.and_then(|invocation| Call::of(self.program(), invocation).ok());
            let watch = &mut self.inner_watches[index];
            watch.seen = Seen::NotInvoked;
            if let Some(call) = call {
                watch.seen = Seen::Computing;
                asked.push(Watch { call, values: watch.values.clone() });
            }
        }
        Some(Job::Watch(asked))
    }

    /// The results are in the order of the watches that were asked for.
    pub(in crate::app) fn take_inner_values(&mut self, results: Vec<Result<Option<Tensor>, Finding>>) {
        let watches = self.inner_watches.iter_mut();
        let waiting = watches.filter(|watch| matches!(watch.seen, Seen::Computing));
        for (watch, result) in waiting.zip(results) {
            watch.seen = match result {
                Ok(Some(tensor)) => Seen::Value(tensor),
                Ok(None) => Seen::NotComputed,
                Err(finding) => Seen::Failed(finding),
            };
        }
    }
}
