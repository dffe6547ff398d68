//! The report of `census`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::listing::Listing;
use crate::{
    cli::args::Census as Arguments,
    engine::{
        census::{Census, CensusReport, Depth},
        probe::FoldVerification,
    },
    finding::{Printable, listed},
    graph::operators::{NodeId, ValueId},
    tensor::counted,
};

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
            listing: arguments.json.then(|| Listing::of(report, &arguments.folding)),
            why: node.map(|node| Why::of(name, census, node)),
            overview: match node {
                Some(_) => Vec::new(),
                None => overview(name, report),
            },
            advice: report.advice.iter().map(ToString::to_string).collect(),
            ..Self::default()
        }
    }
}

impl Why {
    fn of(name: &str, census: &Census, node: NodeId) -> Self {
        let outputs = census.graph.nodes[node].makes();
        Self {
            index: node.index(),
            status: census.rulings[node].status.name(),
            chain: census.why(node).into_iter().map(|reason| reason.text).collect(),
            title: format!("{name}: {}", census.graph.title(node)),
            outputs: outputs.map(|value| census.operand_text(value)).collect(),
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
    for cause in causes.iter().take(CAUSES_SHOWN) {
        lines.push(format!("{:>8}  {}", cause.held.len(), cause.label));
    }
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
            lines.extend(outputs.iter().map(|text| format!("  its output is {text}")));
            lines.extend(chain.iter().map(|text| format!("  {text}")));
        }
        lines.extend(self.advice.iter().map(|advice| format!("advice: {advice}")));
        lines.extend(self.verified.as_ref().map(|verified| verified.summary.clone()));
        lines.extend(self.written.clone());
        lines
    }
}

impl Printable for PackageReport {
    fn lines(&self) -> Vec<String> {
        let parts: Vec<_> = self.components.values().map(GraphReport::lines).collect();
        parts.join(&String::new())
    }
}
