//! Writing a record frame by frame, so that a crash leaves all that came before it.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use xxhash_rust::xxh3::xxh3_64;

use super::{End, Entry, FRAME_HEAD, Frame, Header, MAGIC, Port, VERSION, destination::Destination};
use crate::{
    format::files::WriteError,
    tensor::{DType, Digest, Tensor},
};

pub struct Writer {
    out: BufWriter<File>,
    destination: Destination,
    keeps_tensors: bool,
    /// The offset of each tensor that has been written. An input is most often an earlier output.
    offsets: HashMap<Digest, usize>,
    /// The tensors of the frame in the making, and where the next one would start.
    pending: Vec<Tensor>,
    next_offset: usize,
}

impl Writer {
    pub fn create(target: &Path, header: Header) -> Result<Self, WriteError> {
        let (destination, file) = Destination::create(target)?;
        let line = format!("{MAGIC}{VERSION}\n");
        let mut writer = Self {
            out: BufWriter::new(file),
            destination,
            keeps_tensors: header.has_tensors,
            offsets: HashMap::new(),
            pending: Vec::new(),
            next_offset: line.len() + FRAME_HEAD,
        };
        let started = writer.out.write_all(line.as_bytes()).and_then(|()| writer.frame(&Frame::Header(header)));
        started.map_err(|error| WriteError::new(target, error))?;
        Ok(writer)
    }

    /// Where the record is now.
    pub fn path(&self) -> &Path {
        &self.destination.working
    }

    /// Describes a tensor, and sets its bytes aside for the next frame.
    pub fn port(&mut self, name: &str, value: &str, tensor: &Tensor) -> Port {
        let mut port = Port::describing(name, value, tensor);
        for (index, item) in tensor.items().iter().enumerate() {
            port.items.push(self.port(&format!("{name}.{index}"), &format!("{value}.{index}"), item));
        }
        if self.keeps_tensors {
            port.offset = tensor.dtype().is_numeric().then(|| self.offset_of(tensor));
            port.strings = (tensor.dtype() == DType::String).then(|| tensor.strings().to_vec());
        }
        port
    }

    fn offset_of(&mut self, tensor: &Tensor) -> usize {
        *self.offsets.entry(*tensor.digest()).or_insert_with(|| {
            self.pending.push(tensor.clone());
            self.next_offset += tensor.bytes().len();
            self.next_offset - tensor.bytes().len()
        })
    }

    pub fn invocation(&mut self, entry: Entry) -> io::Result<()> {
        self.frame(&Frame::Invocation(entry))
    }

    pub fn finish(&mut self, end: End) -> io::Result<()> {
        let is_finished = end.is_finished;
        self.frame(&Frame::End(end))?;
        self.destination.settle(self.out.get_ref(), is_finished)
    }

    fn frame(&mut self, frame: &Frame) -> io::Result<()> {
        let json = serde_json::to_vec(frame)?;
        let tensors: usize = self.pending.iter().map(|tensor| tensor.bytes().len()).sum();
        self.out.write_all(&[tensors as u64, json.len() as u64, xxh3_64(&json)].map(u64::to_le_bytes).concat())?;
        self.pending.drain(..).try_for_each(|tensor| self.out.write_all(tensor.bytes()))?;
        self.out.write_all(&json)?;
        self.next_offset += json.len() + FRAME_HEAD;
        self.out.flush()
    }
}
