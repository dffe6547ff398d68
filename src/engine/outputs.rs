//! A run's outputs as named tensors, and as files.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::run::{Run, Slot, SlotKey};
use crate::{
    format::{
        files::{self, Batch, Content, WriteError, safe_name},
        media, npy,
    },
    graph::workflow::{Plan, ValueId},
    tensor::{Picture, Tensor},
};

#[derive(Clone)]
pub struct OutputView {
    pub name: String,
    pub output: usize,
    pub tensor: Tensor,
    /// The value that was emitted last; `None` for an event.
    pub source: Option<ValueId>,
}

/// Each slot as `join` gives it, followed by the last `events` of its events.
pub fn list(plan: &Plan, run: &Run, events: usize, mut join: impl FnMut(SlotKey, &Slot) -> Tensor) -> Vec<OutputView> {
    let mut views = Vec::new();
    for (&key, slot) in &run.slots {
        let (name, output) = (key.name(plan), key.output);
        views.push(OutputView {
            name: name.clone(),
            output,
            tensor: join(key, slot),
            source: Some(slot.source),
        });
        let event = |(index, tensor)| OutputView {
            name: format!("{name}.{index}"),
            output,
            tensor,
            source: None,
        };
        views.extend(slot.events(events).into_iter().map(event));
    }
    views
}

fn file_of(folder: &Path, slot: &str, extension: &str) -> PathBuf {
    folder.join(format!("{}.{extension}", safe_name(slot)))
}

/// Whether one of the outputs may be written to a file of this name.
pub fn may_write(plan: &Plan, file_name: &str) -> bool {
    let Some((stem, "npy" | "png" | "wav")) = file_name.rsplit_once('.') else {
        return false;
    };
    plan.outputs.iter().any(|output| {
        let rest = stem.strip_prefix(&safe_name(&output.name));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    })
}

/// Finds out before the run whether its outputs could go into the folder.
pub fn check_writable(plan: &Plan, folder: &Path) -> Result<(), WriteError> {
    if folder.is_file() {
        files::check_writable(folder, Content::Other)?;
        return Err(WriteError::new(folder, io::Error::from(io::ErrorKind::NotADirectory)));
    }
    let mut files = plan.outputs.iter().map(|output| file_of(folder, &output.name, "npy"));
    files.try_for_each(|file| files::check_writable(&file, Content::Other))
}

/// Writes all the files or none, and gives their number.
pub fn write(plan: &Plan, views: &[OutputView], folder: &Path) -> Result<usize, WriteError> {
    let mut batch = Batch::default();
    let mut count = 0;
    for OutputView { name, output, tensor, .. } in views {
        let output = &plan.outputs[*output].output;
        for (name, leaf) in tensor.leaves(name) {
            batch.add(&file_of(folder, &name, "npy"), Content::Other, |file| npy::write(file, &leaf))?;
            count += 1;
        }
        if let Some(picture) = output.value_range.and_then(|range| Picture::new(tensor, range)) {
            batch.add(&file_of(folder, name, "png"), Content::Other, |file| media::write_png(file, &picture))?;
            count += 1;
        } else if let Some(sound) = output.media.as_ref().filter(|sound| media::is_sound(tensor, sound)) {
            batch.add(&file_of(folder, name, "wav"), Content::Other, |file| {
                media::write_wav(file, tensor, sound)
            })?;
            count += 1;
        }
    }
    batch.commit()?;
    Ok(count)
}
