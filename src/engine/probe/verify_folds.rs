//! Comparing every folded value and shape fact with a run of the original in ONNX Runtime.

use std::{collections::HashSet, ops::ControlFlow};

use typed_index_collections::{TiVec, ti_vec};

use super::{
    Failure, ProbeError, Prober, Values, each_node,
    rules::{CENSUS_DIFFERS, CENSUS_UNVERIFIED},
    sweep::made_by,
};
use crate::{
    engine::{
        census::{Census, Sizing, Status},
        context::Context,
    },
    finding::{Checks, Finding, Unchecked},
    graph::operators::{NodeId, NodePath, ValueId},
    tensor::{
        MAX_BUILT_BYTES, Scalar, Tensor, byte_count,
        compare::{is_same_number, tolerance::folding},
        coordinates, counted, dims,
        random::sample,
    },
};

#[derive(Default)]
pub struct FoldVerification {
    /// How many folded values were compared.
    pub values: usize,
    /// How many shapes were compared.
    pub shapes: usize,
    pub differences: usize,
    /// How many nodes were not run, at any depth.
    pub unchecked: usize,
    pub checks: Checks,
    pub findings: Vec<Finding>,
}

/// What the integer and boolean inputs hold. Seeded ones may be indices out of range, and take only one branch.
#[derive(Clone, Copy)]
enum Integers {
    Seeded,
    All(i128),
}

impl FoldVerification {
    pub fn summary(&self) -> String {
        format!(
            "held {} and {} against ONNX Runtime: {}, {} unchecked",
            counted(self.values, "folded value"),
            counted(self.shapes, "shape"),
            counted(self.differences, "difference"),
            counted(self.unchecked, "node")
        )
    }
}

/// The inputs are made up, and what the pins leave open gets a size that suits the model.
pub fn verify_folds(census: &Census, context: &Context) -> Result<FoldVerification, ProbeError> {
    let mut verifier = Verifier {
        census,
        result: FoldVerification::default(),
        tried: Vec::new(),
        checked: HashSet::new(),
        failures: Vec::new(),
        has_run_whole: false,
    };
    for sizing in [Sizing::Usual, Sizing::AboveOne] {
        verifier.try_sizing(sizing, context)?;
        if verifier.is_done() {
            break;
        }
    }
    verifier.conclude();
    Ok(verifier.result)
}

/// Runs the original on one set of made-up inputs after another, until they have reached what they can.
struct Verifier<'a> {
    census: &'a Census,
    result: FoldVerification,
    tried: Vec<Values>,
    checked: HashSet<NodeId>,
    failures: Vec<Failure>,
    has_run_whole: bool,
}

impl Verifier<'_> {
    fn try_sizing(&mut self, sizing: Sizing, context: &Context) -> Result<(), ProbeError> {
        let census = self.census;
        let sized = Census::take(census.graph.clone(), census.pins_for_a_run(sizing), census.budget)?;
        let attempts = [Integers::Seeded, Integers::All(0), Integers::All(1)]
            .map(|integers| made_up_inputs(census, &sized, integers));
        let nodes = runnable(&sized);
        let mut prober = Prober::new(sized, context)?;
        for inputs in attempts {
            match inputs {
                Err(error) if self.tried.is_empty() => return Err(error),
                Ok(inputs) if !self.tried.contains(&inputs) => self.run(inputs, &nodes, &mut prober)?,
                _ => {}
            }
            if self.is_done() {
                break;
            }
        }
        Ok(())
    }

    fn run(&mut self, inputs: Values, nodes: &[NodeId], prober: &mut Prober) -> Result<(), ProbeError> {
        self.tried.push(inputs.clone());
        let visit = |path: &NodePath, values: &Values| {
            if self.checked.insert(path.node) {
                self.check_node(path.node, values);
            }
            ControlFlow::Continue(())
        };
        let ended = prober.sweep(inputs, nodes, &mut each_node(visit));
        match ended {
            Err(failure) if failure.error.is_cancelled() => return Err(failure.error),
            Err(failure) => self.failures.push(*failure),
            Ok(()) => self.has_run_whole = true,
        }
        Ok(())
    }

    /// Once the graph has run whole, other inputs can reach more only where there are branches.
    fn is_done(&self) -> bool {
        let graph = &self.census.graph;
        self.has_run_whole && (graph.bodies.len() == 1 || self.checked.len() == graph.nodes.len())
    }

    fn check_node(&mut self, node: NodeId, values: &Values) {
        let graph = &self.census.graph;
        let earlier = self.result.differences;
        for (value, real) in made_by(&graph.nodes[node], values) {
            if let Some(why) = self.compare(node, value, real) {
                self.result.differences += 1;
                let message = format!("{} gives `{}`, of which {why}", graph.title(node), graph.values[value].name);
                let finding = Finding::error(&CENSUS_DIFFERS, message).about_node(graph.label(node));
                self.result.findings.push(finding);
            }
        }
        if self.result.differences == earlier {
            self.result.checks.passed += 1;
        } else {
            self.result.checks.failed += 1;
        }
    }

    /// Says which nodes no run has reached, and why.
    fn conclude(&mut self) {
        let Self { census, checked, result, .. } = self;
        let graph = &census.graph;
        let missed: Vec<_> = graph.order.iter().copied().filter(|node| !checked.contains(node)).collect();
        result.unchecked = missed.len();
        let Some(&first) = missed.first() else { return };
        let what = format!("{}, from `{}` on", counted(missed.len(), "node"), graph.qualified_label(first));
        if self.has_run_whole {
            self.failures.clear();
        }
        let never_passed = |failure: &&Failure| !checked.contains(&failure.path.node);
        let Some(Failure { path, error }) = self.failures.iter().find(never_passed) else {
            let why = "they are refused, too large to run, or in a subgraph that the made-up inputs do not lead to";
            return result.checks.unchecked.push(Unchecked::new(what, why));
        };
        let why = "the original does not run that far";
        result.checks.unchecked.push(Unchecked::new(what, why));
        // A kernel may refuse no more than the inputs that we made up, and then the model is not at fault.
        let is_our_doing = error.is_of_kernel()
            && census.rulings[path.node].fault.is_none()
            && census.rulings[path.node].status == Status::Runtime;
        let on = if is_our_doing { " on made-up inputs" } else { "" };
        let message = format!("the original does not run{on}, so the rest is unchecked: {error}");
        let mut finding = Finding::error(&CENSUS_UNVERIFIED, message);
        if is_our_doing {
            let help = "pin the inputs to shapes that the model runs with";
            finding = finding.lowered().help(help.to_owned());
        }
        result.findings.push(finding.about_node(graph.label(path.node)));
    }

    /// Says how the census is wrong about the value, if it is.
    fn compare(&mut self, node: NodeId, value: ValueId, real: &Tensor) -> Option<String> {
        let census = self.census;
        let fact = &census.facts[value];
        if !real.dtype().is_dense() {
            return None;
        }
        let extents = fact.extents()?;
        self.result.shapes += 1;
        let is_extent = |(ours, real): (&Option<usize>, &usize)| ours.is_none_or(|ours| ours == *real);
        let fits = extents.len() == real.rank() && extents.iter().zip(real.shape()).all(is_extent);
        if !fits || fact.dtype.is_some_and(|dtype| dtype != real.dtype()) {
            return Some(format!("the census has {}, and ONNX Runtime {}", census.type_text(value), real));
        }
        if census.rulings[node].status != Status::Folded {
            return None;
        }
        let folded = fact.value()?;
        self.result.values += 1;
        let tolerance = folding::allowed(real.dtype(), fact.is_inexact);
        let agree = |pair| match pair {
            (Scalar::Float(a), Scalar::Float(b)) => {
                is_same_number(a, b) || (a - b).abs() <= tolerance * a.abs().min(b.abs()).max(1.0)
            }
            (a, b) => a == b,
        };
        let index = folded.scalars().zip(real.scalars()).position(|pair| !agree(pair))?;
        let at = dims(&coordinates(index, real.shape()));
        let ours = folded.scalar(index);
        Some(format!("the census has {ours} at {at}, and ONNX Runtime {}", real.scalar(index)))
    }
}

fn made_up_inputs(census: &Census, sized: &Census, integers: Integers) -> Result<Values, ProbeError> {
    let graph = &census.graph;
    let mut inputs = Values::new();
    for (input, has_default) in graph.inputs() {
        let name = &*graph.values[input].name;
        let declared = graph.declaration(input).and_then(|declaration| declaration.r#type.as_ref());
        if has_default && !census.pins.shapes.contains_key(name) {
            continue;
        }
        let fact = &sized.facts[input];
        let unmade = |why: String| ProbeError::NoInput { name: name.into(), why };
        let made = match (fact.dtype, fact.complete_shape(), integers) {
            _ if declared.is_some_and(|declared| declared.is_optional()) => Ok(Tensor::absent()),
            (Some(dtype), Some(shape), Integers::All(number)) if !dtype.is_float() => {
                Tensor::filled(dtype, shape, Scalar::Int(number))
            }
            (Some(dtype), Some(shape), _) => sample(dtype, shape, 0, name),
            _ => return Err(unmade("its dtype or its rank is not known; --pin gives a shape".into())),
        };
        inputs.insert(input, made.map_err(|why| unmade(why.to_string()))?);
    }
    Ok(inputs)
}

/// The nodes of the main graph, without those that are refused or too large, and those that need one of these.
fn runnable(census: &Census) -> Vec<NodeId> {
    let graph = &census.graph;
    let mut is_lost: TiVec<ValueId, _> = ti_vec![false; graph.values.len()];
    let is_too_large = |value: ValueId| {
        let fact = &census.facts[value];
        fact.dtype
            .zip(fact.complete_shape())
            .is_some_and(|(dtype, shape)| byte_count(dtype, &shape).is_none_or(|size| size > MAX_BUILT_BYTES))
    };
    let mut can_run = |&node: &NodeId| {
        let operator = &graph.nodes[node];
        let lost = census.rulings[node].status == Status::Refused
            || operator.makes().any(is_too_large)
            || operator.reads().any(|value| is_lost[value]);
        operator.makes().for_each(|value| is_lost[value] = lost);
        !lost
    };
    graph.main().order.iter().copied().filter(|node| can_run(node)).collect()
}
