//! The headers of GGUF and safetensors files. No tensor's bytes are read here.

mod checkpoint;
mod gguf;
mod llama_cpp;
mod metadata;
pub mod rules;
mod safetensors;
mod set;
mod splits;

use std::{cmp::Ordering, collections::HashSet, io, path::Path};

pub use checkpoint::is_checkpoint;
pub use set::WeightSet;

use super::files::{self, Mapped};
use crate::{
    finding::{Finding, Rule},
    tensor::{Codec, byte_size, counted, dims},
};
use rules::{WEIGHTS_NOT_WEIGHTS, WEIGHTS_OVERLAP, WEIGHTS_SHORT, WEIGHTS_TENSOR, WEIGHTS_UNKNOWN_TYPE};

const MAX_REFUSALS: usize = 100_000;

pub struct WeightFile {
    /// Without its folder.
    pub name: String,
    pub file: Mapped,
    /// `GGUF version 3`; empty if the file is neither format.
    pub format: String,
    pub metadata: Vec<(String, String)>,
    pub tensors: Vec<Entry>,
    pub findings: Vec<Finding>,
    refusals: usize,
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

impl Entry {
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.byte_len)
    }

    pub fn type_text(&self) -> String {
        format!("{}{}", self.type_name, dims(&self.shape))
    }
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
            format: String::new(),
            metadata: Vec::new(),
            tensors: Vec::new(),
            findings: Vec::new(),
            refusals: 0,
        };
        let stranger = |what: &str| Err(Finding::error(&WEIGHTS_NOT_WEIGHTS, format!("{name} is {what}")));
        let read = match (&file[..], files::impostor(&file)) {
            ([b'G', b'G', b'U', b'F', ..], _) => gguf::read(&file, name, &mut weights),
            (_, Some(impostor)) => stranger(impostor),
            ([b'l' | b'f' | b't' | b'a', ..], _)
                if [b"lmgg", b"fmgg", b"tjgg", b"algg"]
                    .iter()
                    .any(|magic| file.starts_with(*magic)) =>
            {
                stranger(
                    "in an older GGML format (GGML, GGMF, GGJT or GGLA), from before GGUF; convert the model again",
                )
            }
            ([b'P', b'K', 3, 4, ..], _) => stranger("a zip archive, such as a PyTorch checkpoint or an .npz file"),
            ([_, _, _, _, _, _, _, _, b'{', ..], _) => {
                safetensors::read(&file, &mut weights).map(|()| weights.check_extents(name))
            }
            _ => stranger("neither GGUF nor safetensors"),
        };
        weights.findings.extend(read.err().map(|finding| finding.about(name)));
        weights
    }

    pub fn is_gguf(&self) -> bool {
        self.format.starts_with("GGUF")
    }

    /// The fault that kept the header from being read.
    pub fn fatal_finding(&self) -> Option<&Finding> {
        self.findings
            .iter()
            .find(|finding| matches!(finding.rule.id, "weights/not-weights" | "weights/header"))
    }

    pub fn value_of(&self, key: &str) -> Option<&str> {
        self.metadata.iter().find(|(other, _)| other == key).map(|(_, value)| &**value)
    }

    pub fn number(&self, key: &str) -> Option<usize> {
        self.value_of(key)?.parse().ok()
    }

    /// Why the tensor's values cannot be read, if they cannot.
    pub fn why_unreadable(&self, entry: &Entry) -> Option<String> {
        match entry.codec {
            None => Some(format!("we cannot decode its type, {}", entry.type_name)),
            Some(_) => self.codec_of(entry).is_none().then(|| "the file ends before it does".into()),
        }
    }

    /// Whether the tensor can be decoded from bytes that the file has.
    pub fn codec_of(&self, entry: &Entry) -> Option<Codec> {
        entry.codec.filter(|_| entry.end() <= self.file.len() as u64)
    }

    fn refuse(&mut self, rule: &'static Rule, name: &str, what: String) {
        self.report(Finding::error(rule, format!("the tensor `{name:.300}` {what}")).about(name));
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
        let message =
            format!("the tensor `{name:.300}` is of the type {type_name}, which we cannot decode, so it is unchecked");
        self.findings.push(Finding::warning(&WEIGHTS_UNKNOWN_TYPE, message).about(name));
    }

    fn check_extents(&mut self, name: &str) {
        let (tensors, size) = (std::mem::take(&mut self.tensors), self.file.len() as u64);
        let mut by_offset: Vec<_> = tensors.iter().filter(|entry| entry.byte_len > 0).collect();
        by_offset.sort_by_key(|entry| entry.offset);
        let cut: Vec<_> = by_offset.iter().filter(|entry| entry.end() > size).collect();
        if let Some(needed) = cut.iter().map(|entry| entry.end()).max() {
            let (lacking, affected) = (needed - size, counted(cut.len(), "tensor"));
            let message = format!(
                "{name} is {lacking} bytes ({}) short: it has {size} of {needed}, which cuts {affected} from `{}` on",
                byte_size(lacking),
                cut[0].name
            );
            self.findings.insert(0, Finding::error(&WEIGHTS_SHORT, message).about(name));
        }
        let mut furthest: Option<&Entry> = None;
        for &entry in &by_offset {
            if let Some(other) = furthest.filter(|other| other.end() > entry.offset) {
                self.refuse(
                    &WEIGHTS_OVERLAP,
                    &entry.name,
                    format!("starts at byte {}, inside `{}`, which ends at {}", entry.offset, other.name, other.end()),
                );
            }
            furthest = furthest.filter(|other| other.end() >= entry.end()).or(Some(entry));
        }
        let mut names = HashSet::new();
        for entry in tensors.iter().filter(|entry| !names.insert(&entry.name)) {
            self.refuse(&WEIGHTS_TENSOR, &entry.name, "has the name of an earlier one".into());
        }
        self.tensors = tensors;
    }
}
