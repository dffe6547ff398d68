//! Ending a recording: keeping the models that the program has lost, and giving the record its name.

use std::{
    collections::HashSet,
    fs,
    io::{self, Seek},
    path::PathBuf,
};

use lineage_journal::{Closed, Journal, frames::key_of};

use super::DESTINATION_FILE;
use crate::format::{files, record::Destination};

/// What a recording has come to.
pub enum Ended {
    Written(Written),
    /// No call was made and no session failed, so no file is left.
    Nothing(Seen),
}

pub struct Written {
    pub path: PathBuf,
    /// Whether that is another than the user named, since a finished record is in the way.
    pub is_partial: bool,
    pub calls: usize,
    pub failed_sessions: usize,
    /// How many values the recorder could not read.
    pub unseen: usize,
    /// Why the recording ended before the program, if it did.
    pub stopped: Option<String>,
    /// The components whose models are neither in their files nor in the record.
    pub lost_models: Vec<String>,
    /// The names in `--only` that no session had.
    pub unmatched: Vec<String>,
}

/// How far the recorder got in a program that made no call.
pub struct Seen {
    pub python: bool,
    /// Whether ONNX Runtime was loaded, as a shared library or in Python.
    pub runtime: bool,
    pub stopped: Option<String>,
}

pub(super) fn end_journal(
    journal: &Journal,
    destination: &mut Destination,
    failure: Option<&str>,
) -> Result<Ended, lineage_journal::Error> {
    let has_mark = |name| journal.folder().join(name).exists();
    if has_mark("unrecorded") {
        journal.stop("a Python process could not load the recorder");
    }
    if !has_mark(DESTINATION_FILE) {
        journal.stop("the program deleted its working folder");
    }
    let mut closed = journal.close()?;
    let path = &journal.settings.file;
    let is_in_place =
        same_file::Handle::from_path(path).ok() == Some(same_file::Handle::from_file(closed.file.try_clone()?)?);
    if closed.calls == 0 && closed.failed_sessions == 0 {
        if is_in_place {
            fs::remove_file(path)?;
        }
        return Ok(Ended::Nothing(Seen {
            python: has_mark("python"),
            runtime: has_mark("runtime"),
            stopped: closed.stopped,
        }));
    }
    let is_recorded = |name: &&String| closed.sessions.iter().any(|session| session.component == **name);
    let unmatched = journal
        .settings
        .limits
        .only
        .iter()
        .filter(|name| !is_recorded(name))
        .cloned()
        .collect();
    let lost_models = keep_lost_models(&mut closed);
    closed.end(failure)?;
    if !is_in_place || files::is_stream(&destination.working) {
        let (elsewhere, mut copy) = Destination::create(&destination.target).map_err(io::Error::other)?;
        closed.file.rewind()?;
        io::copy(&mut closed.file, &mut copy)?;
        *destination = elsewhere;
        closed.file = copy;
    }
    destination.settle(&closed.file, failure.is_none() && closed.stopped.is_none())?;
    Ok(Ended::Written(Written {
        path: destination.working.clone(),
        is_partial: destination.working != destination.target,
        calls: closed.calls,
        failed_sessions: closed.failed_sessions,
        unseen: closed.unseen,
        stopped: closed.stopped,
        lost_models,
        unmatched,
    }))
}

/// Puts in the journal each model whose file is no longer what was loaded. Gives the components that have none.
fn keep_lost_models(closed: &mut Closed) -> Vec<String> {
    let mut lost = Vec::new();
    let mut seen = HashSet::new();
    for session in std::mem::take(&mut closed.sessions) {
        let Some(model) = session.model else { continue };
        if !closed.loaded.contains(&session.id) || !seen.insert((model.path.clone(), model.key.clone())) {
            continue;
        }
        // By its digest, since a copy may keep the size and the time of the file that it replaces.
        let as_loaded = |place: &Option<String>| {
            let bytes = files::map(place.as_ref()?.as_ref()).ok()?;
            (key_of(&bytes) == model.key).then_some(bytes)
        };
        if closed.has(&model.key) || as_loaded(&model.path).is_some() {
            continue;
        }
        if as_loaded(&model.spare).is_none_or(|bytes| closed.keep(&model.key, &bytes).is_err()) {
            lost.push(session.component);
        }
    }
    lost
}
