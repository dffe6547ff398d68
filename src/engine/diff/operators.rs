//! Inside the invocation at which two runs part: both graphs on the same inputs, value by value.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    ops::ControlFlow,
    path::Path,
    sync::Arc,
};

use super::{Difference, Measure, Tolerance};
use crate::{
    engine::{
        Progress,
        probe::Call,
        recorder::graph_file,
        runtime::{Announce, Settings},
    },
    format::record::Record,
    graph::operators::Operators,
    tensor::{DType, Tensor},
};

/// A value of the second graph that has a namesake in the first, and is not equal to it.
pub struct OperatorGap {
    pub node: String,
    pub op: String,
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

/// In the order in which the second graph runs. The error says why the operators could not be compared.
pub fn compare_operators(
    record: &Record,
    difference: &Difference,
    tolerance: Tolerance,
    (settings, progress, announce): (&Settings, &Progress, &Announce),
) -> Result<Vec<OperatorGap>, String> {
    let (Some(gap), Some(other)) = (difference.first(), &difference.other) else { return Ok(Vec::new()) };
    let entry = &record.entries[gap.entry];
    let mut inputs = Vec::new();
    for port in &entry.inputs {
        inputs.push((&*port.name, record.tensor(port)?.ok_or("the record has no tensors")?));
    }
    let side = |record: &Record| {
        let file =
            record.header.graphs.get(&entry.component).ok_or(format!("`{}` is not an ONNX graph", entry.component))?;
        if graph_file(Path::new(&file.path)).sha256 != file.sha256 {
            return Err(format!("{} is gone, or has changed since it was recorded", file.path));
        }
        let graph = Arc::new(Operators::open(Path::new(&file.path)).map_err(|mut faults| faults.remove(0))?);
        let call = Call::new(
            entry.title(),
            &graph,
            inputs.iter().map(|(port, tensor)| (*port, as_taken(&graph, port, tensor))),
        );
        let provider = record.header.settings.get("provider").unwrap_or(&settings.provider).clone();
        Ok((call.prober(&Settings { provider, ..settings.clone() }, progress, announce)?, call))
    };
    let ((mut first, a), (mut second, b)) = (side(record)?, side(other)?);
    let unspooled = |error: io::Error| format!("a temporary file cannot be written: {error}");
    let (mut spool, mut written) =
        (Spool { file: tempfile::tempfile().map_err(unspooled)?, places: HashMap::new() }, Ok(()));
    let swept = first.sweep(a.inputs, &a.graph.order, |node, values| {
        let shared = a.graph.nodes[node].makes().filter(|&value| b.graph.find(&a.graph.values[value].name).is_some());
        written = shared
            .filter_map(|value| Some((value, values.get(&value)?)))
            .try_for_each(|(value, tensor)| spool.put(&a.graph.values[value].name, tensor));
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    swept.map_err(|(_, finding)| String::from(finding)).and(written.map_err(unspooled))?;
    drop(first);
    let (graph, mut errors, mut gaps) = (&b.graph, vec![0f64; b.graph.values.len()], Vec::new());
    let swept = second.sweep(b.inputs, &graph.order, |node, values| {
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
                node: graph.label(node),
                op: graph.proto(node).full_op(),
                value: name.to_string(),
                measure,
                added: errors[value] - inherited,
            };
            gaps.extend(measure.filter(|measure| !matches!(measure, Measure::Equal)).map(gap));
        }
        ControlFlow::Continue(())
    });
    swept.map(|()| gaps).map_err(|(_, finding)| String::from(finding))
}

/// A half-precision copy of a graph takes the same numbers in its own float type.
fn as_taken(graph: &Operators, port: &str, tensor: &Tensor) -> Tensor {
    let dtype = graph.find(port).and_then(|input| graph.signature(input).dtype);
    dtype
        .filter(|dtype| dtype.is_float() && dtype.size() > 1 && tensor.dtype().is_float())
        .map_or(tensor.clone(), |dtype| tensor.cast(dtype))
}
