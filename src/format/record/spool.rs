//! The files that the Python recorder writes while a program runs. `python/lineage_tui/_spool.py` is the other side.
//!
//! Each process has `STEM.sessions`, with a JSON object on each line, and `STEM.N.calls`, with frames. A call has one
//! frame from before it is made and one from after.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    fs, io, mem,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use bytes::Bytes;
use serde::Deserialize;

use super::port::{compound, dtype_named};
use crate::{format::files, tensor::Tensor};

/// A little-endian u32 and u64: the lengths of the JSON and of the tensors.
const FRAME_HEAD: usize = 12;

#[derive(Deserialize)]
pub struct SpooledSession {
    pub component: String,
    pub process: u32,
    #[serde(default)]
    pub providers: Vec<String>,
    #[serde(default)]
    pub options: BTreeMap<String, String>,
    #[serde(default)]
    pub site: String,
    /// `None` for a part of a PyTorch module.
    pub model: Option<SpooledModel>,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
pub struct SpooledModel {
    /// A copy or a hard link, if one could be made.
    pub kept: PathBuf,
    /// `None` if it was given as bytes.
    pub path: Option<PathBuf>,
    /// Its size and its time of modification in nanoseconds, when it was loaded.
    pub stamp: Option<(u64, u128)>,
}

impl SpooledModel {
    /// Whether that file is still what was loaded.
    pub fn is_intact_at(&self, place: &Path) -> bool {
        let stamp = || {
            let metadata = fs::metadata(place).ok()?;
            Some((metadata.len(), metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos()))
        };
        self.path.is_none() || (self.stamp.is_some() && stamp() == self.stamp)
    }
}

/// The frame from before a call. The recorder writes its fields as a list, in this order.
#[derive(Deserialize)]
pub struct SpooledCall {
    number: u64,
    /// In nanoseconds, on a clock that all processes share.
    pub started: u64,
    /// Among its process's.
    pub session: usize,
    pub iteration: u64,
    pub site: String,
    pub thread: String,
    pub wanted: Vec<String>,
    growths: Vec<Growth>,
    ports: Ports,
    /// What `ports` describes.
    #[serde(skip)]
    pub inputs: Vec<(String, Spooled)>,
    /// `None` if it never returned.
    #[serde(skip)]
    pub end: Option<CallEnd>,
}

/// The frame from after a call. The recorder writes its fields as a list, in this order.
#[derive(Deserialize)]
pub struct CallEnd {
    number: u64,
    pub microseconds: u64,
    pub error: Option<String>,
    growths: Vec<Growth>,
    ports: Ports,
    /// What `ports` describes.
    #[serde(skip)]
    pub outputs: Vec<(String, Spooled)>,
}

pub enum Spooled {
    Seen(Tensor),
    Unseen { dtype: String, shape: Vec<usize> },
}

type Ports = Vec<(String, Description)>;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Frame {
    Begin(SpooledCall),
    End(CallEnd),
}

/// Rows that are added to each of some slots. Their bytes come before those of the frame's ports.
#[derive(Deserialize)]
struct Growth {
    slots: Vec<u64>,
    axis: usize,
    /// With the rows.
    shape: Vec<usize>,
    /// Of the rows of each slot.
    bytes: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Description {
    /// Without it, the value is the slot's.
    dtype: Option<String>,
    shape: Vec<usize>,
    bytes: usize,
    slot: Option<u64>,
    strings: Vec<String>,
    items: Vec<Self>,
    unseen: bool,
}

pub struct Process {
    pub sessions: Vec<SpooledSession>,
    segments: VecDeque<Bytes>,
    slots: HashMap<u64, Tensor>,
    /// By number: the calls that have begun and have not been handed out.
    open: BTreeMap<u64, SpooledCall>,
}

fn files_ending(folder: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = paths.filter(|path| files::has_extension(path, extension)).collect();
    // Of two numbers, the shorter is the smaller.
    paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    Ok(paths)
}

/// The last line may still be in the writing.
fn read_sessions(file: &Path) -> Vec<SpooledSession> {
    fs::read_to_string(file)
        .unwrap_or_default()
        .lines()
        .map_while(|line| serde_json::from_str(line).ok())
        .collect()
}

/// Those that have been made so far.
pub fn sessions(folder: &Path) -> Vec<SpooledSession> {
    let files = files_ending(folder, "sessions").unwrap_or_default();
    files.iter().flat_map(|file| read_sessions(file)).collect()
}

/// Whether the recording of some process stopped before the process did.
pub fn has_stopped(folder: &Path) -> bool {
    files_ending(folder, "stopped").is_ok_and(|files| !files.is_empty())
}

pub fn processes(folder: &Path) -> io::Result<Vec<Process>> {
    let segments = files_ending(folder, "calls")?;
    let process = |file: &PathBuf| {
        let own = segments
            .iter()
            .filter(|segment| segment.with_extension("").file_stem() == file.file_stem());
        Ok(Process {
            sessions: read_sessions(file),
            segments: own.map(|segment| files::map(segment)).collect::<io::Result<_>>()?,
            slots: HashMap::new(),
            open: BTreeMap::new(),
        })
    };
    files_ending(folder, "sessions")?.iter().map(process).collect()
}

fn take(rest: &mut Bytes, len: usize) -> Option<Bytes> {
    (len <= rest.len()).then(|| rest.split_to(len))
}

/// Gives its JSON and its tensors. `None` at the end, or where the process was killed as it wrote.
fn take_frame(rest: &mut Bytes) -> Option<(Bytes, Bytes)> {
    let head = take(rest, FRAME_HEAD)?;
    let json = u32::from_le_bytes(*head.first_chunk()?);
    let tensors = u64::from_le_bytes(*head.last_chunk()?);
    Some((take(rest, json as usize)?, take(rest, usize::try_from(tensors).ok()?)?))
}

impl Process {
    /// The calls that have not been read yet.
    pub fn call_count(&self) -> usize {
        let frames = self
            .segments
            .iter()
            .cloned()
            .flat_map(|mut rest| std::iter::from_fn(move || take_frame(&mut rest)));
        frames.filter(|(json, _)| json.starts_with(br#"{"begin""#)).count()
    }

    fn read_frame(&mut self) -> Option<()> {
        let (json, mut data) = loop {
            match take_frame(self.segments.front_mut()?) {
                Some(frame) => break frame,
                None => _ = self.segments.pop_front(),
            }
        };
        match serde_json::from_slice(&json).ok()? {
            Frame::Begin(mut call) => {
                call.inputs = self.read_ports(&call.growths, mem::take(&mut call.ports), &mut data)?;
                self.sessions.get(call.session)?;
                self.open.insert(call.number, call);
            }
            Frame::End(mut end) => {
                end.outputs = self.read_ports(&end.growths, mem::take(&mut end.ports), &mut data)?;
                // Its beginning may have been in a segment that `--last` has dropped.
                if let Some(call) = self.open.get_mut(&end.number) {
                    call.end = Some(end);
                }
            }
        }
        Some(())
    }

    fn read_ports(&mut self, growths: &[Growth], ports: Ports, data: &mut Bytes) -> Option<Vec<(String, Spooled)>> {
        for growth in growths {
            for &slot in &growth.slots {
                let rows = take(data, growth.bytes)?;
                let grown = self.slots.get(&slot).and_then(|base| growth.applied_to(base, rows));
                self.fill(slot, grown);
            }
        }
        let read = |(name, described): (String, Description)| {
            let tensor = self.read_value(&described, data);
            if let Some(slot) = described.slot {
                self.fill(slot, tensor.clone());
            }
            let unseen = || Spooled::Unseen {
                dtype: described.dtype.unwrap_or_default(),
                shape: described.shape,
            };
            (name, tensor.map_or_else(unseen, Spooled::Seen))
        };
        Some(ports.into_iter().map(read).collect())
    }

    /// A value that cannot be read empties the slot, so that the one before is not taken for it.
    fn fill(&mut self, slot: u64, tensor: Option<Tensor>) {
        match tensor {
            Some(tensor) => self.slots.insert(slot, tensor),
            None => self.slots.remove(&slot),
        };
    }

    fn read_value(&self, described: &Description, data: &mut Bytes) -> Option<Tensor> {
        let bytes = take(data, described.bytes)?;
        // Every item takes its bytes, even after one that cannot be read.
        let items: Vec<_> = described.items.iter().map(|item| self.read_value(item, data)).collect();
        let items: Vec<_> = items.into_iter().collect::<Option<_>>()?;
        if described.unseen {
            return None;
        }
        let Some(name) = &described.dtype else {
            return self.slots.get(&described.slot?).cloned();
        };
        match dtype_named(name)? {
            dtype if dtype.is_numeric() => Tensor::new(dtype, described.shape.clone(), bytes).ok(),
            dtype => compound(dtype, &described.shape, Some(&described.strings), items),
        }
    }
}

impl Growth {
    fn applied_to(&self, base: &Tensor, bytes: Bytes) -> Option<Tensor> {
        let mut shape = self.shape.clone();
        shape[self.axis] = shape.get(self.axis)?.checked_sub(*base.shape().get(self.axis)?)?;

        let rows = Tensor::new(base.dtype(), shape, bytes).ok()?;
        base.joins(&rows, self.axis).then(|| base.appended(&rows, self.axis))
    }
}

/// In the order in which they began.
impl Iterator for Process {
    type Item = SpooledCall;

    fn next(&mut self) -> Option<SpooledCall> {
        while self.open.first_key_value().is_none_or(|(_, first)| first.end.is_none()) {
            if self.read_frame().is_none() {
                break;
            }
        }
        self.open.pop_first().map(|(_, call)| call)
    }
}
