//! What each command wrote into a folder, so that its next run replaces those files and no others.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::error::{WriteCause, WriteError};

const FILE_NAME: &str = ".lineage-tui-written.json";
const READ_SIZE: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    #[serde(skip)]
    pub path: PathBuf,
    /// By their paths from the receipt's folder.
    files: BTreeMap<String, Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    command: String,
    bytes: u64,
    xxh3: String,
}

impl Receipt {
    /// A folder without one has an empty receipt.
    pub fn read(folder: &Path) -> Result<Self, WriteError> {
        let path = folder.join(FILE_NAME);
        if !path.is_file() {
            return Ok(Self { path, files: BTreeMap::new() });
        }
        match File::open(&path).and_then(|file| Ok(serde_json::from_reader(BufReader::new(file))?)) {
            Ok(receipt) => Ok(Self { path, ..receipt }),
            Err(error) if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof) => {
                Err(WriteError::new(&path, WriteCause::DamagedReceipt(error)))
            }
            Err(error) => Err(WriteError::new(&path, error)),
        }
    }

    /// Whether an earlier run of the command wrote the file, and it is as that run left it.
    pub fn check_own(&self, command: &'static str, name: &Path, file: &Path) -> Result<(), WriteCause> {
        let entry = self.files.get(&key(name)).filter(|entry| entry.command == command);
        let entry = entry.ok_or(WriteCause::IsInTheWay { command })?;
        let facts = fs::symlink_metadata(file)?;
        let is_unchanged = facts.is_file() && facts.len() == entry.bytes && digest(file)? == entry.xxh3;
        if is_unchanged {
            Ok(())
        } else {
            Err(WriteCause::WasEdited { command })
        }
    }

    /// `content` is the temporary file that will get the name. Without it, the name is forgotten.
    pub fn note(&mut self, command: &str, name: &Path, content: Option<&Path>) -> io::Result<()> {
        match content {
            Some(content) => self.files.insert(key(name), Entry::of(command, content)?),
            None => self.files.remove(&key(name)),
        };
        Ok(())
    }
}

impl Entry {
    fn of(command: &str, content: &Path) -> io::Result<Self> {
        Ok(Self {
            command: command.to_owned(),
            bytes: fs::metadata(content)?.len(),
            xxh3: digest(content)?,
        })
    }
}

/// The same on every system, since folders get copied between them.
fn key(name: &Path) -> String {
    let parts: Vec<_> = name.iter().map(|part| part.to_string_lossy()).collect();
    parts.join("/")
}

fn digest(file: &Path) -> io::Result<String> {
    let mut reader = BufReader::with_capacity(READ_SIZE, File::open(file)?);
    let mut hasher = Xxh3Default::new();
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    Ok(format!("{:032x}", hasher.digest128()))
}
