//! Records of runs. `docs/records.md` describes the format; every version of it must stay readable.

mod destination;
mod error;
mod graph_file;
mod growth;
mod links;
mod port;
pub mod rules;
pub mod spool;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::Path,
    sync::OnceLock,
};

use bytes::Bytes;
use error::Damage;
pub use error::RecordError;
pub use graph_file::StaleGraph;
pub use links::Source;
pub use port::Port;
use serde::{Deserialize, Serialize};
pub use write::Writer;
use xxhash_rust::xxh3::xxh3_64;

use super::files;
use crate::{
    finding::{Finding, in_iteration},
    tensor::Tensor,
};

const MAGIC: &str = "lineage-tui run record ";
const VERSION: u32 = 2;
/// Three little-endian u64: the lengths of the tensors and of the JSON, and the XXH3 of the JSON.
const FRAME_HEAD: usize = 24;

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Frame {
    Header(Header),
    Invocation(Entry),
    End(End),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Header {
    pub program: String,
    /// What was run, as an absolute path.
    pub path: String,
    pub identity: Option<String>,
    /// By component, for those that have a graph.
    pub graphs: BTreeMap<String, GraphFile>,
    /// The provider, the optimisation level and so on.
    pub settings: BTreeMap<String, String>,
    pub has_tensors: bool,
    /// Whether seeded random values stood in for an input.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub made_up: bool,
    /// The outputs, values and `component.port`s that the workflow can make, whether or not this run came to them.
    #[serde(default)]
    pub names: BTreeSet<String>,
    /// Of a recorded program.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sessions: Vec<Session>,
    /// Set if the run was a replay of this record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replays: Option<String>,
    /// Set if the invocations are those of a PyTorch module's parts: the graph that was exported from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub export: Option<String>,
}

/// One `InferenceSession` of a recorded program.
#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub component: String,
    pub providers: Vec<String>,
    pub options: BTreeMap<String, String>,
    pub process: u32,
    /// The file and line that made it.
    pub site: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GraphFile {
    pub path: String,
    /// Of the graph's own file, without its external data.
    pub sha256: String,
    /// The XXH3-128 of each file of external data, by its location. `None` in a record from before they were taken.
    pub external: Option<BTreeMap<String, String>>,
    /// Where the model lies in the record, if it had no file of its own: its offset and its length.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub embedded: Option<(usize, usize)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Entry {
    pub component: String,
    /// Its key in [`Header::graphs`], if that is not the component's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<String>,
    /// Set in the record of a program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<Call>,
    pub iteration: Option<u64>,
    pub microseconds: u64,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

/// How a program made an invocation.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Call {
    /// Among [`Header::sessions`].
    pub session: usize,
    /// The file and line.
    pub site: String,
    pub thread: String,
    /// Set if it raised or never returned. It then has no outputs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The outputs that such a call asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wanted: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct End {
    pub is_finished: bool,
    pub outcome: String,
    pub outputs: Vec<Port>,
}

#[derive(Default)]
pub struct Record {
    pub name: String,
    pub header: Header,
    pub entries: Vec<Entry>,
    /// `None` if the record was cut short or is damaged.
    pub end: Option<End>,
    pub findings: Vec<Finding>,
    bytes: Bytes,
    grown: growth::Grown,
    links: OnceLock<links::Links>,
}

impl End {
    pub const FAILED: &str = "failed: ";

    /// As against a run that finished, or that was stopped from outside.
    pub fn has_failed(&self) -> bool {
        self.outcome.starts_with(Self::FAILED)
    }
}

impl Entry {
    pub fn graph(&self) -> &str {
        self.graph.as_ref().unwrap_or(&self.component)
    }

    pub fn error(&self) -> Option<&str> {
        self.call.as_ref()?.error.as_deref()
    }

    /// `unet, iteration 3`
    pub fn title(&self) -> String {
        in_iteration(&self.component, self.iteration)
    }
}

impl Record {
    /// Gives all that comes before a cut or a damaged frame.
    pub fn open(path: &Path) -> io::Result<Self> {
        let bytes = files::map(path)?;
        let mut record = Self {
            name: path.display().to_string(),
            bytes: bytes.clone(),
            ..Self::default()
        };
        if let Err(damage) = record.read(&bytes) {
            record.findings.push(record.error(damage).into());
        }
        Ok(record)
    }

    fn error(&self, damage: Damage) -> RecordError {
        RecordError { record: self.name.clone(), damage }
    }

    /// Whether the file is no record at all, or one of a version that we do not read.
    pub fn is_unreadable(&self) -> bool {
        frames_of(&self.bytes).is_err()
    }

    fn read(&mut self, file: &[u8]) -> Result<(), Damage> {
        let mut rest = frames_of(file)?;
        while self.end.is_none() {
            let entries = self.entries.len();
            let damaged = Damage::Frame { offset: file.len() - rest.len(), entries };
            let (checksum, json) = take_frame(&mut rest).ok_or(Damage::CutShort { entries })?;
            if xxh3_64(json) != checksum {
                return Err(damaged);
            }
            match serde_json::from_slice(json).or(Err(damaged))? {
                Frame::Header(header) => self.header = header,
                Frame::Invocation(entry) => self.entries.push(entry),
                Frame::End(end) => self.end = Some(end),
            }
        }
        Ok(())
    }

    /// `None` if its contents were not kept. They are checked against the digest.
    pub fn tensor(&self, port: &Port) -> Result<Option<Tensor>, RecordError> {
        if !port.is_kept() {
            return Ok(None);
        }
        match self.read_grown(port) {
            Some(tensor) => Ok(Some(tensor)),
            None => Err(self.error(Damage::Contents { value: port.value.clone() })),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.is_finished)
    }

    /// How its run ended, in words.
    pub fn outcome(&self) -> &str {
        self.end.as_ref().map_or("the record ends before the run", |end| &end.outcome)
    }

    /// Those of an invocation. One past the last stands for the run's outputs.
    pub fn outputs_at(&self, index: usize) -> &[Port] {
        let of_end = || self.end.as_ref().map_or(&[][..], |end| &end.outputs);
        self.entries.get(index).map_or_else(of_end, |entry| &entry.outputs)
    }

    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        (0..=self.entries.len()).flat_map(|index| self.ports_at(index))
    }

    fn ports_at(&self, index: usize) -> impl Iterator<Item = &Port> {
        let inputs = self.entries.get(index).into_iter().flat_map(|entry| &entry.inputs);
        inputs.chain(self.outputs_at(index))
    }
}

/// `None` if the file ends before the part does.
fn part_of(file: &Bytes, offset: usize, len: usize) -> Option<Bytes> {
    let end = offset.checked_add(len)?;
    (end <= file.len()).then(|| file.slice(offset..end))
}

/// What follows the first line, which must name a version that we read.
fn frames_of(file: &[u8]) -> Result<&[u8], Damage> {
    let line_end = file.iter().take(64).position(|&byte| byte == b'\n');
    let (line, frames) = file.split_at(line_end.map_or(0, |end| end + 1));
    let line = String::from_utf8_lossy(line);
    match line
        .strip_prefix(MAGIC)
        .and_then(|version| version.trim_end_matches('\n').parse().ok())
    {
        Some(1..=VERSION) => Ok(frames),
        Some(version) => Err(Damage::LaterVersion { version }),
        None => Err(files::impostor(file).map_or(Damage::NotARecord, Damage::Impostor)),
    }
}

fn take_frame<'a>(rest: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let (head, _) = rest.split_off(..FRAME_HEAD)?.as_chunks();
    let [tensors, json, checksum] = [0, 1, 2].map(|at| u64::from_le_bytes(head[at]));
    rest.split_off(..usize::try_from(tensors).ok()?)?;
    Some((checksum, rest.split_off(..usize::try_from(json).ok()?)?))
}
