//! From `--image` and `--mask` to their inputs, as diffusers' `VaeImageProcessor` makes them.

use super::{
    error::DiffusionError,
    job::{Job, MASK, MASK_IMAGE, START_IMAGE},
    size::Size,
};
use crate::{
    engine::pipeline::{
        Flag, Request,
        flags::IMAGE,
        media::pictures::{self, Filter},
        rules::MEDIA_FILE,
        values::Tensors,
    },
    finding::Finding,
    tensor::Tensor,
};

/// What was given for one of the two inputs.
enum Given {
    /// The levels of a file, at its own size.
    Levels(Tensor),
    /// With `--input`.
    Prepared(Tensor),
}

#[derive(Default)]
pub struct Pictures {
    image: Option<Given>,
    mask: Option<Given>,
}

impl Given {
    fn read(
        request: &Request,
        tensors: &Tensors,
        input: &'static str,
        flag: &Flag,
        noun: &'static str,
    ) -> Result<Self, DiffusionError> {
        match (tensors.get(input), request.get(flag)) {
            (Some(tensor), _) => Ok(Self::Prepared(tensor.clone())),
            (None, Some(file)) => Ok(Self::Levels(pictures::read(file)?)),
            (None, None) => Err(DiffusionError::MissingPicture { noun, input, flag: flag.name }),
        }
    }

    /// `value` gives one channel of the input from a pixel.
    fn prepared(
        &self,
        input: &'static str,
        channels: usize,
        size @ [height, width]: Size,
        value: impl Fn(&[u8; 3], usize) -> f32,
    ) -> Result<Tensor, DiffusionError> {
        let shape = vec![1, channels, height, width];
        match self {
            // A lone scalar fills it.
            Self::Prepared(given) if given.shape() == [1] => Tensor::filled(given.dtype(), shape, given.scalar(0))
                .map_err(|why| DiffusionError::TooLarge { input, why }),
            Self::Prepared(given) if given.shape() == shape => Ok(given.clone()),
            Self::Prepared(given) => Err(DiffusionError::PictureShape { input, shape, given: given.clone() }),
            Self::Levels(levels) => {
                let resized = Filter::Lanczos.resized(levels, size)?;
                let pixels = resized.bytes().as_chunks::<3>().0;
                let value = &value;
                let plane = |channel| pixels.iter().map(move |pixel| value(pixel, channel));
                Ok(Tensor::from_f32(shape, (0..channels).flat_map(plane)))
            }
        }
    }
}

/// By the weights of Pillow's `convert("L")`.
fn is_light(&[red, green, blue]: &[u8; 3]) -> bool {
    let grey = (19595 * u32::from(red) + 38470 * u32::from(green) + 7471 * u32::from(blue) + 0x8000) >> 16;
    grey >= 128
}

impl Pictures {
    pub fn read(job: Job, request: &Request, tensors: &Tensors) -> Result<Self, DiffusionError> {
        let mut pictures = Self::default();
        if job >= Job::ImageToImage {
            pictures.image = Some(Given::read(request, tensors, START_IMAGE, &IMAGE, "picture")?);
        }
        if job == Job::Inpainting {
            pictures.mask = Some(Given::read(request, tensors, MASK_IMAGE, &MASK, "mask")?);
        }
        Ok(pictures)
    }

    /// Of the picture, in pixels.
    pub fn size(&self) -> Option<Size> {
        match self.image.as_ref()? {
            Given::Levels(levels) => pictures::size_of(levels).ok(),
            Given::Prepared(tensor) => tensor.shape().last_chunk().copied(),
        }
    }

    pub fn add_to(&self, tensors: &mut Tensors, size: Size, warnings: &mut Vec<Finding>) -> Result<(), DiffusionError> {
        if let Some(image) = &self.image {
            let about_zero = |pixel: &[u8; 3], channel: usize| 2.0 * (f32::from(pixel[channel]) / 255.0) - 1.0;
            tensors.insert(START_IMAGE.into(), image.prepared(START_IMAGE, 3, size, about_zero)?);
        }
        if let Some(mask) = &self.mask {
            let mask = mask.prepared(MASK_IMAGE, 1, size, |pixel, _| f32::from(is_light(pixel)))?;
            if mask.stats().max == 0.0 {
                let finding = Finding::warning(&MEDIA_FILE, "the mask is dark everywhere, so nothing is painted");
                let help = "white marks where to paint, and transparency is not read".to_owned();
                warnings.push(finding.about(MASK_IMAGE).help(help));
            }
            tensors.insert(MASK_IMAGE.into(), mask);
        }
        Ok(())
    }
}
