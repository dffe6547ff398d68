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
    tensor::Tensor,
};

pub struct Ranges {
    pub typed: Typed,
    /// By value: its largest finite magnitude.
    pub peaks: Vec<f64>,
    /// By node: whether it is a `MatMul` whose first operand was always one-hot, as an alignment of text to sound is.
    pub only_picks: Vec<bool>,
    /// By node.
    pub has_run: Vec<bool>,
    /// With the size class of the calls that its batches were planned for.
    prober: Option<(u32, Prober)>,
}

fn is_one_hot(tensor: &Tensor) -> bool {
    let stats = tensor.stats();
    let width = tensor.shape().last().copied().unwrap_or(1);
    width > 1 && stats.min == 0.0 && stats.max == 1.0 && stats.mean * width as f64 <= 1.001
}

impl Ranges {
    pub fn new(typed: Typed) -> Self {
        Self {
            peaks: vec![0.0; typed.graph.values.len()],
            only_picks: (0..typed.graph.nodes.len())
                .map(|node| typed.graph.proto(node).is("MatMul"))
                .collect(),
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
                let is_number = |tensor: &&Tensor| tensor.dtype().is_float() || tensor.dtype().is_integer();
                if let Some(tensor) = values.get(&value).filter(is_number) {
                    self.peaks[value] = self.peaks[value].max(tensor.stats().absmax());
                }
            }
            if self.only_picks[path.node] {
                let weights = operator.input(0).and_then(|weights| values.get(&weights));
                self.only_picks[path.node] = weights.is_some_and(is_one_hot);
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
