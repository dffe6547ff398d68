//! Writing a record frame by frame, so that a crash leaves all that came before it.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use xxhash_rust::xxh3::xxh3_64;

use super::{End, Entry, FRAME_HEAD, Frame, Header, MAGIC, Port, VERSION};
use crate::tensor::{Digest, Tensor};

pub struct Writer {
    out: BufWriter<File>,
    /// A record that is there already is replaced only by a whole one, so until then this is another path.
    pub path: PathBuf,
    final_path: PathBuf,
    keeps_tensors: bool,
    /// The offset of each tensor that has been written. An input is most often an earlier output.
    offsets: HashMap<Digest, usize>,
    /// The tensors of the frame in the making, and where the next one would start.
    pending: Vec<Tensor>,
    next_offset: usize,
}

impl Writer {
    pub fn create(final_path: &Path, header: Header) -> io::Result<Self> {
        let path = if final_path.exists() && !crate::format::files::is_stream(final_path) {
            final_path.with_extension("partial.run")
        } else {
            final_path.into()
        };
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let (mut out, line) = (BufWriter::new(File::create(&path)?), format!("{MAGIC}{VERSION}\n"));
        out.write_all(line.as_bytes())?;
        let (offsets, pending, next_offset) = (HashMap::new(), Vec::new(), line.len() + FRAME_HEAD);
        let mut writer = Self {
            out,
            path,
            final_path: final_path.into(),
            keeps_tensors: header.has_tensors,
            offsets,
            pending,
            next_offset,
        };
        writer.frame(&Frame::Header(header)).map(|()| writer)
    }

    /// Describes a tensor, and sets its bytes aside for the next frame.
    pub fn port(&mut self, name: &str, value: &str, tensor: &Tensor) -> Port {
        let offset = self.keeps_tensors.then(|| {
            *self.offsets.entry(*tensor.digest()).or_insert_with(|| {
                self.pending.push(tensor.clone());
                self.next_offset += tensor.bytes().len();
                self.next_offset - tensor.bytes().len()
            })
        });
        let stats = tensor.stats();
        let [min, max, mean, deviation] =
            [stats.min, stats.max, stats.mean, stats.deviation].map(|x| x.is_finite().then_some(x));
        let (dtype, shape, sha256) =
            (tensor.dtype().name().into(), tensor.shape().to_vec(), tensor.digest().to_string());
        Port {
            name: name.into(),
            value: value.into(),
            dtype,
            shape,
            sha256,
            min,
            max,
            mean,
            deviation,
            nans: stats.nans,
            infinities: stats.infinities,
            offset,
        }
    }

    pub fn invocation(&mut self, entry: Entry) -> io::Result<()> {
        self.frame(&Frame::Invocation(entry))
    }

    pub fn finish(&mut self, end: End) -> io::Result<()> {
        self.frame(&Frame::End(end))?;
        if self.path == self.final_path {
            return Ok(());
        }
        self.out.get_ref().sync_all()?;
        fs::rename(&self.path, &self.final_path)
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
