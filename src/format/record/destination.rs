//! Where a record is written while its run goes on, so that no run can cost the user a finished record.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::Record;
use crate::format::files::{self, Content, WriteError};

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Destination {
    /// The path that the user named.
    pub target: PathBuf,
    /// The target if nothing is there to lose, and else `NAME.partial.run`.
    pub working: PathBuf,
}

impl Destination {
    pub fn create(target: &Path) -> Result<(Self, File), WriteError> {
        files::check_writable(target, Content::Other)?;
        let is_direct = is_free(target) || files::is_stream(target);
        let working = if is_direct {
            target.to_owned()
        } else {
            partial_path(target)
        };
        let file = create_anew(&working).map_err(|error| WriteError::new(&working, error))?;
        Ok((Self { target: target.to_owned(), working }, file))
    }

    /// Moves the record onto the target. That of an unfinished run replaces only another unfinished one.
    pub fn settle(&mut self, file: &File, is_finished: bool) -> io::Result<()> {
        if self.working == self.target || !(is_finished || is_expendable(&self.target)) {
            return Ok(());
        }
        file.sync_all()?;
        fs::rename(&self.working, &self.target)?;
        self.working.clone_from(&self.target);
        Ok(())
    }
}

fn is_free(path: &Path) -> bool {
    path.symlink_metadata().is_err()
}

/// `NAME.partial.run`, or `NAME.partial-2.run` and so on if a file that must be kept has that name.
fn partial_path(target: &Path) -> PathBuf {
    let mut path = target.with_extension("partial.run");
    let mut number = 1;
    while !is_free(&path) && !is_expendable(&path) {
        number += 1;
        path = target.with_extension(format!("partial-{number}.run"));
    }
    path
}

/// Whether the file is a sound record of an unfinished run, and no input of this command.
fn is_expendable(path: &Path) -> bool {
    if files::check_writable(path, Content::Other).is_err() {
        return false;
    }
    let record = Record::open(path);
    // Looking at it has not made it an input.
    files::allow_replacing(path);
    record.is_ok_and(|record| !record.is_finished() && crate::finding::accepted(&record.findings))
}

/// Never writes through a link to a regular file.
fn create_anew(path: &Path) -> io::Result<File> {
    if files::is_stream(path) {
        return File::create(path);
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    if !is_free(path) {
        fs::remove_file(path)?;
    }
    File::create_new(path)
}
