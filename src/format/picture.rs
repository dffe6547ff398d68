//! Reading a picture file as 8-bit RGB, the right way up.

use std::{io::Cursor, path::Path};

use image::{DynamicImage, ImageDecoder, ImageError, ImageReader, Limits, metadata::Orientation};

use super::files::{self, has_extension};
use crate::tensor::{DType, Tensor};

pub const MAX_PIXELS: u64 = 1 << 27;
/// Four channels of 16 bits.
const MOST_BYTES_A_PIXEL: u64 = 8;
const EXTENSIONS: [&str; 6] = ["jpg", "jpeg", "jfif", "png", "webp", "bmp"];

#[derive(Debug, thiserror::Error)]
pub enum PictureError {
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    #[error("it is not a JPEG, PNG, WebP or BMP file")]
    OtherFormat,
    #[error("it is damaged, or of a kind that we cannot decode: {0}")]
    Damaged(#[from] ImageError),
    #[error("it has {width}×{height} pixels, which is past the limit of {MAX_PIXELS}")]
    TooLarge { width: u32, height: u32 },
    #[error("it is cut short")]
    CutShort,
}

pub fn is_picture_name(path: &Path) -> bool {
    EXTENSIONS.iter().any(|extension| has_extension(path, extension))
}

/// The decoder would fill the rest with grey. Segments are stepped over, since one may hold a whole thumbnail.
fn is_cut_jpeg(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    let Some(mut rest) = bytes.strip_prefix(b"\xff\xd8") else {
        return false;
    };
    while let &[0xff, marker, high, low, ..] = rest {
        if marker == START_OF_SCAN {
            return !rest.windows(2).rev().any(|pair| pair == b"\xff\xd9");
        }
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    false
}

/// As `uint8[height,width,3]`. The format goes by the content. Alpha is dropped, as Pillow's `convert("RGB")` drops it.
pub fn read(path: &Path) -> Result<Tensor, PictureError> {
    let (mut picture, orientation) = decode(&files::map(path)?)?;
    picture.apply_orientation(orientation);
    Ok(levels_of(picture))
}

/// Like [`read`], but not turned as its metadata ask.
pub fn as_stored(bytes: &[u8]) -> Result<Tensor, PictureError> {
    decode(bytes).map(|(picture, _)| levels_of(picture))
}

pub fn levels_of(picture: DynamicImage) -> Tensor {
    let rgb = picture.into_rgb8();
    let shape = vec![rgb.height() as usize, rgb.width() as usize, 3];
    Tensor::new(DType::U8, shape, rgb.into_raw()).expect("there are three bytes for each pixel")
}

fn decode(bytes: &[u8]) -> Result<(DynamicImage, Orientation), PictureError> {
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    if !reader.format().is_some_and(|format| format.reading_enabled()) {
        return Err(PictureError::OtherFormat);
    }
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_PIXELS * MOST_BYTES_A_PIXEL);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        return Err(PictureError::TooLarge { width, height });
    }
    if is_cut_jpeg(bytes) {
        return Err(PictureError::CutShort);
    }
    let orientation = decoder.orientation()?;
    Ok((DynamicImage::from_decoder(decoder)?, orientation))
}
