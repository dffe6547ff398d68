//! An output that is declared as large as an input must be so at every size.

use std::{collections::HashMap, ops::ControlFlow};

use super::{Subject, rules::INVARIANCE_SIZE};
use crate::{
    engine::{
        diagnose::case::{Form, LabError, named},
        probe::{Values, each_node, made_by},
    },
    finding::Finding,
    format::onnx::{GraphDim, Model, proto::ValueInfoProto},
    graph::operators::{NodeId, NodePath, Operators, ValueId},
    tensor::{NamedTensors, Tensor},
};

/// A larger input is tried at half its size, which costs less than twice.
const LARGEST_EXTENT: usize = 256;
/// Each costs a run.
const MOST_PROMISES: usize = 4;

/// An axis of an output that has the symbol of an axis of an input.
struct Promise {
    output: String,
    axis: usize,
    symbol: String,
}

/// The extent of each symbol.
type Sizes = HashMap<String, usize>;

fn symbols_of(port: &ValueInfoProto) -> impl Iterator<Item = (usize, String)> {
    let dims = port.signature().shape.unwrap_or_default().into_iter().enumerate();
    // The first axis is the batch, which has an experiment of its own.
    dims.skip(1).filter_map(|(axis, dim)| match dim {
        GraphDim::Symbol(symbol) if !symbol.contains("batch") && !symbol.contains("channel") => Some((axis, symbol)),
        _ => None,
    })
}

/// Those of the floats. Tokens are tried at another length by padding.
fn sizes_of(model: &Model, inputs: &NamedTensors) -> Sizes {
    let mut sizes = Sizes::new();
    let mut of_integers = Vec::new();
    for port in &model.graph.input {
        let Some(tensor) = named(inputs, port.name()) else {
            continue;
        };
        for (axis, symbol) in symbols_of(port) {
            match tensor.shape().get(axis) {
                Some(&extent) if tensor.dtype().is_float() && extent > 1 => _ = sizes.insert(symbol, extent),
                _ => of_integers.push(symbol),
            }
        }
    }
    sizes.retain(|symbol, _| !of_integers.contains(symbol));
    sizes
}

/// Each input is repeated or cut to these sizes.
fn resized(model: &Model, inputs: &NamedTensors, sizes: &Sizes) -> NamedTensors {
    let of_input = |(name, tensor): &(String, Tensor)| {
        let port = model.graph.input.iter().find(|port| port.name() == name);
        let axes = port
            .into_iter()
            .flat_map(symbols_of)
            .filter_map(|(axis, symbol)| Some((axis, *sizes.get(&symbol)?)));
        let tiled = axes.fold(tensor.clone(), |tensor, (axis, extent)| {
            let copies = vec![&tensor; extent.div_ceil(tensor.shape()[axis].max(1))];
            Tensor::concat(&copies, axis).slice(axis, 0..extent)
        });
        (name.clone(), tiled)
    };
    inputs.iter().map(of_input).collect()
}

struct Experiment<'a> {
    model: &'a Model,
    inputs: &'a NamedTensors,
}

impl Experiment<'_> {
    /// The extent of the output's axis at these sizes.
    fn extent(&self, subject: &mut Subject, promise: &Promise, sizes: &Sizes) -> Result<usize, LabError> {
        let outputs = subject
            .lab
            .run(Form::AsItIs, subject.call, &resized(self.model, self.inputs, sizes))?;
        let output = named(&outputs, &promise.output);
        Ok(output.and_then(|output| output.shape().get(promise.axis).copied()).unwrap_or(0))
    }

    /// Sizes at which the promise holds: the call's own, or those at which the export may have been traced.
    fn sizes_that_keep(&self, subject: &mut Subject, promise: &Promise, own: &Sizes, found: usize) -> Option<Sizes> {
        let extent = own[&promise.symbol];
        if found == extent {
            return Some(own.clone());
        }
        // An output that is a fraction of its input only shares its symbol by the exporter's carelessness.
        let is_near = (extent / 2 + 1..2 * extent).contains(&found);
        let graph = subject.lab.graph(subject.call)?;
        if !is_near || !graph.nodes.keys().any(|node| has_constant_size(&graph, node)) {
            return None;
        }
        let nearby = (1..=4).flat_map(|step| [extent.saturating_sub(step), extent + step]);
        [found].into_iter().chain(nearby).find_map(|candidate| {
            let mut sizes = own.clone();
            sizes.insert(promise.symbol.clone(), candidate);
            (candidate > 1 && self.extent(subject, promise, &sizes).ok()? == candidate).then_some(sizes)
        })
    }
}

fn has_constant_size(graph: &Operators, node: NodeId) -> bool {
    let is_constant = |value: ValueId| graph.constant(value).is_some_and(|constant| !constant.is_empty());
    let resizes = graph.proto(node).is("Resize") || graph.proto(node).is("Upsample");
    resizes && graph.nodes[node].reads().skip(1).any(is_constant)
}

/// Twice a size keeps whatever it is divisible by. Some networks need one more than a multiple, and so an odd size.
fn other_sizes(sizes: &Sizes) -> [Sizes; 2] {
    let changed =
        |change: fn(usize) -> usize| sizes.iter().map(|(symbol, &extent)| (symbol.clone(), change(extent))).collect();
    [changed(|extent| 2 * extent), changed(|extent| 2 * extent - extent % 2)]
}

pub fn try_call(subject: &mut Subject) -> Result<(), LabError> {
    let inputs = subject.call.inputs().ok_or(LabError::NotKept)?;
    let model = subject.lab.model(subject.call).ok_or(LabError::NoGraph)?.clone();
    let own = sizes_of(&model, &inputs);
    let mut promises = Vec::new();
    for output in &model.graph.output {
        let shared = symbols_of(output).filter(|(_, symbol)| own.contains_key(symbol));
        promises.extend(shared.map(|(axis, symbol)| Promise { output: output.name().into(), axis, symbol }));
    }
    let experiment = Experiment { model: &model, inputs: &inputs };
    let outputs = subject.call.output_outlines();
    for promise in promises.iter().take(MOST_PROMISES) {
        let output = outputs.iter().find(|output| output.name == promise.output);
        let Some(&found) = output.and_then(|output| output.shape.get(promise.axis)) else {
            continue;
        };
        let Some(kept) = experiment.sizes_that_keep(subject, promise, &own, found) else {
            continue;
        };
        let mut others = other_sizes(&kept);
        if kept.values().all(|&extent| extent > LARGEST_EXTENT && extent % 128 == 0) {
            others[0].values_mut().for_each(|extent| *extent /= 4);
        }
        let mut broken = None;
        for sizes in others {
            let extent = experiment.extent(subject, promise, &sizes)?;
            broken = (extent != sizes[&promise.symbol]).then_some((sizes, extent));
            if broken.is_none() {
                break;
            }
        }
        if let Some((sizes, extent)) = broken {
            report(subject, &experiment, promise, [&kept, &sizes], extent);
            return Ok(());
        }
        subject
            .examined
            .pass(format!("`{}` follows its input to another size", promise.output));
    }
    Ok(())
}

fn report(subject: &mut Subject, experiment: &Experiment, promise: &Promise, sizes: [&Sizes; 2], found: usize) {
    let Promise { output, symbol, .. } = promise;
    let [kept, other] = sizes.map(|sizes| sizes[symbol]);
    let calls = sizes.map(|sizes| resized(experiment.model, experiment.inputs, sizes));
    let (title, label) = maker_of_extent(subject, &calls, promise).unzip();
    let culprit = title.unwrap_or_else(|| subject.name.clone());
    let message = format!("{culprit} gives `{output}` the `{symbol}` of its input only at some sizes");
    let finding = Finding::error(&INVARIANCE_SIZE, message)
        .proved(format!("a `{symbol}` of {kept} gives {kept}, and one of {other} gives {found}"))
        .help(INVARIANCE_SIZE.mend.to_owned())
        .in_scene(subject.call.scene_at_node(label.clone()));
    subject.examined.findings.push(match label {
        Some(label) => finding.about_node(label),
        None => finding.about(output),
    });
}

/// Goes back from the output to the node that first makes its extents, in both calls. Gives its title and its label.
fn maker_of_extent(subject: &mut Subject, calls: &[NamedTensors; 2], promise: &Promise) -> Option<(String, String)> {
    let graph = subject.lab.graph(subject.call)?;
    let mut shapes = [HashMap::new(), HashMap::new()];
    for (inputs, shapes) in calls.iter().zip(&mut shapes) {
        let call = subject.lab.call_on(Form::AsItIs, subject.call, inputs).ok()?;
        let note = |path: &NodePath, values: &Values| {
            shapes.extend(
                made_by(&graph.nodes[path.node], values).map(|(value, tensor)| (value, tensor.shape().to_vec())),
            );
            ControlFlow::Continue(())
        };
        call.prober(subject.lab.context())
            .ok()?
            .sweep_call(&call, &mut each_node(note))
            .ok()?;
    }
    let extents_of = |value: &ValueId| {
        let both = shapes[0].get(value).zip(shapes[1].get(value));
        Vec::from_iter(both.into_iter().flat_map(|(kept, other)| kept.iter().zip(other)))
    };
    let mut value = graph.find(&promise.output)?;
    let wrong = *extents_of(&value).get(promise.axis)?;
    loop {
        let node = graph.producer(value)?;
        match graph.nodes[node].reads().find(|operand| extents_of(operand).contains(&wrong)) {
            Some(operand) => value = operand,
            None => return Some((graph.title(node), graph.label(node))),
        }
    }
}
