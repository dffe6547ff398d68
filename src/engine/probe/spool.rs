//! Values set aside in a temporary file, so that memory stays within the probe's budget.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
};

use crate::tensor::{DType, Tensor};

/// Smaller tensors stay in memory, as do strings and sequences.
const LEAST_SPOOLED_BYTES: usize = 1024;

pub struct Spool(File);

/// What a tensor is had again by.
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
