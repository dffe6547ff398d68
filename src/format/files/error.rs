//! Why a file cannot be written.

use std::{
    fmt::Display,
    io,
    path::{Path, PathBuf},
};

use super::rules::FILE_UNWRITABLE;
use crate::finding::Finding;

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {cause}", path.display())]
pub struct WriteError {
    pub path: PathBuf,
    pub cause: WriteCause,
}

#[derive(Debug, thiserror::Error)]
pub enum WriteCause {
    #[error("that would replace a file that this command reads")]
    IsInput,
    #[error("that would replace one of a model's files with another kind of file")]
    IsModel,
    #[error("a file is there that no earlier `{command}` wrote; move it away, or name another place")]
    IsInTheWay { command: &'static str },
    #[error("it has been changed since `{command}` wrote it; move it away, or name another place")]
    WasEdited { command: &'static str },
    #[error("the path leaves {} by `..`, and there is no such folder", .0.display())]
    LeavesMissingFolder(PathBuf),
    #[error("it is not our list of the files written here ({0}); move it away, or name another place")]
    DamagedReceipt(io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl WriteError {
    pub fn new(path: &Path, cause: impl Into<WriteCause>) -> Self {
        Self { path: path.to_owned(), cause: cause.into() }
    }

    /// Whether the path itself is the mistake, and not the state of the disk.
    pub fn is_wrong_target(&self) -> bool {
        !matches!(self.cause, WriteCause::Io(_))
    }
}

impl From<WriteError> for Finding {
    fn from(error: WriteError) -> Self {
        unwritable(&error.path, error.cause)
    }
}

pub fn unwritable(path: &Path, why: impl Display) -> Finding {
    let name = path.display().to_string();
    Finding::error(&FILE_UNWRITABLE, format!("cannot write {name}: {why}")).about(name)
}
