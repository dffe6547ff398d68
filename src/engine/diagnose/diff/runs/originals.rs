//! Every value of the first graph, kept to be compared with the second's.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    io,
    ops::ControlFlow,
};

use super::rerun::RerunError;
use crate::{
    engine::{
        probe::{Call, Prober, Spool, Spooled, Values, each_node},
        weights::SketchIndex,
    },
    graph::operators::NodePath,
    tensor::Tensor,
};

const SKETCH_LENGTH: usize = 128;
/// Past this relative error, two values are not taken for one.
const NEAR: f64 = 0.3;

pub struct Originals {
    spool: Spool,
    values: Vec<Original>,
    /// The nth time that a name is made is paired with the nth time in the other graph.
    by_name: HashMap<String, VecDeque<usize>>,
    floats: SketchIndex<usize>,
}

struct Original {
    path: NodePath,
    name: String,
    spooled: Spooled,
}

pub struct Found {
    pub path: NodePath,
    pub name: String,
    pub tensor: Tensor,
}

impl Originals {
    /// Keeps the values with these names, and with `by_content` every float.
    pub fn take(prober: &mut Prober, call: &Call, names: &HashSet<&str>, by_content: bool) -> Result<Self, RerunError> {
        let graph = &call.graph;
        let mut originals = Self {
            spool: Spool::new()?,
            values: Vec::new(),
            by_name: HashMap::new(),
            floats: SketchIndex::new(SKETCH_LENGTH),
        };
        let mut written = Ok(());
        let visit = |path: &NodePath, values: &Values| {
            for value in graph.nodes[path.node].makes() {
                let name = &*graph.values[value].name;
                let Some(tensor) = values.get(&value) else { continue };
                if written.is_ok() && (names.contains(name) || (by_content && tensor.dtype().is_float())) {
                    written = originals.add(path, name, tensor);
                }
            }
            if written.is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        };
        prober.sweep(call.inputs.clone(), &graph.main().order, &mut each_node(visit))?;
        written?;
        Ok(originals)
    }

    fn add(&mut self, path: &NodePath, name: &str, tensor: &Tensor) -> io::Result<()> {
        self.by_name.entry(name.into()).or_default().push_back(self.values.len());
        if tensor.dtype().is_float() {
            self.floats.insert(self.values.len(), tensor);
        }
        self.values.push(Original {
            path: path.clone(),
            name: name.into(),
            spooled: self.spool.put(tensor)?,
        });
        Ok(())
    }

    fn read(&mut self, index: usize) -> io::Result<Found> {
        let Original { path, name, spooled, .. } = &self.values[index];
        Ok(Found {
            path: path.clone(),
            name: name.clone(),
            tensor: self.spool.get(spooled)?,
        })
    }

    pub fn next_named(&mut self, name: &str) -> io::Result<Option<Found>> {
        self.by_name
            .get_mut(name)
            .and_then(VecDeque::pop_front)
            .map(|index| self.read(index))
            .transpose()
    }

    /// The float value of as many elements that is nearest to this one, if any is near. Of equal ones, the first made.
    pub fn nearest(&mut self, tensor: &Tensor) -> io::Result<Option<Found>> {
        let errors = self.floats.errors(tensor).map(|(&index, error)| (index, error));
        let best = errors.filter(|&(_, error)| error < NEAR).min_by(|a, b| a.1.total_cmp(&b.1));
        let Some((index, _)) = best else { return Ok(None) };
        let found = self.read(index)?;
        Ok(Some(Found {
            tensor: found.tensor.reshaped(tensor.shape().to_vec()),
            ..found
        }))
    }
}
