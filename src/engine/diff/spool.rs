//! Values set aside in a temporary file, so that memory stays within the probe's budget.

use std::{
    collections::{HashMap, VecDeque},
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    sync::Arc,
};

use crate::tensor::{DType, Tensor};

/// Values of one name come back in the order in which they were put.
pub struct Spool {
    file: File,
    queues: HashMap<Arc<str>, VecDeque<Spooled>>,
}

enum Spooled {
    Numbers {
        offset: u64,
        len: usize,
        dtype: DType,
        shape: Vec<usize>,
    },
    /// Strings and sequences stay in memory.
    Other(Tensor),
}

impl Spool {
    pub fn new() -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile()?, queues: HashMap::new() })
    }

    pub fn put(&mut self, name: &Arc<str>, tensor: &Tensor) -> io::Result<()> {
        let spooled = if tensor.dtype().is_numeric() {
            let offset = self.file.seek(SeekFrom::End(0))?;
            self.file.write_all(tensor.bytes())?;
            Spooled::Numbers {
                offset,
                len: tensor.bytes().len(),
                dtype: tensor.dtype(),
                shape: tensor.shape().to_vec(),
            }
        } else {
            Spooled::Other(tensor.clone())
        };
        self.queues.entry(name.clone()).or_default().push_back(spooled);
        Ok(())
    }

    pub fn take(&mut self, name: &str) -> io::Result<Option<Tensor>> {
        match self.queues.get_mut(name).and_then(VecDeque::pop_front) {
            Some(Spooled::Numbers { offset, len, dtype, shape }) => {
                let mut bytes = vec![0; len];
                self.file.seek(SeekFrom::Start(offset))?;
                self.file.read_exact(&mut bytes)?;
                Tensor::new(dtype, shape, bytes).map(Some).map_err(io::Error::other)
            }
            Some(Spooled::Other(tensor)) => Ok(Some(tensor)),
            None => Ok(None),
        }
    }
}
