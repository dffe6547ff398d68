//! Recording another program. It writes its record itself, through the recorder in `crates/recorder`.
//!
//! We begin the file and end it. The ending only adds to it, so a record is still one if we are killed before that.

mod ending;
mod environment;
mod folders;
mod kit;

use std::{
    fs::{self, File},
    io,
    path::{self, Path, PathBuf},
};

use ending::end_journal;
pub use ending::{Ended, Seen, Written};
pub use environment::SEES_C_API;
use kit::{Kit, KitError};
pub use lineage_journal::Limits;
use lineage_journal::{Journal, Settings, frames::Header};

use super::WRITTEN_BY;
use crate::format::{
    files::{self, WriteError},
    record::Destination,
};

const DESTINATION_FILE: &str = "destination.json";

/// What is to be recorded.
pub struct Subject<'a> {
    /// The program's name. Its arguments may hold secrets.
    pub name: String,
    pub limits: Limits,
    /// For the parts of a PyTorch module: the graph that was exported from it.
    pub export: Option<&'a Path>,
}

pub struct Recording {
    journal: Journal,
    destination: Destination,
    kit: Kit,
    /// Through it the program still finds its journal if it deletes the folder that this is in.
    _held: Option<File>,
}

#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    Kit(#[from] KitError),
    #[error("the recording's working folder cannot be used: {0}")]
    Folder(io::Error),
}

impl Recording {
    pub fn begin(target: &Path, subject: Subject) -> Result<Self, RecordingError> {
        let folder = folders::working().map_err(RecordingError::Folder)?;
        // Without it, only a model that the program deletes is lost.
        let spares = folders::spares().ok();
        let kit = Kit::install(folder.path())?;
        let (destination, mut file) = Destination::create(target)?;
        let mut path = destination.working.clone();
        // A pipe cannot be written by several processes in several places, so it gets a copy at the end.
        let mut held = None;
        if files::is_stream(&path) {
            path = folder.path().join("journal.run");
            held = Some(std::mem::replace(&mut file, File::create(&path).map_err(RecordingError::Folder)?));
        }
        let created = create_journal(
            folder.path(),
            spares.as_ref().map(|spares| spares.path()),
            &path,
            &file,
            &destination,
            subject,
        );
        let journal = created.map_err(|error| {
            _ = fs::remove_file(&path);
            unwritable(target, error)
        })?;
        _ = folder.keep();
        _ = spares.map(|spares| spares.keep());
        Ok(Self {
            journal,
            destination,
            kit,
            _held: held.or(Some(file)),
        })
    }

    /// Takes up one that another command has begun, as Python's `lineage_tui.record` has it done.
    pub fn resume(folder: &Path) -> Result<Self, RecordingError> {
        let destination = fs::read(folder.join(DESTINATION_FILE)).and_then(|json| Ok(serde_json::from_slice(&json)?));
        Ok(Self {
            destination: destination.map_err(RecordingError::Folder)?,
            journal: Journal::open(folder).map_err(|error| RecordingError::Folder(io::Error::other(error)))?,
            kit: Kit::install(folder)?,
            _held: None,
        })
    }

    pub fn folder(&self) -> &Path {
        self.journal.folder()
    }

    pub fn library(&self) -> PathBuf {
        self.kit.library()
    }

    /// `failure` is how the program ended, unless it ended well.
    pub fn end(mut self, failure: Option<&str>) -> Result<Ended, WriteError> {
        let ended = end_journal(&self.journal, &mut self.destination, failure);
        for folder in [self.folder()].into_iter().chain(self.journal.settings.spares.as_deref()) {
            _ = fs::remove_dir_all(folder);
        }
        ended.map_err(|error| unwritable(&self.destination.working, error))
    }
}

fn unwritable(path: &Path, error: lineage_journal::Error) -> WriteError {
    match error {
        lineage_journal::Error::Io(error) => WriteError::new(path, error),
        other => WriteError::new(path, io::Error::other(other)),
    }
}

fn create_journal(
    folder: &Path,
    spares: Option<&Path>,
    path: &Path,
    file: &File,
    destination: &Destination,
    subject: Subject,
) -> Result<Journal, lineage_journal::Error> {
    fs::write(folder.join(DESTINATION_FILE), serde_json::to_vec(destination)?)?;
    let header = Header {
        written_by: WRITTEN_BY.into(),
        program: subject.name,
        last: subject.limits.last,
        export: subject.export.map(|path| path.display().to_string()),
    };
    let settings = Settings {
        file: path::absolute(path)?,
        held_at: path_of_descriptor(file),
        spares: spares.map(Path::to_owned),
        limits: subject.limits,
        stores_whole: subject.export.is_some(),
    };
    Journal::create(folder, settings, file, header)
}

#[cfg(target_os = "linux")]
fn path_of_descriptor(file: &File) -> Option<PathBuf> {
    Some(format!("/proc/{}/fd/{}", std::process::id(), std::os::fd::AsRawFd::as_raw_fd(file)).into())
}

#[cfg(not(target_os = "linux"))]
fn path_of_descriptor(_: &File) -> Option<PathBuf> {
    None
}
