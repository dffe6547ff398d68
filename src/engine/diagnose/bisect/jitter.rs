//! A change in the last digits of what a model's inexact operators make, in subgraphs too.
//!
//! A nudge leaves whole numbers alone, and so cannot show that `1 / 41 * 41` is a hair from 1.

use std::collections::HashMap;

use crate::{
    engine::probe::rounding::Nudge,
    format::onnx::{Model, proto::NodeProto},
    graph::{
        edit::{Draft, Splice},
        operators::{NodeId, Operators, ValueId},
    },
    tensor::{DType, Scalar, Tensor, random},
};

/// Sums and products are left out, since masks and positions are made of those, and exactly.
const INEXACT_OPS: [&str; 9] = [
    "Conv",
    "Div",
    "Exp",
    "Gemm",
    "MatMul",
    "Pow",
    "Reciprocal",
    "ReduceMean",
    "Sqrt",
];

/// `model` has the nodes of `graph`.
pub fn jittered(model: &Model, graph: &Operators, nudge: Nudge) -> Model {
    let types = inexact_floats(graph);
    let mut draft = Draft::of(model);
    let mut count = 0;
    Splice::beside(&model.graph).replace_each(&mut draft.graph.node, &mut |splice, mut node| {
        let Some((&result, &dtype)) = node.output.first().and_then(|name| types.get_key_value(name.as_str())) else {
            return splice.push(node);
        };
        let exact = splice.set_aside(&mut node.output[0]);
        splice.push(node);
        count += 1;
        let factor = splice.constant(&nth_factor(nudge, count, dtype), &format!("{result}_factor"));
        splice.push(NodeProto::of("Mul", &[&exact, &factor], result));
    });
    draft.finish_copying()
}

/// The types of the results that are to be changed, by name.
fn inexact_floats(graph: &Operators) -> HashMap<&str, DType> {
    let types = graph.types();
    let is_inexact = |&&node: &&NodeId| INEXACT_OPS.iter().any(|op| graph.proto(node).is(op));
    let float = |value: ValueId| Some((&*graph.values[value].name, types[value].filter(|dtype| dtype.is_float())?));
    let nodes = graph.order.iter().filter(is_inexact);
    nodes.flat_map(|&node| graph.nodes[node].makes()).filter_map(float).collect()
}

/// An even seed and the next move each result in opposite directions.
fn nth_factor(nudge: Nudge, count: u64, dtype: DType) -> Tensor {
    let is_upwards = random::uniform(nudge.seed / 2, count) < 0.5;
    let drawn = if is_upwards { nudge.size } else { -nudge.size };
    let change = if nudge.seed.is_multiple_of(2) { drawn } else { -drawn };
    Tensor::from_scalars(dtype, Vec::new(), [Scalar::Float(1.0 + change)])
}
