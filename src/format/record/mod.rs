//! Records of runs. `docs/records.md` describes the format; every version of it must stay readable.

mod contents;
mod destination;
mod error;
mod graph_file;
mod growth;
mod journal;
mod links;
mod loading;
mod port;
pub mod rules;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Read},
    path::Path,
    sync::OnceLock,
};

use bytes::Bytes;
pub use destination::Destination;
use error::Damage;
pub use error::RecordError;
use flate2::bufread::ZlibDecoder;
pub use graph_file::StaleGraph;
pub use lineage_journal::frames::Setup;
pub use links::Source;
pub use loading::{Loading, MissingWeight, options_of};
pub use port::Port;
use serde::{Deserialize, Serialize};
pub use write::Writer;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::files;
use crate::{
    finding::{Finding, in_iteration},
    tensor::Tensor,
};

const MAGIC: &str = "lineage-tui run record ";
/// That of the records of our own runs, which have every tensor's digest and statistics.
const VERSION: u32 = 4;
/// That of the records of programs, which the programs write themselves.
const JOURNAL_VERSION: u32 = 3;
/// Three little-endian u64: the lengths of the tensors and of the JSON, and the XXH3 of the JSON.
const FRAME_HEAD: usize = 24;
/// Longer JSON is compressed: that of a language model's call takes as much room as its new rows of the KV cache.
const PLAIN_JSON_BYTES: usize = 2 << 10;
/// How many times its own size compressed JSON may stand for. The writer leaves plain what would shrink more.
const MAX_INFLATION: usize = 64;

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Frame {
    Header(Header),
    Invocation(Entry),
    End {
        #[serde(flatten)]
        end: End,
        /// The [`Chain`] of the frames before it. `None` in a record from before it was kept.
        chain: Option<String>,
    },
}

/// A checksum of the frames' checksums, so that none is lost, doubled or moved unseen.
#[derive(Default)]
struct Chain(u64);

impl Chain {
    fn add(&mut self, checksum: u64) {
        self.0 = xxh3_64_with_seed(&checksum.to_le_bytes(), self.0);
    }

    fn hex(&self) -> String {
        format!("{:016x}", self.0)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Header {
    pub program: String,
    /// What was run: an absolute path, or the name of a recorded program.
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
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Session {
    pub component: String,
    pub providers: Vec<String>,
    pub options: BTreeMap<String, String>,
    pub process: u32,
    /// The file and line that made it.
    pub site: String,
    /// `None` in a record from before it was kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<Setup>,
    /// Set if it did not load.
    #[serde(skip)]
    pub failure: Option<LoadFailure>,
}

#[derive(Clone)]
pub struct LoadFailure {
    pub error: String,
    /// Whether the program went on, to load another session or to make a call.
    pub was_caught: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GraphFile {
    pub path: String,
    /// Of the graph's own file, without its external data.
    pub sha256: String,
    /// The XXH3-128 of each file of external data, by its location. `None` in a record from before they were taken.
    pub external: Option<BTreeMap<String, String>>,
    /// Where the model lies in the record, if it had no file of its own: its offset and its length.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub embedded: Option<(usize, usize)>,
    /// Where its external data lay, if the program named a folder for them.
    #[serde(skip)]
    pub data_folder: Option<String>,
    /// A copy that a recording which was killed may have left.
    #[serde(skip)]
    pub spare: Option<String>,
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
    /// The outputs that were written over an input, each with that input.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_place: Vec<(String, String)>,
    /// Whether the processor took subnormal numbers for zero on its thread.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flushes_subnormals: bool,
    /// Set if it is not the process that made the session, as after a `fork`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<u32>,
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
    /// Whether `--last` has dropped calls from its start.
    pub lacks_start: bool,
    pub findings: Vec<Finding>,
    bytes: Bytes,
    grown: growth::Grown,
    links: OnceLock<links::Links>,
    /// Set in a record of version 3.
    journal: Option<journal::Journal>,
}

impl End {
    pub const FAILED: &str = "failed: ";

    /// As against a run that finished, or that was stopped from outside.
    pub fn has_failed(&self) -> bool {
        self.outcome.starts_with(Self::FAILED)
    }
}

impl Call {
    /// The `error` of one during which the program crashed or was killed.
    const NEVER_RETURNED: &str = "the call never returned";

    pub fn has_raised(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error != Self::NEVER_RETURNED)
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
        let (version, mut rest) = frames_of(file)?;
        if version == JOURNAL_VERSION {
            return self.read_journal();
        }
        let mut found = Chain::default();
        while self.end.is_none() {
            let entries = self.entries.len();
            let damaged = Damage::Frame { offset: file.len() - rest.len(), entries };
            let (checksum, json) = take_frame(&mut rest).ok_or(Damage::CutShort { entries })?;
            if xxh3_64(json) != checksum {
                return Err(damaged);
            }
            match parse_frame(json).ok_or(damaged)? {
                Frame::Header(header) => self.header = header,
                Frame::Invocation(entry) => self.entries.push(entry),
                Frame::End { chain: Some(written), .. } if written != found.hex() => return Err(Damage::Order),
                Frame::End { end, .. } => self.end = Some(end),
            }
            found.add(checksum);
        }
        match rest.len() {
            0 => Ok(()),
            bytes => Err(Damage::Trailing { bytes }),
        }
    }

    /// `None` if its contents were not kept. They are checked against the digest.
    pub fn tensor(&self, port: &Port) -> Result<Option<Tensor>, RecordError> {
        if !port.is_kept() {
            return Ok(None);
        }
        let tensor = match &self.journal {
            Some(journal) => journal.tensors.read(port),
            None => self.read_grown(port),
        };
        tensor.map(Some).ok_or_else(|| self.damage_to(port))
    }

    /// Checks the contents of a port, if they were kept. In a journal, that costs only the bytes that the port added.
    pub fn verify(&self, port: &Port) -> Result<(), RecordError> {
        match &self.journal {
            Some(journal) if journal.tensors.is_sound(port) => Ok(()),
            Some(_) => Err(self.damage_to(port)),
            None => self.tensor(port).map(drop),
        }
    }

    fn damage_to(&self, port: &Port) -> RecordError {
        self.error(Damage::Contents { value: port.value.clone() })
    }

    /// The port with its digest and all its statistics. A journal has neither, so its tensor is read for them, unless
    /// that would take more than the `budget` of bytes.
    pub fn measured(&self, port: &Port, budget: &mut usize) -> Option<Port> {
        match &self.journal {
            Some(journal) => journal.tensors.measured(port, budget),
            None => Some(port.clone()),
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

/// The version that the first line names, which must be one that we read, and what follows that line.
fn frames_of(file: &[u8]) -> Result<(u32, &[u8]), Damage> {
    let line_end = file.iter().take(64).position(|&byte| byte == b'\n');
    let (line, frames) = file.split_at(line_end.map_or(0, |end| end + 1));
    let line = String::from_utf8_lossy(line);
    match line
        .strip_prefix(MAGIC)
        .and_then(|version| version.trim_end_matches('\n').parse().ok())
    {
        Some(version @ 1..=VERSION) => Ok((version, frames)),
        Some(version) => Err(Damage::LaterVersion { version }),
        None => Err(files::impostor(file).map_or(Damage::NotARecord, Damage::Impostor)),
    }
}

fn parse_frame(stored: &[u8]) -> Option<Frame> {
    if stored.starts_with(b"{") {
        return serde_json::from_slice(stored).ok();
    }
    let mut json = Vec::new();
    ZlibDecoder::new(stored)
        .take((stored.len() * MAX_INFLATION) as u64)
        .read_to_end(&mut json)
        .ok()?;
    serde_json::from_slice(&json).ok()
}

fn take_frame<'a>(rest: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let (head, _) = rest.split_off(..FRAME_HEAD)?.as_chunks();
    let [tensors, json, checksum] = [0, 1, 2].map(|at| u64::from_le_bytes(head[at]));
    rest.split_off(..usize::try_from(tensors).ok()?)?;
    Some((checksum, rest.split_off(..usize::try_from(json).ok()?)?))
}
