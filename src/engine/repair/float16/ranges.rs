//! The largest magnitude of every value of a graph, over all its invocations.

use std::ops::ControlFlow;

use crate::{
    engine::{
        Progress,
        probe::{Call, Prober, Values, each_node},
        repair::bench::Bench,
    },
    finding::Finding,
    graph::{operators::NodePath, precision::Typed},
};

pub struct Ranges {
    pub typed: Typed,
    /// By value: its largest finite magnitude.
    pub peaks: Vec<f64>,
    /// By node.
    pub has_run: Vec<bool>,
    /// With the size class of the calls that its batches were planned for.
    prober: Option<(u32, Prober)>,
}

impl Ranges {
    pub fn new(typed: Typed) -> Self {
        Self {
            peaks: vec![0.0; typed.graph.values.len()],
            has_run: vec![false; typed.graph.nodes.len()],
            typed,
            prober: None,
        }
    }

    /// Lets go of the sessions that measured it.
    pub fn into_typed(self) -> Typed {
        self.typed
    }

    pub fn observe(&mut self, call: &Call, bench: &Bench) -> Result<(), Finding> {
        let graph = &self.typed.graph;
        let call = call.on(graph);
        let size = call.size_class();
        let mut prober = match self.prober.take() {
            Some((planned_for, prober)) if planned_for == size => prober,
            _ => call.exact_prober(&bench.exact, &Progress::with(bench.progress.interrupt.clone()), bench.announce)?,
        };
        bench.progress.note(format!("measuring the values of {}", call.title));

        let visit = |path: &NodePath, values: &Values| {
            let operator = &graph.nodes[path.node];
            self.has_run[path.node] = true;
            for value in operator.reads().chain(operator.makes()) {
                if let Some(tensor) = values.get(&value).filter(|tensor| tensor.dtype().is_float()) {
                    self.peaks[value] = self.peaks[value].max(tensor.stats().absmax());
                }
            }
            ControlFlow::Continue(())
        };
        prober
            .sweep(call.inputs.clone(), &graph.main().order, &mut each_node(visit))
            .map_err(|failure| failure.finding)?;
        self.prober = Some((size, prober));
        Ok(())
    }
}
