//! A run's outputs as named tensors, and as files.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use super::{Run, Slot, SlotKey};
use crate::{
    format::{
        files::{self, Batch, Content, Target, WriteError, safe_name},
        media, npy,
    },
    graph::workflow::{Plan, ValueId},
    tensor::{Picture, Tensor},
};

const COMMAND: &str = "run";

#[derive(Clone)]
pub struct OutputView {
    pub name: String,
    pub output: usize,
    pub tensor: Tensor,
    /// The value that was emitted last; `None` for an event.
    pub source: Option<ValueId>,
}

/// Every output, with all its events.
pub fn all(plan: &Plan, run: &Run) -> Vec<OutputView> {
    list(plan, run, usize::MAX, |_, slot| slot.joined())
}

/// Each slot as `join` gives it, followed by the last `events` of its events.
pub fn list(plan: &Plan, run: &Run, events: usize, mut join: impl FnMut(SlotKey, &Slot) -> Tensor) -> Vec<OutputView> {
    let mut views = Vec::new();
    for (&key, slot) in &run.slots {
        let name = key.name(plan);
        let view = |name, tensor, source| OutputView { name, output: key.output, tensor, source };
        views.push(view(name.clone(), join(key, slot), Some(slot.source)));
        for (index, tensor) in slot.events(events) {
            views.push(view(format!("{name}.{index}"), tensor, None));
        }
    }
    views
}

fn file_of(folder: &Path, slot: &str, extension: &str) -> PathBuf {
    folder.join(format!("{}.{extension}", safe_name(slot)))
}

/// Whether one of the outputs may be written to a file of this name.
pub fn may_write(plan: &Plan, file_name: &str) -> bool {
    let Some((stem, extension)) = file_name.rsplit_once('.') else {
        return false;
    };
    plan.outputs.iter().enumerate().any(|(output, planned)| {
        let has_such_files = match extension {
            "npy" => true,
            "png" => planned.output.value_range.is_some(),
            "wav" => planned.output.media.is_some(),
            _ => false,
        };
        let streams = plan.stream_emits().filter(|(_, emit, _)| emit.output == Some(output));
        let mut keys = streams
            .map(|(_, emit, _)| SlotKey::of_emit(plan, emit, output))
            .chain([SlotKey::of(output)]);
        has_such_files && keys.any(|key| stem.strip_prefix(&safe_name(&key.name(plan))).is_some_and(is_slot_suffix))
    })
}

/// Nothing, or the numbers of a row, an event or an item: `.row.2.0`.
fn is_slot_suffix(suffix: &str) -> bool {
    let mut numbers = suffix.strip_prefix(".row").unwrap_or(suffix).split('.');
    numbers.next() == Some("") && numbers.all(|number| number.parse::<usize>().is_ok())
}

/// Finds out before the run whether its outputs could go into the folder.
pub fn check_writable(plan: &Plan, folder: &Path) -> Result<(), WriteError> {
    if folder.is_file() {
        files::check_writable(folder, Content::Other)?;
        return Err(WriteError::new(folder, io::Error::from(io::ErrorKind::NotADirectory)));
    }
    let certain = plan.outputs.iter().map(|output| file_of(folder, &output.name, "npy"));
    // Rows and events get their numbers only as the run goes, so any file that one could be named after counts.
    let present = fs::read_dir(folder).into_iter().flatten().flatten();
    let possible = present.filter(|entry| may_write(plan, &entry.file_name().to_string_lossy()));
    let files: BTreeSet<_> = certain.chain(possible.map(|entry| entry.path())).collect();
    let mut target = Target::new(COMMAND, folder);
    files.iter().try_for_each(|file| target.check_writable(file, Content::Other))
}

/// Writes all the files or none, and gives their number.
pub fn write(plan: &Plan, views: &[OutputView], folder: &Path) -> Result<usize, WriteError> {
    let mut batch = Batch::new(COMMAND, folder);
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
