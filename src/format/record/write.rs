//! Writing a record frame by frame, so that a crash leaves all that came before it.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::{End, Entry, FRAME_HEAD, Frame, Header, MAGIC, Port, VERSION, destination::Destination};
use crate::{
    format::files::WriteError,
    tensor::{DType, Digest, Family, Tensor},
};

pub struct Writer {
    out: BufWriter<File>,
    destination: Destination,
    keeps_tensors: bool,
    /// The offset of each tensor that has been written. An input is most often an earlier output.
    offsets: HashMap<Digest, usize>,
    /// The longest that has been written of each tensor that grows.
    longest: HashMap<Family, Port>,
    /// The tensors of the frame in the making, and where the next one would start.
    pending: Vec<Bytes>,
    next_offset: usize,
}

impl Writer {
    /// `embedded` has, by their keys in the header, the graphs that have no file.
    pub fn create(target: &Path, mut header: Header, embedded: BTreeMap<String, Bytes>) -> Result<Self, WriteError> {
        let (destination, file) = Destination::create(target)?;
        let line = format!("{MAGIC}{VERSION}\n");
        let mut writer = Self {
            out: BufWriter::new(file),
            destination,
            keeps_tensors: header.has_tensors,
            offsets: HashMap::new(),
            longest: HashMap::new(),
            pending: Vec::new(),
            next_offset: line.len() + FRAME_HEAD,
        };
        for (key, bytes) in embedded {
            if let Some(graph) = header.graphs.get_mut(&key) {
                graph.embedded = Some((writer.set_aside(&bytes), bytes.len()));
            }
        }
        let started = writer
            .out
            .write_all(line.as_bytes())
            .and_then(|()| writer.frame(&Frame::Header(header)));
        started.map_err(|error| WriteError::new(target, error))?;
        Ok(writer)
    }

    /// Where the record is now.
    pub fn path(&self) -> &Path {
        &self.destination.working
    }

    /// Describes a tensor, and sets its bytes aside for the next frame.
    pub fn port(&mut self, name: &str, value: &str, tensor: &Tensor) -> Port {
        let (family, axis) = match tensor.growth() {
            Some(growth) if !tensor.is_empty() => growth,
            _ => return self.whole_port(name, value, tensor),
        };
        let rows = tensor.shape()[axis];
        let port = match self.longest.get(&family) {
            Some(known) if known.shape[axis] == rows => known.clone(),
            Some(known) if known.shape[axis] < rows => {
                let added = tensor.rows(axis, known.shape[axis]..rows);
                let port = known.extended(&added, axis);
                Port {
                    offset: self.keeps_tensors.then(|| self.set_aside(added.bytes())),
                    ..port
                }
            }
            Some(_) => return self.whole_port(name, value, &tensor.contiguous()),
            None => self.whole_port(name, value, &tensor.contiguous()),
        };
        self.longest.insert(family, port.clone());
        Port { name: name.into(), value: value.into(), ..port }
    }

    fn whole_port(&mut self, name: &str, value: &str, tensor: &Tensor) -> Port {
        let mut port = Port::describing(name, value, tensor);
        for (index, item) in tensor.items().iter().enumerate() {
            port.items
                .push(self.port(&format!("{name}.{index}"), &format!("{value}.{index}"), item));
        }
        if self.keeps_tensors {
            port.offset = tensor.dtype().is_numeric().then(|| self.offset_of(tensor));
            port.strings = (tensor.dtype() == DType::String).then(|| tensor.strings().to_vec());
        }
        port
    }

    fn offset_of(&mut self, tensor: &Tensor) -> usize {
        if let Some(&offset) = self.offsets.get(tensor.digest()) {
            return offset;
        }
        let offset = self.set_aside(tensor.bytes());
        self.offsets.insert(*tensor.digest(), offset);
        offset
    }

    /// Gives the offset that the bytes will have.
    fn set_aside(&mut self, bytes: &Bytes) -> usize {
        self.pending.push(bytes.clone());
        self.next_offset += bytes.len();
        self.next_offset - bytes.len()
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
        let tensors: usize = self.pending.iter().map(Bytes::len).sum();
        self.out.write_all(
            &[tensors as u64, json.len() as u64, xxh3_64(&json)]
                .map(u64::to_le_bytes)
                .concat(),
        )?;
        self.pending.drain(..).try_for_each(|bytes| self.out.write_all(&bytes))?;
        self.out.write_all(&json)?;
        self.next_offset += json.len() + FRAME_HEAD;
        self.out.flush()
    }
}
