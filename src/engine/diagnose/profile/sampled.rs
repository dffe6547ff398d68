//! A few invocations of each graph, spread over a run of any length.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    engine::{
        debugger::{Debugger, Unseen},
        run::Invocation,
    },
    graph::workflow::ComponentId,
};

/// Of one component.
const MOST_KEPT: usize = 8;

#[derive(Default)]
pub struct Sampled {
    pub components: BTreeMap<ComponentId, Samples>,
    unseen: Unseen,
}

#[derive(Default)]
pub struct Samples {
    /// The first is the component's first.
    pub kept: Vec<Arc<Invocation>>,
    /// How many there were in all.
    pub count: usize,
    /// One in 2 to this power is kept.
    halvings: u32,
}

impl Sampled {
    /// Takes note of the last invocation, unless that has been done.
    pub fn sample(&mut self, debugger: &Debugger) {
        let program = debugger.program();
        if let Some(done) = self.unseen.take(debugger)
            && let Some(component) = program.plan.invoke_at(done.op).and_then(|invoke| invoke.component)
            && program.graph(component).is_some()
        {
            self.components.entry(component).or_default().offer(done);
        }
    }
}

impl Samples {
    fn offer(&mut self, done: &Arc<Invocation>) {
        if self.count.is_multiple_of(1 << self.halvings) {
            self.kept.push(done.clone());
        }
        self.count += 1;
        if self.kept.len() > MOST_KEPT {
            self.kept = self.kept.iter().step_by(2).cloned().collect();
            self.halvings += 1;
        }
    }

    /// How many invocations a sample stands for. The first stands alone, since a decoder's first reads the whole prompt.
    pub fn weight(&self, sample: usize) -> f64 {
        if sample == 0 {
            1.0
        } else {
            (self.count - 1) as f64 / (self.kept.len() - 1) as f64
        }
    }
}
