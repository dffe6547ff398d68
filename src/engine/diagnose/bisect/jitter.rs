//! A change in the last digits of what a model's inexact operators make, in subgraphs too.
//!
//! A nudge leaves whole numbers alone, and so cannot show that `1 / 41 * 41` is a hair from 1.

use std::collections::HashMap;

use crate::{
    engine::probe::rounding::Nudge,
    format::onnx::{
        FreshNames, Model,
        proto::{GraphProto, NodeProto},
    },
    graph::operators::{Operators, ValueId},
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

struct Jitter<'a> {
    nudge: Nudge,
    /// Of the results that are to be changed.
    types: HashMap<&'a str, DType>,
    names: FreshNames,
    count: u64,
}

/// `model` has the nodes of `graph`. An even seed and the next move each result in opposite directions.
pub fn jittered(model: &Model, graph: &Operators, nudge: Nudge) -> Model {
    let types = graph.types();
    let is_inexact = |&node: &_| INEXACT_OPS.iter().any(|op| graph.proto(node).is(op));
    let results = graph
        .order
        .iter()
        .copied()
        .filter(is_inexact)
        .flat_map(|node| graph.nodes[node].makes());
    let with_float_type =
        |value: ValueId| Some((&*graph.values[value].name, types[value].filter(|dtype| dtype.is_float())?));
    let mut jitter = Jitter {
        nudge,
        types: results.filter_map(with_float_type).collect(),
        names: FreshNames::beside(&model.graph),
        count: 0,
    };
    let mut proto = model.to_proto();
    proto.graph.iter_mut().for_each(|main| jitter.change(main));
    model.derived(proto)
}

impl Jitter<'_> {
    fn change(&mut self, graph: &mut GraphProto) {
        for mut node in std::mem::take(&mut graph.node) {
            node.bodies_mut().for_each(|body| self.change(body));
            let Some((&result, &dtype)) = node.output.first().and_then(|name| self.types.get_key_value(name.as_str()))
            else {
                graph.node.push(node);
                continue;
            };
            let exact = self.names.like(&format!("{result}_exact"));
            let factor = self.names.like(&format!("{result}_factor"));
            node.output[0].clone_from(&exact);
            let constant = NodeProto::of("Constant", &[], &factor).with_tensor("value", &self.next_factor(dtype));
            graph
                .node
                .extend([node, constant, NodeProto::of("Mul", &[&exact, &factor], result)]);
        }
    }

    fn next_factor(&mut self, dtype: DType) -> Tensor {
        self.count += 1;
        let is_upwards = (random::uniform(self.nudge.seed / 2, self.count) < 0.5) == self.nudge.seed.is_multiple_of(2);
        let change = if is_upwards { self.nudge.size } else { -self.nudge.size };
        Tensor::from_scalars(dtype, Vec::new(), [Scalar::Float(1.0 + change)])
    }
}
