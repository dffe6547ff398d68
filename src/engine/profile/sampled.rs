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
const MOST: usize = 8;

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
    /// Takes note of the last invocation, unless that has been done. Gives it if it is new and of a graph.
    pub fn observe<'a>(&mut self, debugger: &'a Debugger) -> Option<(ComponentId, &'a Arc<Invocation>)> {
        let done = self.unseen.take(debugger)?;
        let program = debugger.program();
        let component = program
            .plan
            .invoke_at(done.op)?
            .component
            .filter(|&id| program.graph(id).is_some())?;
        let samples = self.components.entry(component).or_default();
        if samples.count.is_multiple_of(1 << samples.halvings) {
            samples.kept.push(done.clone());
        }
        samples.count += 1;
        if samples.kept.len() > MOST {
            samples.kept = samples.kept.iter().step_by(2).cloned().collect();
            samples.halvings += 1;
        }
        Some((component, done))
    }
}

impl Samples {
    /// How many invocations a sample stands for. The first stands alone, since a decoder's first reads the whole prompt.
    pub fn weight(&self, sample: usize) -> f64 {
        if sample == 0 {
            1.0
        } else {
            (self.count - 1) as f64 / (self.kept.len() - 1) as f64
        }
    }
}
