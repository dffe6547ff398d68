//! Which of the graph's values are which recorded tensors, going by their contents alone.

use std::{collections::HashMap, ops::ControlFlow};

use super::error::ModuleDiffError;
use crate::{
    engine::{
        context::Context,
        probe::{Call, Values, each_node, made_by},
        weights::SketchIndex,
    },
    format::record::{Port, Record, RecordError},
    graph::operators::{NodeId, NodePath, ValueId},
    tensor::{Distance, Tensor},
};

const SKETCH_LENGTH: usize = 32;
/// A value is compared whole only if its sketch is this near.
const NEAR: f64 = 0.5;
/// Once a tensor is found, a sketch must be within this many tolerances.
const NEAR_ONCE_FOUND: f64 = 30.0;

/// A recorded tensor.
struct Wanted {
    tensor: Tensor,
    /// The values that are this tensor.
    values: Vec<ValueId>,
    /// The value that comes nearest to it, with its relative error.
    nearest: Option<(ValueId, f64)>,
}

/// A value that the graph has made.
#[derive(Clone, Copy)]
pub struct Seen {
    pub len: usize,
    pub is_float: bool,
    pub is_matched: bool,
}

pub struct Sightings<'a> {
    /// By digest.
    wanted: HashMap<&'a str, Wanted>,
    sketches: SketchIndex<&'a str>,
    pub seen: HashMap<ValueId, Seen>,
    /// The node of the main graph at which the run ended, if one failed.
    pub failing: Option<NodeId>,
    /// The relative error up to which two float tensors are the same.
    tolerance: f64,
}

impl Wanted {
    /// Gives whether it is this tensor.
    fn try_value(&mut self, value: ValueId, tensor: &Tensor, sketch_error: f64, tolerance: f64) -> bool {
        let near = if self.values.is_empty() {
            NEAR
        } else {
            NEAR_ONCE_FOUND * tolerance
        };
        let is_float = self.tensor.dtype().is_float();
        if is_float != tensor.dtype().is_float() || sketch_error >= near {
            return false;
        }
        let error = Distance::between(&self.tensor, tensor).relative();
        if self.nearest.is_none_or(|(_, best)| error < best) {
            self.nearest = Some((value, error));
        }
        let allowed = if is_float { tolerance } else { 0.0 };
        let is_same = error <= allowed;
        // A value in a loop is made many times.
        if is_same && !self.values.contains(&value) {
            self.values.push(value);
        }
        is_same
    }
}

impl<'a> Sightings<'a> {
    /// Runs the graph node by node, as far as it goes.
    pub fn gather(record: &'a Record, call: &Call, tolerance: f64, context: &Context) -> Result<Self, ModuleDiffError> {
        let mut sightings = Self {
            wanted: HashMap::new(),
            sketches: SketchIndex::new(SKETCH_LENGTH),
            seen: HashMap::new(),
            failing: None,
            tolerance,
        };
        for port in record.ports() {
            sightings.want(record, port)?;
        }
        let graph = &call.graph;
        for (&value, tensor) in &call.inputs {
            sightings.offer(value, tensor);
        }
        // What follows from no input may have been folded into a weight.
        for value in graph.values.keys().filter(|&value| graph.initializer(value).is_some()) {
            if let Ok(weight) = graph.stored(value) {
                sightings.offer(value, weight);
            }
        }
        let mut prober = call.prober(context)?;
        let visit = |path: &NodePath, values: &Values| {
            for (value, tensor) in made_by(&graph.nodes[path.node], values) {
                sightings.offer(value, tensor);
            }
            ControlFlow::Continue(())
        };
        // The verdict comes from the run of the whole graph. If a node fails here, the later modules are not found.
        let swept = prober.sweep_call(call, &mut each_node(visit));
        sightings.failing = swept.err().map(|failure| graph.outermost(failure.path.node));
        context.progress.check_cancelled()?;
        Ok(sightings)
    }

    fn want(&mut self, record: &Record, port: &'a Port) -> Result<(), RecordError> {
        // A tensor of strings, or a sequence, is empty of numbers.
        if !self.is_sought(port)
            && let Some(tensor) = record.tensor(port)?.filter(|tensor| !tensor.is_empty())
        {
            self.sketches.insert(&port.identity, &tensor);
            let wanted = Wanted { tensor, values: Vec::new(), nearest: None };
            self.wanted.insert(&port.identity, wanted);
        }
        Ok(())
    }

    fn offer(&mut self, value: ValueId, tensor: &Tensor) {
        if !tensor.dtype().is_numeric() {
            return;
        }
        let seen = self.seen.entry(value).or_insert(Seen {
            len: tensor.len(),
            is_float: tensor.dtype().is_float(),
            is_matched: false,
        });
        for (digest, sketch_error) in self.sketches.errors(tensor) {
            let wanted = self.wanted.get_mut(digest).expect("each listed digest is wanted");
            seen.is_matched |= wanted.try_value(value, tensor, sketch_error, self.tolerance);
        }
    }

    /// Whether it has any numbers to look for.
    pub fn is_sought(&self, port: &Port) -> bool {
        self.wanted.contains_key(&*port.identity)
    }

    pub fn values_of(&self, port: &Port) -> &[ValueId] {
        self.wanted.get(&*port.identity).map_or(&[], |wanted| &wanted.values)
    }

    pub fn is_found(&self, port: &Port) -> bool {
        !self.values_of(port).is_empty()
    }

    /// Whether the value is the tensor of any of these ports.
    pub fn is_among<'p>(&self, value: ValueId, ports: impl IntoIterator<Item = &'p Port>) -> bool {
        ports.into_iter().any(|port| self.values_of(port).contains(&value))
    }

    pub fn nearest(&self, port: &Port) -> Option<(ValueId, f64)> {
        self.wanted.get(&*port.identity)?.nearest
    }
}
