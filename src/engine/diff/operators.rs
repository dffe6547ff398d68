//! Inside the invocation at which two runs part: both graphs on the same inputs, value by value.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    ops::ControlFlow,
    sync::Arc,
};

use super::{
    Difference, Measure, Options, Rerun, Site,
    rerun::{RerunError, open_graph, recorded_call},
};
use crate::{
    engine::probe::each_node,
    format::record::{Entry, Record},
    graph::operators::MAIN,
    tensor::{DType, Tensor},
};

/// A value of the second graph that has a namesake in the first, and is not equal to it.
pub struct OperatorGap {
    pub site: Site,
    pub value: String,
    pub measure: Measure,
    /// Its relative RMS error, less the largest among the compared values that it is computed from.
    pub added: f64,
}

/// The first graph's values, set aside in a temporary file so that memory stays within the probe's budget.
struct Spool {
    file: File,
    places: HashMap<Arc<str>, (u64, usize, DType, Vec<usize>)>,
}

impl Spool {
    fn put(&mut self, name: &Arc<str>, tensor: &Tensor) -> io::Result<()> {
        self.places.insert(
            name.clone(),
            (self.file.stream_position()?, tensor.bytes().len(), tensor.dtype(), tensor.shape().to_vec()),
        );
        self.file.write_all(tensor.bytes())
    }

    fn take(&mut self, name: &str) -> Option<Tensor> {
        let (offset, len, dtype, shape) = self.places.remove(name)?;
        let mut bytes = vec![0; len];
        self.file.seek(SeekFrom::Start(offset)).and_then(|_| self.file.read_exact(&mut bytes)).ok()?;
        Tensor::new(dtype, shape, bytes).ok()
    }
}

impl Difference {
    pub(super) fn compare_operators(&mut self, a: &Record, b: &Record, options: &Options) {
        let entry = self.first().and_then(|gap| a.entries.get(gap.entry));
        let (Some(entry), Some(rerun)) = (entry, options.rerun) else { return };
        match operator_gaps([a, b], entry, rerun, options) {
            Ok(gaps) => self.operators = gaps,
            Err(why) => self.notes.push(format!("the operators were not compared: {why}")),
        }
    }
}

/// In the order in which the second graph runs.
fn operator_gaps(
    [record, other]: [&Record; 2],
    entry: &Entry,
    rerun: Rerun,
    options: &Options,
) -> Result<Vec<OperatorGap>, RerunError> {
    let a = recorded_call(record, entry, &open_graph(record, &entry.component)?)?;
    let b = recorded_call(record, entry, &open_graph(other, &entry.component)?)?;
    let mut first = rerun.prober(record, &a, options.progress)?;
    let mut second = rerun.prober(other, &b, options.progress)?;
    let tolerance = options.tolerance;
    let unspooled = |error: io::Error| RerunError::Spool(error.to_string());
    let (mut spool, mut written) =
        (Spool { file: tempfile::tempfile().map_err(unspooled)?, places: HashMap::new() }, Ok(()));
    let swept = first.sweep(
        a.inputs,
        &a.graph.main().order,
        &mut each_node(|path, values| {
            let node = path.node;
            if a.graph.nodes[node].body != MAIN {
                return ControlFlow::Continue(());
            }
            let shared =
                a.graph.nodes[node].makes().filter(|&value| b.graph.find(&a.graph.values[value].name).is_some());
            written = shared
                .filter_map(|value| Some((value, values.get(&value)?)))
                .try_for_each(|(value, tensor)| spool.put(&a.graph.values[value].name, tensor));
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        }),
    );
    swept.map_err(|failure| RerunError::from(failure.finding)).and(written.map_err(unspooled))?;
    drop(first);
    let (graph, mut errors, mut gaps) = (&b.graph, vec![0f64; b.graph.values.len()], Vec::new());
    let swept = second.sweep(
        b.inputs,
        &graph.main().order,
        &mut each_node(|path, values| {
            let node = path.node;
            if graph.nodes[node].body != MAIN {
                return ControlFlow::Continue(());
            }
            let inherited = graph.nodes[node].reads().map(|value| errors[value]).fold(0.0, f64::max);
            for value in graph.nodes[node].makes() {
                let name = &graph.values[value].name;
                let pair = spool
                    .take(name)
                    .zip(values.get(&value))
                    .filter(|(ours, theirs)| ours.dtype().is_float() == theirs.dtype().is_float());
                let measure = pair.map(|(ours, theirs)| Measure::of(&ours, theirs, tolerance));
                errors[value] = match &measure {
                    Some(Measure::Equal) => 0.0,
                    Some(Measure::Measured(measured)) => measured.distance.relative(),
                    _ => inherited,
                };
                let gap = |measure| OperatorGap {
                    site: Site::of(graph, node),
                    value: name.to_string(),
                    measure,
                    added: errors[value] - inherited,
                };
                gaps.extend(measure.filter(|measure| !matches!(measure, Measure::Equal)).map(gap));
            }
            ControlFlow::Continue(())
        }),
    );
    swept.map(|()| gaps).map_err(|failure| RerunError::from(failure.finding))
}
