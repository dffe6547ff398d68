//! A run's outputs as named tensors, and as files.

use std::path::Path;

use super::run::{Run, Slot, SlotKey};
use crate::{
    finding::Finding,
    format::{files::safe_name, media, npy},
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
        views.push(OutputView { name: name.clone(), output, tensor: join(key, slot), source: Some(slot.source) });
        let event = |(index, tensor)| OutputView { name: format!("{name}.{index}"), output, tensor, source: None };
        views.extend(slot.events(events).into_iter().map(event));
    }
    views
}

/// Gives the number of files written.
pub fn write(plan: &Plan, views: &[OutputView], folder: &Path) -> Result<usize, Finding> {
    let mut count = 0;
    for OutputView { name, output, tensor, .. } in views {
        let (output, path) = (&plan.outputs[*output].output, |end| folder.join(format!("{}.{end}", safe_name(name))));
        npy::write(&path("npy"), tensor)?;
        count += 1;
        if let Some(picture) = output.value_range.and_then(|range| Picture::new(tensor, range)) {
            media::write_png(&path("png"), &picture)?;
            count += 1;
        } else if let Some(sound) = output.media.as_ref().filter(|sound| media::is_sound(tensor, sound)) {
            media::write_wav(&path("wav"), tensor, sound)?;
            count += 1;
        }
    }
    Ok(count)
}
