//! From a picture to a model's input: resize, crop and normalise, as Pillow and transformers or timm do.

mod processors;
mod reading;
mod resampling;

use std::path::Path;

use image::{
    ImageBuffer, Rgb,
    imageops::{self, FilterType},
};
use processors::Colours;
pub use reading::is_described;
pub use resampling::Filter;

use super::error::MediaError;
use crate::{
    format::{
        files::typed_path,
        onnx::Signature,
        picture::{self, MAX_PIXELS},
    },
    tensor::{DType, Tensor, ValueRange},
};

/// Height, then width.
pub type Size = [usize; 2];

pub struct Preparation {
    resize: Resize,
    filter: Filter,
    crop: Option<Size>,
    /// Whether half a pixel of margin goes to the even side, as in torchvision. transformers rounds it down.
    rounds_margin: bool,
    factor: f64,
    means: Colours,
    deviations: Colours,
    pub reverses_channels: bool,
}

#[derive(Clone, Copy)]
enum Resize {
    Not,
    To(Size),
    ShortestEdge(usize),
    Within { shortest: usize, longest: usize },
}

pub fn read(file: &str) -> Result<Tensor, MediaError> {
    let path = typed_path(Path::new(file));
    if path.is_dir() {
        return Err(MediaError::Samples(file.into()));
    }
    picture::read(&path).map_err(|why| MediaError::File { file: file.into(), why: why.into() })
}

pub fn size_of(picture: &Tensor) -> Result<Size, MediaError> {
    match (picture.dtype(), picture.shape()) {
        (DType::U8, &[height @ (1..), width @ (1..), 3]) => Ok([height, width]),
        _ => Err(MediaError::Tensor {
            name: "image".into(),
            wanted: "uint8[height,width,3]",
            given: picture.clone(),
        }),
    }
}

/// Whether the port takes pictures, and if so whether their channels come last.
pub fn has_channels_last(port: &Signature) -> Option<bool> {
    let extents: Vec<_> = port.shape.as_ref()?.iter().map(|dim| dim.fixed()).collect();
    match extents[..] {
        [_, Some(3), _, _] | [Some(3), _, _] => Some(false),
        [_, _, _, Some(3)] | [_, _, Some(3)] => Some(true),
        [_, None, _, _] => Some(false),
        _ => None,
    }
}

fn fixed_size(port: &Signature) -> Option<Size> {
    let extents: Vec<_> = port.shape.iter().flatten().map(|dim| dim.fixed()).collect();
    match (has_channels_last(port)?, &extents[..]) {
        (true, &[.., height, width, _]) | (false, &[.., height, width]) => Some([height?, width?]),
        _ => None,
    }
}

impl Resize {
    fn of(self, size @ [height, width]: Size) -> Size {
        let (short, long) = (height.min(width) as f64, height.max(width) as f64);
        let [new_short, new_long] = match self {
            Self::Not => return size,
            Self::To(wanted) => return wanted,
            Self::Within { shortest, longest } if long / short * shortest as f64 > longest as f64 => {
                let exact = longest as f64 * short / long;
                if exact.round_ties_even() == short {
                    return size;
                }
                [exact.round_ties_even(), exact * long / short]
            }
            Self::ShortestEdge(shortest) | Self::Within { shortest, .. } => {
                [shortest as f64, shortest as f64 * long / short]
            }
        };
        let edges = if height < width {
            [new_short, new_long]
        } else {
            [new_long, new_short]
        };
        edges.map(|edge| (edge as usize).max(1))
    }
}

fn from_levels([height, width]: Size, bytes: Vec<u8>) -> Tensor {
    Tensor::new(DType::U8, vec![height, width, 3], bytes).expect("there are three bytes for each pixel")
}

pub fn check_size([height, width]: Size) -> Result<(), MediaError> {
    if (height as u64).saturating_mul(width as u64) > MAX_PIXELS {
        return Err(MediaError::Resized(width, height));
    }
    Ok(())
}

impl Filter {
    pub fn resized(self, picture: &Tensor, wanted: Size) -> Result<Tensor, MediaError> {
        let size = size_of(picture)?;
        if wanted == size {
            return Ok(picture.clone());
        }
        check_size(wanted)?;
        Ok(from_levels(wanted, self.resize(picture.bytes(), size, wanted)))
    }
}

/// As the engine of packages resizes: by the `image` crate, which rounds once where Pillow rounds after each axis.
pub fn resized_in_floats(picture: &Tensor, wanted: Size, filter: FilterType) -> Result<Tensor, MediaError> {
    let [height, width] = size_of(picture)?;
    check_size(wanted)?;
    // The first pass makes a picture of the new height and the old width.
    check_size([wanted[0], width])?;
    let source = ImageBuffer::<Rgb<u8>, _>::from_raw(width as u32, height as u32, &picture.bytes()[..]);
    let source = source.expect("there are three bytes for each pixel");
    Ok(picture::levels_of(
        imageops::resize(&source, wanted[1] as u32, wanted[0] as u32, filter).into(),
    ))
}

/// The part of this size whose top left corner is at `[top, left]`.
/// What lies outside the picture gets the level `fill`.
pub fn window(picture: &Tensor, [top, left]: [isize; 2], size: Size, fill: u8) -> Result<Tensor, MediaError> {
    let [height, width] = size_of(picture)?;
    let [new_height, new_width] = size;
    check_size(size)?;
    let (from, to) = (3 * left.max(0) as usize, 3 * (-left).max(0) as usize);
    let count = (3 * width - from).min(3 * new_width - to);
    let mut bytes = vec![fill; new_height * new_width * 3];
    for (y, row) in bytes.chunks_exact_mut(3 * new_width).enumerate() {
        if let Some(y) = y.checked_add_signed(top).filter(|&y| y < height) {
            row[to..][..count].copy_from_slice(&picture.bytes()[3 * y * width + from..][..count]);
        }
    }
    Ok(from_levels(size, bytes))
}

impl Preparation {
    pub fn resized(&self, picture: &Tensor) -> Result<Tensor, MediaError> {
        self.filter.resized(picture, self.resize.of(size_of(picture)?))
    }

    /// A picture that is too small gets a black border.
    pub fn cropped(&self, picture: &Tensor) -> Result<Tensor, MediaError> {
        let size = size_of(picture)?;
        let Some(crop) = self.crop else {
            return Ok(picture.clone());
        };
        let margin = |axis: usize| {
            let half = (size[axis] as f64 - crop[axis] as f64) / 2.0;
            (match self.rounds_margin {
                true if half < 0.0 => half.ceil(),
                true => half.round_ties_even(),
                false => half.floor(),
            }) as isize
        };
        window(picture, [0, 1].map(margin), crop, 0)
    }

    /// In the port's layout and type. A port of integers gets the levels themselves.
    pub fn normalised(&self, picture: &Tensor, port: &Signature) -> Result<Tensor, MediaError> {
        let [height, width] = size_of(picture)?;
        let dtype = port.dtype.unwrap_or(DType::F32);
        let value = |channel: usize, level: usize| match dtype.is_float() {
            true => ((level as f64 * self.factor - self.means[channel]) / self.deviations[channel]) as f32,
            false => level as f32,
        };
        let tables: [[f32; 256]; 3] = std::array::from_fn(|channel| std::array::from_fn(|level| value(channel, level)));
        let pixels = picture.bytes().as_chunks::<3>().0;
        let order = if self.reverses_channels { [2, 1, 0] } else { [0, 1, 2] };
        let element = |pixel: &[u8; 3], channel: usize| tables[channel][usize::from(pixel[channel])];
        let (mut shape, values): (_, Vec<_>) = if has_channels_last(port) == Some(true) {
            (
                vec![height, width, 3],
                pixels
                    .iter()
                    .flat_map(|pixel| order.map(|channel| element(pixel, channel)))
                    .collect(),
            )
        } else {
            let plane = |channel| pixels.iter().map(move |pixel| element(pixel, channel));
            (vec![3, height, width], order.into_iter().flat_map(plane).collect())
        };
        if port.shape.as_ref().is_none_or(|declared| declared.len() != 3) {
            shape.insert(0, 1);
        }
        Ok(Tensor::from_f32(shape, values).cast(dtype))
    }

    /// Refuses settings that give every picture another size than the port's.
    pub fn check_fits(&self, port: &Signature) -> Result<(), MediaError> {
        let made = match (self.crop, self.resize) {
            (Some(size), _) | (None, Resize::To(size)) => size,
            _ => return Ok(()),
        };
        match fixed_size(port) {
            Some(taken) if taken != made => Err(MediaError::Misfit { made, taken }),
            _ => Ok(()),
        }
    }

    /// The part of a picture that the model sees: its share of the height and of the width, about the centre.
    pub fn share_seen(&self, size: Size) -> [f64; 2] {
        let resized = self.resize.of(size);
        let seen = self.crop.unwrap_or(resized);
        [0, 1].map(|axis| seen[axis] as f64 / resized[axis] as f64)
    }

    /// The size that it gives a picture.
    pub fn size_of_result(&self, size: Size) -> Size {
        self.crop.unwrap_or(self.resize.of(size))
    }

    /// What black and full brightness become, by channel.
    pub fn ranges(&self) -> [ValueRange; 3] {
        let at = |channel: usize, level: f64| (level * self.factor - self.means[channel]) / self.deviations[channel];
        std::array::from_fn(|channel| ValueRange(at(channel, 0.0), at(channel, 255.0)))
    }
}
