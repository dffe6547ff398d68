//! Following the reference as it runs, and pairing each of its values with the one that it stands for in the other.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io,
    ops::ControlFlow,
};

use typed_index_collections::{TiSlice, TiVec};

use super::{
    OperatorGap, Ranking,
    originals::{Found, Originals},
};
use crate::{
    engine::{
        diagnose::diff::rerun::Site,
        probe::{
            Values, Visitor, made_by,
            pairs::{Pair, is_op, pairs, principal},
            stop_if,
        },
    },
    graph::operators::{NodeId, NodePath, Operators, ValueId},
    tensor::{
        Tensor,
        compare::{Measure, Tolerance, compare},
    },
};

/// An initializer with no more elements is taken for a shape or a setting, and not for a weight.
const LARGEST_SETTING: i64 = 8;

/// How the reference's values find theirs in the other graph.
pub struct Matching<'a> {
    pub reference: &'a Operators,
    pub other: &'a Operators,
    /// The layers of the reference whose outputs are looked for among all the other's floats.
    pub by_content: HashSet<NodeId>,
    by_name: HashMap<ValueId, Pair>,
    /// The other's names in those pairs.
    paired_names: HashSet<String>,
    /// Of the reference's values.
    varies: TiVec<ValueId, bool>,
}

impl<'a> Matching<'a> {
    pub fn new(reference: &'a Operators, other: &'a Operators) -> Self {
        let by_name = pairs(other, reference);
        let varies = reference.varying();
        let layers = reference.order.iter().filter(|&&node| is_layer(reference, node, &varies));
        let (named, mut unnamed): (HashSet<NodeId>, HashSet<NodeId>) =
            layers.partition(|&&node| reference.nodes[node].makes().any(|value| by_name.contains_key(&value)));
        let is_quantised_copy = by_name.values().any(|pair| pair.encoding.is_some());
        let is_of_another_exporter = !is_quantised_copy && named.len() < unnamed.len();
        if !is_of_another_exporter {
            unnamed.clear();
        }
        let paired_names = by_name.values().map(|pair| pair.name.clone()).collect();
        Self {
            reference,
            other,
            by_content: unnamed,
            by_name,
            paired_names,
            varies,
        }
    }

    /// Whether a value of the other graph must be kept.
    pub fn needs(&self, name: &str, tensor: &Tensor) -> bool {
        self.paired_names.contains(name) || (!self.by_content.is_empty() && tensor.dtype().is_float())
    }
}

/// Whether it applies a weight, or is a fused operator. Any exporter's graph has the outputs of those.
fn is_layer(graph: &Operators, node: NodeId, varies: &TiSlice<ValueId, bool>) -> bool {
    let operator = &graph.nodes[node];
    let mut initializers = operator.reads().filter_map(|value| graph.initializer(value));
    let has_weight = initializers.any(|stored| stored.dims.iter().product::<i64>() > LARGEST_SETTING);
    let is_fused = graph.proto(node).domain() == "com.microsoft";
    !operator.is_holder() && operator.makes().any(|value| varies[value]) && (is_fused || has_weight)
}

pub struct Ranker<'a> {
    matching: &'a Matching<'a>,
    originals: Originals,
    tolerance: Tolerance,
    /// By a value of integers: the floats that it should stand for, for the node that dequantises it.
    exact: Values,
    replacements: Values,
    culprit: Option<OperatorGap>,
    /// For each value, the run of it that added most.
    worst: BTreeMap<ValueId, OperatorGap>,
    /// Set if the other's values could not be read back.
    failure: Option<io::Error>,
}

impl<'a> Ranker<'a> {
    pub fn new(matching: &'a Matching, originals: Originals, tolerance: Tolerance) -> Self {
        Self {
            matching,
            originals,
            tolerance,
            exact: Values::new(),
            replacements: Values::new(),
            culprit: None,
            worst: BTreeMap::new(),
            failure: None,
        }
    }

    pub fn finish(self) -> io::Result<Ranking> {
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        let mut gaps: Vec<_> = self.worst.into_values().collect();
        gaps.sort_by(|left, right| right.added.total_cmp(&left.added));
        Ok(Ranking { culprit: self.culprit, gaps, ..Ranking::default() })
    }

    fn visit(&mut self, node: NodeId, value: ValueId, made: &Tensor) -> io::Result<()> {
        let Matching { reference, by_name, by_content, varies, .. } = self.matching;
        if is_op(reference, node, "DequantizeLinear")
            && let Some(exact) = reference.nodes[node].input(0).and_then(|integers| self.exact.get(&integers))
        {
            self.replacements.insert(value, exact.cast(made.dtype()));
            return Ok(());
        }
        let pair = by_name.get(&value);
        let found = match pair {
            Some(pair) => self.originals.next_named(&pair.name)?,
            None if by_content.contains(&node) && made.dtype().is_float() => self.originals.nearest(made)?,
            None => None,
        };
        let Some(found) = found else { return Ok(()) };
        let encoding = pair.and_then(|pair| pair.encoding.as_ref());
        let decoded = encoding.map_or_else(|| made.clone(), |encoding| encoding.decode(made));
        // A quantised graph may give a float's name to its integers.
        if found.tensor.dtype().is_float() != decoded.dtype().is_float() {
            return Ok(());
        }
        let measure = compare(&decoded, &found.tensor, self.tolerance);
        if matches!(measure, Measure::Equal) {
            return Ok(());
        }
        self.note(&found, value, measure, pair.is_none().then(|| reference.label(node)));

        let is_replaceable = varies[value] && found.tensor.shape() == made.shape() && made.dtype().is_numeric();
        match encoding {
            _ if !is_replaceable => {}
            Some(encoding) => {
                self.replacements.insert(value, encoding.encode(&found.tensor, made.dtype()));
                self.exact.insert(value, found.tensor);
            }
            None => _ = self.replacements.insert(value, found.tensor.cast(made.dtype())),
        }
        Ok(())
    }

    fn note(&mut self, found: &Found, value: ValueId, measure: Measure, reference_node: Option<String>) {
        let Matching { other, paired_names, varies, .. } = self.matching;
        let node = principal(other, found.path.node, |name| reference_node.is_some() || paired_names.contains(name));
        let gap = OperatorGap {
            site: Site::of(other, &NodePath { node, ..found.path.clone() }),
            reference_node,
            value: found.name.clone(),
            added: measure.distance().map_or(0.0, |distance| distance.relative()),
            measure,
        };
        if self.culprit.is_none() && gap.measure.differs() {
            self.culprit = Some(gap.clone());
        }
        if varies[value] && gap.added > self.worst.get(&value).map_or(0.0, |worst| worst.added) {
            self.worst.insert(value, gap);
        }
    }
}

impl Visitor for Ranker<'_> {
    fn ran(&mut self, path: &NodePath, values: &Values) -> ControlFlow<()> {
        let mut made = made_by(&self.matching.reference.nodes[path.node], values);
        self.failure = made.find_map(|(value, tensor)| self.visit(path.node, value, tensor).err());
        stop_if(self.failure.is_some())
    }

    fn may_replace(&self, node: NodeId) -> bool {
        let Matching { reference, by_name, by_content, varies, .. } = self.matching;
        let dequantises = is_op(reference, node, "DequantizeLinear");
        let is_compared = |value: ValueId| varies[value] && (dequantises || by_name.contains_key(&value));
        by_content.contains(&node) || reference.nodes[node].makes().any(is_compared)
    }

    fn replacements(&mut self) -> Values {
        std::mem::take(&mut self.replacements)
    }
}
