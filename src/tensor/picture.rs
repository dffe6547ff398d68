//! Reading a tensor as a picture.

use image::RgbImage;
use ndarray::{Array4, Axis};

use super::{DType, Tensor};

/// The values that stand for black and for full brightness.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ValueRange(pub f64, pub f64);

impl ValueRange {
    /// NaN is black, as it is in the pictures users get.
    fn brightness(self, value: f64) -> u8 {
        let Self(black, white) = self;
        ((value - black) / (white - black) * 255.0 + 0.5) as u8
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    ChannelsFirst,
    ChannelsLast,
}

/// The last two or three axes as an image. Further leading axes count frames, which are laid side by side.
#[derive(Clone, PartialEq)]
pub struct Picture {
    tensor: Tensor,
    /// For red, green and blue.
    ranges: [ValueRange; 3],
    channels: usize,
    layout: Layout,
    frame_width: usize,
    pub width: usize,
    pub height: usize,
}

impl Picture {
    /// `None` unless the tensor is a plane, or has one to four channels before or after its plane.
    pub fn new(tensor: &Tensor, range: ValueRange) -> Option<Self> {
        if tensor.is_empty() {
            return None;
        }
        let picture = |layout, channels: usize, height: usize, frame_width| Self {
            tensor: tensor.clone(),
            ranges: [range; 3],
            channels,
            layout,
            frame_width,
            width: tensor.len() / (channels * height),
            height,
        };
        match *tensor.shape() {
            [.., channels @ 1..=4, height, width] => Some(picture(Layout::ChannelsFirst, channels, height, width)),
            [.., height, width, channels @ 1..=4] => Some(picture(Layout::ChannelsLast, channels, height, width)),
            [height, width] => Some(picture(Layout::ChannelsFirst, 1, height, width)),
            _ => None,
        }
    }

    /// For a tensor that declares no range: bytes are 0 to 255, and anything else is stretched over its own range.
    pub fn natural_range(tensor: &Tensor) -> Option<ValueRange> {
        if tensor.dtype() == DType::U8 {
            return Some(ValueRange(0.0, 255.0));
        }
        tensor.ready_stats().map(|stats| ValueRange(stats.min, stats.max))
    }

    /// With a range for each of red, green and blue, as a normalised picture has.
    pub fn with_ranges(self, ranges: [ValueRange; 3]) -> Self {
        Self { ranges, ..self }
    }

    pub fn has_colour(&self) -> bool {
        self.channels >= 3
    }

    /// The tensor's channels that give red, green and blue: the first three, with the last repeated if there are fewer.
    fn rgb_channels(&self) -> [usize; 3] {
        [0, 1, 2].map(|channel| channel.min(self.channels - 1))
    }

    /// Reads one pixel in place, so that a preview of a huge tensor costs only the pixels that it samples.
    pub fn pixel(&self, x: usize, y: usize) -> [u8; 3] {
        let plane_size = self.height * self.frame_width;
        let frame_start = x / self.frame_width * plane_size * self.channels;
        let position = y * self.frame_width + x % self.frame_width;
        std::array::from_fn(|colour| {
            let channel = self.rgb_channels()[colour];
            let offset = match self.layout {
                Layout::ChannelsFirst => channel * plane_size + position,
                Layout::ChannelsLast => position * self.channels + channel,
            };
            self.ranges[colour].brightness(self.tensor.scalar(frame_start + offset).to_f64())
        })
    }

    pub fn to_image(&self) -> RgbImage {
        let frames = self.values_by_channel();
        let mut rgb = Array4::zeros((self.height, self.width / self.frame_width, self.frame_width, 3));
        for ((mut colour, channel), range) in rgb.axis_iter_mut(Axis(3)).zip(self.rgb_channels()).zip(self.ranges) {
            let values = frames.index_axis(Axis(0), channel);
            colour.zip_mut_with(&values, |level, &value| *level = range.brightness(value.into()));
        }
        let (bytes, _) = rgb.into_raw_vec_and_offset();
        RgbImage::from_raw(self.width as u32, self.height as u32, bytes).expect("there are three bytes for each pixel")
    }

    /// The axes are channel, y, frame and x.
    fn values_by_channel(&self) -> Array4<f32> {
        let Self { channels, height, frame_width, .. } = *self;
        let frames = self.width / frame_width;
        let (shape, axes) = match self.layout {
            Layout::ChannelsFirst => ([frames, channels, height, frame_width], [1, 2, 0, 3]),
            Layout::ChannelsLast => ([frames, height, frame_width, channels], [3, 1, 0, 2]),
        };
        let values = self.tensor.map_to_array(|value| value as f32);
        values
            .expect("a picture's tensor holds numbers")
            .into_shape_with_order(shape)
            .expect("the shape only merges leading axes")
            .permuted_axes(axes)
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

    #[test]
    fn a_sampled_pixel_is_that_of_the_whole_image() {
        for shape in [
            vec![5, 6],
            vec![2, 5, 6],
            vec![3, 2, 4, 5, 6],
            vec![2, 5, 6, 1],
            vec![2, 5, 6, 4],
        ] {
            let count: usize = shape.iter().product();
            let tensor = Tensor::from_f32(shape, (0..count).map(|index| (index % 251) as f32));
            let picture = Picture::new(&tensor, ValueRange(0.0, 255.0)).unwrap();
            for (x, y, pixel) in picture.to_image().enumerate_pixels() {
                assert_eq!(pixel.0, picture.pixel(x as usize, y as usize), "{tensor} at {x},{y}");
            }
        }
    }
}
