//! A manifest as a graph, in which nodes, edges and bindings are all vertices.

mod causes;
pub mod rules;
mod slice;

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::Path,
    sync::Arc,
};

use petgraph::{
    Direction::{self, Incoming, Outgoing},
    algo::kosaraju_scc,
    graph::{DiGraph, NodeIndex},
};
use rules::{Effect, ManifestRule};
pub use slice::Slice;
use typed_index_collections::TiSlice;

use super::id::id;
use crate::{
    finding::{Finding, Rule, Source},
    format::{
        files,
        manifest::{
            Binding, Document, Edge, Keyed, Manifest, ManifestError, Node, Port, Stage, rules::MANIFEST_JSON_SYNTAX,
        },
    },
    tensor::Digest,
};

const MAX_BYTES: usize = 8 << 30;

id! {
    /// Nodes come first, so the index of a node's vertex is its place in the file; then edges; then bindings.
    pub struct Vertex;
}

#[derive(Clone, Copy)]
pub enum Item<'a> {
    Node(&'a Node<'a>),
    Edge(&'a Edge<'a>),
    Binding(&'a Binding<'a>),
}

pub struct Lineage {
    pub document: Document,
    pub seal: Digest,
    pub findings: Vec<Finding>,
    /// The rule that each finding is a breach of.
    breaches: Vec<&'static ManifestRule>,
    /// Ports that name no node are left out. Where ids repeat, ports mean the first.
    graph: DiGraph<(), ()>,
    /// Parents before children, as far as cycles allow.
    order: Vec<NodeIndex>,
    /// The nodes in the order of their ids.
    by_id: Vec<Vertex>,
    /// For each source, the place of its disposition in the file.
    dispositions: HashMap<Vertex, usize>,
}

impl Lineage {
    /// The inner error is the finding that ends the check.
    pub fn open(path: &Path) -> io::Result<Result<Self, Finding>> {
        let name = path.display().to_string();
        match files::read(path, MAX_BYTES) {
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                let message = format!("{name} cannot be read: {error}");
                Ok(Err(Finding::error(&MANIFEST_JSON_SYNTAX, message).about(name)))
            }
            bytes => Ok(Self::read(Source::new(name, bytes?)).map_err(Finding::from)),
        }
    }

    fn read(source: Arc<Source>) -> Result<Self, ManifestError> {
        let document = Document::parse(source)?;
        let mut lineage = Self {
            document,
            seal: Digest([0; 32]),
            findings: Vec::new(),
            breaches: Vec::new(),
            graph: DiGraph::new(),
            order: Vec::new(),
            by_id: Vec::new(),
            dispositions: HashMap::new(),
        };
        let manifest = lineage.document.manifest();
        let (seal, (ids, graph, groups)) = rayon::join(
            || manifest.seal(),
            || {
                let ids = first_by_key::<_, Vertex>(&manifest.nodes);
                let graph = connect(manifest, &ids);
                let groups = kosaraju_scc(&graph);
                (ids, graph, groups)
            },
        );
        lineage.order = groups.iter().rev().flatten().copied().collect();
        let cycles = groups.into_iter().filter(|group| group.len() > 1);
        let cycles: Vec<Vec<_>> = cycles.map(|group| group.into_iter().map(vertex_at_index).collect()).collect();
        lineage.by_id = lineage.nodes().keys().collect();
        lineage.by_id.sort_by_key(|node| manifest.nodes[node.index()].key());
        // Backwards, so that the first of several for one source is kept.
        let dispositions = manifest.dispositions.iter().enumerate().rev();
        lineage.dispositions = dispositions
            .filter_map(|(index, disposition)| Some((*ids.get(disposition.key())?, index)))
            .collect();
        lineage.seal = seal;
        lineage.graph = graph;
        let faults = causes::group(&lineage, rules::judge(&lineage, &ids, &cycles));
        drop(ids);
        (lineage.findings, lineage.breaches) = faults.into_iter().map(|fault| (fault.finding, fault.rule)).unzip();
        lineage.document.locate(&mut lineage.findings);
        Ok(lineage)
    }

    fn breaches_of(&self, is_wanted: fn(&ManifestRule) -> bool) -> impl Iterator<Item = &Finding> {
        let findings = self.findings.iter().zip(&self.breaches);
        findings.filter_map(move |(finding, rule)| is_wanted(rule).then_some(finding))
    }

    /// The findings that would be left if the manifest were sealed again.
    pub fn findings_once_sealed(&self) -> Vec<Finding> {
        self.breaches_of(|rule| rule.effect != Effect::BrokenSeal).cloned().collect()
    }

    /// The nodes and edges that do not say how to get their values, each with a rule that refuses it.
    pub fn unusable(&self) -> HashMap<Vertex, &'static Rule> {
        let refused = |finding: &Finding| Some((self.vertex_of(finding)?, finding.rule));
        self.breaches_of(|rule| !rule.keeps_values).filter_map(refused).collect()
    }

    pub fn manifest(&self) -> &Manifest<'_> {
        self.document.manifest()
    }

    pub fn vertex_count(&self) -> usize {
        self.graph.node_count()
    }

    pub fn vertices(&self) -> impl Iterator<Item = Vertex> + use<> {
        (0..self.vertex_count()).map(Vertex::new)
    }

    pub fn item(&self, vertex: Vertex) -> Item<'_> {
        let Manifest { nodes, transforms, operations, .. } = self.manifest();
        let index = vertex.index();
        (nodes.get(index).map(Item::Node))
            .or_else(|| transforms.get(index - nodes.len()).map(Item::Edge))
            .unwrap_or_else(|| Item::Binding(&operations[index - nodes.len() - transforms.len()]))
    }

    /// The vertices that are nodes, which come first.
    pub fn nodes(&self) -> &TiSlice<Vertex, Node<'_>> {
        TiSlice::from_ref(&self.manifest().nodes)
    }

    pub fn node(&self, vertex: Vertex) -> Option<&Node<'_>> {
        self.nodes().get(vertex)
    }

    pub fn edge_vertex(&self, index: usize) -> Vertex {
        Vertex::new(self.manifest().nodes.len() + index)
    }

    pub fn binding_vertex(&self, index: usize) -> Vertex {
        self.edge_vertex(self.manifest().transforms.len() + index)
    }

    pub fn is_at(&self, vertex: Vertex, stage: Stage) -> bool {
        self.node(vertex).is_some_and(|node| node.stage == stage)
    }

    pub fn sources(&self) -> impl Iterator<Item = Vertex> {
        self.nodes().keys().filter(|&node| self.is_at(node, Stage::Source))
    }

    pub fn find_node(&self, id: &str) -> Option<Vertex> {
        let key = |node: Vertex| self.nodes()[node].key();
        let first = *self.by_id.get(self.by_id.partition_point(|&node| key(node) < id))?;
        (key(first) == id).then_some(first)
    }

    pub fn disposition_of(&self, source: Vertex) -> Option<usize> {
        self.dispositions.get(&source).copied()
    }

    pub fn order(&self) -> impl DoubleEndedIterator<Item = Vertex> {
        self.order.iter().copied().map(vertex_at_index)
    }

    fn neighbours(&self, vertex: Vertex, direction: Direction) -> impl Iterator<Item = Vertex> {
        self.graph
            .neighbors_directed(NodeIndex::new(vertex.index()), direction)
            .map(vertex_at_index)
    }

    pub fn parents(&self, vertex: Vertex) -> impl Iterator<Item = Vertex> {
        self.neighbours(vertex, Incoming)
    }

    pub fn children(&self, vertex: Vertex) -> impl Iterator<Item = Vertex> {
        self.neighbours(vertex, Outgoing)
    }

    /// The vertex that a path in the document lies in; for a disposition, its source.
    pub fn vertex_at(&self, path: &str) -> Option<Vertex> {
        let (list, rest) = path.split_once('[')?;
        let index = rest.split_once(']')?.0.parse::<usize>().ok()?;
        let manifest = self.manifest();
        match list {
            "nodes" => manifest.nodes.get(index).map(|_| Vertex::new(index)),
            "transforms" => manifest.transforms.get(index).map(|_| self.edge_vertex(index)),
            "operations" => manifest.operations.get(index).map(|_| self.binding_vertex(index)),
            "dispositions" => self.find_node(manifest.dispositions.get(index)?.key()),
            _ => None,
        }
    }

    /// The vertex that a finding is about, if the finding is about this manifest.
    pub fn vertex_of(&self, finding: &Finding) -> Option<Vertex> {
        self.vertex_at(finding.path.as_deref()?)
    }

    /// The nodes that have each logical hash, those nearest to execution first.
    pub fn with_logical_hash(&self) -> HashMap<&str, Vec<Vertex>> {
        let mut found = HashMap::<_, Vec<_>>::new();
        for &stage in Stage::ALL.iter().rev() {
            for (vertex, node) in self.nodes().iter_enumerated().filter(|(_, node)| node.stage == stage) {
                found.entry(&*node.logical_f32_sha256).or_default().push(vertex);
            }
        }
        found
    }

    /// The sources that a vertex descends from, nearest first.
    pub fn sources_of(&self, vertex: Vertex) -> Vec<Vertex> {
        let mut ancestors = self.reach([vertex], |vertex| self.parents(vertex));
        ancestors.retain(|&node| self.is_at(node, Stage::Source));
        ancestors
    }

    /// The number of nodes and their bytes, by stage and codec.
    pub fn totals(&self) -> BTreeMap<(Stage, &str), (usize, u128)> {
        let mut totals = BTreeMap::<_, (usize, u128)>::new();
        for node in &self.manifest().nodes {
            let (count, bytes) = totals.entry((node.stage, node.codec.name())).or_default();
            *count += 1;
            *bytes += u128::from(node.byte_len);
        }
        totals
    }
}

impl<'a> Item<'a> {
    pub fn id(self) -> &'a str {
        match self {
            Self::Node(node) => node.key(),
            Self::Edge(edge) => edge.key(),
            Self::Binding(binding) => binding.key(),
        }
    }
}

/// The place of the first item with each key.
fn first_by_key<T: Keyed, Id: From<usize>>(items: &[T]) -> HashMap<&str, Id> {
    let last_first = items.iter().enumerate().rev();
    last_first.map(|(index, item)| (item.key(), index.into())).collect()
}

fn connect(manifest: &Manifest, ids: &HashMap<&str, Vertex>) -> DiGraph<(), ()> {
    let edges = manifest.transforms.iter().map(|edge| (&edge.inputs[..], &edge.outputs[..]));
    let users = edges.chain(manifest.operations.iter().map(|binding| (&binding.inputs[..], &[][..])));
    let count = manifest.nodes.len() + manifest.transforms.len() + manifest.operations.len();
    let mut graph = DiGraph::with_capacity(count, count);
    for _ in &manifest.nodes {
        graph.add_node(());
    }
    let known = |port: &Port| ids.get(&*port.node_id).map(|&node| NodeIndex::new(node.index()));
    // petgraph lists the latest neighbour first, so the ports go in backwards.
    for (inputs, outputs) in users {
        let user = graph.add_node(());
        for node in inputs.iter().rev().filter_map(known) {
            graph.add_edge(node, user, ());
        }
        for node in outputs.iter().rev().filter_map(known) {
            graph.add_edge(user, node, ());
        }
    }
    graph
}

fn vertex_at_index(index: NodeIndex) -> Vertex {
    Vertex::new(index.index())
}
