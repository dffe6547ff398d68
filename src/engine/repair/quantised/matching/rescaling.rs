//! Whether the quantised weights are the reference's: rounded, or first rescaled by channel as AWQ and SmoothQuant do.
//!
//! A repair against another model would silently make a third. In a rescaled one, some values have the reference's
//! names and other sizes, so its layers are compared only where the factors have cancelled: at the outputs of its
//! blocks.

use std::{
    collections::{HashMap, HashSet},
    iter::zip,
};

use super::{Matching, Span, operands_of};
use crate::{
    engine::{repair::error::WrongReference, weights::Dequantised},
    graph::operators::{NodeId, Operators, ValueId},
    tensor::{
        Distance, Squares,
        compare::tolerance::initializers::{CORRECTED_STEPS, SAME_WEIGHT, STEP_SHARE},
    },
};

/// Each round fits the factors of the rows, and then those of the columns.
const FITTING_ROUNDS: usize = 4;
/// Factors are taken for real if they leave no more than this share of the error's power.
const MOST_LEFT: f64 = 0.7;
/// Factors that were all meant to be 1 still vary by about this share, for they are fitted to rounded weights.
const LEAST_SPREAD: f64 = 0.05;

/// A quantised weight, with the reference's in the same order.
pub struct WeightPair {
    pub original: ValueId,
    pub exact: Vec<f32>,
    pub decoded: Dequantised,
    /// Whether the reference stores the matrix the other way round.
    is_transposed: bool,
}

/// One for each row of a matrix, and one for each column.
pub struct Factors([Vec<f64>; 2]);

#[derive(Default)]
pub struct Rescaling {
    /// By the reference's weight, in the order of its [`WeightPair`].
    pub factors: HashMap<ValueId, Factors>,
    /// The reference's values that the quantised graph has at other sizes.
    pub values: HashSet<ValueId>,
    /// The reference's weights that the quantised graph has as other floats.
    changed: HashSet<ValueId>,
    /// The few of the reference's weights that the quantised ones were not made from.
    pub foreign: Vec<ValueId>,
    /// The weights whose output channels are rescaled.
    of_outputs: HashSet<ValueId>,
}

/// Each quantised weight of the span for which the reference's span reads one of its shape.
pub fn weight_pairs<'a>(matching: &'a Matching, span: &'a Span) -> impl Iterator<Item = WeightPair> + 'a {
    let operands = operands_of(&matching.quantised, &span.quantised_nodes);
    let decoded = operands.filter_map(|value| Dequantised::of_initializer(&matching.quantised, value));
    decoded
        .filter(|decoded| decoded.values.len() > 1)
        .filter_map(|decoded| with_nearest_original(matching, span, decoded))
}

fn with_nearest_original(matching: &Matching, span: &Span, decoded: Dequantised) -> Option<WeightPair> {
    let reference = &matching.reference;
    let mut candidates = Vec::new();
    for value in operands_of(reference, &span.original_nodes) {
        let Some(tensor) = reference.transient(value).filter(|tensor| tensor.dtype().is_float()) else {
            continue;
        };
        // An exporter may store the matrix either way round.
        if tensor.rank() == 2 && tensor.shape().iter().rev().eq(&decoded.shape) {
            candidates.push((value, tensor.permuted(&[1, 0]), true));
        }
        if tensor.shape() == decoded.shape {
            candidates.push((value, tensor, false));
        }
    }
    let measured = candidates.into_iter().map(|(value, tensor, is_transposed)| {
        let exact = tensor.to_f32();
        (Squares::of(&exact, &decoded.values).error, value, exact, is_transposed)
    });
    let (_, original, exact, is_transposed) = measured.min_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(WeightPair { original, exact, decoded, is_transposed })
}

impl WeightPair {
    /// The share of the elements that are more than so many steps off.
    fn strays(&self, steps: f32) -> f64 {
        let errors = zip(&self.exact, &self.decoded.values).map(|(exact, rounded)| (exact - rounded).abs());
        let strays = zip(errors, &self.decoded.grid.steps).filter(|&(error, step)| error > steps * step);
        strays.count() as f64 / self.exact.len() as f64
    }
}

impl Factors {
    /// By least squares. `None` unless they are all positive, and explain much of the difference.
    fn between(exact: &[f32], other: &[f32], shape: &[usize]) -> Option<Self> {
        let rows = *shape.first()?;
        let width = exact.len() / rows;
        // With as many factors as elements, anything would fit.
        if exact.len() < 4 * (rows + width) {
            return None;
        }
        let mut factors = [vec![1.0; rows], vec![1.0; width]];
        for axis in [1, 0].repeat(FITTING_ROUNDS) {
            let mut sums = vec![(0.0, 0.0); factors[axis].len()];
            for (index, (&exact, &other)) in zip(exact, other).enumerate() {
                let place = [index / width, index % width];
                let scaled = f64::from(exact) * factors[1 - axis][place[1 - axis]];
                sums[place[axis]].0 += scaled * f64::from(other);
                sums[place[axis]].1 += scaled * scaled;
            }
            let quotient = |(product, square): (f64, f64)| if square > 0.0 { product / square } else { 1.0 };
            factors[axis] = sums.into_iter().map(quotient).collect();
        }
        let factors = Self(factors);
        let mut rescaled = exact.to_vec();
        factors.apply(&mut rescaled);
        // A faint channel may be rounded to zeros.
        let is_positive = |all: &Vec<f64>| 20 * all.iter().filter(|&&factor| factor <= 0.0).count() <= all.len();
        let left = Squares::of(other, &rescaled);
        let explains = left.error < MOST_LEFT * Squares::of(other, exact).error && left.error < 0.25 * left.reference;
        // One factor for all is another weight, since nothing is gained by it.
        let is_by_channel = factors.vary_along(0) || factors.vary_along(1);
        (explains && is_by_channel && factors.0.iter().all(is_positive)).then_some(factors)
    }

    pub fn apply(&self, values: &mut [f32]) {
        let [of_rows, of_columns] = &self.0;
        for (row, of_row) in zip(values.chunks_mut(of_columns.len()), of_rows) {
            zip(row, of_columns).for_each(|(value, of_column)| *value *= (of_row * of_column) as f32);
        }
    }

    fn vary_along(&self, axis: usize) -> bool {
        let factors = &self.0[axis];
        let mean = factors.iter().sum::<f64>() / factors.len() as f64;
        let variance = factors.iter().map(|factor| (factor - mean).powi(2)).sum::<f64>() / factors.len() as f64;
        variance.sqrt() > LEAST_SPREAD * mean
    }
}

/// Whether the weight's first axis, as the graph stores it, is that of its reader's output channels.
fn has_outputs_first(graph: &Operators, weight: ValueId) -> bool {
    let Some((node, _)) = graph.uses(weight).next() else {
        return false;
    };
    let proto = graph.proto(node);
    match proto.op_type() {
        "Transpose" => graph.nodes[node].makes().any(|turned| !has_outputs_first(graph, turned)),
        "Gemm" => proto.find("transB").is_some_and(|attribute| attribute.i() == 1),
        op => op == "Conv",
    }
}

impl Rescaling {
    /// The matching has a cut at every name that both graphs share.
    pub fn of(matching: &Matching) -> Result<Self, WrongReference> {
        let mut rescaling = Self::default();
        rescaling.compare_quantised(matching)?;
        rescaling.compare_floats(matching)?;
        if !rescaling.is_empty() {
            rescaling.follow(&matching.reference);
        }
        Ok(rescaling)
    }

    pub fn is_empty(&self) -> bool {
        self.factors.is_empty()
    }

    /// Whether the reference's node reads or makes something that the quantised graph has at another size.
    pub fn touches(&self, reference: &Operators, node: NodeId) -> bool {
        let is_rescaled = |value| self.changed.contains(&value) || self.values.contains(&value);
        reference.nodes[node].touches().any(is_rescaled)
    }

    fn note(&mut self, reference: &Operators, weight: ValueId, factors: Factors, is_transposed: bool) {
        if factors.vary_along(usize::from(has_outputs_first(reference, weight) == is_transposed)) {
            self.of_outputs.insert(weight);
        }
        self.factors.insert(weight, factors);
    }

    /// Refuses if most of the quantised weights are neither roundings of the reference's, nor of rescaled ones.
    fn compare_quantised(&mut self, matching: &Matching) -> Result<(), WrongReference> {
        let mut compared = HashSet::new();
        let mut foreign = Vec::new();
        for span in matching.spans.iter().filter(|span| span.is_quantised) {
            for pair in weight_pairs(matching, span).filter(|pair| compared.insert(pair.original)) {
                if pair.strays(STEP_SHARE) < 0.05 {
                    continue;
                }
                match Factors::between(&pair.exact, &pair.decoded.values, &pair.decoded.shape) {
                    Some(factors) => self.note(&matching.reference, pair.original, factors, pair.is_transposed),
                    None if pair.strays(CORRECTED_STEPS) > 0.25 => foreign.push(pair.original),
                    None => {}
                }
            }
        }
        if 2 * foreign.len() > compared.len() {
            let names = foreign.iter().map(|&weight| matching.reference.values[weight].name.to_string());
            return Err(WrongReference::QuantisedWeights { names: names.collect() });
        }
        self.foreign = foreign;
        Ok(())
    }

    /// What the quantiser has left as floats must be the reference's own, or take up the factors of other weights.
    fn compare_floats(&mut self, matching: &Matching) -> Result<(), WrongReference> {
        let Matching { reference, quantised, bodies, .. } = matching;
        for (weight, stored) in reference.values.iter_enumerated() {
            let twin = bodies.get(&stored.body).and_then(|&body| quantised.find_in(body, &stored.name));
            let floats = |graph: &Operators, value: ValueId| {
                graph.initializer(value)?;
                graph.transient(value).filter(|tensor| tensor.dtype().is_float())
            };
            let Some((kept, original)) = twin.and_then(|twin| floats(quantised, twin)).zip(floats(reference, weight))
            else {
                continue;
            };
            if original.shape() != kept.shape()
                || original.bytes() == kept.bytes()
                || Distance::between(&original, &kept).relative() <= SAME_WEIGHT
            {
                continue;
            }
            let refusal = || WrongReference::FloatWeight { name: stored.name.to_string() };
            if self.is_empty() {
                return Err(refusal());
            }
            self.changed.insert(weight);
            if is_matrix(original.shape()) {
                let factors = Factors::between(&original.to_f32(), &kept.to_f32(), original.shape());
                self.note(reference, weight, factors.ok_or_else(refusal)?, false);
            }
        }
        Ok(())
    }

    /// From where factors come in, up to the next weight, which takes them out.
    fn follow(&mut self, graph: &Operators) {
        let varies = graph.varying();
        for &node in graph.order.iter().filter(|&&node| !graph.reads_only_shape(node)) {
            let operator = &graph.nodes[node];
            if operator.is_holder() {
                continue;
            }
            let constants = operator.reads().filter(|&value| !varies[value]);
            let constants: Vec<_> = constants.map(|value| stored_behind(graph, value)).collect();
            let is_weight = |&value: &ValueId| {
                graph
                    .initializer(value)
                    .and_then(|it| it.shape())
                    .is_some_and(|it| is_matrix(&it))
            };
            let multiplies = ["MatMul", "Gemm", "Conv"].contains(&graph.proto(node).op_type());
            let reads_rescaled = operator.reads().any(|value| self.values.contains(&value));
            let rescaled_results = match constants.iter().copied().find(is_weight) {
                Some(weight) if multiplies => usize::from(self.of_outputs.contains(&weight)),
                _ if reads_rescaled => operator.outputs.len(),
                // A fused normalisation also gives its input's sum, which its gain does not touch.
                _ => usize::from(constants.iter().any(|value| self.changed.contains(value))),
            };
            self.values
                .extend(operator.makes().take(rescaled_results).filter(|&value| varies[value]));
        }
    }
}

fn is_matrix(shape: &[usize]) -> bool {
    shape.iter().filter(|&&extent| extent > 1).count() > 1
}

/// The constant that a value is a transposed or reshaped copy of.
fn stored_behind(graph: &Operators, value: ValueId) -> ValueId {
    let operand = |&value: &ValueId| graph.nodes[graph.producer(value)?].input(0);
    std::iter::successors(Some(value), operand).last().unwrap_or(value)
}
