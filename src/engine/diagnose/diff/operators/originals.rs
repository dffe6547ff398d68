//! The values of the other graph, kept on disk until the reference runs.

use std::{
    collections::{HashMap, VecDeque},
    io,
};

use crate::{
    engine::{
        diagnose::diff::rerun::RerunError,
        probe::{Call, Prober, Spool, Spooled, Values, each_node, made_by, stop_if},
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
    /// The nth time that a name is made is paired with the nth time in the reference.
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
    pub fn take(
        prober: &mut Prober,
        call: &Call,
        is_needed: impl Fn(&str, &Tensor) -> bool,
    ) -> Result<Self, RerunError> {
        let graph = &call.graph;
        let mut originals = Self {
            spool: Spool::new()?,
            values: Vec::new(),
            by_name: HashMap::new(),
            floats: SketchIndex::new(SKETCH_LENGTH),
        };
        let mut written = Ok(());
        let visit = |path: &NodePath, values: &Values| {
            written = made_by(&graph.nodes[path.node], values)
                .map(|(value, tensor)| (&*graph.values[value].name, tensor))
                .filter(|(name, tensor)| is_needed(name, tensor))
                .try_for_each(|(name, tensor)| originals.add(path, name, tensor));
            stop_if(written.is_err())
        };
        let swept = prober.sweep_call(call, &mut each_node(visit));
        swept.map_err(|failure| failure.error)?;
        written?;
        Ok(originals)
    }

    fn add(&mut self, path: &NodePath, name: &str, tensor: &Tensor) -> io::Result<()> {
        self.by_name.entry(name.into()).or_default().push_back(self.values.len());
        if tensor.dtype().is_float() {
            self.floats.insert(self.values.len(), tensor);
        }
        let spooled = self.spool.put(tensor)?;
        self.values.push(Original { path: path.clone(), name: name.into(), spooled });
        Ok(())
    }

    fn read(&mut self, index: usize) -> io::Result<Found> {
        let Original { path, name, spooled } = &self.values[index];
        let tensor = self.spool.get(spooled)?;
        Ok(Found { path: path.clone(), name: name.clone(), tensor })
    }

    pub fn next_named(&mut self, name: &str) -> io::Result<Option<Found>> {
        let next = self.by_name.get_mut(name).and_then(VecDeque::pop_front);
        next.map(|index| self.read(index)).transpose()
    }

    /// The float value of as many elements that is nearest to this one, if any is near. Of equal ones, the first made.
    pub fn nearest(&mut self, tensor: &Tensor) -> io::Result<Option<Found>> {
        let near = self.floats.errors(tensor).filter(|&(_, error)| error < NEAR);
        let Some((&index, _)) = near.min_by(|(_, a), (_, b)| a.total_cmp(b)) else {
            return Ok(None);
        };
        let mut found = self.read(index)?;
        found.tensor = found.tensor.reshaped(tensor.shape().to_vec());
        Ok(Some(found))
    }
}
