//! Reading a tensor as a picture.

use image::RgbImage;

use super::{DType, Tensor};

/// The values that stand for black and for full brightness.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ValueRange(pub f64, pub f64);

/// The last two or three axes as an image. Further leading axes count frames, which are laid side by side.
#[derive(Clone, PartialEq)]
pub struct Picture {
    tensor: Tensor,
    range: ValueRange,
    channels: usize,
    channels_last: bool,
    frame_width: usize,
    pub width: usize,
    pub height: usize,
}

impl Picture {
    /// `None` unless the tensor is a plane, or has one to four channels before or after its plane.
    pub fn new(tensor: &Tensor, range: ValueRange) -> Option<Self> {
        let (channels, channels_last, height, frame_width) = match *tensor.shape() {
            _ if tensor.is_empty() => return None,
            [.., channels @ 1..=4, height, width] => (channels, false, height, width),
            [.., height, width, channels @ 1..=4] => (channels, true, height, width),
            [height, width] => (1, false, height, width),
            _ => return None,
        };
        let width = tensor.len() / (channels * height);
        Some(Self { tensor: tensor.clone(), range, channels, channels_last, frame_width, width, height })
    }

    /// For a tensor that declares no range: bytes are 0 to 255, and anything else is stretched over its own range.
    pub fn natural_range(tensor: &Tensor) -> Option<ValueRange> {
        if tensor.dtype() == DType::U8 {
            return Some(ValueRange(0.0, 255.0));
        }
        tensor.ready_stats().map(|stats| ValueRange(stats.min, stats.max))
    }

    pub fn has_colour(&self) -> bool {
        self.channels >= 3
    }

    /// The first three channels are red, green and blue. NaN is black, as it is in the pictures users get.
    pub fn pixel(&self, x: usize, y: usize) -> [u8; 3] {
        let plane = self.height * self.frame_width;
        let (frame, at) = (x / self.frame_width * plane * self.channels, y * self.frame_width + x % self.frame_width);
        let ValueRange(low, high) = self.range;
        [0, 1, 2].map(|channel: usize| {
            let channel = channel.min(self.channels - 1);
            let index = if self.channels_last { at * self.channels + channel } else { channel * plane + at };
            ((self.tensor.scalar(frame + index).to_f64() - low) / (high - low) * 255.0 + 0.5) as u8
        })
    }

    pub fn to_image(&self) -> RgbImage {
        RgbImage::from_fn(self.width as u32, self.height as u32, |x, y| self.pixel(x as usize, y as usize).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn channels_first_and_last_give_the_same_picture() {
        let first = Tensor::from_f32(vec![2, 3, 5, 6], (0..180).map(|index| index as f32));
        let image = |tensor: &Tensor| Picture::new(tensor, ValueRange(0.0, 255.0)).unwrap().to_image();
        assert_eq!(image(&first), image(&first.permuted(&[0, 2, 3, 1])));
        assert_eq!(image(&first).dimensions(), (12, 5));
        assert_eq!(image(&first).get_pixel(7, 1).0, [97, 127, 157]);
    }
}
