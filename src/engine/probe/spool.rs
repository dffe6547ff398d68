//! Values set aside in a temporary file, so that memory stays within the probe's budget.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
};

use super::{
    Failure, Prober, Values, each_node,
    sweep::{made_by, stop_if},
};
use crate::{
    graph::operators::{NodePath, ValueId},
    tensor::{DType, Tensor},
};

/// Smaller tensors stay in memory, as do strings and sequences.
const LEAST_SPOOLED_BYTES: usize = 1024;

pub struct Spool(File);

/// What [`Spool::get`] needs to give a tensor back.
#[derive(Clone)]
pub enum Spooled {
    InFile {
        offset: u64,
        len: usize,
        dtype: DType,
        shape: Vec<usize>,
    },
    InMemory(Tensor),
}

impl Spool {
    pub fn new() -> io::Result<Self> {
        tempfile::tempfile().map(Self)
    }

    pub fn put(&mut self, tensor: &Tensor) -> io::Result<Spooled> {
        let bytes = tensor.bytes();
        if bytes.len() < LEAST_SPOOLED_BYTES {
            return Ok(Spooled::InMemory(tensor.clone()));
        }
        let offset = self.0.seek(SeekFrom::End(0))?;
        self.0.write_all(bytes)?;
        Ok(Spooled::InFile {
            offset,
            len: bytes.len(),
            dtype: tensor.dtype(),
            shape: tensor.shape().to_vec(),
        })
    }

    /// Runs the prober's main graph, and gives `keep` each wanted value once it is set aside.
    /// The outer error is of the file, and the inner one of a node.
    pub fn fill(
        &mut self,
        prober: &mut Prober,
        inputs: Values,
        is_wanted: impl Fn(ValueId, &Tensor) -> bool,
        mut keep: impl FnMut(ValueId, &Tensor, Spooled),
    ) -> io::Result<Result<(), Box<Failure>>> {
        let graph = prober.graph.clone();
        let mut written = Ok(());
        let visit = |path: &NodePath, values: &Values| {
            written = made_by(&graph.nodes[path.node], values)
                .filter(|&(value, tensor)| is_wanted(value, tensor))
                .try_for_each(|(value, tensor)| self.put(tensor).map(|spooled| keep(value, tensor, spooled)));
            stop_if(written.is_err())
        };
        let swept = prober.sweep(inputs, &graph.main().order, &mut each_node(visit));
        written.map(|()| swept)
    }

    pub fn get(&mut self, spooled: &Spooled) -> io::Result<Tensor> {
        match spooled {
            Spooled::InFile { offset, len, dtype, shape } => {
                let mut bytes = vec![0; *len];
                self.0.seek(SeekFrom::Start(*offset))?;
                self.0.read_exact(&mut bytes)?;
                Tensor::new(*dtype, shape.clone(), bytes).map_err(io::Error::other)
            }
            Spooled::InMemory(tensor) => Ok(tensor.clone()),
        }
    }
}
