//! From a picture to a model's input: resize, crop and normalise, as Pillow and transformers or timm do.

mod processors;
mod reading;

use std::path::Path;

use fast_image_resize::{
    FilterType, ResizeAlg, ResizeOptions, Resizer,
    images::{TypedImage, TypedImageRef},
    pixels::U8x3,
};
use processors::Colours;
pub use reading::is_described;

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
type Size = [usize; 2];

pub struct Preparation {
    resize: Resize,
    algorithm: ResizeAlg,
    crop: Option<Size>,
    /// Whether half a pixel of margin goes to the even side, as in torchvision. transformers rounds it down.
    rounds_margin: bool,
    factor: f64,
    means: Colours,
    deviations: Colours,
    reverses_channels: bool,
}

#[derive(Clone, Copy)]
enum Resize {
    Not,
    To(Size),
    ShortestEdge(usize),
    Within { shortest: usize, longest: usize },
}

/// By Pillow's number.
fn algorithm_of(resample: u8) -> Option<ResizeAlg> {
    use FilterType::*;
    match resample {
        0 => Some(ResizeAlg::Nearest),
        _ => [Lanczos3, Bilinear, CatmullRom, Box, Hamming]
            .get(usize::from(resample) - 1)
            .copied()
            .map(ResizeAlg::Convolution),
    }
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

impl Preparation {
    pub fn resized(&self, picture: &Tensor) -> Result<Tensor, MediaError> {
        let size @ [height, width] = size_of(picture)?;
        let wanted @ [new_height, new_width] = self.resize.of(size);
        if wanted == size {
            return Ok(picture.clone());
        }
        if new_height as u64 * new_width as u64 > MAX_PIXELS {
            return Err(MediaError::Resized(new_width, new_height));
        }
        let mut bytes = vec![0; new_height * new_width * 3];
        let fits = "the buffer has three bytes for each pixel";
        let options = ResizeOptions::new().resize_alg(self.algorithm);
        let resize = |source: &[u8], [height, width]: Size, target: &mut [u8], [new_height, new_width]: Size| {
            let source = TypedImageRef::<U8x3>::from_buffer(width as u32, height as u32, source).expect(fits);
            let mut target = TypedImage::<U8x3>::from_buffer(new_width as u32, new_height as u32, target).expect(fits);
            Resizer::new()
                .resize_typed(&source, &mut target, &options)
                .expect("neither picture is empty");
        };
        // Up to version 12, Pillow goes along the rows first, and rounds and clips there.
        let mut narrowed = vec![0; height * new_width * 3];
        resize(picture.bytes(), [height, width], &mut narrowed, [height, new_width]);
        resize(&narrowed, [height, new_width], &mut bytes, wanted);
        Ok(Tensor::new(DType::U8, vec![new_height, new_width, 3], bytes).expect(fits))
    }

    /// A picture that is too small gets a black border.
    pub fn cropped(&self, picture: &Tensor) -> Result<Tensor, MediaError> {
        let [height, width] = size_of(picture)?;
        let Some([new_height, new_width]) = self.crop else {
            return Ok(picture.clone());
        };
        let margin = |old: usize, new: usize| {
            let half = (old as f64 - new as f64) / 2.0;
            (if self.rounds_margin {
                half.round_ties_even()
            } else {
                half.floor()
            }) as isize
        };
        let (top, left) = (margin(height, new_height), margin(width, new_width));
        let (from, to) = (3 * left.max(0) as usize, 3 * (-left).max(0) as usize);
        let count = (3 * width - from).min(3 * new_width - to);
        let mut bytes = vec![0; new_height * new_width * 3];
        for (y, row) in bytes.chunks_exact_mut(3 * new_width).enumerate() {
            if let Some(y) = y.checked_add_signed(top).filter(|&y| y < height) {
                row[to..][..count].copy_from_slice(&picture.bytes()[3 * y * width + from..][..count]);
            }
        }
        Ok(
            Tensor::new(DType::U8, vec![new_height, new_width, 3], bytes)
                .expect("there are three bytes for each pixel"),
        )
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

    /// What black and full brightness become, by channel.
    pub fn ranges(&self) -> [ValueRange; 3] {
        let at = |channel: usize, level: f64| (level * self.factor - self.means[channel]) / self.deviations[channel];
        std::array::from_fn(|channel| ValueRange(at(channel, 0.0), at(channel, 255.0)))
    }
}
