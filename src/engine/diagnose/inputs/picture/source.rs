//! The picture that `--image` names, from which the mean colour of any rectangle can be had at once.

use std::path::Path;

use super::planes::Planes;
use crate::{
    engine::open::short_name,
    format::picture::{self, PictureError},
};

/// A larger picture is first averaged down to about this many pixels on its longer side.
const LONGEST_SIDE: usize = 1024;
/// Under this mean level, a crop of a picture may well be all black.
const DARK: f64 = 32.0;

/// A rectangle, in shares of the picture's height and width. It may reach past the picture, as a letterbox does.
#[derive(Clone, Copy)]
pub struct Frame {
    pub centre: [f64; 2],
    pub size: [f64; 2],
}

pub struct Source {
    pub name: String,
    /// The height and the width in the file.
    pub size: [usize; 2],
    /// Those of `sums`, less one.
    grid: [usize; 2],
    /// For each corner of the grid, the sum of all that lies above it and to its left.
    sums: Vec<[f64; 3]>,
}

impl Frame {
    pub const WHOLE: Self = Self::centred([1.0; 2]);

    pub const fn centred(size: [f64; 2]) -> Self {
        Self { centre: [0.5; 2], size }
    }

    pub fn at_top_left(size: [f64; 2]) -> Self {
        Self { centre: size.map(|side| side / 2.0), size }
    }

    /// Where a cell begins and ends on an axis, if that is cut into `count`.
    fn cell(&self, axis: usize, index: usize, count: usize) -> [f64; 2] {
        [index, index + 1].map(|edge| self.centre[axis] + self.size[axis] * (edge as f64 / count as f64 - 0.5))
    }
}

impl Source {
    pub fn read(file: &Path) -> Result<Self, PictureError> {
        let pixels = picture::read(file)?;
        let size @ [height, width] = [pixels.shape()[0], pixels.shape()[1]];
        let grid @ [rows, columns] = size.map(|side| side.div_ceil(height.max(width).div_ceil(LONGEST_SIDE)));
        let mut sums = vec![[0.0; 3]; (rows + 1) * (columns + 1)];
        let mut counts = vec![0u32; sums.len()];
        for (place, pixel) in pixels.bytes().as_chunks::<3>().0.iter().enumerate() {
            let corner = (place / width * rows / height + 1) * (columns + 1) + place % width * columns / width + 1;
            counts[corner] += 1;
            sums[corner] = [0, 1, 2].map(|channel| sums[corner][channel] + f64::from(pixel[channel]));
        }
        for corner in (0..sums.len()).filter(|&corner| counts[corner] > 0) {
            let [above, left, both] = [columns + 1, 1, columns + 2].map(|back| sums[corner - back]);
            let own = sums[corner].map(|sum| sum / f64::from(counts[corner]));
            sums[corner] = [0, 1, 2].map(|channel| own[channel] + above[channel] + left[channel] - both[channel]);
        }
        Ok(Self { name: short_name(file), size, grid, sums })
    }

    pub fn is_dark(&self) -> bool {
        self.cells(Frame::WHOLE, [1, 1]).flatten().flatten().all(|level| level < DARK)
    }

    /// Of all above and to the left of a point, which may lie between corners.
    fn sum_up_to(&self, point: [f64; 2]) -> [f64; 3] {
        let split = |axis: usize| {
            let place = point[axis].clamp(0.0, 1.0) * self.grid[axis] as f64;
            let corner = (place as usize).min(self.grid[axis] - 1);
            (corner, place - corner as f64)
        };
        let ((row, down), (column, across)) = (split(0), split(1));
        let along = |row: usize, channel: usize| {
            let corner = row * (self.grid[1] + 1) + column;
            self.sums[corner][channel] * (1.0 - across) + self.sums[corner + 1][channel] * across
        };
        [0, 1, 2].map(|channel| along(row, channel) * (1.0 - down) + along(row + 1, channel) * down)
    }

    /// The mean colour of each cell of the frame, row by row. One that reaches past the picture has none.
    pub fn cells(&self, frame: Frame, [rows, columns]: [usize; 2]) -> impl Iterator<Item = Option<[f64; 3]>> {
        (0..rows * columns).map(move |cell| {
            let [top, bottom] = frame.cell(0, cell / columns, rows);
            let [left, right] = frame.cell(1, cell % columns, columns);
            if top.min(left) < -1e-3 || bottom.max(right) > 1.0 + 1e-3 {
                return None;
            }
            let corners = [[bottom, right], [top, right], [bottom, left], [top, left]];
            let [all, above, beside, both] = corners.map(|corner| self.sum_up_to(corner));
            let area = (bottom - top) * (right - left) * (self.grid[0] * self.grid[1]) as f64;
            Some([0, 1, 2].map(|channel| (all[channel] - above[channel] - beside[channel] + both[channel]) / area))
        })
    }

    /// As levels, in red, green and blue. What lies past the picture is black.
    pub fn render(&self, frame: Frame, height: usize, width: usize) -> Planes {
        let pixels: Vec<_> = self.cells(frame, [height, width]).map(Option::unwrap_or_default).collect();
        let plane = |channel: usize| pixels.iter().map(|pixel| pixel[channel] as f32).collect();
        Planes { height, width, channels: [0, 1, 2].map(plane) }
    }
}
