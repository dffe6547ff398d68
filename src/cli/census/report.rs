//! The report of `census`.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use typed_index_collections::{TiVec, ti_vec};

use crate::{
    cli::args::Census as Arguments,
    engine::{
        census::{Census, CensusReport, Depth, Status},
        probe::FoldVerification,
    },
    finding::{Printable, listed},
    graph::operators::{BodyId, MAIN, NodeId, ValueId},
    tensor::{Scalar, counted},
};

const MAX_LISTED_ELEMENTS: usize = 1024;
const CAUSES_SHOWN: usize = 10;
const INPUTS_SHOWN: usize = 6;

#[derive(Serialize)]
pub struct PackageReport {
    pub components: BTreeMap<String, GraphReport>,
}

#[derive(Default, Serialize)]
pub struct GraphReport {
    /// It lists every node, so it is made only for JSON.
    #[serde(flatten)]
    listing: Option<Listing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    why: Option<Why>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<Verified>,
    #[serde(skip)]
    overview: Vec<String>,
    #[serde(skip)]
    advice: Vec<String>,
    #[serde(skip)]
    pub written: Option<String>,
}

/// The fields are of the main graph, but for `subgraphs`.
#[derive(Serialize)]
struct Listing {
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

#[derive(Serialize)]
struct Why {
    index: usize,
    status: &'static str,
    chain: Vec<String>,
    #[serde(skip)]
    title: String,
    #[serde(skip)]
    outputs: Vec<String>,
}

#[derive(Serialize)]
pub struct Verified {
    values: usize,
    shapes: usize,
    differences: usize,
    unchecked: usize,
    #[serde(skip)]
    summary: String,
}

impl GraphReport {
    pub fn of(name: &str, report: &CensusReport, arguments: &Arguments) -> Self {
        let census = &report.census;
        let node = arguments.why.as_deref().and_then(|name| census.graph.find_node(name));
        Self {
            listing: arguments.json.then(|| Listing::of(report, arguments.folding.values)),
            why: node.map(|node| Why::of(name, census, node)),
            overview: if node.is_none() {
                overview(name, report)
            } else {
                Vec::new()
            },
            advice: report.advice.iter().map(ToString::to_string).collect(),
            ..Self::default()
        }
    }
}

impl Why {
    fn of(name: &str, census: &Census, node: NodeId) -> Self {
        Self {
            index: node.index(),
            status: census.rulings[node].status.name(),
            chain: census.why(node).into_iter().map(|reason| reason.text).collect(),
            title: format!("{name}: {}", census.graph.title(node)),
            outputs: census.graph.nodes[node]
                .makes()
                .map(|value| census.operand_text(value))
                .collect(),
        }
    }
}

impl Verified {
    pub fn of(result: &FoldVerification) -> Self {
        Self {
            values: result.values,
            shapes: result.shapes,
            differences: result.differences,
            unchecked: result.unchecked,
            summary: result.summary(),
        }
    }
}

impl Listing {
    fn of(CensusReport { census, advice, repeated, .. }: &CensusReport, with_values: bool) -> Self {
        let graph = &census.graph;
        let mut values_by_body: TiVec<BodyId, _> = ti_vec![Vec::new(); graph.bodies.len()];
        for (id, value) in graph.values.iter_enumerated() {
            values_by_body[value.body].push(id);
        }
        let body = |id: BodyId| Body::of(census, id, &values_by_body[id], with_values);
        let subgraph = |id: BodyId| Subgraph {
            body: body(id),
            path: graph.body_label(id),
            holder: graph.bodies[id].holder().map(NodeId::index),
            attribute: graph.attribute_of(id).map(str::to_owned),
        };
        let causes = census.causes(Depth::Main).into_iter();
        Self {
            main: body(MAIN),
            coverage: census.coverage(Depth::Main),
            blockers: causes
                .map(|cause| Blocker {
                    cause: cause.label,
                    node: cause.node.map(NodeId::index),
                    holds: cause.held.len(),
                })
                .collect(),
            advice: advice
                .iter()
                .map(|advice| Advice {
                    pin: advice.symbols.iter().cloned().collect(),
                    gain: advice.gain,
                })
                .collect(),
            repeated: repeated.iter().map(|node| node.index()).collect(),
            subgraphs: graph.bodies.keys().filter(|&body| body != MAIN).map(subgraph).collect(),
        }
    }
}

impl Body {
    fn of(census: &Census, body: BodyId, values: &[ValueId], with_values: bool) -> Self {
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
        let mut facts = BTreeMap::new();
        let mut known = BTreeMap::new();
        for &value in values {
            let name = &graph.values[value].name;
            let fact = &census.facts[value];
            facts.extend(fact.extents().map(|extents| (name.to_string(), extents)));
            if with_values && let Some(tensor) = fact.value().filter(|tensor| tensor.len() <= MAX_LISTED_ELEMENTS) {
                let data = tensor.scalars().map(element).collect();
                known.insert(
                    name.to_string(),
                    KnownValue {
                        dtype: tensor.dtype().name(),
                        shape: tensor.shape().to_vec(),
                        data,
                    },
                );
            }
        }
        Self {
            nodes,
            counts,
            facts,
            values: with_values.then_some(known),
        }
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

fn overview(name: &str, CensusReport { census, causes, repeated, .. }: &CensusReport) -> Vec<String> {
    let graph = &census.graph;
    let [guard_true, not_true, unregistered] = census.coverage(Depth::Any);
    let described = |(input, _): (ValueId, bool)| format!("{} {}", graph.values[input].name, census.type_text(input));
    let mut inputs: Vec<_> = graph.inputs().take(INPUTS_SHOWN).map(described).collect();
    if graph.inputs().count() > INPUTS_SHOWN {
        inputs.push("…".into());
    }
    let inner = match graph.nodes.len() - graph.main().nodes.len() {
        0 => String::new(),
        count => format!(", {count} of them in subgraphs and functions"),
    };
    let mut lines = vec![
        format!("{name}: {}{inner}: {}", counted(graph.nodes.len(), "node"), census.summary()),
        format!("inputs: {}", inputs.join(", ")),
        format!("coverage: {guard_true} guard true, {not_true} guard not true, {unregistered} unregistered"),
    ];
    if !causes.is_empty() {
        lines.push("held back by:".into());
    }
    lines.extend(
        causes
            .iter()
            .take(CAUSES_SHOWN)
            .map(|cause| format!("{:>8}  {}", cause.held.len(), cause.label)),
    );
    if causes.len() > CAUSES_SHOWN {
        lines.push(format!("          and {} more causes", causes.len() - CAUSES_SHOWN));
    }
    if !repeated.is_empty() {
        let names = listed(repeated.iter().map(|&node| graph.label(node)));
        lines.push(format!("repeated at every step, from values that the loop never changes: {names}"));
    }
    lines
}

impl Printable for GraphReport {
    fn lines(&self) -> Vec<String> {
        let mut lines = self.overview.clone();
        if let Some(Why { title, status, chain, outputs, .. }) = &self.why {
            lines.push(format!("{title} is {status}"));
            lines.extend(chain.iter().map(|text| format!("  {text}")));
            lines.extend(outputs.iter().map(|text| format!("  it gives {text}")));
        }
        lines.extend(self.advice.iter().map(|advice| format!("advice: {advice}")));
        lines.extend(self.verified.as_ref().map(|verified| verified.summary.clone()));
        lines.extend(self.written.clone());
        lines
    }
}

impl Printable for PackageReport {
    fn lines(&self) -> Vec<String> {
        self.components
            .values()
            .map(GraphReport::lines)
            .collect::<Vec<_>>()
            .join(&String::new())
    }
}
