//! Pictures and sounds as the inputs of a lone model. They are prepared as the files beside it say.

use std::path::Path;

use super::error::InputError;
use crate::{
    engine::pipeline::{
        Request,
        flags::{AUDIO, IMAGE},
        media::{
            error::MediaError,
            folder::{Port, home_of, required_inputs},
            pictures::{self, Preparation},
            settings::Settings,
            sounds::{self, Hearing},
        },
        values::Tensors,
    },
    format::{
        files::{has_extension, typed_path},
        onnx::Model,
        picture::is_picture_name,
        sound::is_sound_name,
        text::TextFolder,
    },
    tensor::{DType, Tensor},
};

/// Takes the pictures and sounds out of the request, and gives their tensors.
/// Any other lone file gets its input's name.
pub fn take_from(request: &mut Request, model: &Model, settings: &mut Settings) -> Result<Tensors, InputError> {
    let ports = required_inputs(model);
    let folder = || TextFolder::read(&home_of(&model.path)).map_err(MediaError::from);
    let mut tensors = Tensors::new();
    if let Some(file) = request.get(&IMAGE) {
        let port = only_port(&ports, file, Port::takes_pictures)?;
        tensors.insert(port.name.clone(), picture(file, port, &folder()?, settings)?);
    }
    if let Some(file) = request.get(&AUDIO) {
        let port = only_port(&ports, file, takes_sound)?;
        tensors.insert(port.name.clone(), sound(file, port, &folder()?, settings)?);
    }
    for (mut name, file) in std::mem::take(&mut request.inputs) {
        let path = &typed_path(Path::new(&file));
        if name.is_empty() && path.is_file() && !has_extension(path, "npz") {
            name.clone_from(&only_port(&ports, &file, |_| true)?.name);
        }
        // A port of bytes decodes and scales a picture itself.
        let takes_levels = |port: &Port| port.signature.dtype == Some(DType::U8) && port.rank() == Some(3);
        match ports.iter().find(|port| port.name == name) {
            Some(port) if is_picture_name(path) && port.takes_pictures() && !takes_levels(port) => {
                tensors.insert(name, picture(&file, port, &folder()?, settings)?);
            }
            Some(port) if is_sound_name(path) && takes_sound(port) => {
                tensors.insert(name, sound(&file, port, &folder()?, settings)?);
            }
            _ => request.inputs.push((name, file)),
        }
    }
    Ok(tensors)
}

/// Every axis but the last must allow one element.
fn takes_sound(port: &Port) -> bool {
    let is_float = port.signature.dtype.is_some_and(DType::is_float);
    let is_one_row = |rank: usize| (1..rank).all(|axis| port.extent(axis - 1).is_none_or(|extent| extent == 1));
    is_float && port.rank().is_some_and(|rank| (1..=3).contains(&rank) && is_one_row(rank))
}

fn only_port<'a>(ports: &'a [Port], file: &str, takes: fn(&Port) -> bool) -> Result<&'a Port, InputError> {
    match Vec::from_iter(ports.iter().filter(|port| takes(port)))[..] {
        [only] => Ok(only),
        _ => {
            let ports = ports.iter().map(|port| format!("{} {}", port.name, port.signature));
            Err(InputError::NoOnePort { file: file.into(), ports: ports.collect() })
        }
    }
}

fn picture(file: &str, port: &Port, folder: &TextFolder, settings: &mut Settings) -> Result<Tensor, MediaError> {
    let preparation = Preparation::read(folder, &port.signature, settings)?;
    let cropped = preparation.cropped(&preparation.resized(&pictures::read(file)?)?)?;
    preparation.normalised(&cropped, &port.signature)
}

fn sound(file: &str, port: &Port, folder: &TextFolder, settings: &mut Settings) -> Result<Tensor, MediaError> {
    let sound = sounds::read(file, settings)?;
    let hearing = Hearing::read(folder, sound.rate as usize, settings)?;
    let resampled = sounds::resampled(sound.samples, sound.rate as usize, hearing.rate);
    let samples = hearing.normalised(&resampled.map_err(|why| MediaError::File { file: file.into(), why })?);
    let mut shape = vec![1; port.rank().unwrap_or(1) - 1];
    shape.push(samples.len());
    Ok(Tensor::from_f32(shape, samples).cast(port.signature.dtype.unwrap_or(DType::F32)))
}
