//! Every node of a census, as `--json` lists it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use typed_index_collections::{TiVec, ti_vec};

use crate::{
    cli::args::Folding,
    engine::census::{Census, CensusReport, Depth, Status},
    graph::operators::{BodyId, MAIN, NodeId, ValueId},
    tensor::{Scalar, Tensor},
};

const MAX_LISTED_ELEMENTS: usize = 1024;

/// The fields are of the main graph, but for `subgraphs`.
#[derive(Serialize)]
pub struct Listing {
    #[serde(flatten)]
    main: Body,
    coverage: [usize; 3],
    blockers: Vec<Blocker>,
    advice: Vec<Advice>,
    repeated: Vec<usize>,
    subgraphs: Vec<Subgraph>,
}

#[derive(Serialize)]
struct Body {
    nodes: Vec<Node>,
    counts: BTreeMap<&'static str, usize>,
    facts: BTreeMap<String, Vec<Option<usize>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    values: Option<BTreeMap<String, KnownValue>>,
}

#[derive(Serialize)]
struct Subgraph {
    #[serde(flatten)]
    body: Body,
    path: String,
    holder: Option<usize>,
    attribute: Option<String>,
}

#[derive(Serialize)]
struct Node {
    index: usize,
    name: String,
    op: String,
    outputs: Vec<String>,
    status: &'static str,
}

#[derive(Serialize)]
struct KnownValue {
    dtype: &'static str,
    shape: Vec<usize>,
    data: Vec<Value>,
}

#[derive(Serialize)]
struct Blocker {
    cause: String,
    node: Option<usize>,
    holds: usize,
}

#[derive(Serialize)]
struct Advice {
    pin: BTreeMap<String, usize>,
    gain: usize,
}

impl Listing {
    pub fn of(CensusReport { census, advice, repeated, .. }: &CensusReport, folding: &Folding) -> Self {
        let graph = &census.graph;
        let mut values_by_body: TiVec<BodyId, _> = ti_vec![Vec::new(); graph.bodies.len()];
        for (id, value) in graph.values.iter_enumerated() {
            values_by_body[value.body].push(id);
        }
        let body = |id: BodyId| Body::of(census, id, &values_by_body[id], folding);
        let subgraph = |id: BodyId| Subgraph {
            body: body(id),
            path: graph.body_label(id),
            holder: graph.bodies[id].holder().map(NodeId::index),
            attribute: graph.attribute_of(id).map(str::to_owned),
        };
        let blockers = census.causes(Depth::Main).into_iter().map(|cause| Blocker {
            cause: cause.label,
            node: cause.node.map(NodeId::index),
            holds: cause.held.len(),
        });
        let advice = advice.iter().map(|advice| Advice {
            pin: advice.symbols.iter().cloned().collect(),
            gain: advice.gain,
        });
        Self {
            main: body(MAIN),
            coverage: census.coverage(Depth::Main),
            blockers: blockers.collect(),
            advice: advice.collect(),
            repeated: repeated.iter().map(|node| node.index()).collect(),
            subgraphs: graph.bodies.keys().filter(|&body| body != MAIN).map(subgraph).collect(),
        }
    }
}

impl Body {
    fn of(census: &Census, body: BodyId, values: &[ValueId], folding: &Folding) -> Self {
        let graph = &census.graph;
        let mut counts: BTreeMap<_, _> = Status::ALL.into_iter().map(|status| (status.name(), 0)).collect();
        let mut nodes = Vec::new();
        for node in graph.bodies[body].nodes.iter() {
            let proto = graph.proto(node);
            let status = census.rulings[node].status.name();
            *counts.entry(status).or_default() += 1;
            nodes.push(Node {
                index: node.index(),
                name: proto.name().into(),
                op: proto.op_type().into(),
                outputs: proto.output.clone(),
                status,
            });
        }
        let name = |value: ValueId| graph.values[value].name.to_string();
        let extents = |&value: &ValueId| Some((name(value), census.facts[value].extents()?));
        let known = |&value: &ValueId| Some((name(value), KnownValue::of(census.facts[value].value()?)?));
        Self {
            nodes,
            counts,
            facts: values.iter().filter_map(extents).collect(),
            values: folding.values.then(|| values.iter().filter_map(known).collect()),
        }
    }
}

impl KnownValue {
    /// `None` for a tensor that is too large to list.
    fn of(tensor: &Tensor) -> Option<Self> {
        (tensor.len() <= MAX_LISTED_ELEMENTS).then(|| Self {
            dtype: tensor.dtype().name(),
            shape: tensor.shape().to_vec(),
            data: tensor.scalars().map(element).collect(),
        })
    }
}

/// JSON has no number for what is not finite, so that is the text `NaN`, `inf` or `-inf`.
fn element(scalar: Scalar) -> Value {
    match scalar {
        Scalar::Bool(flag) => flag.into(),
        Scalar::Int(n) => i64::try_from(n).map_or(Value::from(n as u64), Value::from),
        Scalar::Float(x) if x.is_finite() => x.into(),
        Scalar::Float(x) => x.to_string().into(),
    }
}
