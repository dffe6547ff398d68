//! The headers of GGUF and safetensors files. No tensor's bytes are read here.

mod checkpoint;
mod error;
mod gguf;
mod keys;
mod limits;
mod llama_cpp;
mod metadata;
pub mod rules;
mod safetensors;
mod set;
mod splits;

use std::{cmp::Ordering, collections::HashSet, fmt, io, path::Path};

pub use checkpoint::{checkpoint_folder, is_checkpoint};
use error::HeaderError;
pub use error::PartsError;
pub use keys::{KeyChanges, KeyValue, Keys};
pub use set::WeightSet;

use super::files::{self, Mapped};
use crate::{
    finding::{Finding, Rule},
    tensor::{Codec, byte_size, counted, dims},
};
use rules::{WEIGHTS_OVERLAP, WEIGHTS_SHORT, WEIGHTS_TENSOR, WEIGHTS_UNKNOWN_TYPE};

const MAX_REFUSALS: usize = 100_000;
/// GGML, GGMF, GGJT and GGLA, as they lie in a file.
const OLDER_MAGICS: [&[u8]; 4] = [b"lmgg", b"fmgg", b"tjgg", b"algg"];
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";

#[derive(Clone, Copy)]
enum Format {
    Gguf { version: u32 },
    Safetensors,
}

pub struct WeightFile {
    /// Without its folder.
    pub name: String,
    pub file: Mapped,
    /// `None` if it is none that we read.
    format: Option<Format>,
    pub metadata: Vec<(String, String)>,
    pub tensors: Vec<Entry>,
    pub findings: Vec<Finding>,
    /// If it has not, the last finding says why.
    has_header: bool,
    refusals: usize,
    layout: keys::Layout,
}

pub struct Entry {
    pub name: String,
    /// Outermost first, for GGUF too.
    pub shape: Vec<u64>,
    pub type_name: String,
    /// `None` if the type is unknown or does not fit the shape.
    pub codec: Option<Codec>,
    /// From the file's first byte.
    pub offset: u64,
    /// 0 if it cannot be known.
    pub byte_len: u64,
}

/// Where a value lies.
pub struct Place<'a> {
    pub file: &'a str,
    pub row: u64,
    pub column: u64,
    /// Of its block, from the file's first byte.
    pub offset: u64,
}

impl Format {
    fn is_gguf(self) -> bool {
        matches!(self, Self::Gguf { .. })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Gguf { version } => write!(f, "GGUF version {version}"),
            Self::Safetensors => f.write_str("safetensors"),
        }
    }
}

impl Entry {
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.byte_len)
    }

    pub fn type_text(&self) -> String {
        format!("{}{}", self.type_name, dims(&self.shape))
    }
}

/// `what` completes a sentence about the tensor.
fn tensor_fault(rule: &'static Rule, name: &str, what: String) -> Finding {
    Finding::error(rule, format!("the tensor `{name:.300}` {what}")).about(name)
}

impl WeightFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self::read(Mapped::open(path)?, &path.display().to_string()))
    }

    /// Goes by the content, whatever the file is called.
    pub fn read(file: Mapped, name: &str) -> Self {
        let mut weights = Self {
            name: set::file_name(Path::new(name)),
            file: file.clone(),
            format: None,
            metadata: Vec::new(),
            tensors: Vec::new(),
            findings: Vec::new(),
            has_header: true,
            refusals: 0,
            layout: keys::Layout::default(),
        };
        if let Err(error) = weights.read_header(&file, name) {
            weights.has_header = false;
            weights.findings.push(Finding::from(error).about(name));
        }
        weights
    }

    fn read_header(&mut self, bytes: &[u8], name: &str) -> Result<(), HeaderError> {
        if bytes.starts_with(gguf::MAGIC) {
            return gguf::read(bytes, name, self);
        }
        let what = if let Some(impostor) = files::impostor(bytes) {
            impostor
        } else if OLDER_MAGICS.iter().any(|magic| bytes.starts_with(magic)) {
            "in an older GGML format (GGML, GGMF, GGJT or GGLA), from before GGUF; convert the model again"
        } else if bytes.starts_with(ZIP_MAGIC) {
            "a zip archive, such as a PyTorch checkpoint or an .npz file"
        } else if safetensors::is_likely(bytes) {
            return safetensors::read(bytes, name, self);
        } else {
            "neither GGUF nor safetensors"
        };
        Err(HeaderError::OtherFormat { file: name.into(), what })
    }

    /// The fault that kept the header from being read.
    pub fn fatal_finding(&self) -> Option<&Finding> {
        if self.has_header { None } else { self.findings.last() }
    }

    pub fn value_of(&self, key: &str) -> Option<&str> {
        self.metadata.iter().find(|(other, _)| other == key).map(|(_, value)| &**value)
    }

    pub fn number(&self, key: &str) -> Option<usize> {
        self.value_of(key)?.parse().ok()
    }

    /// `None` unless the tensor can be decoded from bytes that the file has.
    pub fn codec_of(&self, entry: &Entry) -> Option<Codec> {
        self.bytes_of(entry).and(entry.codec)
    }

    /// `None` if the file ends before the tensor does.
    pub fn bytes_of(&self, entry: &Entry) -> Option<&[u8]> {
        self.file.get(entry.offset as usize..entry.end() as usize)
    }

    /// Of the tensor's value with this index.
    pub fn place(&self, entry: &Entry, index: usize) -> Place<'_> {
        let index = index as u64;
        let width = entry.shape.last().copied().unwrap_or(1).max(1);
        let codec = entry.codec.unwrap_or(Codec::F32);
        Place {
            file: &self.name,
            row: index / width,
            column: index % width,
            offset: entry.offset + index / codec.block_values() * codec.block_bytes(),
        }
    }

    fn refuse(&mut self, rule: &'static Rule, name: &str, what: String) {
        self.report(tensor_fault(rule, name, what));
    }

    fn report(&mut self, mut finding: Finding) {
        match self.refusals.cmp(&MAX_REFUSALS) {
            Ordering::Less => {}
            Ordering::Equal => finding.message += &format!("; faults after these {MAX_REFUSALS} are not listed"),
            Ordering::Greater => return,
        }
        self.refusals += 1;
        self.findings.push(finding);
    }

    fn unknown_type(&mut self, name: &str, type_name: &str) {
        let what = format!("is of the type {type_name}, which we cannot decode, so it is unchecked");
        self.findings.push(tensor_fault(&WEIGHTS_UNKNOWN_TYPE, name, what).lowered());
    }

    fn check_extents(&mut self, name: &str) {
        let tensors = std::mem::take(&mut self.tensors);
        let mut by_offset: Vec<_> = tensors.iter().filter(|entry| entry.byte_len > 0).collect();
        by_offset.sort_by_key(|entry| entry.offset);
        self.check_length(name, &by_offset);
        self.check_overlaps(&by_offset);
        let mut names = HashSet::new();
        for entry in tensors.iter().filter(|entry| !names.insert(&entry.name)) {
            self.refuse(&WEIGHTS_TENSOR, &entry.name, "has the name of an earlier one".into());
        }
        self.tensors = tensors;
    }

    fn check_length(&mut self, name: &str, by_offset: &[&Entry]) {
        let size = self.file.len() as u64;
        let cut: Vec<_> = by_offset.iter().filter(|entry| entry.end() > size).collect();
        let Some(needed) = cut.iter().map(|entry| entry.end()).max() else {
            return;
        };
        let lacking = needed - size;
        let message = format!(
            "{name} is {lacking} bytes ({}) short: it has {size} of {needed}, which cuts {} from `{}` on",
            byte_size(lacking),
            counted(cut.len(), "tensor"),
            cut[0].name
        );
        self.findings.insert(0, Finding::error(&WEIGHTS_SHORT, message).about(name));
    }

    fn check_overlaps(&mut self, by_offset: &[&Entry]) {
        let Some((&first, rest)) = by_offset.split_first() else {
            return;
        };
        let mut furthest = first;
        for &entry in rest {
            let end = furthest.end();
            if entry.offset < end {
                let what = format!("starts at byte {}, inside `{}`, which ends at {end}", entry.offset, furthest.name);
                self.refuse(&WEIGHTS_OVERLAP, &entry.name, what);
            }
            if entry.end() > end {
                furthest = entry;
            }
        }
    }
}
