//! Resizing 8-bit RGB with Pillow's filters and its fixed-point arithmetic.
//!
//! The crates that resize round otherwise. A level's difference would make `diff` fail a program that prepares rightly.

use std::f64::consts::PI;

use rayon::prelude::*;

use super::Size;

const FRACTION_BITS: u32 = 22;
const HALF: i32 = 1 << (FRACTION_BITS - 1);

#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    Nearest,
    Lanczos,
    Bilinear,
    Bicubic,
    Box,
    Hamming,
}

/// The source pixels that make one pixel of the result.
struct Taps {
    first: usize,
    weights: Vec<i32>,
}

fn sinc(x: f64) -> f64 {
    if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) }
}

fn level(sum: i32) -> u8 {
    (sum >> FRACTION_BITS).clamp(0, 255) as u8
}

impl Filter {
    /// By Pillow's number.
    pub fn numbered(resample: u8) -> Option<Self> {
        use Filter::*;
        [Nearest, Lanczos, Bilinear, Bicubic, Box, Hamming]
            .get(usize::from(resample))
            .copied()
    }

    fn support(self) -> f64 {
        match self {
            Self::Nearest | Self::Box => 0.5,
            Self::Bilinear | Self::Hamming => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, offset: f64) -> f64 {
        let x = offset.abs();
        match self {
            Self::Nearest | Self::Box => f64::from(offset > -0.5 && offset <= 0.5),
            _ if x >= self.support() => 0.0,
            Self::Bilinear => 1.0 - x,
            Self::Hamming => sinc(x) * (f64::from(0.54_f32) + f64::from(0.46_f32) * (x * PI).cos()),
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            Self::Lanczos => sinc(x) * sinc(x / 3.0),
        }
    }

    fn taps(self, old: usize, new: usize) -> Vec<Taps> {
        let scale = old as f64 / new as f64;
        if self == Self::Nearest {
            // Pillow adds the step up, which decides a centre that falls between two pixels.
            let centres = std::iter::successors(Some(scale / 2.0), |centre| Some(centre + scale)).take(new);
            return centres
                .map(|centre| Taps {
                    first: (centre as usize).min(old - 1),
                    weights: vec![2 * HALF],
                })
                .collect();
        }
        let stretch = scale.max(1.0);
        let of_pixel = |pixel: usize| {
            let centre = (pixel as f64 + 0.5) * scale;
            let [first, end] =
                [-1.0, 1.0].map(|side| ((centre + side * self.support() * stretch + 0.5) as usize).min(old));
            let weights: Vec<_> = (first..end)
                .map(|at| self.weight((at as f64 - centre + 0.5) * stretch.recip()))
                .collect();
            let total: f64 = weights.iter().sum();
            let fixed = |weight: &f64| (weight / total * f64::from(2 * HALF)).round() as i32;
            Taps {
                first,
                weights: weights.iter().map(fixed).collect(),
            }
        };
        (0..new).map(of_pixel).collect()
    }

    fn across(self, source: &[u8], width: usize, new_width: usize) -> Vec<u8> {
        let taps = self.taps(width, new_width);
        let mut result = vec![0; source.len() / width * new_width];
        result
            .par_chunks_exact_mut(3 * new_width)
            .zip(source.par_chunks_exact(3 * width))
            .for_each(|(made, row)| {
                for (pixel, Taps { first, weights }) in made.as_chunks_mut().0.iter_mut().zip(&taps) {
                    let mut sums = [HALF; 3];
                    for (source, weight) in row.as_chunks::<3>().0[*first..].iter().zip(weights) {
                        sums = [0, 1, 2].map(|channel| sums[channel] + i32::from(source[channel]) * weight);
                    }
                    *pixel = sums.map(level);
                }
            });
        result
    }

    fn down(self, source: &[u8], height: usize, new_height: usize) -> Vec<u8> {
        let row_bytes = source.len() / height;
        let mut result = vec![0; row_bytes * new_height];
        result
            .par_chunks_exact_mut(row_bytes)
            .zip(self.taps(height, new_height))
            .for_each(|(made, Taps { first, weights })| {
                let mut sums = vec![HALF; row_bytes];
                for (row, weight) in source.chunks_exact(row_bytes).skip(first).zip(weights) {
                    sums.iter_mut()
                        .zip(row)
                        .for_each(|(sum, &value)| *sum += i32::from(value) * weight);
                }
                made.iter_mut().zip(sums).for_each(|(value, sum)| *value = level(sum));
            });
        result
    }

    /// Each pass rounds and clips, so their order matters. It is Pillow 13's; earlier ones always go across first.
    pub fn resize(self, source: &[u8], [height, width]: Size, [new_height, new_width]: Size) -> Vec<u8> {
        let [rows_lost, columns_lost] =
            [(height, new_height), (width, new_width)].map(|(old, new)| old as i64 - new as i64);
        if rows_lost > 0 && rows_lost > 2 * columns_lost {
            self.across(&self.down(source, height, new_height), width, new_width)
        } else {
            self.down(&self.across(source, width, new_width), height, new_height)
        }
    }
}
