//! Handing a tensor to the viewer, and saving one.

use std::path::Path;

use super::{Answer, JobError};
use crate::{
    format::{
        files::{self, has_extension},
        media, npy,
    },
    tensor::{Picture, Tensor, ValueRange, dims},
};

/// `whole` is the shape of which the tensor may be only the start.
pub fn start_of(name: &str, tensor: Tensor, whole: &[u64]) -> Answer {
    if whole.iter().zip(tensor.shape()).any(|(&whole, &part)| whole > part as u64) {
        return Answer::tensor(&format!("{name}, the start of {}", dims(whole)), tensor);
    }
    Answer::tensor(name, tensor)
}

pub fn save(tensor: &Tensor, range: Option<ValueRange>, path: &Path) -> Result<(), JobError> {
    if has_extension(path, "npy") {
        return Ok(files::write(path, |file| npy::write(file, tensor))?);
    }
    if !has_extension(path, "png") {
        return Err(JobError::UnknownExtension);
    }
    // The natural range comes from the statistics.
    tensor.stats();
    let picture = range
        .or_else(|| Picture::natural_range(tensor))
        .and_then(|range| Picture::new(tensor, range));
    let picture = picture.ok_or_else(|| JobError::NotAPicture(tensor.clone()))?;
    Ok(files::write(path, |file| media::write_png(file, &picture))?)
}
