//! A call that fails on its batch, though each of its rows runs alone.

use std::ops::ControlFlow;

use super::{rows::Batch, rules::INVARIANCE_SIZE};
use crate::{
    engine::{
        diagnose::case::{Form, Lab, Observed},
        probe::{Values, each_node, made_by},
    },
    finding::Finding,
    graph::operators::{NodeId, NodePath},
    tensor::NamedTensors,
};

pub fn cause_of(failed: &Observed, lab: &mut Lab) -> Option<Finding> {
    let inputs = failed.inputs()?;
    let batch = Batch::of(lab.model(failed)?, &inputs)?;
    let rows = batch.rows(&inputs).filter(|&rows| rows > 1)?;
    let mut runs = |inputs: &NamedTensors| lab.run(Form::AsItIs, failed, inputs).is_ok();
    if runs(&inputs) || !(0..rows).all(|row| runs(&batch.row(&inputs, row))) {
        return None;
    }
    let graph = lab.graph(failed)?;
    let node = reshape_to_one_row(failed, &inputs, rows, lab);
    let culprit = node.map_or_else(|| format!("`{}`", failed.name), |node| graph.title(node));
    let message = format!("{culprit} takes a batch of only one row, though the graph declares a dynamic one");
    let finding = Finding::error(&INVARIANCE_SIZE, message)
        .proved(format!("each of the {rows} rows runs alone, and together they fail"))
        .help(INVARIANCE_SIZE.mend.to_owned())
        .in_scene(failed.scene_at_node(node.map(|node| graph.label(node))));
    Some(match node {
        Some(node) => finding.about_node(graph.label(node)),
        None => finding.about(&failed.name),
    })
}

/// The first that a constant has put all rows into one. A failure comes only at a later node that needs them apart.
pub fn reshape_to_one_row(failed: &Observed, inputs: &NamedTensors, rows: usize, lab: &mut Lab) -> Option<NodeId> {
    let call = lab.call_on(Form::AsItIs, failed, inputs).ok()?;
    let graph = &call.graph;
    let mut with_rows = Vec::from_iter(graph.inputs().map(|(input, _)| input));
    let mut found = None;
    let look = |path: &NodePath, values: &Values| {
        let operator = &graph.nodes[path.node];
        let has_constant_shape = || operator.input(1).and_then(|shape| graph.constant(shape)).is_some();
        let reads_rows = operator.input(0).is_some_and(|data| with_rows.contains(&data));
        for (value, tensor) in made_by(operator, values) {
            match tensor.shape().first() {
                Some(&extent) if extent == rows => with_rows.push(value),
                Some(1) if graph.proto(path.node).is("Reshape") && reads_rows && has_constant_shape() => {
                    found = Some(path.node);
                    return ControlFlow::Break(());
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    };
    // The sweep ends where the call fails.
    _ = call.prober(lab.context()).ok()?.sweep_call(&call, &mut each_node(look));
    found
}
