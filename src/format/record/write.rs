//! Writing a record frame by frame, so that a crash leaves all that came before it.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use bytes::Bytes;
use flate2::{Compression, write::ZlibEncoder};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::{
    Chain, End, Entry, FRAME_HEAD, Frame, Header, MAGIC, MAX_INFLATION, PLAIN_JSON_BYTES, Port, VERSION,
    destination::Destination,
};
use crate::{
    format::files::WriteError,
    tensor::{DType, Family, Tensor},
};

/// Shorter rows are not worth an offset each.
const LEAST_ROW_BYTES: usize = 128;

pub struct Writer {
    out: BufWriter<File>,
    destination: Destination,
    keeps_tensors: bool,
    /// The offset of all that has been written, by its XXH3. An input is most often an earlier output, in any shape.
    offsets: HashMap<u128, usize>,
    /// The longest that has been written of each tensor that grows.
    longest: HashMap<Family, Port>,
    /// The tensors of the frame in the making, and where the next one would start.
    pending: Vec<Bytes>,
    next_offset: usize,
    chain: Chain,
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
            chain: Chain::default(),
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
            port.offset = tensor.dtype().is_numeric().then(|| self.offset_of(tensor.bytes()));
            port.strings = (tensor.dtype() == DType::String).then(|| tensor.strings().to_vec());
        }
        port
    }

    /// Like [`port`](Self::port), for an output that may be made of what the run's steps gave: a row from each.
    pub fn output(&mut self, name: &str, tensor: &Tensor) -> Port {
        let rows = tensor.shape().first().copied().unwrap_or(0);
        let has_long_rows = rows > 1 && tensor.dtype().is_numeric() && tensor.byte_len() / rows >= LEAST_ROW_BYTES;
        if self.keeps_tensors && has_long_rows && tensor.growth().is_none_or(|(_, axis)| axis == 0) {
            let offset_of_row = |row| self.offsets.get(&xxh3_128(tensor.rows(0, row..row + 1).bytes())).copied();
            let known: Vec<_> = (0..rows).map(offset_of_row).collect();
            // A reader takes no tensor that is larger than its file.
            let is_allowed = tensor.byte_len() <= self.next_offset;
            if is_allowed && let Some(row_offsets) = known.into_iter().collect() {
                return Port {
                    row_offsets,
                    ..Port::describing(name, name, tensor)
                };
            }
        }
        self.port(name, name, tensor)
    }

    fn offset_of(&mut self, bytes: &Bytes) -> usize {
        let key = xxh3_128(bytes);
        if let Some(&offset) = self.offsets.get(&key) {
            return offset;
        }
        let offset = self.set_aside(bytes);
        self.offsets.insert(key, offset);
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
        self.frame(&Frame::End { end, chain: Some(self.chain.hex()) })?;
        self.destination.settle(self.out.get_ref(), is_finished)
    }

    fn frame(&mut self, frame: &Frame) -> io::Result<()> {
        let json = stored_form(serde_json::to_vec(frame)?)?;
        let checksum = xxh3_64(&json);
        self.chain.add(checksum);
        let tensors: usize = self.pending.iter().map(Bytes::len).sum();
        self.out
            .write_all(&[tensors as u64, json.len() as u64, checksum].map(u64::to_le_bytes).concat())?;
        self.pending.drain(..).try_for_each(|bytes| self.out.write_all(&bytes))?;
        self.out.write_all(&json)?;
        self.next_offset += json.len() + FRAME_HEAD;
        self.out.flush()
    }
}

fn stored_form(json: Vec<u8>) -> io::Result<Vec<u8>> {
    if json.len() <= PLAIN_JSON_BYTES {
        return Ok(json);
    }
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::new(3));
    encoder.write_all(&json)?;
    let compressed = encoder.finish()?;
    Ok(if json.len() <= compressed.len() * MAX_INFLATION {
        compressed
    } else {
        json
    })
}
