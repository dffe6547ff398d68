//! Each output of the graph against its own output of the module: by name, and else by place.

use super::names::{CacheSlot, is_index, named_after};
use crate::{
    engine::probe::rounding::arithmetic_by_value,
    finding::Verdict,
    graph::operators::{Operators, ValueId},
    tensor::{
        Distance, NamedTensors, Tensor,
        compare::{
            Mismatch, deviation,
            tolerance::{Arithmetic, export, noise},
        },
    },
};

/// An output of the graph, or one of the module's that the graph lacks.
pub struct HeldOutput {
    pub in_graph: Option<String>,
    pub in_module: Option<String>,
    pub verdict: Verdict,
    /// In words, with both names.
    pub detail: String,
    /// Its place among the module's outputs.
    pub(super) partner: Option<usize>,
    pub(super) value: Option<ValueId>,
    pub(super) arithmetic: Arithmetic,
    /// In the L2 norm, if the two are floats of one shape, and differ by more than needs no excuse.
    pub(super) relative_error: Option<f64>,
}

/// A tensor among the graph's outputs. A sequence has several.
pub struct Made {
    pub name: String,
    pub value: Option<ValueId>,
    pub tensor: Tensor,
}

/// One for each of `made`, and then one for each of `expected` that is left over.
pub fn hold(graph: &Operators, expected: &NamedTensors, made: &[Made]) -> Vec<HeldOutput> {
    let partners = partners(graph, expected, made);
    let arithmetic = arithmetic_by_value(graph);
    let mut held = Vec::new();
    for (made, &partner) in made.iter().zip(&partners) {
        let mut output = HeldOutput::new(Some(made), partner, expected);
        output.arithmetic = made.value.map_or(Arithmetic::Exact, |value| arithmetic[value]);
        match partner {
            None => output.lack_in_module(&made.name),
            Some(_) if is_stand_in(graph, made) => {
                output.detail = format!("the graph leaves its output `{}` empty", made.name);
                output.verdict = Verdict::Unchecked("the graph leaves it empty, for its caller to keep".into());
            }
            Some(place) => output.compare(expected, place, made),
        }
        held.push(output);
    }
    for place in (0..expected.len()).filter(|&place| !partners.contains(&Some(place))) {
        let mut output = HeldOutput::new(None, Some(place), expected);
        output.lack_in_graph(&expected[place].0);
        held.push(output);
    }
    held
}

/// `output.logits` is `logits`, and the only output has no path.
fn inner_path(path: &str) -> &str {
    path.split_once('.').map_or("", |(_, inner)| inner)
}

/// For each of the graph's outputs, the place of the module's.
fn partners(graph: &Operators, expected: &NamedTensors, made: &[Made]) -> Vec<Option<usize>> {
    let paths: Vec<_> = expected.iter().map(|(path, _)| inner_path(path)).collect();
    let by_name = |made: &Made| {
        if is_named_by_exporter(graph, made) {
            None
        } else {
            named_after(&made.name, &paths)
        }
    };
    let mut partners: Vec<_> = made.iter().map(by_name).collect();
    let mut rest = in_order_of_export(graph, &paths);
    rest.retain(|&place| !partners.contains(&Some(place)));
    for (partner, place) in partners.iter_mut().filter(|partner| partner.is_none()).zip(rest) {
        *partner = Some(place);
    }
    partners
}

/// The `dynamo` exporter calls the result of the node `node_mean` `mean`, which may be a key only by chance.
fn is_named_by_exporter(graph: &Operators, made: &Made) -> bool {
    let producer = made.value.and_then(|value| graph.producer(value));
    producer.is_some_and(|node| graph.proto(node).name().strip_prefix("node_") == Some(&made.name))
}

/// A cache leaves a graph in the order in which it enters: layer by layer, or all keys before all values.
fn in_order_of_export(graph: &Operators, paths: &[&str]) -> Vec<usize> {
    let entering: Vec<_> = graph.input_names().into_iter().filter_map(CacheSlot::of).collect();
    let turn = |place: usize| entering.iter().position(|&slot| CacheSlot::of(paths[place]) == Some(slot));
    let mut order: Vec<_> = (0..paths.len()).collect();
    let of_cache: Vec<_> = (0..paths.len()).filter(|&place| turn(place).is_some()).collect();
    let mut as_entering = of_cache.clone();
    as_entering.sort_by_key(|&place| turn(place));
    for (position, place) in of_cache.into_iter().zip(as_entering) {
        order[position] = place;
    }
    order
}

/// Once it has a cache, Optimum's merged decoder gives an empty stand-in for the part that never changes.
fn is_stand_in(graph: &Operators, made: &Made) -> bool {
    let is_merged = graph.input_names().contains(&"use_cache_branch");
    is_merged && made.tensor.is_empty() && CacheSlot::of(&made.name).is_some_and(|slot| slot.is_cross_attention)
}

impl HeldOutput {
    /// It has failed until something says otherwise.
    fn new(made: Option<&Made>, partner: Option<usize>, expected: &NamedTensors) -> Self {
        Self {
            in_graph: made.map(|made| made.name.clone()),
            in_module: partner.map(|place| expected[place].0.clone()),
            verdict: Verdict::Failed,
            detail: String::new(),
            partner,
            value: made.and_then(|made| made.value),
            arithmetic: Arithmetic::Exact,
            relative_error: None,
        }
    }

    fn lack_in_module(&mut self, name: &str) {
        self.detail = format!("the module gives nothing for the graph's output `{name}`");
        if CacheSlot::of(name).is_some() {
            self.verdict = Verdict::Unchecked("the module returned no such cache".into());
        }
    }

    /// An export may leave out a named output, such as a cache. Without an item of a tuple, no caller can use it.
    fn lack_in_graph(&mut self, path: &str) {
        self.detail = format!("the graph has no output for the module's `{path}`");
        if !is_index(inner_path(path)) {
            self.verdict = Verdict::Unchecked("the graph has no output for it".into());
        }
    }

    fn compare(&mut self, of_module: &NamedTensors, place: usize, Made { name, tensor: made, .. }: &Made) {
        let (path, expected) = &of_module[place];
        self.arithmetic = self.arithmetic.max(Arithmetic::of_type(expected.dtype()));
        let floor = export::floor(self.arithmetic);
        let off_by = deviation(expected, made);
        if off_by <= floor {
            self.detail = format!("the graph's output `{name}` is the module's `{path}`");
            self.verdict = if expected.is_empty() {
                Verdict::Unchecked("it has no elements".into())
            } else if expected.stats().nans == expected.len() {
                Verdict::Unchecked("it is all NaN on both sides".into())
            } else {
                Verdict::Passed
            };
            return;
        }
        let crossed = of_module.iter().find(|(_, other)| deviation(other, made) <= floor);
        let how = match (crossed, Mismatch::between(expected, made)) {
            (Some((other, _)), _) => format!("it is the module's `{other}`"),
            (None, Mismatch::Floats(distance)) => distance.to_string(),
            (None, mismatch) => format!("it {mismatch}"),
        };
        self.detail = format!("the graph's output `{name}` is not the module's `{path}`: {how}");
        if expected.dtype().is_float() && off_by.is_finite() {
            self.relative_error = Some(Distance::between(expected, made).relative());
        }
    }

    pub(super) fn excuse(&mut self) {
        const EVIDENCE: &str = "a change in the last digits of the inputs and biases moves it as much";
        if self.relative_error.is_some_and(|error| error > noise::SWAMPED) {
            self.verdict = Verdict::Unchecked(format!("it is too noisy to judge: {EVIDENCE}"));
        } else {
            self.verdict = Verdict::Passed;
            self.detail += &format!("; that is rounding, since {EVIDENCE}");
        }
    }
}
