//! Two graphs on the same inputs, operator by operator, at any depth.
//!
//! After each value of the second graph is compared, it is replaced by the first's. So every operator is judged on the
//! first graph's inputs, and one that only passes an earlier error on is not blamed for it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io,
    ops::ControlFlow,
};

use typed_index_collections::{TiSlice, TiVec};

use super::{
    Difference, Options, Site,
    originals::{Found, Originals},
    rerun::{RerunError, as_recorded, open_graph, recorded_call},
};
use crate::{
    engine::{
        probe::{
            Call, Values, Visitor,
            pairs::{Pair, is_op, pairs, principal},
        },
        task::Context,
    },
    finding::Unchecked,
    format::record::{Entry, Record},
    graph::operators::{NodeId, NodePath, Operators, ValueId},
    tensor::{
        Tensor,
        compare::compare,
        compare::{Measure, Tolerance},
    },
};

/// A value of the first graph that the second does not reproduce exactly.
#[derive(Clone)]
pub struct OperatorGap {
    /// In the first graph.
    pub site: Site,
    /// The second graph's node, if the two were matched by content.
    pub other_node: Option<String>,
    pub value: String,
    pub measure: Measure,
    /// Its relative RMS error.
    pub added: f64,
}

#[derive(Default)]
pub struct Ranking {
    /// The first operator that differs beyond the tolerance.
    pub culprit: Option<OperatorGap>,
    /// The operators that add error, the worst first. Constants are left out, and their readers listed.
    pub gaps: Vec<OperatorGap>,
    pub unchecked: Vec<Unchecked>,
    pub notes: Vec<String>,
}

/// A graph with its inputs, and how to run it.
pub struct Contender<'a> {
    pub call: &'a Call,
    pub context: &'a Context,
}

impl Difference {
    pub(super) fn compare_operators(&mut self, a: &Record, b: &Record, options: &Options) {
        let index = self.first().map(|gap| gap.entry);
        let entries = index.and_then(|index| a.entries.get(index).zip(b.entries.get(index)));
        let Some((ours, theirs)) = entries else { return };
        if !options.may_rerun {
            return;
        }
        match rank_recorded([a, b], [ours, theirs], options) {
            Ok(ranking) => {
                self.culprit = ranking.culprit;
                self.ranking = ranking.gaps;
                self.notes.extend(ranking.notes);
                self.checks.unchecked.extend(ranking.unchecked);
            }
            Err(why) => self.notes.push(format!("the operators were not compared: {why}")),
        }
    }
}

fn rank_recorded([a, b]: [&Record; 2], [ours, theirs]: [&Entry; 2], options: &Options) -> Result<Ranking, RerunError> {
    let first = recorded_call(a, ours, &open_graph(a, ours.graph())?)?;
    let second = recorded_call(a, ours, &open_graph(b, theirs.graph())?)?;
    let first = Contender {
        call: &first,
        context: &as_recorded(a, options.context),
    };
    let second = Contender {
        call: &second,
        context: &as_recorded(b, options.context),
    };
    rank(first, second, options.tolerance)
}

pub fn rank(a: Contender, b: Contender, tolerance: Tolerance) -> Result<Ranking, RerunError> {
    let (first, second) = (&a.call.graph, &b.call.graph);
    let pairs = pairs(first, second);
    let varies = second.varying();
    let is_named = |node: &NodeId| second.nodes[*node].makes().any(|value| pairs.contains_key(&value));
    let layers: Vec<_> = second
        .order
        .iter()
        .copied()
        .filter(|&node| is_layer(second, node, &varies))
        .collect();
    // Another exporter wrote it, if few of its layers have the first graph's names.
    let by_content = pairs.values().all(|pair| pair.encoding.is_none())
        && layers.iter().filter(|node| is_named(node)).count() * 2 < layers.len();
    let unnamed = layers.into_iter().filter(|node| by_content && !is_named(node)).collect();
    let names: HashSet<_> = pairs.values().map(|pair| &*pair.name).collect();

    let mut ranking = Ranking::default();
    let mut prober = a.call.prober(a.context)?;
    let originals = Originals::take(&mut prober, a.call, &names, by_content)?;
    ranking
        .unchecked
        .extend(prober.closed.iter().map(|closed| closed.unchecked(first)));

    prober = b.call.prober(b.context)?;
    let mut ranker = Ranker {
        first,
        second,
        pairs: &pairs,
        names,
        unnamed,
        varies,
        originals,
        tolerance,
        exact: Values::new(),
        replacements: Values::new(),
        culprit: None,
        worst: BTreeMap::new(),
        read_back: Ok(()),
    };
    let swept = prober.sweep(b.call.inputs.clone(), &second.main().order, &mut ranker);
    ranker.read_back?;
    for unchecked in prober.closed.iter().map(|closed| closed.unchecked(second)) {
        if !ranking.unchecked.contains(&unchecked) {
            ranking.unchecked.push(unchecked);
        }
    }
    // What differs before a node that fails still holds.
    ranking.notes.extend(
        swept
            .err()
            .map(|failure| format!("not all operators were compared: {}", failure.error)),
    );
    if [first, second]
        .iter()
        .any(|graph| graph.nodes.iter().any(|node| node.is_random))
    {
        ranking
            .notes
            .push("a graph draws random numbers, and drew new ones when its operators were compared".into());
    }
    if by_content {
        ranking
            .notes
            .push("the graphs name their values differently, so layers were matched by their outputs".into());
    }
    ranking.culprit = ranker.culprit;
    ranking.gaps = ranker.worst.into_values().collect();
    ranking.gaps.sort_by(|a, b| b.added.total_cmp(&a.added));
    Ok(ranking)
}

/// Whether it applies a weight, or is a fused operator. Any exporter's graph has the outputs of those.
fn is_layer(graph: &Operators, node: NodeId, varies: &TiSlice<ValueId, bool>) -> bool {
    let proto = graph.proto(node);
    let is_weight = |value: ValueId| {
        graph
            .initializer(value)
            .is_some_and(|weight| weight.dims.iter().product::<i64>() > 8)
    };
    let operator = &graph.nodes[node];
    let is_fused = proto.domain() == "com.microsoft";
    !operator.is_holder()
        && operator.makes().any(|value| varies[value])
        && (is_fused || operator.reads().any(is_weight))
}

/// Follows the second graph as it runs.
struct Ranker<'a> {
    first: &'a Operators,
    second: &'a Operators,
    pairs: &'a HashMap<ValueId, Pair>,
    names: HashSet<&'a str>,
    /// The layers to match by content.
    unnamed: HashSet<NodeId>,
    varies: TiVec<ValueId, bool>,
    originals: Originals,
    tolerance: Tolerance,
    /// By a value of integers: the floats that it should stand for, for the node that dequantises it.
    exact: Values,
    replacements: Values,
    culprit: Option<OperatorGap>,
    /// For each value, the run of it that added most.
    worst: BTreeMap<ValueId, OperatorGap>,
    read_back: io::Result<()>,
}

impl Ranker<'_> {
    fn visit(&mut self, node: NodeId, value: ValueId, made: &Tensor) -> io::Result<()> {
        let dequantised = self.second.nodes[node]
            .input(0)
            .filter(|_| is_op(self.second, node, "DequantizeLinear"));
        if let Some(exact) = dequantised.and_then(|integers| self.exact.get(&integers)) {
            self.replacements.insert(value, exact.cast(made.dtype()));
            return Ok(());
        }
        let pair = self.pairs.get(&value);
        let found = match pair {
            Some(pair) => self.originals.next_named(&pair.name)?,
            None if self.unnamed.contains(&node) && made.dtype().is_float() => self.originals.nearest(made)?,
            None => None,
        };
        let Some(found) = found else { return Ok(()) };
        let encoding = pair.and_then(|pair| pair.encoding.as_ref());
        let theirs = encoding.map_or_else(|| made.clone(), |encoding| encoding.decode(made));
        // A quantised graph may give a float's name to its integers.
        if found.tensor.dtype().is_float() != theirs.dtype().is_float() {
            return Ok(());
        }
        // As between two records, B is the reference.
        let measure = compare(&theirs, &found.tensor, self.tolerance);
        if matches!(measure, Measure::Equal) {
            return Ok(());
        }
        self.note(&found, value, measure, pair.is_none().then(|| self.second.label(node)));
        if self.varies[value] && found.tensor.shape() == made.shape() && made.dtype().is_numeric() {
            let own = encoding.map_or_else(
                || found.tensor.cast(made.dtype()),
                |encoding| encoding.encode(&found.tensor, made.dtype()),
            );
            self.replacements.insert(value, own);
            self.exact.extend(encoding.map(|_| (value, found.tensor)));
        }
        Ok(())
    }

    fn note(&mut self, found: &Found, value: ValueId, measure: Measure, other_node: Option<String>) {
        let node = principal(self.first, found.path.node, |name| other_node.is_some() || self.names.contains(name));
        let gap = OperatorGap {
            site: Site::of(self.first, &NodePath { node, ..found.path.clone() }),
            other_node,
            value: found.name.clone(),
            added: measure.distance().map_or(0.0, |distance| distance.relative()),
            measure,
        };
        if self.culprit.is_none() && gap.measure.differs() {
            self.culprit = Some(gap.clone());
        }
        if self.varies[value] && gap.added > self.worst.get(&value).map_or(0.0, |worst| worst.added) {
            self.worst.insert(value, gap);
        }
    }
}

impl Visitor for Ranker<'_> {
    fn ran(&mut self, path: &NodePath, values: &Values) -> ControlFlow<()> {
        let second = self.second;
        let mut made = second.nodes[path.node]
            .makes()
            .filter_map(|value| Some((value, values.get(&value)?)));
        self.read_back = made.try_for_each(|(value, tensor)| self.visit(path.node, value, tensor));
        if self.read_back.is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }

    fn may_replace(&self, node: NodeId) -> bool {
        let is_compared = |value: ValueId| {
            self.varies[value] && (self.pairs.contains_key(&value) || is_op(self.second, node, "DequantizeLinear"))
        };
        self.unnamed.contains(&node) || self.second.nodes[node].makes().any(is_compared)
    }

    fn replacements(&mut self) -> Values {
        std::mem::take(&mut self.replacements)
    }
}
