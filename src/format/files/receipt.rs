//! What each command wrote into a folder, so that its next run replaces those files and no others.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

const FILE_NAME: &str = ".lineage-tui-written.json";
const READ_SIZE: usize = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    /// By their paths from the receipt's folder.
    files: BTreeMap<String, Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    command: String,
    bytes: u64,
    xxh3: String,
}

/// Whose a file is, as far as one command can tell.
pub enum Owner {
    /// An earlier run of the command wrote it, and it is as that run left it.
    Command,
    /// An earlier run wrote it, and someone has changed it since.
    Editor,
    Other,
}

impl Receipt {
    pub fn path_in(folder: &Path) -> PathBuf {
        folder.join(FILE_NAME)
    }

    /// A folder without one has an empty receipt.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let path = Self::path_in(folder);
        if !path.is_file() {
            return Ok(Self::default());
        }
        Ok(serde_json::from_reader(BufReader::new(File::open(path)?))?)
    }

    pub fn owner(&self, command: &str, name: &Path, file: &Path) -> io::Result<Owner> {
        let Some(entry) = self.files.get(&key(name)).filter(|entry| entry.command == command) else {
            return Ok(Owner::Other);
        };
        let facts = fs::symlink_metadata(file)?;
        let is_unchanged = facts.is_file() && facts.len() == entry.bytes && digest(file)? == entry.xxh3;
        Ok(if is_unchanged { Owner::Command } else { Owner::Editor })
    }

    /// `content` is the temporary file that will get the name.
    pub fn add(&mut self, command: &str, name: &Path, content: &Path) -> io::Result<()> {
        let entry = Entry {
            command: command.to_owned(),
            bytes: fs::metadata(content)?.len(),
            xxh3: digest(content)?,
        };
        self.files.insert(key(name), entry);
        Ok(())
    }

    pub fn remove(&mut self, name: &Path) {
        self.files.remove(&key(name));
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
